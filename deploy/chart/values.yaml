image:
  repository: localhost/snapshot-controller
  # Empty means the chart's version.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2

crds:
  # Install the CRDs and upgrade them with the chart. Helm never deletes them, even if this is turned off later.
  install: true
  # How long a pod waits for the CRDs before it exits. minReadySeconds is 5 more.
  waitSeconds: 30
  # Make the API server refuse to delete them. Needs Kubernetes 1.30 or later.
  protect: false

# Volume group snapshots. Their CRDs are one-way, and need sidecars of v8.4 or later.
groups:
  enabled: false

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

# Add snapshots and groups to the built-in view, edit and admin roles.
userRoles:
  enabled: true

# A ServiceMonitor, alert rules and a Grafana dashboard. Needs the Prometheus Operator's CRDs.
monitoring:
  enabled: false
  # For the ServiceMonitor and the PrometheusRule, if your Prometheus selects them by label.
  labels: {}

extraArgs: []

resources:
  requests:
    cpu: 10m
    memory: 32Mi
  limits:
    memory: 512Mi

priorityClassName: system-cluster-critical
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}
podLabels: {}
podAnnotations: {}
