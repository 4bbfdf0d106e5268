{{- if and .Values.volumeGroupSnapshotClasses .Values.crds.install (not .Values.groups.enabled) }}
{{- fail "volumeGroupSnapshotClasses needs the group CRDs: set groups.enabled=true" }}
{{- end }}
{{- range $api, $classes := dict
  "snapshot.storage.k8s.io/v1/VolumeSnapshotClass" .Values.volumeSnapshotClasses
  "groupsnapshot.storage.k8s.io/v1/VolumeGroupSnapshotClass" .Values.volumeGroupSnapshotClasses }}
{{- $names := list }}
{{- range $classes }}
{{- if has .name $names }}
{{- fail (printf "the values list the %s %s twice: give each a name of its own" (base $api) .name) }}
{{- end }}
{{- $names = append $names .name }}
{{- $labels := merge (dict) (.labels | default dict) ($.Values.commonLabels | default dict) }}
{{- $annotations := merge (dict) (.annotations | default dict) }}
{{- with .undeleteFor }}
{{- $_ := set $annotations "snapshot-controller/undelete-for" . }}
{{- end }}
{{- if and $.Values.crds.install (not ($.Capabilities.APIVersions.Has $api)) }}
{{- /*
Helm refuses a release with a kind that is not served yet, so a class that arrives with its CRD is a hook. It is marked
as the release's own, so that the next upgrade adopts it.
*/}}
{{- $_ := set $annotations "helm.sh/hook" "post-install,post-upgrade" }}
{{- $_ = set $annotations "meta.helm.sh/release-name" $.Release.Name }}
{{- $_ = set $annotations "meta.helm.sh/release-namespace" $.Release.Namespace }}
{{- $_ = set $labels "app.kubernetes.io/managed-by" "Helm" }}
{{- end }}
---
apiVersion: {{ dir $api }}
kind: {{ base $api }}
metadata:
  name: {{ quote .name }}
  labels: {{ toJson $labels }}
  annotations: {{ toJson $annotations }}
{{ omit . "name" "labels" "annotations" "undeleteFor" | toYaml }}
{{- end }}
{{- end }}
