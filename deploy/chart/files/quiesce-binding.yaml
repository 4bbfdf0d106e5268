apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: snapshot-scheduler-quiesce
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: snapshot-scheduler-quiesce
subjects:
  - kind: ServiceAccount
    name: snapshot-scheduler
    namespace: kube-system
