{{- $own := .Values.drills }}
{{- $image := $own.image }}
{{- $repository := $image.repository | default (regexReplaceAll "[^/]+$" .Values.image.repository "kubectl-volumesnapshot") }}
{{- $tagged := printf "%s:%s" $repository ($image.tag | default .Chart.AppVersion) }}
{{- range $drill := $own.namespaces }}
{{- range include "snapshot-controller.file" (list $ "drill.yaml") | splitList "\n---\n" }}
{{- $object := fromYaml . }}
{{- $_ := set $object.metadata "namespace" $drill.name }}
{{- range $object.subjects }}
{{- $_ := set . "namespace" $drill.name }}
{{- end }}

{{- if eq $object.kind "CronJob" }}
{{- $_ := pick $drill "schedule" "timeZone" | mergeOverwrite $object.spec }}
{{- $pod := $object.spec.jobTemplate.spec.template }}
{{- $_ := merge $pod.metadata.labels ($.Values.podLabels | default dict) ($.Values.commonLabels | default dict) }}
{{- range $key, $value := merge (pick $drill "imagePullSecrets") (pick $.Values "imagePullSecrets" "nodeSelector" "tolerations") }}
{{- if $value }}
{{- $_ := set $pod.spec $key $value }}
{{- end }}
{{- end }}
{{- $container := first $pod.spec.containers }}
{{- $_ := list $tagged $image.digest | compact | join "@" | set $container "image" }}
{{- $_ := set $container "imagePullPolicy" $.Values.image.pullPolicy }}
{{- $which := empty $drill.selector | ternary "--all" (printf "--selector=%s" $drill.selector) }}
{{- $_ := concat (list "verify" $which) ($drill.extraArgs | default list) | set $container "args" }}
{{- end }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
