# Generated from src/api by `make crds`. Do not edit.
# Never delete these: that deletes every snapshot, on the backend too if its policy is Delete.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    api-approved.kubernetes.io: https://github.com/kubernetes-csi/external-snapshotter/pull/1337
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    app.kubernetes.io/version: "0.1.0"
  name: volumegroupsnapshotclasses.groupsnapshot.storage.k8s.io
spec:
  group: groupsnapshot.storage.k8s.io
  names:
    kind: VolumeGroupSnapshotClass
    listKind: VolumeGroupSnapshotClassList
    plural: volumegroupsnapshotclasses
    shortNames:
    - vgsclass
    - vgsclasses
    singular: volumegroupsnapshotclass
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
        description: "A way to take group snapshots with one driver. The annotation groupsnapshot.storage.kubernetes.io/is-default-class: \"true\" makes it that driver's default."
        properties:
          apiVersion:
            description: The API group and version of this object.
            type: string
          deletionPolicy:
            description: >-
              The policy that new contents start with. Delete removes a group's snapshots
              from the backend along with its VolumeGroupSnapshot. Retain keeps them.
            enum:
            - Delete
            - Retain
            type: string
            x-kubernetes-validations:
            - message: deletionPolicy is immutable once set
              rule: self == oldSelf
          driver:
            description: The name of the CSI driver that takes the snapshots.
            type: string
            x-kubernetes-validations:
            - message: driver is immutable once set
              rule: self == oldSelf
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
            x-kubernetes-validations:
            - message: parameters are immutable once set
              rule: self == oldSelf
        required:
        - deletionPolicy
        - driver
        type: object
    served: true
    storage: false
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
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: "A way to take group snapshots with one driver. The annotation groupsnapshot.storage.kubernetes.io/is-default-class: \"true\" makes it that driver's default."
        properties:
          apiVersion:
            description: The API group and version of this object.
            type: string
          deletionPolicy:
            description: >-
              The policy that new contents start with. Delete removes a group's snapshots
              from the backend along with its VolumeGroupSnapshot. Retain keeps them.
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
    storage: false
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
    name: v1beta2
    schema:
      openAPIV3Schema:
        description: "A way to take group snapshots with one driver. The annotation groupsnapshot.storage.kubernetes.io/is-default-class: \"true\" makes it that driver's default."
        properties:
          apiVersion:
            description: The API group and version of this object.
            type: string
          deletionPolicy:
            description: >-
              The policy that new contents start with. Delete removes a group's snapshots
              from the backend along with its VolumeGroupSnapshot. Retain keeps them.
            enum:
            - Delete
            - Retain
            type: string
            x-kubernetes-validations:
            - message: deletionPolicy is immutable once set
              rule: self == oldSelf
          driver:
            description: The name of the CSI driver that takes the snapshots.
            type: string
            x-kubernetes-validations:
            - message: driver is immutable once set
              rule: self == oldSelf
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
            x-kubernetes-validations:
            - message: parameters are immutable once set
              rule: self == oldSelf
        required:
        - deletionPolicy
        - driver
        type: object
    served: true
    storage: true
    subresources: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    api-approved.kubernetes.io: https://github.com/kubernetes-csi/external-snapshotter/pull/1337
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    app.kubernetes.io/version: "0.1.0"
  name: volumegroupsnapshotcontents.groupsnapshot.storage.k8s.io
