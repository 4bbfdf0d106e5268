# `spec` is a plain Prometheus rule file.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: snapshot-scheduler
  namespace: kube-system
  labels:
    app.kubernetes.io/name: snapshot-scheduler
spec:
  groups:
    - name: snapshot-scheduler
      rules:
        - alert: PVCHasNoRecentSnapshot
          expr: |
            time() - max by (claim_namespace, claim, schedule_kind, schedule) (
              snapshot_scheduler_claim_due_timestamp_seconds
            ) > 7200
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: PVC {{ $labels.claim_namespace }}/{{ $labels.claim }} lacks a ready snapshot that {{ $labels.schedule }} should have taken by now.
            description: Run `kubectl volumesnapshot list -n {{ $labels.claim_namespace }}`, and read the schedule's status.
        - alert: SnapshotScheduleNotReady
          expr: max by (schedule_kind, schedule_namespace, schedule) (snapshot_scheduler_schedule_ready) == 0
          for: 15m
          labels:
            severity: critical
          annotations:
            summary: The {{ $labels.schedule_kind }} {{ $labels.schedule }} cannot run.
            description: Its condition Ready holds the cause, and `kubectl volumesnapshot doctor` shows it.
        - alert: SnapshotScheduleMatchesNothing
          expr: max by (schedule_kind, schedule_namespace, schedule) (snapshot_scheduler_schedule_matched_claims) == 0
          for: 1h
          labels:
            severity: warning
          annotations:
            summary: The {{ $labels.schedule_kind }} {{ $labels.schedule }} matches no PVC.
            description: Compare its selectors with the labels of the PVCs and namespaces.
        - alert: PVCVerificationFailed
          expr: max by (claim_namespace, claim) (snapshot_scheduler_claim_verification_timestamp_seconds{result="failed"})
          labels:
            severity: critical
          annotations:
            summary: The newest snapshot of PVC {{ $labels.claim_namespace }}/{{ $labels.claim }} failed its verification.
            description: Run `kubectl volumesnapshot status -n {{ $labels.claim_namespace }}`.
        - alert: PVCVerificationStale
          expr: |
            max by (claim_namespace, claim) (snapshot_scheduler_claim_verification_stale_timestamp_seconds) < time()
            or max by (claim_namespace, claim) (snapshot_scheduler_claim_verification_timestamp_seconds{result="untried"})
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: No recent drill has shown that PVC {{ $labels.claim_namespace }}/{{ $labels.claim }} can be restored.
            description: Run `kubectl volumesnapshot status -n {{ $labels.claim_namespace }}`, and read the log of the drill's Job.
        - alert: PodThawOverdue
          expr: max by (pod_namespace, frozen_pod) (snapshot_scheduler_thaw_overdue) == 1
          for: 2m
          labels:
            severity: critical
          annotations:
            summary: Pod {{ $labels.pod_namespace }}/{{ $labels.frozen_pod }} was frozen for a snapshot, and may still be.
            description: Run `kubectl volumesnapshot thaw {{ $labels.frozen_pod }} -n {{ $labels.pod_namespace }}`.
        - alert: PodFreezesAreLong
          expr: |
            sum(increase(snapshot_scheduler_freeze_seconds_count[1h]))
            - sum(increase(snapshot_scheduler_freeze_seconds_bucket{le=~"10(.0)?"}[1h])) > 0
          labels:
            severity: warning
          annotations:
            summary: A pod was frozen for over 10 seconds for a snapshot.
            description: Read the scheduler's log for the pod. Its hook, or its driver's cut, is slow.
        - alert: SnapshotSchedulerDown
          expr: absent(snapshot_scheduler_active == 1)
          for: 15m
          labels:
            severity: critical
          annotations:
            summary: No snapshot scheduler is at work, so no schedule runs.
            description: Read the logs of the snapshot-scheduler pods. If they are well, check the scrape.
