# Points Velero at longhorn-backup. It would otherwise pick the default class, and a `snap` is no backup.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - patch: |
      apiVersion: snapshot.storage.k8s.io/v1
      kind: VolumeSnapshotClass
      metadata:
        name: longhorn-backup
        labels:
          velero.io/csi-volumesnapshot-class: "true"
