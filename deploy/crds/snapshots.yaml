# Generated from src/api by `make crds`. Do not edit.
# Never delete these: that deletes every snapshot, on the backend too if its policy is Delete.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    api-approved.kubernetes.io: https://github.com/kubernetes-csi/external-snapshotter/pull/814
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    app.kubernetes.io/version: "0.1.0"
  name: volumesnapshotclasses.snapshot.storage.k8s.io
spec:
  group: snapshot.storage.k8s.io
  names:
    kind: VolumeSnapshotClass
    listKind: VolumeSnapshotClassList
    plural: volumesnapshotclasses
    shortNames:
    - vsclass
    - vsclasses
    singular: volumesnapshotclass
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .driver
      name: Driver
      type: string
    - jsonPath: .deletionPolicy
      name: DeletionPolicy
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: "A way to take snapshots with one driver. The annotation snapshot.storage.kubernetes.io/is-default-class: \"true\" makes it that driver's default."
        properties:
          apiVersion:
            description: The API group and version of this object.
            type: string
          deletionPolicy:
            description: >-
              The policy that new contents start with. Delete removes a snapshot from the
              backend along with its VolumeSnapshot. Retain keeps it.
            enum:
            - Delete
            - Retain
            type: string
          driver:
            description: The name of the CSI driver that takes the snapshots.
            type: string
          kind:
            description: The kind of this object.
            type: string
          metadata:
            type: object
          parameters:
            additionalProperties:
              type: string
            description: >-
              Settings for the driver. Keys that start with csi.storage.k8s.io/ name secrets
              and are not passed on.
            type: object
        required:
        - deletionPolicy
        - driver
        type: object
    served: true
    storage: true
    subresources: {}
  - additionalPrinterColumns:
    - jsonPath: .driver
      name: Driver
      type: string
    - jsonPath: .deletionPolicy
      name: DeletionPolicy
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    deprecated: true
    deprecationWarning: >-
      snapshot.storage.k8s.io/v1beta1 VolumeSnapshotClass is deprecated; use
      snapshot.storage.k8s.io/v1 VolumeSnapshotClass
    name: v1beta1
    schema:
      openAPIV3Schema:
        properties:
          apiVersion:
            type: string
          deletionPolicy:
            enum:
            - Delete
            - Retain
            type: string
          driver:
            type: string
          kind:
            type: string
          parameters:
            additionalProperties:
              type: string
            type: object
        required:
        - deletionPolicy
        - driver
        type: object
    served: false
    storage: false
    subresources: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    api-approved.kubernetes.io: https://github.com/kubernetes-csi/external-snapshotter/pull/955
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    app.kubernetes.io/version: "0.1.0"
  name: volumesnapshotcontents.snapshot.storage.k8s.io
