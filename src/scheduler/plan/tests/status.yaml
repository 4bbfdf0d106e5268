observedGeneration: 0
lastScheduleTime: "2026-01-02T02:00:00Z"
nextScheduleTime: "2026-01-03T02:00:00Z"
matchedClaims: 1
waitingClaims: 0
failedClaims: 1
failures:
  - {namespace: shop, claim: data, message: disk full}
deletedClaims:
  - {uid: lost, since: "2026-01-02T09:00:00Z"}
conditions:
  - type: Ready
    status: "True"
    reason: Scheduled
    message: ""
    observedGeneration: 0
    lastTransitionTime: "2026-01-01T00:00:01Z"
