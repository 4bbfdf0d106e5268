# `spec` is a plain Prometheus rule file. docs/monitoring.md says what to do about each alert.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: snapshot-controller
  namespace: kube-system
  labels:
    app.kubernetes.io/name: snapshot-controller
spec:
  groups:
    - name: snapshot-controller
      rules:
        - alert: SnapshotControllerHasNoLeader
          expr: absent(leader_election_master_status{name="snapshot-controller-leader"} == 1)
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: No snapshot controller leads, so no snapshot is taken or deleted.
            description: Read the logs of the snapshot-controller pods. If they are well, check the scrape.
        - alert: SnapshotDriverUnreachable
          expr: max by (address) (snapshot_controller_driver_reachable) == 0
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: No replica reaches the CSI driver at {{ $labels.address }}.
            description: Check that the driver runs on the nodes of the snapshot-controller pods.
        - alert: SnapshotControllerAPIErrors
          expr: |
            sum(rate(snapshot_controller_api_requests_total{code=~"none|401|403|429|5.."}[10m]))
              / sum(rate(snapshot_controller_api_requests_total[10m])) > 0.1
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: Many of the snapshot controller's API requests fail.
            description: Split snapshot_controller_api_requests_total by code and resource. 403 is a missing right.
        - alert: SnapshotControllerBacklog
          expr: max by (name) (workqueue_depth{job="snapshot-controller"}) > 100
          for: 30m
          labels:
            severity: warning
          annotations:
            summary: The snapshot controller's queue {{ $labels.name }} does not drain.
            description: Look for a slow API server, a CPU limit, or a low --kube-api-qps.
        - alert: VolumeSnapshotsFailing
          expr: max by (kind, driver_name) (snapshot_controller_snapshots{state="failed"}) > 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: A {{ $labels.kind }} of driver {{ $labels.driver_name }} keeps failing.
            description: Find it with `kubectl volumesnapshot list -A`. Its status.error holds the cause.
        - alert: VolumeSnapshotStuck
          expr: max by (kind, snapshot_namespace, snapshot_name, reason) (snapshot_controller_stuck_seconds) > 3600
          labels:
            severity: warning
          annotations:
            summary: The {{ $labels.kind }} {{ $labels.snapshot_namespace }}/{{ $labels.snapshot_name }} has waited too long.
            description: Run `kubectl volumesnapshot explain {{ $labels.snapshot_name }} -n {{ $labels.snapshot_namespace }}`.
        - alert: VolumeSnapshotOverdue
          expr: max(snapshot_controller_oldest_unready_seconds) > 86400
          labels:
            severity: critical
          annotations:
            summary: A snapshot is overdue and not ready, so a backup may be missing.
            description: Run `kubectl volumesnapshot doctor`.
        - alert: VolumeSnapshotDeletionOverdue
          expr: max(snapshot_controller_oldest_terminating_seconds) > 86400
          labels:
            severity: warning
          annotations:
            summary: A snapshot is still there long after its deletion.
            description: Run `kubectl volumesnapshot doctor`. Removing finalizers by hand leaks the backend snapshot.
        - alert: BackendSnapshotKept
          expr: >-
            (sum(increase(snapshot_controller_backend_snapshots_kept_total{type="Warning"}[1d]))
            + (max(max_over_time(snapshot_controller_orphaned_contents{policy="Delete"}[5m])) or vector(0))) > 0
          labels:
            severity: warning
          annotations:
            summary: A snapshot was left on the storage backend, although its VolumeSnapshot is gone.
            description: Search the controller's and the sidecars' logs for reason=BackendSnapshotKept, which gives driver and handle.
