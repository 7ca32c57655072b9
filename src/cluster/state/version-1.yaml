# A state ConfigMap in format version 1. Every later fleetwarden must read it, so never edit it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: fleetwarden-state
  resourceVersion: "4711"
  annotations:
    fleetwarden.io/paused: kernel upgrade
data:
  version: "1"
  config.yaml: |
    agents:
      - {name: cni, daemonSet: kube-system/cilium}
  releases.json: |
    [{"scope":"domain","name":"zone-a","until":"2026-03-01T13:00:00Z","reason":"rack retired"}]
  ledger.json: |
    {"drains":[{"node":"uid-1","agents":["cni"],"at":"2026-03-01T11:50:00.25Z"}],
     "flights":[{"pod":{"namespace":"shop","name":"web-0"},"uid":"uid-2"}],
     "paced":[{"workload":"uid-3","at":"2026-03-01T11:59:00Z"}],
     "brakes":[{"action":"evict","scope":"domain","name":"zone-a","linger":"30s"}],
     "relapses":[{"node":"uid-1","agent":"cni","count":2}]}
  report.json: |
    {"at":"2026-03-01T12:00:00Z","leader":"fleetwarden-0_k3x9q2","dryRun":false,"configError":null,
     "pauseAcknowledged":"kernel upgrade","stale":[],"nodes":20,
     "taint":{"holds":[{"reason":"Paused"}],"rate":0.0,"configuredRate":0.2,"threshold":0.2,"depth":0,"capUsed":1,"capLimit":null},
     "evict":{"holds":[{"reason":"Paused"}],"rate":0.0,"configuredRate":0.1,"threshold":0.2,"depth":1,"capUsed":1,"capLimit":2},
     "scopes":[{"action":"evict","scope":"domain","name":"zone-a","state":"PartialDisruption","failing":4,"total":10,
                "held":false,"coolingUntil":null,"releasedUntil":"2026-03-01T13:00:00Z"}],
     "agents":[{"name":"cni","healthy":16,"failing":4,"starting":0,"unknown":0,"tainted":1,
                "oldestTaint":"2026-03-01T11:40:00Z","daemonSetMissing":false}],
     "blocked":[{"action":"evict","agent":"cni","reason":"Paused","nodes":1}],
     "drainingNodes":1,"podsInFlight":1,"blockedPods":[{"reason":"Stuck","pods":1}],
     "details":[{"name":"node-1","uid":"uid-1",
                 "agents":[{"agent":"cni","status":"failing","since":"2026-03-01T11:39:00Z","cause":"not ready",
                            "taintedAt":"2026-03-01T11:40:00Z",
                            "next":{"step":"draining","at":"2026-03-01T11:50:00Z","blocked":{"reason":"Paused"}}}],
                 "pods":[{"pod":{"namespace":"shop","name":"web-0"},"reason":"Stuck"}]}],
     "omittedNodes":3}
