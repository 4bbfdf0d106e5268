# Generated from src/api by `make crds`. Do not edit.
# Deleting these deletes the schedules, and no snapshot.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/version: "0.1.0"
  name: snapshotschedules.snapshot-controller.io
spec:
  group: snapshot-controller.io
  names:
    kind: SnapshotSchedule
    plural: snapshotschedules
    shortNames:
    - snapsched
    singular: snapshotschedule
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.schedule
      name: Schedule
      priority: 0
      type: string
    - jsonPath: .spec.timeZone
      name: Zone
      priority: 1
      type: string
    - jsonPath: .spec.suspend
      name: Suspend
      priority: 0
      type: boolean
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      priority: 0
      type: string
    - jsonPath: .status.matchedClaims
      name: Claims
      priority: 0
      type: integer
    - jsonPath: .status.failedClaims
      name: Failed
      priority: 0
      type: integer
    - jsonPath: .status.overdueClaims
      name: Overdue
      priority: 0
      type: integer
    - jsonPath: .status.lastSuccessfulTime
      name: Last-Success
      priority: 0
      type: date
    - jsonPath: .status.lastCheckTime
      name: Checked
      priority: 0
      type: date
    - jsonPath: .status.nextScheduleTime
      name: Next
      priority: 0
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      priority: 0
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          Takes snapshots of PVCs in its namespace, and deletes those that its rules no
          longer keep.
        properties:
          spec:
            properties:
              claims:
                description: The PVCs to take snapshots of. They must meet both conditions.
                properties:
                  selector:
                    description: The labels of the PVCs. Absent or empty, it selects all.
                    properties:
                      matchExpressions:
                        description: Further requirements, all of which must hold.
                        items:
                          properties:
                            key:
                              description: The label.
                              maxLength: 317
                              minLength: 1
                              type: string
                            operator:
                              description: How the label relates to the values.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              description: For In and NotIn only.
                              items:
                                maxLength: 63
                                type: string
                              maxItems: 1024
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: In and NotIn need values, and Exists and DoesNotExist take none
                            rule: >-
                              (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                              0)
                        maxItems: 64
                        type: array
                      matchLabels:
                        additionalProperties:
                          maxLength: 63
                          type: string
                        description: Labels that must have these values.
                        maxProperties: 64
                        type: object
                    type: object
                    x-kubernetes-map-type: atomic
                  storageClassNames:
                    description: The storage classes of the PVCs. Absent or empty, it selects all.
                    items:
                      maxLength: 253
                      type: string
                    maxItems: 64
                    type: array
                type: object
              keep:
                description: "Which ready snapshots of each PVC stay: those that any rule keeps. With no rule, all stay."
                properties:
                  afterClaimDeleted:
                    description: >-
                      How long after a PVC's deletion all its snapshots are deleted, as in 30d.
                      Without this they stay.
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - message: use whole numbers of y, mo, w, d, h, min and s, as in 36h or 1w3d
                      rule: self.matches('^([0-9]+(y|mo|w|d|h|min|m|s))+$')
                    - message: "m could be months or minutes: write mo or min"
                      rule: "!self.matches('^[0-9]+m$')"
                  daily:
                    description: The newest of each of the last so many days that have one.
                    format: int32
                    minimum: 0
                    type: integer
                  hourly:
                    description: The newest of each of the last so many hours that have one.
                    format: int32
                    minimum: 0
                    type: integer
                  last:
                    description: So many of the newest.
                    format: int32
                    minimum: 0
                    type: integer
                  monthly:
                    description: The newest of each of the last so many months that have one.
                    format: int32
                    minimum: 0
                    type: integer
                  weekly:
                    description: The newest of each of the last so many weeks, from Monday, that have one.
                    format: int32
                    minimum: 0
                    type: integer
                  within:
                    description: >-
                      All that are less than this older than the newest, as in 36h, 7d or 6mo, and
                      the newest before them.
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - message: use whole numbers of y, mo, w, d, h, min and s, as in 36h or 1w3d
                      rule: self.matches('^([0-9]+(y|mo|w|d|h|min|m|s))+$')
                    - message: "m could be months or minutes: write mo or min"
                      rule: "!self.matches('^[0-9]+m$')"
                  yearly:
                    description: The newest of each of the last so many years that have one.
                    format: int32
                    minimum: 0
                    type: integer
                type: object
              quiesce:
                description: >-
                  If present, even empty, runs the pods' hooks around each cut, in the namespaces
                  that allow it.
                properties:
                  timeout:
                    description: >-
                      How long a pod may stay frozen, as in 2min. The default is 30s, and the most
                      10min.
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - message: use whole numbers of y, mo, w, d, h, min and s, as in 36h or 1w3d
                      rule: self.matches('^([0-9]+(y|mo|w|d|h|min|m|s))+$')
                    - message: "m could be months or minutes: write mo or min"
                      rule: "!self.matches('^[0-9]+m$')"
                type: object
              readyTimeout:
                description: >-
                  How long the next snapshot waits for one that is not ready, as in 12h. The
                  default is 6h.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - message: use whole numbers of y, mo, w, d, h, min and s, as in 36h or 1w3d
                  rule: self.matches('^([0-9]+(y|mo|w|d|h|min|m|s))+$')
                - message: "m could be months or minutes: write mo or min"
                  rule: "!self.matches('^[0-9]+m$')"
              schedule:
                description: "When to take snapshots: a cron line of five fields, or @hourly, @daily, @weekly, @monthly or @yearly."
                maxLength: 256
                type: string
                x-kubernetes-validations:
                - message: >-
                    use five fields (minute, hour, day, month, weekday) as in '0 2 * * *', or
                    @hourly, @daily, @weekly, @monthly or @yearly; a time zone goes in timeZone
                  rule: >-
                    self.matches(r'(?i)^\s*(@(hourly|daily|midnight|weekly|monthly|yearly|annually)|([0-9*,/-]+\s+){2}([0-9a-z*,/?#+-]+\s+){2}[0-9a-z*,/?#+-]+)\s*$')
                - message: minutes are 0 to 59, and hours 0 to 23
                  rule: "!self.matches(r'^\\s*((\\S*[,-])?0*([6-9][0-9]|[1-9][0-9]{2})|\\S+\\s+(\\S*[,-])?0*(2[4-9]|[3-9][0-9]|[1-9][0-9]{2}))')"
                - message: "a step is longer than its field, where it would be ignored: for every 8 hours write '0 */8 * * *', and not '*/480 * * * *'"
                  rule: >-
                    self == oldSelf ||
                    !self.matches(r'^\s*(\S*/0*(6[1-9]|[7-9][0-9]|[1-9][0-9]{2})|\S+\s+\S*/0*(2[5-9]|[3-9][0-9]|[1-9][0-9]{2})|(\S+\s+){2}\S*/0*(3[2-9]|[4-9][0-9]|[1-9][0-9]{2})|(\S+\s+){3}\S*/0*(1[3-9]|[2-9][0-9]|1[0-9]{2})|(\S+\s+){4}\S*/0*([89]|[1-9][0-9]))')
              snapshotMetadata:
                description: Labels and annotations for each new snapshot or group.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: The annotations.
                    maxProperties: 64
                    type: object
                  labels:
                    additionalProperties:
                      type: string
                    description: The labels.
                    maxProperties: 64
                    type: object
                type: object
              spread:
                description: >-
                  A window after each slot, as in 30min, over which the PVCs start, each at its
                  own steady offset.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - message: use whole numbers of y, mo, w, d, h, min and s, as in 36h or 1w3d
                  rule: self.matches('^([0-9]+(y|mo|w|d|h|min|m|s))+$')
                - message: "m could be months or minutes: write mo or min"
                  rule: "!self.matches('^[0-9]+m$')"
              suspend:
                description: While true, nothing is taken and nothing is deleted.
                type: boolean
              timeZone:
                description: >-
                  The IANA time zone of the cron line and of the periods in `keep`. The default
                  is UTC.
                maxLength: 64
                pattern: ^[A-Za-z][A-Za-z0-9_+/-]*$
                type: string
              volumeGroupSnapshotClassName:
                description: >-
                  Takes one VolumeGroupSnapshot of this class in each namespace, in place of a
                  snapshot for each PVC.
                maxLength: 253
                minLength: 1
                type: string
              volumeSnapshotClassName:
                description: The class of each snapshot. The default is that of the PVC's driver.
                maxLength: 253
                minLength: 1
                type: string
            required:
            - claims
            - schedule
            type: object
            x-kubernetes-validations:
            - message: set volumeSnapshotClassName or volumeGroupSnapshotClassName, not both
              rule: "!has(self.volumeGroupSnapshotClassName) || !has(self.volumeSnapshotClassName)"
            - message: "a group selects PVCs by their labels alone: remove claims.storageClassNames"
              rule: "!has(self.volumeGroupSnapshotClassName) || !has(self.claims.storageClassNames) || size(self.claims.storageClassNames) == 0"
          status:
            description: What the scheduler last did and saw.
            properties:
              conditions:
                description: >-
                  Ready is False, with the cause, if the schedule cannot run or a PVC has failed
                  or is overdue.
                items:
                  description: A condition, as Kubernetes defines them.
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              deletedClaims:
                description: The deleted PVCs whose snapshots wait for `keep.afterClaimDeleted` to pass.
                items:
                  properties:
                    since:
                      description: When the scheduler first found it gone.
                      format: date-time
                      type: string
                    uid:
                      description: The PVC's UID.
                      type: string
                  required:
                  - since
                  - uid
                  type: object
                type: array
              failedClaims:
                description: For how many of them the latest snapshot failed, or a request was refused.
                format: int32
                minimum: 0
                type: integer
              failures:
                description: The first few of those failures.
                items:
                  properties:
                    claim:
                      description: The PVC. Absent for a group.
                      type: string
                    message:
                      description: What went wrong.
                      type: string
                    namespace:
                      description: The PVC's namespace.
                      type: string
                    slot:
                      description: The slot of the snapshot that failed. Absent if none could be made.
                      format: date-time
                      type: string
                  required:
                  - message
                  - namespace
                  type: object
                type: array
              lastCheckTime:
                description: When the scheduler last looked. The rest of the status is no newer than this.
                format: date-time
                type: string
              lastScheduleTime:
                description: The latest slot that was begun.
                format: date-time
                type: string
              lastSuccessfulTime:
                description: >-
                  When the oldest of the PVCs' newest ready snapshots was cut. Absent while a PVC
                  that was due has none.
                format: date-time
                type: string
              matchedClaims:
                description: How many PVCs are selected.
                format: int32
                minimum: 0
                type: integer
              nextCheckTime:
                description: >-
                  When it will look again at the latest. Once that is well past, no scheduler is
                  at work.
                format: date-time
                type: string
              nextScheduleTime:
                description: The next slot.
                format: date-time
                type: string
              observedGeneration:
                description: The generation of the spec that this describes.
                format: int64
                type: integer
              overdueClaims:
                description: >-
                  How many of them lack a ready snapshot two hours after it was due, or when the
                  next is due.
                format: int32
                minimum: 0
                type: integer
              timetable:
                description: The cron line that the scheduler last saw, by which it notices an edit.
                properties:
                  editTime:
                    description: When it was last edited. No slot before that is run.
                    format: date-time
                    type: string
                  schedule:
                    description: The line.
                    type: string
                  slotBeforeEdit:
                    description: The last slot that was begun before that edit.
                    format: date-time
                    type: string
                  timeZone:
                    description: Its time zone.
                    type: string
                required:
                - schedule
                - timeZone
                type: object
              waitingClaims:
                description: How many of them have yet to get the snapshot of the latest slot.
                format: int32
                minimum: 0
                type: integer
            type: object
        required:
        - spec
        title: SnapshotSchedule
        type: object
        x-kubernetes-validations:
        - message: the name goes into a label, so it may have 63 characters at most
          rule: size(self.metadata.name) <= 63
        - message: "a step is longer than its field, where it would be ignored: for every 8 hours write '0 */8 * * *', and not '*/480 * * * *'"
          rule: >-
            has(self.status) ||
            !self.spec.schedule.matches(r'^\s*(\S*/0*(6[1-9]|[7-9][0-9]|[1-9][0-9]{2})|\S+\s+\S*/0*(2[5-9]|[3-9][0-9]|[1-9][0-9]{2})|(\S+\s+){2}\S*/0*(3[2-9]|[4-9][0-9]|[1-9][0-9]{2})|(\S+\s+){3}\S*/0*(1[3-9]|[2-9][0-9]|1[0-9]{2})|(\S+\s+){4}\S*/0*([89]|[1-9][0-9]))')
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/version: "0.1.0"
  name: clustersnapshotschedules.snapshot-controller.io
