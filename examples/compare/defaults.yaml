# The same agents, which taint and evict with every default.
agents:
  - {name: cni, daemonSet: kube-system/cni, taint: {}, evict: {}}
  - {name: csi, daemonSet: kube-system/csi, csiDriver: disks.example.com, taint: {}, evict: {}}
  - {name: gpu, resource: example.com/gpu, taint: {}, evict: {}}
