# csi-snapshotter beside a CSI driver, here a made-up one named csi.example.com. The driver's own chart usually has
# all of this already, and only the sidecar's image needs to change.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: example-csi
  namespace: kube-system
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: example-csi
  template:
    metadata:
      labels:
        app.kubernetes.io/name: example-csi
    spec:
      serviceAccountName: example-csi
      containers:
        - name: csi-snapshotter
          image: localhost/csi-snapshotter:0.1.0
          args:
            - --csi-address=/csi/csi.sock
            - --leader-election=true
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: socket
              mountPath: /csi
        - name: driver
          image: registry.example.com/csi-driver:1.0.0
          args:
            - --endpoint=unix:///csi/csi.sock
          volumeMounts:
            - name: socket
              mountPath: /csi
      volumes:
        - name: socket
          emptyDir: {}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: example-csi
  namespace: kube-system
---
# Add `get` on secrets if a class names one.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: example-csi-snapshotter
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotclasses]
    verbs: [get, list, watch]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotcontents]
    verbs: [get, list, watch, patch]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotcontents/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: example-csi-snapshotter
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: example-csi-snapshotter
subjects:
  - kind: ServiceAccount
    name: example-csi
    namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: example-csi-snapshotter
  namespace: kube-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [external-snapshotter-leader-csi-example-com]
    verbs: [get, list, watch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: example-csi-snapshotter
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: example-csi-snapshotter
subjects:
  - kind: ServiceAccount
    name: example-csi
    namespace: kube-system