spec:
  group: snapshot.storage.k8s.io
  names:
    kind: VolumeSnapshotContent
    listKind: VolumeSnapshotContentList
    plural: volumesnapshotcontents
    shortNames:
    - vsc
    - vscs
    singular: volumesnapshotcontent
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.readyToUse
      name: ReadyToUse
      type: boolean
    - jsonPath: .status.restoreSize
      name: RestoreSize
      type: integer
    - jsonPath: .spec.deletionPolicy
      name: DeletionPolicy
      type: string
    - jsonPath: .spec.driver
      name: Driver
      type: string
    - jsonPath: .spec.volumeSnapshotClassName
      name: VolumeSnapshotClass
      type: string
    - jsonPath: .spec.volumeSnapshotRef.name
      name: VolumeSnapshot
      type: string
    - jsonPath: .spec.volumeSnapshotRef.namespace
      name: VolumeSnapshotNamespace
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          Stands for one snapshot on a storage backend. The controller makes one for each
          new VolumeSnapshot; an administrator makes one to import a snapshot that exists.
        properties:
          apiVersion:
            description: The API group and version of this object.
            type: string
          kind:
            description: The kind of this object.
            type: string
          metadata:
            type: object
          spec:
            description: Which snapshot this is, and whose.
            properties:
              deletionPolicy:
                description: >-
                  What happens when the bound VolumeSnapshot is deleted. Delete removes this
                  content and the snapshot on the backend. Retain keeps both.
                enum:
                - Delete
                - Retain
                type: string
              driver:
                description: The name of the CSI driver that holds the snapshot.
                type: string
              source:
                description: Where the snapshot comes from. Set exactly one field; it cannot change later.
                properties:
                  snapshotHandle:
                    description: The driver's ID of a snapshot to import.
                    type: string
                    x-kubernetes-validations:
                    - message: snapshotHandle is immutable
                      rule: self == oldSelf
                  volumeHandle:
                    description: The driver's ID of a volume to take a new snapshot of.
                    type: string
                    x-kubernetes-validations:
                    - message: volumeHandle is immutable
                      rule: self == oldSelf
                type: object
                x-kubernetes-validations:
                - message: volumeHandle is required once set
                  rule: "!has(oldSelf.volumeHandle) || has(self.volumeHandle)"
                - message: snapshotHandle is required once set
                  rule: "!has(oldSelf.snapshotHandle) || has(self.snapshotHandle)"
                - message: exactly one of volumeHandle and snapshotHandle must be set
                  rule: >-
                    (has(self.volumeHandle) && !has(self.snapshotHandle)) ||
                    (!has(self.volumeHandle) && has(self.snapshotHandle))
              sourceVolumeMode:
                description: "Filesystem or Block: the mode of the source volume. A restore into the other mode is refused unless an administrator allows it."
                type: string
                x-kubernetes-validations:
                - message: sourceVolumeMode is immutable
                  rule: self == oldSelf
              volumeSnapshotClassName:
                description: >-
                  The VolumeSnapshotClass that the snapshot was taken with. It may have changed
                  or gone since.
                type: string
              volumeSnapshotRef:
                description: >-
                  The one VolumeSnapshot that may bind to this content. Name and namespace are
                  required.
                properties:
                  apiVersion:
                    description: The object's API group and version.
                    type: string
                  fieldPath:
                    description: Not used.
                    type: string
                  kind:
                    description: The object's kind.
                    type: string
                  name:
                    description: The object's name.
                    type: string
                  namespace:
                    description: The object's namespace.
                    type: string
                  resourceVersion:
                    description: The object's version when this reference was made. It plays no part in binding.
                    type: string
                  uid:
                    description: "The object's UID. Leave it out of an import: the controller fills it in when it binds the two."
                    type: string
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-validations:
                - message: >-
                    both spec.volumeSnapshotRef.name and spec.volumeSnapshotRef.namespace must be
                    set
                  rule: has(self.name) && has(self.__namespace__)
            required:
            - deletionPolicy
            - driver
            - source
            - volumeSnapshotRef
            type: object
            x-kubernetes-validations:
            - message: sourceVolumeMode is required once set
              rule: "!has(oldSelf.sourceVolumeMode) || has(self.sourceVolumeMode)"
          status:
            description: What the driver has reported.
            properties:
              creationTime:
                description: The moment that the snapshot captures, in nanoseconds since 1970.
                format: int64
                type: integer
              error:
                description: The latest failure. The work is tried again, and success removes this field.
                properties:
                  message:
                    description: What went wrong, in the driver's own words if it came from the driver.
                    type: string
                  time:
                    description: When it went wrong.
                    format: date-time
                    type: string
                type: object
              readyToUse:
                description: True once a volume can be restored from the snapshot.
                type: boolean
              restoreSize:
                description: >-
                  The smallest volume that the snapshot fits into, in bytes. Absent if the driver
                  does not say.
                format: int64
                minimum: 0
                type: integer
              snapshotHandle:
                description: The driver's ID of the snapshot.
                type: string
              volumeGroupSnapshotHandle:
                description: The driver's ID of the group snapshot that this one is a member of.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .status.readyToUse
      name: ReadyToUse
      type: boolean
    - jsonPath: .status.restoreSize
      name: RestoreSize
      type: integer
    - jsonPath: .spec.deletionPolicy
      name: DeletionPolicy
      type: string
    - jsonPath: .spec.driver
      name: Driver
      type: string
    - jsonPath: .spec.volumeSnapshotClassName
      name: VolumeSnapshotClass
      type: string
    - jsonPath: .spec.volumeSnapshotRef.name
      name: VolumeSnapshot
      type: string
    - jsonPath: .spec.volumeSnapshotRef.namespace
      name: VolumeSnapshotNamespace
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    deprecated: true
    deprecationWarning: >-
      snapshot.storage.k8s.io/v1beta1 VolumeSnapshotContent is deprecated; use
      snapshot.storage.k8s.io/v1 VolumeSnapshotContent
    name: v1beta1
    schema:
      openAPIV3Schema:
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          spec:
            properties:
              deletionPolicy:
                enum:
                - Delete
                - Retain
                type: string
              driver:
                type: string
              source:
                properties:
                  snapshotHandle:
                    type: string
                  volumeHandle:
                    type: string
                type: object
              volumeSnapshotClassName:
                type: string
              volumeSnapshotRef:
                properties:
                  apiVersion:
                    type: string
                  fieldPath:
                    type: string
                  kind:
                    type: string
                  name:
                    type: string
                  namespace:
                    type: string
                  resourceVersion:
                    type: string
                  uid:
                    type: string
                type: object
            required:
            - deletionPolicy
            - driver
            - source
            - volumeSnapshotRef
            type: object
          status:
            properties:
              creationTime:
                format: int64
                type: integer
              error:
                properties:
                  message:
                    type: string
                  time:
                    format: date-time
                    type: string
                type: object
              readyToUse:
                type: boolean
              restoreSize:
                format: int64
                minimum: 0
                type: integer
              snapshotHandle:
                type: string
            type: object
        required:
        - spec
        type: object
    served: false
    storage: false
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    api-approved.kubernetes.io: https://github.com/kubernetes-csi/external-snapshotter/pull/814
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    app.kubernetes.io/version: "0.1.0"
  name: volumesnapshots.snapshot.storage.k8s.io
