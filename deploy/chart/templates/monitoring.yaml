{{- if .Values.monitoring.enabled }}
{{- $thresholds := .Values.monitoring.thresholds | default dict }}
{{- $files := list "scrape.yaml" "alerts.yaml" }}
{{- if .Values.scheduler.enabled }}
{{- $files = concat $files (list "scheduler-scrape.yaml" "scheduler-alerts.yaml") }}
{{- end }}
{{- $documents := list }}
{{- range $files }}
{{- $documents = include "snapshot-controller.file" (list $ .) | splitList "\n---\n" | concat $documents }}
{{- end }}
{{- range $documents }}
{{- $object := fromYaml . }}
{{- $own := pick $object.metadata.labels "app.kubernetes.io/name" }}
{{- $_ := mergeOverwrite $object.metadata.labels ($.Values.monitoring.labels | default dict) $own }}
{{- range $object.spec.groups }}
{{- range .rules }}
{{- if hasKey $thresholds .alert }}
{{- $_ := get $thresholds .alert | toJson | printf "> %s" | regexReplaceAllLiteral "> [0-9.]+" .expr | set . "expr" }}
{{- end }}
{{- end }}
{{- end }}
---
{{ toYaml $object }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: snapshot-controller-dashboard
  namespace: {{ quote .Release.Namespace }}
  labels: {{ merge (dict "grafana_dashboard" "1") (.Values.commonLabels | default dict) | toJson }}
data:
  snapshot-controller.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
