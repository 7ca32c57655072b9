# The same agents, which evict only the pods that depend on them and have room elsewhere.
arbiter:
  room: check
agents:
  - name: cni
    daemonSet: kube-system/cni
    taint: {}
    evict:
      pods: {usingPodNetwork: true}
  - name: csi
    daemonSet: kube-system/csi
    csiDriver: disks.example.com
    taint: {}
    evict:
      pods: {usingCsiDriver: disks.example.com}
  - name: gpu
    resource: example.com/gpu
    taint: {}
    evict:
      awaitCompletion: 1h
      pods: {usingResource: example.com/gpu}
