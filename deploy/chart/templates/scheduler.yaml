{{- $own := .Values.scheduler }}
{{- if $own.enabled }}
{{- if .Values.crds.install }}
{{ include "snapshot-controller.file" (list . "scheduler-crds.yaml") }}
{{- end }}
---
{{ include "snapshot-controller.file" (list . "scheduler-rbac.yaml") }}
{{- if .Values.userRoles.enabled }}
---
{{ include "snapshot-controller.file" (list . "scheduler-user-roles.yaml") }}
{{- end }}
{{- range dig "quiesceNamespaces" list $own }}
{{- $binding := include "snapshot-controller.file" (list $ "quiesce-binding.yaml") | fromYaml }}
{{- $_ := set $binding.metadata "namespace" . }}
---
{{ toYaml $binding }}
{{- end }}

{{- $deployment := include "snapshot-controller.file" (list . "scheduler-deployment.yaml") | fromYaml }}
{{- $_ := set $deployment.spec "replicas" $own.replicas }}

{{- $pod := $deployment.spec.template }}
{{- $_ := merge $pod.metadata.labels (.Values.podLabels | default dict) (.Values.commonLabels | default dict) }}
{{- with .Values.podAnnotations }}
{{- $_ := set $pod.metadata "annotations" . }}
{{- end }}
{{- range $key, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
{{- if $value }}
{{- $_ := set $pod.spec $key $value }}
{{- end }}
{{- end }}

{{- $container := first $pod.spec.containers }}
{{- $image := $own.image }}
{{- $repository := $image.repository | default (regexReplaceAll "[^/]+$" .Values.image.repository "snapshot-scheduler") }}
{{- $tagged := printf "%s:%s" $repository ($image.tag | default .Chart.AppVersion) }}
{{- $_ := list $tagged $image.digest | compact | join "@" | set $container "image" }}
{{- $_ := set $container "imagePullPolicy" .Values.image.pullPolicy }}
{{- $_ := concat $container.args ($own.extraArgs | default list) | set $container "args" }}
{{- $_ := $own.resources | default dict | set $container "resources" }}
---
{{ toYaml $deployment }}
{{- end }}
