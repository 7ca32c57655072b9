# The usual configuration with its minutes turned into seconds.
syncPeriod: 250ms
cooldown: 5s
taint:
  nodesPerSecond: 1
  disruptionThreshold: 20%
evict:
  nodesPerSecond: 0.5
  disruptionThreshold: 20%
agents:
  - name: cni
    daemonSet: kube-system/cni
    startupGrace: 0s
    recoverAfter: 3s
    taint: {after: 4s}
    evict: {after: 5s}
  - name: csi
    daemonSet: kube-system/csi
    startupGrace: 0s
    recoverAfter: 3s
    taint: {after: 4s}
