apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: snapshot-controller-groups
rules:
  - apiGroups: [groupsnapshot.storage.k8s.io]
    resources: [volumegroupsnapshotclasses]
    verbs: [get, list, watch]
  - apiGroups: [groupsnapshot.storage.k8s.io]
    resources: [volumegroupsnapshots]
    verbs: [get, list, watch, patch]
  - apiGroups: [groupsnapshot.storage.k8s.io]
    resources: [volumegroupsnapshotcontents]
    verbs: [get, list, watch, patch, create, delete]
  - apiGroups: [groupsnapshot.storage.k8s.io]
    resources: [volumegroupsnapshots/status, volumegroupsnapshotcontents/status]
    verbs: [patch]
  # The members of a group.
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshots]
    verbs: [create, delete]
  # For the way back: external-snapshotter's image updates where ours patches.
  - apiGroups: [groupsnapshot.storage.k8s.io]
    resources: [volumegroupsnapshots, volumegroupsnapshots/status, volumegroupsnapshotcontents]
    verbs: [update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: snapshot-controller-groups
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: snapshot-controller-groups
subjects:
  - kind: ServiceAccount
    name: snapshot-controller
    namespace: kube-system