spec:
  group: groupsnapshot.storage.k8s.io
  names:
    kind: VolumeGroupSnapshotContent
    listKind: VolumeGroupSnapshotContentList
    plural: volumegroupsnapshotcontents
    shortNames:
    - vgsc
    - vgscs
    singular: volumegroupsnapshotcontent
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.readyToUse
      name: ReadyToUse
      type: boolean
    - jsonPath: .spec.deletionPolicy
      name: DeletionPolicy
      type: string
    - jsonPath: .spec.driver
      name: Driver
      type: string
    - jsonPath: .spec.volumeGroupSnapshotClassName
      name: VolumeGroupSnapshotClass
      type: string
    - jsonPath: .spec.volumeGroupSnapshotRef.namespace
      name: VolumeGroupSnapshotNamespace
      type: string
    - jsonPath: .spec.volumeGroupSnapshotRef.name
      name: VolumeGroupSnapshot
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          Stands for one group snapshot on a storage backend. The controller makes one
          for each new VolumeGroupSnapshot; an administrator makes one to import a group that
          exists.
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
            description: Which group snapshot this is, and whose.
            properties:
              deletionPolicy:
                description: >-
                  What happens when the bound VolumeGroupSnapshot is deleted. Delete removes this
                  content and the group's snapshots on the backend. Retain keeps them.
                enum:
                - Delete
                - Retain
                type: string
              driver:
                description: The name of the CSI driver that holds the group.
                type: string
                x-kubernetes-validations:
                - message: driver is immutable once set
                  rule: self == oldSelf
              source:
                description: Where the group comes from. Set exactly one field; it cannot change later.
                properties:
                  groupSnapshotHandles:
                    description: The driver's IDs of a group to import.
                    properties:
                      volumeGroupSnapshotHandle:
                        description: The ID of the group.
                        type: string
                      volumeSnapshotHandles:
                        description: The IDs of all its member snapshots.
                        items:
                          type: string
                        type: array
                    required:
                    - volumeGroupSnapshotHandle
                    - volumeSnapshotHandles
                    type: object
                    x-kubernetes-validations:
                    - message: groupSnapshotHandles is immutable
                      rule: self == oldSelf
                  volumeHandles:
                    description: The driver's IDs of the volumes to take a new group snapshot of.
                    items:
                      type: string
                    type: array
                    x-kubernetes-validations:
                    - message: volumeHandles is immutable
                      rule: self == oldSelf
                type: object
                x-kubernetes-validations:
                - message: volumeHandles is required once set
                  rule: "!has(oldSelf.volumeHandles) || has(self.volumeHandles)"
                - message: groupSnapshotHandles is required once set
                  rule: "!has(oldSelf.groupSnapshotHandles) || has(self.groupSnapshotHandles)"
                - message: exactly one of volumeHandles and groupSnapshotHandles must be set
                  rule: >-
                    (has(self.volumeHandles) && !has(self.groupSnapshotHandles)) ||
                    (!has(self.volumeHandles) && has(self.groupSnapshotHandles))
              volumeGroupSnapshotClassName:
                description: >-
                  The VolumeGroupSnapshotClass that the group was taken with. It may have gone
                  since.
                type: string
                x-kubernetes-validations:
                - message: volumeGroupSnapshotClassName is immutable once set
                  rule: self == oldSelf
              volumeGroupSnapshotRef:
                description: >-
                  The one VolumeGroupSnapshot that may bind to this content. Name and namespace
                  are required.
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
                    both volumeGroupSnapshotRef.name and volumeGroupSnapshotRef.namespace must be
                    set
                  rule: has(self.name) && has(self.__namespace__)
                - message: volumeGroupSnapshotRef.name and volumeGroupSnapshotRef.namespace are immutable
                  rule: self.name == oldSelf.name && self.__namespace__ == oldSelf.__namespace__
                - message: volumeGroupSnapshotRef.uid is immutable once set
                  rule: "!has(oldSelf.uid) || (has(self.uid) && self.uid == oldSelf.uid)"
            required:
            - deletionPolicy
            - driver
            - source
            - volumeGroupSnapshotRef
            type: object
          status:
            description: What the driver has reported.
            properties:
              creationTime:
                description: The moment that the group captures.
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
                description: True once volumes can be restored from the group's members.
                type: boolean
              volumeGroupSnapshotHandle:
                description: The driver's ID of the group.
                type: string
                x-kubernetes-validations:
                - message: volumeGroupSnapshotHandle is immutable once set
                  rule: self == oldSelf
              volumeSnapshotInfoList:
                description: The members, one for each volume.
                items:
                  properties:
                    creationTime:
                      description: The moment that the member captures, in nanoseconds since 1970.
                      format: int64
                      type: integer
                    readyToUse:
                      description: Whether a volume could be restored from the member when this list was written.
                      type: boolean
                    restoreSize:
                      description: The smallest volume that the member fits into, in bytes.
                      format: int64
                      type: integer
                    snapshotHandle:
                      description: The driver's ID of the member snapshot.
                      type: string
                    volumeHandle:
                      description: The driver's ID of the volume that it was taken from.
                      type: string
                  type: object
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: false
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .status.readyToUse
      name: ReadyToUse
      type: boolean
    - jsonPath: .spec.deletionPolicy
      name: DeletionPolicy
      type: string
    - jsonPath: .spec.driver
      name: Driver
      type: string
    - jsonPath: .spec.volumeGroupSnapshotClassName
      name: VolumeGroupSnapshotClass
      type: string
    - jsonPath: .spec.volumeGroupSnapshotRef.namespace
      name: VolumeGroupSnapshotNamespace
      type: string
    - jsonPath: .spec.volumeGroupSnapshotRef.name
      name: VolumeGroupSnapshot
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    deprecated: true
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: >-
          Stands for one group snapshot on a storage backend. The controller makes one
          for each new VolumeGroupSnapshot; an administrator makes one to import a group that
          exists.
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
            description: Which group snapshot this is, and whose.
            properties:
              deletionPolicy:
                description: >-
                  What happens when the bound VolumeGroupSnapshot is deleted. Delete removes this
                  content and the group's snapshots on the backend. Retain keeps them.
                enum:
                - Delete
                - Retain
                type: string
              driver:
                description: The name of the CSI driver that holds the group.
                type: string
              source:
                description: Where the group comes from. Set exactly one field; it cannot change later.
                properties:
                  groupSnapshotHandles:
                    description: The driver's IDs of a group to import.
                    properties:
                      volumeGroupSnapshotHandle:
                        description: The ID of the group.
                        type: string
                      volumeSnapshotHandles:
                        description: The IDs of all its member snapshots.
                        items:
                          type: string
                        type: array
                    required:
                    - volumeGroupSnapshotHandle
                    - volumeSnapshotHandles
                    type: object
                    x-kubernetes-validations:
                    - message: groupSnapshotHandles is immutable
                      rule: self == oldSelf
                  volumeHandles:
                    description: The driver's IDs of the volumes to take a new group snapshot of.
                    items:
                      type: string
                    type: array
                    x-kubernetes-validations:
                    - message: volumeHandles is immutable
                      rule: self == oldSelf
                type: object
                x-kubernetes-validations:
                - message: volumeHandles is required once set
                  rule: "!has(oldSelf.volumeHandles) || has(self.volumeHandles)"
                - message: groupSnapshotHandles is required once set
                  rule: "!has(oldSelf.groupSnapshotHandles) || has(self.groupSnapshotHandles)"
                - message: exactly one of volumeHandles and groupSnapshotHandles must be set
                  rule: >-
                    (has(self.volumeHandles) && !has(self.groupSnapshotHandles)) ||
                    (!has(self.volumeHandles) && has(self.groupSnapshotHandles))
              volumeGroupSnapshotClassName:
                description: >-
                  The VolumeGroupSnapshotClass that the group was taken with. It may have gone
                  since.
                type: string
              volumeGroupSnapshotRef:
                description: >-
                  The one VolumeGroupSnapshot that may bind to this content. Name and namespace
                  are required.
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
                    both volumeGroupSnapshotRef.name and volumeGroupSnapshotRef.namespace must be
                    set
                  rule: has(self.name) && has(self.__namespace__)
            required:
            - deletionPolicy
            - driver
            - source
            - volumeGroupSnapshotRef
            type: object
          status:
            description: What the driver has reported.
            properties:
              creationTime:
                description: The moment that the group captures.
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
                description: True once volumes can be restored from the group's members.
                type: boolean
              volumeGroupSnapshotHandle:
                description: The driver's ID of the group.
                type: string
              volumeSnapshotHandlePairList:
                description: The members, one for each volume.
                items:
                  properties:
                    snapshotHandle:
                      description: The driver's ID of the member snapshot.
                      type: string
                    volumeHandle:
                      description: The driver's ID of the volume that it was taken from.
                      type: string
                  required:
                  - snapshotHandle
                  - volumeHandle
                  type: object
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: false
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .status.readyToUse
      name: ReadyToUse
      type: boolean
    - jsonPath: .spec.deletionPolicy
      name: DeletionPolicy
      type: string
    - jsonPath: .spec.driver
      name: Driver
      type: string
    - jsonPath: .spec.volumeGroupSnapshotClassName
      name: VolumeGroupSnapshotClass
      type: string
    - jsonPath: .spec.volumeGroupSnapshotRef.namespace
      name: VolumeGroupSnapshotNamespace
      type: string
    - jsonPath: .spec.volumeGroupSnapshotRef.name
      name: VolumeGroupSnapshot
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta2
    schema:
      openAPIV3Schema:
        description: >-
          Stands for one group snapshot on a storage backend. The controller makes one
          for each new VolumeGroupSnapshot; an administrator makes one to import a group that
          exists.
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
            description: Which group snapshot this is, and whose.
            properties:
              deletionPolicy:
                description: >-
                  What happens when the bound VolumeGroupSnapshot is deleted. Delete removes this
                  content and the group's snapshots on the backend. Retain keeps them.
                enum:
                - Delete
                - Retain
                type: string
              driver:
                description: The name of the CSI driver that holds the group.
                type: string
                x-kubernetes-validations:
                - message: driver is immutable once set
                  rule: self == oldSelf
              source:
                description: Where the group comes from. Set exactly one field; it cannot change later.
                properties:
                  groupSnapshotHandles:
                    description: The driver's IDs of a group to import.
                    properties:
                      volumeGroupSnapshotHandle:
                        description: The ID of the group.
                        type: string
                      volumeSnapshotHandles:
                        description: The IDs of all its member snapshots.
                        items:
                          type: string
                        type: array
                    required:
                    - volumeGroupSnapshotHandle
                    - volumeSnapshotHandles
                    type: object
                    x-kubernetes-validations:
                    - message: groupSnapshotHandles is immutable
                      rule: self == oldSelf
                  volumeHandles:
                    description: The driver's IDs of the volumes to take a new group snapshot of.
                    items:
                      type: string
                    type: array
                    x-kubernetes-validations:
                    - message: volumeHandles is immutable
                      rule: self == oldSelf
                type: object
                x-kubernetes-validations:
                - message: volumeHandles is required once set
                  rule: "!has(oldSelf.volumeHandles) || has(self.volumeHandles)"
                - message: groupSnapshotHandles is required once set
                  rule: "!has(oldSelf.groupSnapshotHandles) || has(self.groupSnapshotHandles)"
                - message: exactly one of volumeHandles and groupSnapshotHandles must be set
                  rule: >-
                    (has(self.volumeHandles) && !has(self.groupSnapshotHandles)) ||
                    (!has(self.volumeHandles) && has(self.groupSnapshotHandles))
              volumeGroupSnapshotClassName:
                description: >-
                  The VolumeGroupSnapshotClass that the group was taken with. It may have gone
                  since.
                type: string
                x-kubernetes-validations:
                - message: volumeGroupSnapshotClassName is immutable once set
                  rule: self == oldSelf
              volumeGroupSnapshotRef:
                description: >-
                  The one VolumeGroupSnapshot that may bind to this content. Name and namespace
                  are required.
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
                    both volumeGroupSnapshotRef.name and volumeGroupSnapshotRef.namespace must be
                    set
                  rule: has(self.name) && has(self.__namespace__)
                - message: volumeGroupSnapshotRef.name and volumeGroupSnapshotRef.namespace are immutable
                  rule: self.name == oldSelf.name && self.__namespace__ == oldSelf.__namespace__
                - message: volumeGroupSnapshotRef.uid is immutable once set
                  rule: "!has(oldSelf.uid) || (has(self.uid) && self.uid == oldSelf.uid)"
            required:
            - deletionPolicy
            - driver
            - source
            - volumeGroupSnapshotRef
            type: object
          status:
            description: What the driver has reported.
            properties:
              creationTime:
                description: The moment that the group captures.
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
                description: True once volumes can be restored from the group's members.
                type: boolean
              volumeGroupSnapshotHandle:
                description: The driver's ID of the group.
                type: string
                x-kubernetes-validations:
                - message: volumeGroupSnapshotHandle is immutable once set
                  rule: self == oldSelf
              volumeSnapshotInfoList:
                description: The members, one for each volume.
                items:
                  properties:
                    creationTime:
                      description: The moment that the member captures, in nanoseconds since 1970.
                      format: int64
                      type: integer
                    readyToUse:
                      description: Whether a volume could be restored from the member when this list was written.
                      type: boolean
                    restoreSize:
                      description: The smallest volume that the member fits into, in bytes.
                      format: int64
                      type: integer
                    snapshotHandle:
                      description: The driver's ID of the member snapshot.
                      type: string
                    volumeHandle:
                      description: The driver's ID of the volume that it was taken from.
                      type: string
                  type: object
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    api-approved.kubernetes.io: https://github.com/kubernetes-csi/external-snapshotter/pull/1337
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    app.kubernetes.io/version: "0.1.0"
  name: volumegroupsnapshots.groupsnapshot.storage.k8s.io
