- op: add
  path: /spec/template/spec/containers/0/args/-
  value: --csi-address=/csi/driver.longhorn.io/csi.sock
# Where Longhorn's own sidecar takes its lease, so that only one of the two ever calls the driver.
- op: add
  path: /spec/template/spec/containers/0/args/-
  value: --csi-lease-namespace=longhorn-system
# Longhorn answers a snapshot call when it is done, or after 90 s.
- op: add
  path: /spec/template/spec/containers/0/args/-
  value: --timeout=2m
# The folder, not the socket: Longhorn makes a new socket each time it starts.
- op: add
  path: /spec/template/spec/volumes
  value:
    - name: csi-0
      hostPath:
        path: /var/lib/kubelet/plugins/driver.longhorn.io
        type: DirectoryOrCreate
- op: add
  path: /spec/template/spec/containers/0/volumeMounts
  value:
    - name: csi-0
      mountPath: /csi/driver.longhorn.io
      readOnly: true
# The socket belongs to root.
- op: replace
  path: /spec/template/spec/securityContext
  value:
    runAsUser: 0
    runAsGroup: 0
    seccompProfile:
      type: RuntimeDefault
