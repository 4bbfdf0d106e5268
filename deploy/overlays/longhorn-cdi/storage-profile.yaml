# CDI keeps one profile per StorageClass, under the same name. Copy this for each Longhorn class that holds VM disks.
apiVersion: cdi.kubevirt.io/v1beta1
kind: StorageProfile
metadata:
  name: longhorn
spec:
  cloneStrategy: snapshot
  # Left to itself, CDI takes the default class or else the first by name, which is longhorn-backup.
  snapshotClass: longhorn-snapshot