spec:
  group: groupsnapshot.storage.k8s.io
  names:
    kind: VolumeGroupSnapshot
    listKind: VolumeGroupSnapshotList
    plural: volumegroupsnapshots
    shortNames:
    - vgs
    singular: volumegroupsnapshot
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.readyToUse
      name: ReadyToUse
      type: boolean
    - jsonPath: .spec.volumeGroupSnapshotClassName
      name: VolumeGroupSnapshotClass
      type: string
    - jsonPath: .status.boundVolumeGroupSnapshotContentName
      name: VolumeGroupSnapshotContent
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
          Asks for copies of several volumes at one instant, or claims such a group that
          exists. Each volume gets a member VolumeSnapshot to restore from.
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
                  selector:
                    description: >-
                      Takes a new snapshot of the claims in this namespace whose labels match. They
                      must all be bound, and share a driver.
                    properties:
                      matchExpressions:
                        description: Conditions that must all hold.
                        items:
                          properties:
                            key:
                              description: The label to look at.
                              type: string
                            operator:
                              description: In, NotIn, Exists or DoesNotExist.
                              type: string
                            values:
                              description: The values for In and NotIn. The other operators take none.
                              items:
                                type: string
                              type: array
                              x-kubernetes-list-type: atomic
                          required:
                          - key
                          - operator
                          type: object
                        type: array
                        x-kubernetes-list-type: atomic
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: Labels that must all be there, with these values.
                        type: object
                    type: object
                    x-kubernetes-map-type: atomic
                    x-kubernetes-validations:
                    - message: selector is immutable
                      rule: self == oldSelf
                  volumeGroupSnapshotContentName:
                    description: Imports the group that this VolumeGroupSnapshotContent stands for.
                    type: string
                    x-kubernetes-validations:
                    - message: volumeGroupSnapshotContentName is immutable
                      rule: self == oldSelf
                type: object
                x-kubernetes-validations:
                - message: selector is required once set
                  rule: "!has(oldSelf.selector) || has(self.selector)"
                - message: volumeGroupSnapshotContentName is required once set
                  rule: "!has(oldSelf.volumeGroupSnapshotContentName) || has(self.volumeGroupSnapshotContentName)"
                - message: exactly one of selector and volumeGroupSnapshotContentName must be set
                  rule: >-
                    (has(self.selector) && !has(self.volumeGroupSnapshotContentName)) ||
                    (!has(self.selector) && has(self.volumeGroupSnapshotContentName))
              volumeGroupSnapshotClassName:
                description: >-
                  The VolumeGroupSnapshotClass to use. If left out, the controller writes in the
                  default class of the volumes' driver. An import needs none.
                type: string
                x-kubernetes-validations:
                - message: volumeGroupSnapshotClassName must not be the empty string when set
                  rule: size(self) > 0
            required:
            - source
            type: object
          status:
            description: >-
              How far it has come. Trust it only if this group and its content each name the
              other.
            properties:
              boundVolumeGroupSnapshotContentName:
                description: The VolumeGroupSnapshotContent that this group is bound to.
                type: string
                x-kubernetes-validations:
                - message: boundVolumeGroupSnapshotContentName is immutable once set
                  rule: self == oldSelf
              creationTime:
                description: The moment that the group captures.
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
                description: True once volumes can be restored from the group's members.
                type: boolean
            type: object
        required:
        - spec
        type: object
    served: true
    storage: false
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .status.readyToUse
      name: ReadyToUse
      type: boolean
    - jsonPath: .spec.volumeGroupSnapshotClassName
      name: VolumeGroupSnapshotClass
      type: string
    - jsonPath: .status.boundVolumeGroupSnapshotContentName
      name: VolumeGroupSnapshotContent
      type: string
    - jsonPath: .status.creationTime
      name: CreationTime
      type: date
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    deprecated: true
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: >-
          Asks for copies of several volumes at one instant, or claims such a group that
          exists. Each volume gets a member VolumeSnapshot to restore from.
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
                  selector:
                    description: >-
                      Takes a new snapshot of the claims in this namespace whose labels match. They
                      must all be bound, and share a driver.
                    properties:
                      matchExpressions:
                        description: Conditions that must all hold.
                        items:
                          properties:
                            key:
                              description: The label to look at.
                              type: string
                            operator:
                              description: In, NotIn, Exists or DoesNotExist.
                              type: string
                            values:
                              description: The values for In and NotIn. The other operators take none.
                              items:
                                type: string
                              type: array
                              x-kubernetes-list-type: atomic
                          required:
                          - key
                          - operator
                          type: object
                        type: array
                        x-kubernetes-list-type: atomic
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: Labels that must all be there, with these values.
                        type: object
                    type: object
                    x-kubernetes-map-type: atomic
                    x-kubernetes-validations:
                    - message: selector is immutable
                      rule: self == oldSelf
                  volumeGroupSnapshotContentName:
                    description: Imports the group that this VolumeGroupSnapshotContent stands for.
                    type: string
                    x-kubernetes-validations:
                    - message: volumeGroupSnapshotContentName is immutable
                      rule: self == oldSelf
                type: object
                x-kubernetes-validations:
                - message: selector is required once set
                  rule: "!has(oldSelf.selector) || has(self.selector)"
                - message: volumeGroupSnapshotContentName is required once set
                  rule: "!has(oldSelf.volumeGroupSnapshotContentName) || has(self.volumeGroupSnapshotContentName)"
                - message: exactly one of selector and volumeGroupSnapshotContentName must be set
                  rule: >-
                    (has(self.selector) && !has(self.volumeGroupSnapshotContentName)) ||
                    (!has(self.selector) && has(self.volumeGroupSnapshotContentName))
              volumeGroupSnapshotClassName:
                description: >-
                  The VolumeGroupSnapshotClass to use. If left out, the controller writes in the
                  default class of the volumes' driver. An import needs none.
                type: string
                x-kubernetes-validations:
                - message: volumeGroupSnapshotClassName must not be the empty string when set
                  rule: size(self) > 0
            required:
            - source
            type: object
          status:
            description: >-
              How far it has come. Trust it only if this group and its content each name the
              other.
            properties:
              boundVolumeGroupSnapshotContentName:
                description: The VolumeGroupSnapshotContent that this group is bound to.
                type: string
              creationTime:
                description: The moment that the group captures.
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
                description: True once volumes can be restored from the group's members.
                type: boolean
            type: object
        required:
        - spec
        type: object
    served: true
    storage: false
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .status.readyToUse
      name: ReadyToUse
      type: boolean
    - jsonPath: .spec.volumeGroupSnapshotClassName
      name: VolumeGroupSnapshotClass
      type: string
    - jsonPath: .status.boundVolumeGroupSnapshotContentName
      name: VolumeGroupSnapshotContent
      type: string
    - jsonPath: .status.creationTime
      name: CreationTime
      type: date
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta2
    schema:
      openAPIV3Schema:
        description: >-
          Asks for copies of several volumes at one instant, or claims such a group that
          exists. Each volume gets a member VolumeSnapshot to restore from.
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
                  selector:
                    description: >-
                      Takes a new snapshot of the claims in this namespace whose labels match. They
                      must all be bound, and share a driver.
                    properties:
                      matchExpressions:
                        description: Conditions that must all hold.
                        items:
                          properties:
                            key:
                              description: The label to look at.
                              type: string
                            operator:
                              description: In, NotIn, Exists or DoesNotExist.
                              type: string
                            values:
                              description: The values for In and NotIn. The other operators take none.
                              items:
                                type: string
                              type: array
                              x-kubernetes-list-type: atomic
                          required:
                          - key
                          - operator
                          type: object
                        type: array
                        x-kubernetes-list-type: atomic
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: Labels that must all be there, with these values.
                        type: object
                    type: object
                    x-kubernetes-map-type: atomic
                    x-kubernetes-validations:
                    - message: selector is immutable
                      rule: self == oldSelf
                  volumeGroupSnapshotContentName:
                    description: Imports the group that this VolumeGroupSnapshotContent stands for.
                    type: string
                    x-kubernetes-validations:
                    - message: volumeGroupSnapshotContentName is immutable
                      rule: self == oldSelf
                type: object
                x-kubernetes-validations:
                - message: selector is required once set
                  rule: "!has(oldSelf.selector) || has(self.selector)"
                - message: volumeGroupSnapshotContentName is required once set
                  rule: "!has(oldSelf.volumeGroupSnapshotContentName) || has(self.volumeGroupSnapshotContentName)"
                - message: exactly one of selector and volumeGroupSnapshotContentName must be set
                  rule: >-
                    (has(self.selector) && !has(self.volumeGroupSnapshotContentName)) ||
                    (!has(self.selector) && has(self.volumeGroupSnapshotContentName))
              volumeGroupSnapshotClassName:
                description: >-
                  The VolumeGroupSnapshotClass to use. If left out, the controller writes in the
                  default class of the volumes' driver. An import needs none.
                type: string
                x-kubernetes-validations:
                - message: volumeGroupSnapshotClassName must not be the empty string when set
                  rule: size(self) > 0
            required:
            - source
            type: object
          status:
            description: >-
              How far it has come. Trust it only if this group and its content each name the
              other.
            properties:
              boundVolumeGroupSnapshotContentName:
                description: The VolumeGroupSnapshotContent that this group is bound to.
                type: string
                x-kubernetes-validations:
                - message: boundVolumeGroupSnapshotContentName is immutable once set
                  rule: self == oldSelf
              creationTime:
                description: The moment that the group captures.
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
                description: True once volumes can be restored from the group's members.
                type: boolean
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
