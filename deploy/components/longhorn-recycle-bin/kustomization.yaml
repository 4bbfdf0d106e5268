# Keeps deleted backups of longhorn-backup, single or in groups, in the recycle bin for a week.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target:
      name: longhorn-backup
      kind: Volume(Group)?SnapshotClass
    patch: |
      apiVersion: snapshot.storage.k8s.io/v1
      kind: VolumeSnapshotClass
      metadata:
        name: longhorn-backup
        annotations:
          snapshot-controller/undelete-for: 7d
