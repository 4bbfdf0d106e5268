# Lets a class name a secret for the driver. RBAC cannot narrow this to those secrets: it covers any secret by name.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: snapshot-controller-secrets
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: snapshot-controller-secrets
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: snapshot-controller-secrets
subjects:
  - kind: ServiceAccount
    name: snapshot-controller
    namespace: kube-system
---
# Longhorn's lease. Not a Role, which `namespace:` in a kustomization would move out of longhorn-system.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: snapshot-controller-driver.longhorn.io
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [external-snapshotter-leader-driver-longhorn-io]
    verbs: [get, list, watch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: snapshot-controller-driver.longhorn.io
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: snapshot-controller-driver.longhorn.io
subjects:
  - kind: ServiceAccount
    name: snapshot-controller
    namespace: kube-system
