# What `simulate storage` and `simulate training` use without --config: three agents, and every default.
agents:
  - {name: cni, daemonSet: kube-system/cni, taint: {}, evict: {}}
  - {name: csi, daemonSet: kube-system/csi, csiDriver: disks.example.com, taint: {}, evict: {}}
  - {name: gpu, resource: example.com/gpu, taint: {}, evict: {}}
