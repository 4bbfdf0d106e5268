{{/* One of the kustomize files, as copied to files/, moved to the release's namespace. Takes (list $ name). */}}
{{- define "snapshot-controller.file" -}}
{{- $root := first . -}}
{{- $text := $root.Files.Get (printf "files/%s" (last .)) | required "the chart's files/ is incomplete" -}}
{{ $text | replace "namespace: kube-system" (printf "namespace: %q" $root.Release.Namespace) }}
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
