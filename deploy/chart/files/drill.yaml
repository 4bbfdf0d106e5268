apiVersion: v1
kind: ServiceAccount
metadata:
  name: snapshot-drill
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: snapshot-drill
rules:
  # It makes a scratch PVC and a pod for each snapshot, and records the result on the snapshot and on its PVC.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, list, create, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, create, delete]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshots]
    verbs: [get, list, patch]
  - apiGroups: [groupsnapshot.storage.k8s.io]
    resources: [volumegroupsnapshots]
    verbs: [get, list, patch]
  # The pod runs where and as whom the PVC's workload does.
  - apiGroups: [apps]
    resources: [statefulsets, deployments]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: snapshot-drill
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: snapshot-drill
subjects:
  - kind: ServiceAccount
    name: snapshot-drill
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: snapshot-drill
spec:
  schedule: "0 5 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # A failed drill is a result. And one that hangs must not keep the next from starting.
      backoffLimit: 0
      activeDeadlineSeconds: 72000
      template:
        metadata:
          labels:
            app.kubernetes.io/name: snapshot-drill
        spec:
          serviceAccountName: snapshot-drill
          restartPolicy: Never
          # It removes its scratch PVCs before it ends.
          terminationGracePeriodSeconds: 150
          nodeSelector:
            kubernetes.io/os: linux
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            seccompProfile:
              type: RuntimeDefault
          containers:
            - name: drill
              image: localhost/kubectl-volumesnapshot:0.1.0
              imagePullPolicy: IfNotPresent
              args: [verify, --all]
              resources:
                requests:
                  cpu: 10m
                  memory: 32Mi
                limits:
                  memory: 256Mi
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities:
                  drop: [ALL]
              terminationMessagePolicy: FallbackToLogsOnError
