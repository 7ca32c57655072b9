# The usual configuration with its minutes turned into seconds.
syncPeriod: 250ms
cooldown: 5s
taint:
  nodesPerSecond: 1
  disruptionThreshold: 20%
evict:
  nodesPerSecond: 0.5
  disruptionThreshold: 20%
repair:
  nodesPerSecond: 1
agents:
  - name: cni
    daemonSet: kube-system/cni
    startupGrace: 0s
    recoverAfter: 3s
    taint: {after: 4s}
    restart: {after: 1s}
    evict: {after: 5s}
    repair:
      steps:
        # The demo plays a cloud that reboots a node with this label.
        - {name: reboot, label: {demo/reboot: "true"}}
  - name: csi
    daemonSet: kube-system/csi
    startupGrace: 0s
    recoverAfter: 3s
    taint: {after: 4s}
