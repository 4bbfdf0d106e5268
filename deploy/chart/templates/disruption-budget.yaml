{{- if .Values.podDisruptionBudget.enabled }}
{{ include "snapshot-controller.file" (list . "budget.yaml") }}
{{- end }}
