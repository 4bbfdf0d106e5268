apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshot
metadata:
  name: nightly-data-202603010100-3696eb6608
  namespace: shop
  creationTimestamp: "2026-03-01T01:00:02Z"
  labels:
    snapshot-controller/hold: "true"
    snapshot-controller/schedule: nightly
    snapshot-controller/schedule-kind: SnapshotSchedule
  annotations:
    snapshot-controller/claims: data=6f1c0a52-3b0e-4d7a-9d55-0c8e1f2a7b34
    snapshot-controller/slot: "2026-03-01T01:00:00Z"
spec:
  source:
    persistentVolumeClaimName: data
