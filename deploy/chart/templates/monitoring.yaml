{{- if .Values.monitoring.enabled }}
{{- $scrape := include "snapshot-controller.file" (list . "scrape.yaml") | splitList "\n---\n" }}
{{- range append $scrape (include "snapshot-controller.file" (list . "alerts.yaml")) }}
{{- $object := fromYaml . }}
{{- $_ := merge $object.metadata.labels ($.Values.monitoring.labels | default dict) }}
---
{{ toYaml $object }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: snapshot-controller-dashboard
  namespace: {{ quote .Release.Namespace }}
  labels:
    grafana_dashboard: "1"
data:
  snapshot-controller.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
