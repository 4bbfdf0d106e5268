# For `promtool test rules`. Each alert stays quiet where it should, and then fires.
rule_files: [rules.json]
tests:
  - name: both PVCs are due after an hour, and one gets its snapshot
    interval: 1m
    input_series:
      - series: 'snapshot_scheduler_claim_due_timestamp_seconds{claim_namespace="shop",claim="good",schedule_kind="SnapshotSchedule",schedule="nightly"}'
        values: 3600x150 90000x90
      - series: 'snapshot_scheduler_claim_due_timestamp_seconds{claim_namespace="shop",claim="bad",schedule_kind="SnapshotSchedule",schedule="nightly"}'
        values: 3600x240
    alert_rule_test:
      - { eval_time: 180m, alertname: PVCHasNoRecentSnapshot }
      - eval_time: 190m
        alertname: PVCHasNoRecentSnapshot
        exp_alerts:
          - exp_labels: { severity: critical, claim_namespace: shop, claim: bad, schedule_kind: SnapshotSchedule, schedule: nightly }
            exp_annotations:
              summary: PVC shop/bad lacks a ready snapshot that nightly should have taken by now.
              description: Run `kubectl volumesnapshot list -n shop`, and read the schedule's status.
  - name: a schedule breaks, and another loses its PVCs
    interval: 1m
    input_series:
      - series: 'snapshot_scheduler_schedule_ready{schedule_kind="SnapshotSchedule",schedule_namespace="shop",schedule="a"}'
        values: 1x10 0x90
      - series: 'snapshot_scheduler_schedule_matched_claims{schedule_kind="ClusterSnapshotSchedule",schedule_namespace="",schedule="b"}'
        values: 3x10 0x90
    alert_rule_test:
      - { eval_time: 20m, alertname: SnapshotScheduleNotReady }
      - eval_time: 30m
        alertname: SnapshotScheduleNotReady
        exp_alerts:
          - exp_labels: { severity: critical, schedule_kind: SnapshotSchedule, schedule_namespace: shop, schedule: a }
            exp_annotations:
              summary: The SnapshotSchedule a cannot run.
              description: Its condition Ready holds the cause, and `kubectl volumesnapshot doctor` shows it.
      - { eval_time: 60m, alertname: SnapshotScheduleMatchesNothing }
      - eval_time: 80m
        alertname: SnapshotScheduleMatchesNothing
        exp_alerts:
          - exp_labels: { severity: warning, schedule_kind: ClusterSnapshotSchedule, schedule: b }
            exp_annotations:
              summary: The ClusterSnapshotSchedule b matches no PVC.
              description: Compare its selectors with the labels of the PVCs and namespaces.
  - name: a standby alone is no scheduler
    interval: 1m
    input_series:
      - series: 'snapshot_scheduler_active{pod="a"}'
        values: 1x20 0x30
      - series: 'snapshot_scheduler_active{pod="b"}'
        values: 0x50
    alert_rule_test:
      - { eval_time: 30m, alertname: SnapshotSchedulerDown }
      - eval_time: 40m
        alertname: SnapshotSchedulerDown
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No snapshot scheduler is at work, so no schedule runs.
              description: Read the logs of the snapshot-scheduler pods. If they are well, check the scrape.
  - name: one PVC's drill fails, and another's stops
    interval: 1m
    input_series:
      - series: 'snapshot_scheduler_claim_verification_timestamp_seconds{claim_namespace="shop",claim="a",result="passed"}'
        values: 1x19 stale
      - series: 'snapshot_scheduler_claim_verification_timestamp_seconds{claim_namespace="shop",claim="a",result="failed"}'
        values: _x20 1200x40
      - series: 'snapshot_scheduler_claim_verification_stale_timestamp_seconds{claim_namespace="shop",claim="b"}'
        values: 1800x60
    alert_rule_test:
      - { eval_time: 15m, alertname: PVCVerificationFailed }
      - eval_time: 25m
        alertname: PVCVerificationFailed
        exp_alerts:
          - exp_labels: { severity: critical, claim_namespace: shop, claim: a }
            exp_annotations:
              summary: The newest snapshot of PVC shop/a failed its verification.
              description: Run `kubectl volumesnapshot status -n shop`.
      - { eval_time: 40m, alertname: PVCVerificationStale }
      - eval_time: 50m
        alertname: PVCVerificationStale
        exp_alerts:
          - exp_labels: { severity: warning, claim_namespace: shop, claim: b }
            exp_annotations:
              summary: No recent drill has shown that PVC shop/b can be restored.
              description: Run `kubectl volumesnapshot status -n shop`, and read the log of the drill's Job.
  - name: a thaw is late for a minute and then for good, and a short freeze is followed by a long one
    interval: 1m
    input_series:
      - series: 'snapshot_scheduler_thaw_overdue{pod_namespace="shop",frozen_pod="db-0"}'
        values: 1 1 stale _x7 1x20
      - series: snapshot_scheduler_freeze_seconds_count
        values: 0x4 1x9 2x15
      - series: 'snapshot_scheduler_freeze_seconds_bucket{le="10"}'
        values: 0x4 1x25
    alert_rule_test:
      - { eval_time: 3m, alertname: PodThawOverdue }
      - eval_time: 15m
        alertname: PodThawOverdue
        exp_alerts:
          - exp_labels: { severity: critical, pod_namespace: shop, frozen_pod: db-0 }
            exp_annotations:
              summary: Pod shop/db-0 was frozen for a snapshot, and may still be.
              description: Run `kubectl volumesnapshot thaw db-0 -n shop`.
      - { eval_time: 10m, alertname: PodFreezesAreLong }
      - eval_time: 20m
        alertname: PodFreezesAreLong
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: A pod was frozen for over 10 seconds for a snapshot.
              description: Read the scheduler's log for the pod. Its hook, or its driver's cut, is slow.
