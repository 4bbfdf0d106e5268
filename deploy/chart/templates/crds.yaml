{{- /* Templates, because Helm never upgrades what is in a chart's crds/ folder. */ -}}
{{- if .Values.crds.install }}
{{ include "snapshot-controller.file" (list . "snapshot-crds.yaml") }}
{{- if .Values.groups.enabled }}
---
{{ include "snapshot-controller.file" (list . "group-crds.yaml") }}
{{- end }}
{{- end }}
{{- if .Values.crds.protect }}
---
{{ include "snapshot-controller.file" (list . "policy.yaml") }}
{{- end }}
