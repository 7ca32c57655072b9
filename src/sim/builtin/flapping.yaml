description: On two nodes the agent crashes in a loop for 40 minutes, and looks well for 45 s between crashes.
duration: 1h
steps:
  - flap: {at: 2m, nodes: 2, down: 5m, up: 45s, over: 3m, for: 40m}
