# Network and storage agents: taint, and never evict. Without its CNI or CSI driver a pod often
# cannot shut down, so an eviction would trade a running pod for one stuck in Terminating.
# Both DaemonSets tolerate every taint as their upstreams ship them, so ours never lock them out.
apiVersion: fleetwarden.io/v1alpha1

taint:
  nodesPerSecond: 0.2
  # When more than this share of the fleet, of an agent's nodes or of a zone is failing, the cause
  # is probably not the nodes, and tainting stops there.
  disruptionThreshold: 20%
  # However slowly nodes fail, most of the fleet stays schedulable.
  maxNodes: 15%

agents:
  - name: cni
    daemonSet: kube-system/cilium
    taint:
      after: 1m
    # To move the pods that the failure has already broken, add this. hostNetwork pods need no CNI.
    # evict: {pods: {usingPodNetwork: true, onlyUnready: true}}

  - name: csi
    daemonSet: kube-system/ebs-csi-node
    # The pod can be Ready while the kubelet has lost the driver.
    csiDriver: ebs.csi.aws.com
    # The driver cannot recover without the network. This matters only if you narrow Cilium's
    # tolerations and make the effect below NoSchedule.
    repairedBy: [kube-system/cilium]
    taint:
      after: 2m
      # Pods with no volume are fine on such a node, so only steer the scheduler away.
      effect: PreferNoSchedule
    # To move the pods that cannot get this driver's volumes, make the effect NoSchedule and add:
    # evict: {pods: {usingCsiDriver: ebs.csi.aws.com, onlyUnready: true}}
