# The defaults of chart 0.1.0.
image:
  repository: localhost/snapshot-controller
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
replicas: 2
crds:
  install: true
  waitSeconds: 30
  protect: false
groups:
  enabled: false
distributedSnapshotting:
  enabled: false
direct:
  drivers: []
  timeout: 2m
  readSecrets: true
userRoles:
  enabled: true
monitoring:
  enabled: false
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
