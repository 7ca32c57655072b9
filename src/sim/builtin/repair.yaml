description: The agent fails on three nodes. A restart cures the first, a reboot the second, and nothing the third.
duration: 1h
steps:
  - fail: {at: 2m, nodes: 1, curedBy: restart}
  - fail: {at: 7m, nodes: 1, curedBy: repair}
  - fail: {at: 15m, nodes: 1}
