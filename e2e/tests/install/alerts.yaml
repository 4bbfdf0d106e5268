# For `promtool test rules`. Each alert stays quiet where it should, and then fires.
rule_files: [rules.json]
tests:
  - name: a standby alone is no leader
    interval: 1m
    input_series:
      - series: 'leader_election_master_status{name="snapshot-controller-leader",pod="a"}'
        values: 1x10 0x20
      - series: 'leader_election_master_status{name="snapshot-controller-leader",pod="b"}'
        values: 0x30
      - series: 'leader_election_master_status{name="kube-scheduler"}'
        values: 1x30
    alert_rule_test:
      - { eval_time: 9m, alertname: SnapshotControllerHasNoLeader }
      - { eval_time: 14m, alertname: SnapshotControllerHasNoLeader }
      - eval_time: 17m
        alertname: SnapshotControllerHasNoLeader
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No snapshot controller leads, so no snapshot is taken or deleted.
              description: Read the logs of the snapshot-controller pods. If they are well, check the scrape.
  - name: one replica that reaches the driver is enough
    interval: 1m
    input_series:
      - series: 'snapshot_controller_driver_reachable{address="/csi/csi.sock",pod="a"}'
        values: 0x30
      - series: 'snapshot_controller_driver_reachable{address="/csi/csi.sock",pod="b"}'
        values: 1x10 0x20
    alert_rule_test:
      - { eval_time: 10m, alertname: SnapshotDriverUnreachable }
      - { eval_time: 14m, alertname: SnapshotDriverUnreachable }
      - eval_time: 17m
        alertname: SnapshotDriverUnreachable
        exp_alerts:
          - exp_labels: { severity: critical, address: /csi/csi.sock }
            exp_annotations:
              summary: No replica reaches the CSI driver at /csi/csi.sock.
              description: Check that the driver runs on the nodes of the snapshot-controller pods.
  - name: conflicts are not failures, refusals are
    interval: 1m
    input_series:
      - series: 'snapshot_controller_api_requests_total{code="200"}'
        values: 0+10x70
      - series: 'snapshot_controller_api_requests_total{code="409"}'
        values: 0+10x70
      - series: 'snapshot_controller_api_requests_total{code="403"}'
        values: 0x30 10+10x40
    alert_rule_test:
      - { eval_time: 30m, alertname: SnapshotControllerAPIErrors }
      - { eval_time: 40m, alertname: SnapshotControllerAPIErrors }
      - eval_time: 60m
        alertname: SnapshotControllerAPIErrors
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Many of the snapshot controller's API requests fail.
              description: Split snapshot_controller_api_requests_total by code and resource. 403 is a missing right.
  - name: a burst drains, and other programs' queues do not count
    interval: 1m
    input_series:
      - series: 'workqueue_depth{job="snapshot-controller",name="snapshots"}'
        values: 900x20 0x9 500x40
      - series: 'workqueue_depth{job="apiserver",name="other"}'
        values: 900x70
    alert_rule_test:
      - { eval_time: 20m, alertname: SnapshotControllerBacklog }
      - { eval_time: 45m, alertname: SnapshotControllerBacklog }
      - eval_time: 65m
        alertname: SnapshotControllerBacklog
        exp_alerts:
          - exp_labels: { severity: warning, name: snapshots }
            exp_annotations:
              summary: The snapshot controller's queue snapshots does not drain.
              description: Look for a slow API server, a CPU limit, or a low --kube-api-qps.
  - name: a failure that passes is not reported
    interval: 1m
    input_series:
      - series: 'snapshot_controller_snapshots{kind="snapshot",driver_name="d",state="failed"}'
        values: 1x10 0x9 2x30
      - series: 'snapshot_controller_snapshots{kind="snapshot",driver_name="d",state="ready"}'
        values: 9x50
    alert_rule_test:
      - { eval_time: 10m, alertname: VolumeSnapshotsFailing }
      - { eval_time: 30m, alertname: VolumeSnapshotsFailing }
      - eval_time: 40m
        alertname: VolumeSnapshotsFailing
        exp_alerts:
          - exp_labels: { severity: warning, kind: snapshot, driver_name: d }
            exp_annotations:
              summary: A snapshot of driver d keeps failing.
              description: Find it with `kubectl volumesnapshot list -A`. Its status.error holds the cause.
  - name: a stuck snapshot is named
    interval: 1m
    input_series:
      - series: 'snapshot_controller_stuck_seconds{kind="snapshot",snapshot_namespace="shop",snapshot_name="db",reason="r",pod="a"}'
        values: 600+60x60
    alert_rule_test:
      - { eval_time: 45m, alertname: VolumeSnapshotStuck }
      - eval_time: 55m
        alertname: VolumeSnapshotStuck
        exp_alerts:
          - exp_labels: { severity: warning, kind: snapshot, snapshot_namespace: shop, snapshot_name: db, reason: r }
            exp_annotations:
              summary: The snapshot shop/db has waited too long.
              description: Run `kubectl volumesnapshot explain db -n shop`.
  - name: a day without becoming ready
    interval: 1m
    input_series:
      - series: 'snapshot_controller_oldest_unready_seconds'
        values: 86000+60x20
    alert_rule_test:
      - { eval_time: 5m, alertname: VolumeSnapshotOverdue }
      - eval_time: 10m
        alertname: VolumeSnapshotOverdue
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: A snapshot is overdue and not ready, so a backup may be missing.
              description: Run `kubectl volumesnapshot doctor`.
  - name: a day without going away
    interval: 1m
    input_series:
      - series: 'snapshot_controller_oldest_terminating_seconds'
        values: 86000+60x20
    alert_rule_test:
      - { eval_time: 5m, alertname: VolumeSnapshotDeletionOverdue }
      - eval_time: 10m
        alertname: VolumeSnapshotDeletionOverdue
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: A snapshot is still there long after its deletion.
              description: Run `kubectl volumesnapshot doctor`. Removing finalizers by hand leaks the backend snapshot.
  - name: one snapshot left behind is reported for a day, across a restart, and one that was meant to stay is not
    interval: 1m
    input_series:
      - series: 'snapshot_controller_backend_snapshots_kept_total{type="Normal"}'
        values: 0+1x1600
      - series: 'snapshot_controller_backend_snapshots_kept_total{type="Warning"}'
        values: 0x10 1x30 0x1560
    alert_rule_test:
      - { eval_time: 9m, alertname: BackendSnapshotKept }
      - eval_time: 20h
        alertname: BackendSnapshotKept
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: A snapshot was left on the storage backend, although its VolumeSnapshot is gone.
              description: Search the controller's and the sidecars' logs for reason=BackendSnapshotKept, which gives driver and handle.
      - { eval_time: 25h, alertname: BackendSnapshotKept }
  - name: an orphan is reported for as long as it is there, across a hand-over, unless it is retained
    interval: 1m
    input_series:
      - series: 'snapshot_controller_backend_snapshots_kept_total{type="Warning"}'
        values: 0x1700
      - series: 'snapshot_controller_orphaned_contents{policy="Retain"}'
        values: 3x1700
      - series: 'snapshot_controller_orphaned_contents{policy="Delete"}'
        values: 0x9 1x1589 0 1x9 0x89
    alert_rule_test:
      - { eval_time: 9m, alertname: BackendSnapshotKept }
      - eval_time: 1600m
        alertname: BackendSnapshotKept
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: A snapshot was left on the storage backend, although its VolumeSnapshot is gone.
              description: Search the controller's and the sidecars' logs for reason=BackendSnapshotKept, which gives driver and handle.
      - { eval_time: 1620m, alertname: BackendSnapshotKept }