spec:
  group: snapshot.storage.k8s.io
  names:
    kind: VolumeSnapshot
    listKind: VolumeSnapshotList
    plural: volumesnapshots
    shortNames:
    - vs
    singular: volumesnapshot
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.readyToUse
      name: ReadyToUse
      type: boolean
    - jsonPath: .spec.source.persistentVolumeClaimName
      name: SourcePVC
      type: string
    - jsonPath: .spec.source.volumeSnapshotContentName
      name: SourceSnapshotContent
      type: string
    - jsonPath: .status.restoreSize
      name: RestoreSize
      type: string
    - jsonPath: .spec.volumeSnapshotClassName
      name: SnapshotClass
      type: string
    - jsonPath: .status.boundVolumeSnapshotContentName
      name: SnapshotContent
      type: string
    - jsonPath: .status.creationTime
      name: CreationTime
      type: date
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          Asks for a point-in-time copy of a volume, or claims one that exists. To
          restore it, name it as the data source of a new PersistentVolumeClaim.
        properties:
          apiVersion:
            description: The API group and version of this object.
            type: string
          kind:
            description: The kind of this object.
            type: string
          metadata:
            type: object
          spec:
            description: What is asked for.
            properties:
              source:
                description: Where the data comes from. Set exactly one field; it cannot change later.
                properties:
                  persistentVolumeClaimName:
                    description: Takes a new snapshot of this claim, which is in the same namespace.
                    type: string
                    x-kubernetes-validations:
                    - message: persistentVolumeClaimName is immutable
                      rule: self == oldSelf
                  volumeSnapshotContentName:
                    description: Imports the snapshot that this VolumeSnapshotContent stands for.
                    type: string
                    x-kubernetes-validations:
                    - message: volumeSnapshotContentName is immutable
                      rule: self == oldSelf
                type: object
                x-kubernetes-validations:
                - message: persistentVolumeClaimName is required once set
                  rule: "!has(oldSelf.persistentVolumeClaimName) || has(self.persistentVolumeClaimName)"
                - message: volumeSnapshotContentName is required once set
                  rule: "!has(oldSelf.volumeSnapshotContentName) || has(self.volumeSnapshotContentName)"
                - message: >-
                    exactly one of volumeSnapshotContentName and persistentVolumeClaimName must be
                    set
                  rule: >-
                    (has(self.volumeSnapshotContentName) && !has(self.persistentVolumeClaimName))
                    || (!has(self.volumeSnapshotContentName) && has(self.persistentVolumeClaimName))
              volumeSnapshotClassName:
                description: >-
                  The VolumeSnapshotClass to use. If left out, the controller writes in the
                  default class of the volume's driver. An import needs none.
                type: string
                x-kubernetes-validations:
                - message: volumeSnapshotClassName must not be the empty string when set
                  rule: size(self) > 0
            required:
            - source
            type: object
          status:
            description: >-
              How far it has come. Trust it only if this snapshot and its content each name
              the other.
            properties:
              boundVolumeSnapshotContentName:
                description: The VolumeSnapshotContent that this snapshot is bound to.
                type: string
              creationTime:
                description: >-
                  The moment that the snapshot captures. Once it is set the application may write
                  again, even if the snapshot is not ready yet.
                format: date-time
                type: string
              error:
                description: The latest failure. The work is tried again, and success removes this field.
                properties:
                  message:
                    description: What went wrong, in the driver's own words if it came from the driver.
                    type: string
                  time:
                    description: When it went wrong.
                    format: date-time
                    type: string
                type: object
              readyToUse:
                description: True once a volume can be restored from the snapshot.
                type: boolean
              restoreSize:
                description: >-
                  The smallest volume that the snapshot fits into. Absent if the driver does not
                  say.
                pattern: >-
                  ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                type: string
                x-kubernetes-int-or-string: true
              volumeGroupSnapshotName:
                description: The VolumeGroupSnapshot that this snapshot is a member of.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .status.readyToUse
      name: ReadyToUse
      type: boolean
    - jsonPath: .spec.source.persistentVolumeClaimName
      name: SourcePVC
      type: string
    - jsonPath: .spec.source.volumeSnapshotContentName
      name: SourceSnapshotContent
      type: string
    - jsonPath: .status.restoreSize
      name: RestoreSize
      type: string
    - jsonPath: .spec.volumeSnapshotClassName
      name: SnapshotClass
      type: string
    - jsonPath: .status.boundVolumeSnapshotContentName
      name: SnapshotContent
      type: string
    - jsonPath: .status.creationTime
      name: CreationTime
      type: date
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    deprecated: true
    deprecationWarning: >-
      snapshot.storage.k8s.io/v1beta1 VolumeSnapshot is deprecated; use
      snapshot.storage.k8s.io/v1 VolumeSnapshot
    name: v1beta1
    schema:
      openAPIV3Schema:
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          spec:
            properties:
              source:
                properties:
                  persistentVolumeClaimName:
                    type: string
                  volumeSnapshotContentName:
                    type: string
                type: object
              volumeSnapshotClassName:
                type: string
            required:
            - source
            type: object
          status:
            properties:
              boundVolumeSnapshotContentName:
                type: string
              creationTime:
                format: date-time
                type: string
              error:
                properties:
                  message:
                    type: string
                  time:
                    format: date-time
                    type: string
                type: object
              readyToUse:
                type: boolean
              restoreSize:
                pattern: >-
                  ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                type: string
                x-kubernetes-int-or-string: true
            type: object
        required:
        - spec
        type: object
    served: false
    storage: false
    subresources:
      status: {}
