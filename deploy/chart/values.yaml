image:
  repository: localhost/snapshot-controller
  # Empty means the chart's version.
  tag: ""
  # As in sha256:..., to pin the image whatever its tag says.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2

# Keeps one replica up while nodes are drained. It blocks the drain of a cluster's only node. Needs Kubernetes 1.27.
podDisruptionBudget:
  enabled: false

crds:
  # Install the CRDs and upgrade them with the chart. Helm never deletes them, even if this is turned off later.
  install: true
  # How long a pod waits for the CRDs before it exits. minReadySeconds is 5 more.
  waitSeconds: 30
  # Make the API server refuse to delete them. This guard stays too, until you delete it. Needs Kubernetes 1.30 or later.
  protect: false

# Volume group snapshots. Their CRDs are one-way, and need sidecars of v8.4 or later.
groups:
  enabled: false

# When classes and their CRDs arrive together, run helm with --wait.
volumeSnapshotClasses: []
# - name: longhorn-snapshot
#   driver: driver.longhorn.io
#   deletionPolicy: Delete
#   # How long a deleted snapshot stays in the recycle bin. Without it, there is none.
#   undeleteFor: 7d
#   parameters:
#     type: snap
#   labels: {}
#   annotations:
#     snapshot.storage.kubernetes.io/is-default-class: "true"

# The same fields. These need groups.enabled.
volumeGroupSnapshotClasses: []

# Label each content with a node of its volume, for sidecars that run with --node-deployment.
distributedSnapshotting:
  enabled: false

# Direct mode: the controller calls these drivers itself. The pods then run as root, with a hostPath for each.
direct:
  drivers: []
  # - name: driver.longhorn.io
  #   # Where the driver's own csi-snapshotter takes its lease.
  #   leaseNamespace: longhorn-system
  #   # On the node. This is the default.
  #   socket: /var/lib/kubelet/plugins/driver.longhorn.io/csi.sock
  # The limit on one call to a driver.
  timeout: 2m
  # Grants `get` on every secret. Turn it off if no class or content of these drivers names one.
  readSecrets: true

# Add snapshots and groups to the built-in view, edit and admin roles, and let every user read the classes.
userRoles:
  enabled: true

# Schedules with retention, and their CRDs, which outlast the chart. Its pods are placed and labelled as the controller's.
scheduler:
  enabled: false
  image:
    # Empty means snapshot-scheduler beside image.repository.
    repository: ""
    # Empty means the chart's version.
    tag: ""
    digest: ""
  replicas: 1
  # The namespaces in which it may run the pods' hooks, by exec. They must exist. See docs/quiesce.md.
  quiesceNamespaces: []
  extraArgs: []
  resources:
    requests:
      cpu: 10m
      memory: 32Mi
    limits:
      memory: 256Mi

# A CronJob in each of these namespaces, which proves that the newest snapshot of each PVC restores.
drills:
  namespaces: []
  #   - name: shop                  # it must exist
  #     schedule: "0 5 * * *"
  #     timeZone: Europe/Berlin
  #     selector: app=db            # of the PVCs; without it, all
  #     extraArgs: [--image=postgres:17, --run-as=999, --, pg_controldata, /data]
  #     imagePullSecrets: []        # in that namespace, if not named as the controller's
  image:
    # Empty means kubectl-volumesnapshot beside image.repository.
    repository: ""
    # Empty means the chart's version.
    tag: ""
    digest: ""

# A ServiceMonitor, alert rules and a Grafana dashboard. Needs the Prometheus Operator's CRDs.
monitoring:
  enabled: false
  # For the ServiceMonitor and the PrometheusRule, if your Prometheus selects them by label.
  labels: {}
  # The value above which an alert fires, by the alert's name.
  thresholds: {}
  #   SnapshotControllerAPIErrors: 0.1        # the share of requests that fail
  #   SnapshotControllerBacklog: 100          # objects in a queue
  #   VolumeSnapshotsFailing: 0               # snapshots
  #   VolumeSnapshotStuck: 3600               # seconds; less than 600 acts as 600
  #   VolumeSnapshotOverdue: 86400            # seconds
  #   VolumeSnapshotDeletionOverdue: 86400    # seconds
  #   BackendSnapshotKept: 0                  # orphans, and those let go in a day
  #   PVCHasNoRecentSnapshot: 7200            # seconds after the slot, with the scheduler

# For every object, and the pods. A label that the chart sets itself wins.
commonLabels: {}

extraArgs: []
# As a container's `env`.
extraEnv: []

resources:
  requests:
    cpu: 10m
    memory: 32Mi
  limits:
    memory: 512Mi

# `auto` is system-cluster-critical in kube-system, and none elsewhere, where some clusters refuse that class.
priorityClassName: auto
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}
# Empty spreads the pods over nodes where it can. A constraint with no labelSelector gets the pods' own.
topologySpreadConstraints: []
podLabels: {}
podAnnotations: {}
