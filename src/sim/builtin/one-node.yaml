description: One node's agent fails, and is repaired 20 minutes later.
duration: 30m
steps:
  - fail: {at: 2m, nodes: 1, for: 20m}
