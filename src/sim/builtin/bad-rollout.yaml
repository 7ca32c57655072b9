description: A broken revision of the agent reaches 60% of the nodes in 15 minutes, and is rolled back.
duration: 1h
steps:
  - rollout: {at: 3m, nodes: 60%, over: 15m, for: 30m}
