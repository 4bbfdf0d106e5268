# Makes longhorn-snapshot the default class of its driver. Add longhorn-velero too if Velero runs here.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - patch: |
      apiVersion: snapshot.storage.k8s.io/v1
      kind: VolumeSnapshotClass
      metadata:
        name: longhorn-snapshot
        annotations:
          snapshot.storage.kubernetes.io/is-default-class: "true"
