# Three agents that are only observed.
agents:
  - {name: cni, daemonSet: kube-system/cni}
  - {name: csi, daemonSet: kube-system/csi, csiDriver: disks.example.com}
  - {name: gpu, resource: example.com/gpu}
