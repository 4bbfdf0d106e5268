{{ include "snapshot-controller.file" (list . "rbac.yaml") }}
{{- if .Values.userRoles.enabled }}
---
{{ include "snapshot-controller.file" (list . "user-roles.yaml") }}
{{- end }}
{{- if .Values.distributedSnapshotting.enabled }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: snapshot-controller-nodes
  {{- include "snapshot-controller.labels" $ }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
---
{{ include "snapshot-controller.binding" (dict "root" . "kind" "ClusterRole" "name" "snapshot-controller-nodes") }}
{{- end }}
{{- if and .Values.direct.drivers .Values.direct.readSecrets }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: snapshot-controller-secrets
  {{- include "snapshot-controller.labels" $ }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
---
{{ include "snapshot-controller.binding" (dict "root" . "kind" "ClusterRole" "name" "snapshot-controller-secrets") }}
{{- end }}
{{- range .Values.direct.drivers }}
{{- $name := printf "snapshot-controller-%s" .name }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ quote .leaseNamespace }}
  {{- include "snapshot-controller.labels" $ }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [external-snapshotter-leader-{{ replace "." "-" .name }}]
    verbs: [get, list, watch, update]
---
{{ include "snapshot-controller.binding" (dict "root" $ "kind" "Role" "name" $name "namespace" .leaseNamespace) }}
{{- end }}