spec:
  group: snapshot-controller.io
  names:
    kind: ClusterSnapshotSchedule
    plural: clustersnapshotschedules
    shortNames:
    - csnapsched
    singular: clustersnapshotschedule
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.schedule
      name: Schedule
      priority: 0
      type: string
    - jsonPath: .spec.timeZone
      name: Zone
      priority: 1
      type: string
    - jsonPath: .spec.suspend
      name: Suspend
      priority: 0
      type: boolean
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      priority: 0
      type: string
    - jsonPath: .status.matchedClaims
      name: Claims
      priority: 0
      type: integer
    - jsonPath: .status.failedClaims
      name: Failed
      priority: 0
      type: integer
    - jsonPath: .status.overdueClaims
      name: Overdue
      priority: 0
      type: integer
    - jsonPath: .status.lastSuccessfulTime
      name: Last-Success
      priority: 0
      type: date
    - jsonPath: .status.lastCheckTime
      name: Checked
      priority: 0
      type: date
    - jsonPath: .status.nextScheduleTime
      name: Next
      priority: 0
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      priority: 0
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          Takes snapshots of PVCs in many namespaces, and deletes those that its rules no
          longer keep.
        properties:
          spec:
            properties:
              claims:
                description: The PVCs to take snapshots of. They must meet both conditions.
                properties:
                  selector:
                    description: The labels of the PVCs. Absent or empty, it selects all.
                    properties:
                      matchExpressions:
                        description: Further requirements, all of which must hold.
                        items:
                          properties:
                            key:
                              description: The label.
                              maxLength: 317
                              minLength: 1
                              type: string
                            operator:
                              description: How the label relates to the values.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              description: For In and NotIn only.
                              items:
                                maxLength: 63
                                type: string
                              maxItems: 1024
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: In and NotIn need values, and Exists and DoesNotExist take none
                            rule: >-
                              (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                              0)
                        maxItems: 64
                        type: array
                      matchLabels:
                        additionalProperties:
                          maxLength: 63
                          type: string
                        description: Labels that must have these values.
                        maxProperties: 64
                        type: object
                    type: object
                    x-kubernetes-map-type: atomic
                  storageClassNames:
                    description: The storage classes of the PVCs. Absent or empty, it selects all.
                    items:
                      maxLength: 253
                      type: string
                    maxItems: 64
                    type: array
                type: object
              keep:
                description: "Which ready snapshots of each PVC stay: those that any rule keeps. With no rule, all stay."
                properties:
                  afterClaimDeleted:
                    description: >-
                      How long after a PVC's deletion all its snapshots are deleted, as in 30d.
                      Without this they stay.
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - message: use whole numbers of y, mo, w, d, h, min and s, as in 36h or 1w3d
                      rule: self.matches('^([0-9]+(y|mo|w|d|h|min|m|s))+$')
                    - message: "m could be months or minutes: write mo or min"
                      rule: "!self.matches('^[0-9]+m$')"
                  daily:
                    description: The newest of each of the last so many days that have one.
                    format: int32
                    minimum: 0
                    type: integer
                  hourly:
                    description: The newest of each of the last so many hours that have one.
                    format: int32
                    minimum: 0
                    type: integer
                  last:
                    description: So many of the newest.
                    format: int32
                    minimum: 0
                    type: integer
                  monthly:
                    description: The newest of each of the last so many months that have one.
                    format: int32
                    minimum: 0
                    type: integer
                  weekly:
                    description: The newest of each of the last so many weeks, from Monday, that have one.
                    format: int32
                    minimum: 0
                    type: integer
                  within:
                    description: >-
                      All that are less than this older than the newest, as in 36h, 7d or 6mo, and
                      the newest before them.
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - message: use whole numbers of y, mo, w, d, h, min and s, as in 36h or 1w3d
                      rule: self.matches('^([0-9]+(y|mo|w|d|h|min|m|s))+$')
                    - message: "m could be months or minutes: write mo or min"
                      rule: "!self.matches('^[0-9]+m$')"
                  yearly:
                    description: The newest of each of the last so many years that have one.
                    format: int32
                    minimum: 0
                    type: integer
                type: object
              namespaceSelector:
                description: The labels of the namespaces. Absent or empty, it selects all.
                properties:
                  matchExpressions:
                    description: Further requirements, all of which must hold.
                    items:
                      properties:
                        key:
                          description: The label.
                          maxLength: 317
                          minLength: 1
                          type: string
                        operator:
                          description: How the label relates to the values.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: For In and NotIn only.
                          items:
                            maxLength: 63
                            type: string
                          maxItems: 1024
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values, and Exists and DoesNotExist take none
                        rule: >-
                          (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                          0)
                    maxItems: 64
                    type: array
                  matchLabels:
                    additionalProperties:
                      maxLength: 63
                      type: string
                    description: Labels that must have these values.
                    maxProperties: 64
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              quiesce:
                description: >-
                  If present, even empty, runs the pods' hooks around each cut, in the namespaces
                  that allow it.
                properties:
                  timeout:
                    description: >-
                      How long a pod may stay frozen, as in 2min. The default is 30s, and the most
                      10min.
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - message: use whole numbers of y, mo, w, d, h, min and s, as in 36h or 1w3d
                      rule: self.matches('^([0-9]+(y|mo|w|d|h|min|m|s))+$')
                    - message: "m could be months or minutes: write mo or min"
                      rule: "!self.matches('^[0-9]+m$')"
                type: object
              readyTimeout:
                description: >-
                  How long the next snapshot waits for one that is not ready, as in 12h. The
                  default is 6h.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - message: use whole numbers of y, mo, w, d, h, min and s, as in 36h or 1w3d
                  rule: self.matches('^([0-9]+(y|mo|w|d|h|min|m|s))+$')
                - message: "m could be months or minutes: write mo or min"
                  rule: "!self.matches('^[0-9]+m$')"
              schedule:
                description: "When to take snapshots: a cron line of five fields, or @hourly, @daily, @weekly, @monthly or @yearly."
                maxLength: 256
                type: string
                x-kubernetes-validations:
                - message: >-
                    use five fields (minute, hour, day, month, weekday) as in '0 2 * * *', or
                    @hourly, @daily, @weekly, @monthly or @yearly; a time zone goes in timeZone
                  rule: >-
                    self.matches(r'(?i)^\s*(@(hourly|daily|midnight|weekly|monthly|yearly|annually)|([0-9*,/-]+\s+){2}([0-9a-z*,/?#+-]+\s+){2}[0-9a-z*,/?#+-]+)\s*$')
                - message: minutes are 0 to 59, and hours 0 to 23
                  rule: "!self.matches(r'^\\s*((\\S*[,-])?0*([6-9][0-9]|[1-9][0-9]{2})|\\S+\\s+(\\S*[,-])?0*(2[4-9]|[3-9][0-9]|[1-9][0-9]{2}))')"
                - message: "a step is longer than its field, where it would be ignored: for every 8 hours write '0 */8 * * *', and not '*/480 * * * *'"
                  rule: >-
                    self == oldSelf ||
                    !self.matches(r'^\s*(\S*/0*(6[1-9]|[7-9][0-9]|[1-9][0-9]{2})|\S+\s+\S*/0*(2[5-9]|[3-9][0-9]|[1-9][0-9]{2})|(\S+\s+){2}\S*/0*(3[2-9]|[4-9][0-9]|[1-9][0-9]{2})|(\S+\s+){3}\S*/0*(1[3-9]|[2-9][0-9]|1[0-9]{2})|(\S+\s+){4}\S*/0*([89]|[1-9][0-9]))')
              snapshotMetadata:
                description: Labels and annotations for each new snapshot or group.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: The annotations.
                    maxProperties: 64
                    type: object
                  labels:
                    additionalProperties:
                      type: string
                    description: The labels.
                    maxProperties: 64
                    type: object
                type: object
              spread:
                description: >-
                  A window after each slot, as in 30min, over which the PVCs start, each at its
                  own steady offset.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - message: use whole numbers of y, mo, w, d, h, min and s, as in 36h or 1w3d
                  rule: self.matches('^([0-9]+(y|mo|w|d|h|min|m|s))+$')
                - message: "m could be months or minutes: write mo or min"
                  rule: "!self.matches('^[0-9]+m$')"
              suspend:
                description: While true, nothing is taken and nothing is deleted.
                type: boolean
              timeZone:
                description: >-
                  The IANA time zone of the cron line and of the periods in `keep`. The default
                  is UTC.
                maxLength: 64
                pattern: ^[A-Za-z][A-Za-z0-9_+/-]*$
                type: string
              volumeGroupSnapshotClassName:
                description: >-
                  Takes one VolumeGroupSnapshot of this class in each namespace, in place of a
                  snapshot for each PVC.
                maxLength: 253
                minLength: 1
                type: string
              volumeSnapshotClassName:
                description: The class of each snapshot. The default is that of the PVC's driver.
                maxLength: 253
                minLength: 1
                type: string
            required:
            - claims
            - schedule
            type: object
            x-kubernetes-validations:
            - message: set volumeSnapshotClassName or volumeGroupSnapshotClassName, not both
              rule: "!has(self.volumeGroupSnapshotClassName) || !has(self.volumeSnapshotClassName)"
            - message: "a group selects PVCs by their labels alone: remove claims.storageClassNames"
              rule: "!has(self.volumeGroupSnapshotClassName) || !has(self.claims.storageClassNames) || size(self.claims.storageClassNames) == 0"
          status:
            description: What the scheduler last did and saw.
            properties:
              conditions:
                description: >-
                  Ready is False, with the cause, if the schedule cannot run or a PVC has failed
                  or is overdue.
                items:
                  description: A condition, as Kubernetes defines them.
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              deletedClaims:
                description: The deleted PVCs whose snapshots wait for `keep.afterClaimDeleted` to pass.
                items:
                  properties:
                    since:
                      description: When the scheduler first found it gone.
                      format: date-time
                      type: string
                    uid:
                      description: The PVC's UID.
                      type: string
                  required:
                  - since
                  - uid
                  type: object
                type: array
              failedClaims:
                description: For how many of them the latest snapshot failed, or a request was refused.
                format: int32
                minimum: 0
                type: integer
              failures:
                description: The first few of those failures.
                items:
                  properties:
                    claim:
                      description: The PVC. Absent for a group.
                      type: string
                    message:
                      description: What went wrong.
                      type: string
                    namespace:
                      description: The PVC's namespace.
                      type: string
                    slot:
                      description: The slot of the snapshot that failed. Absent if none could be made.
                      format: date-time
                      type: string
                  required:
                  - message
                  - namespace
                  type: object
                type: array
              lastCheckTime:
                description: When the scheduler last looked. The rest of the status is no newer than this.
                format: date-time
                type: string
              lastScheduleTime:
                description: The latest slot that was begun.
                format: date-time
                type: string
              lastSuccessfulTime:
                description: >-
                  When the oldest of the PVCs' newest ready snapshots was cut. Absent while a PVC
                  that was due has none.
                format: date-time
                type: string
              matchedClaims:
                description: How many PVCs are selected.
                format: int32
                minimum: 0
                type: integer
              nextCheckTime:
                description: >-
                  When it will look again at the latest. Once that is well past, no scheduler is
                  at work.
                format: date-time
                type: string
              nextScheduleTime:
                description: The next slot.
                format: date-time
                type: string
              observedGeneration:
                description: The generation of the spec that this describes.
                format: int64
                type: integer
              overdueClaims:
                description: >-
                  How many of them lack a ready snapshot two hours after it was due, or when the
                  next is due.
                format: int32
                minimum: 0
                type: integer
              timetable:
                description: The cron line that the scheduler last saw, by which it notices an edit.
                properties:
                  editTime:
                    description: When it was last edited. No slot before that is run.
                    format: date-time
                    type: string
                  schedule:
                    description: The line.
                    type: string
                  slotBeforeEdit:
                    description: The last slot that was begun before that edit.
                    format: date-time
                    type: string
                  timeZone:
                    description: Its time zone.
                    type: string
                required:
                - schedule
                - timeZone
                type: object
              waitingClaims:
                description: How many of them have yet to get the snapshot of the latest slot.
                format: int32
                minimum: 0
                type: integer
            type: object
        required:
        - spec
        title: ClusterSnapshotSchedule
        type: object
        x-kubernetes-validations:
        - message: the name goes into a label, so it may have 63 characters at most
          rule: size(self.metadata.name) <= 63
        - message: "a step is longer than its field, where it would be ignored: for every 8 hours write '0 */8 * * *', and not '*/480 * * * *'"
          rule: >-
            has(self.status) ||
            !self.spec.schedule.matches(r'^\s*(\S*/0*(6[1-9]|[7-9][0-9]|[1-9][0-9]{2})|\S+\s+\S*/0*(2[5-9]|[3-9][0-9]|[1-9][0-9]{2})|(\S+\s+){2}\S*/0*(3[2-9]|[4-9][0-9]|[1-9][0-9]{2})|(\S+\s+){3}\S*/0*(1[3-9]|[2-9][0-9]|1[0-9]{2})|(\S+\s+){4}\S*/0*([89]|[1-9][0-9]))')
    served: true
    storage: true
    subresources:
      status: {}
