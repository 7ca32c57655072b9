description: A CSI driver fails on three nodes of a fleet that is full but for one node. A third of the pods use the driver.
duration: 1h
workloads: {spareNodes: 1}
steps:
  - fail: {at: 2m, agent: csi, nodes: 3, for: 50m}
