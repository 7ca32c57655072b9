description: The agent fails in a whole zone for 25 minutes, and on one node elsewhere for good.
duration: 1h
steps:
  - fail: {at: 5m, sharing: topology.kubernetes.io/zone, over: 30s, for: 25m}
  - fail: {at: 10m, nodes: 1}
