# Four kinds of handler and both taint targets. The waits are short, so that only the brake holds an outage.
cooldown: 5s
arbiter: {nodeFit: true}
agents:
  - name: cni
    daemonSet: kube-system/cni
    taint: {after: 15s}
    evict: {after: 5s}
  - name: csi
    daemonSet: kube-system/csi
    taint: {}
  - name: colocation
    pods: {namespace: kube-system, selector: app=colocation}
    taint: {target: CustomNodeResource, qosLevel: reclaimed_cores}
    evict: {}
  - name: kernel
    condition: {type: KernelDeadlock, healthy: "False"}
    taint: {}
    evict: {}
  - name: gpu
    resource: nvidia.com/gpu
    taint: {}
    evict: {pods: {usingResource: nvidia.com/gpu}}
