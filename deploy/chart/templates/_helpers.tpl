{{/*
One of the kustomize files, as copied to files/, in the release's namespace and with its labels. Takes (list $ name).
*/}}
{{- define "snapshot-controller.file" -}}
{{- $root := first . -}}
{{- $text := $root.Files.Get (printf "files/%s" (last .)) | required "the chart's files/ is incomplete" -}}
{{- $text = replace "namespace: kube-system" (printf "namespace: %q" $root.Release.Namespace) $text -}}
{{- $documents := list -}}
{{- range regexSplit "(?m)^---" $text -1 -}}
{{- with fromYaml . -}}
{{- if $root.Values.commonLabels -}}
{{- $_ := merge (.metadata.labels | default dict) $root.Values.commonLabels | set .metadata "labels" -}}
{{- end -}}
{{- $documents = append $documents (toYaml .) -}}
{{- end -}}
{{- end -}}
{{ join "\n---\n" $documents }}
{{- end }}

{{/* The `labels` of an object's metadata. Takes $. */}}
{{- define "snapshot-controller.labels" -}}
{{- with .Values.commonLabels }}
  labels: {{ toJson . }}
{{- end }}
{{- end }}

{{/* Binds the Role or ClusterRole of the same name to the controller. Takes (dict "root" "kind" "name" ["namespace"]). */}}
{{- define "snapshot-controller.binding" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata:
  name: {{ .name }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  {{- include "snapshot-controller.labels" .root }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ .kind }}
  name: {{ .name }}
subjects:
  - kind: ServiceAccount
    name: snapshot-controller
    namespace: {{ quote .root.Release.Namespace }}
{{- end }}

{{/* The path of a direct driver's socket on the node. */}}
{{- define "snapshot-controller.socket" -}}
{{ .socket | default (printf "/var/lib/kubelet/plugins/%s/csi.sock" .name) }}
{{- end }}
