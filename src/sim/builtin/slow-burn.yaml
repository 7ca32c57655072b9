description: The agent fails on one node after another, until 30% are failing.
duration: 2h
steps:
  - fail: {at: 2m, nodes: 30%, over: 110m}
