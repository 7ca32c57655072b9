# A GPU pool with NVIDIA's device plugin and node-problem-detector.
apiVersion: fleetwarden.io/v1alpha1

# Other nodes are out of scope, and do not dilute the brake's shares.
nodeSelector: nvidia.com/gpu.present=true

evict:
  nodesPerSecond: 0.02 # one node starts draining every 50 s at most
  maxNodesPerHour: 2

arbiter:
  # Evict only pods whose selectors and tolerations suit some healthy node.
  nodeFit: true

agents:
  # The plugin can be Ready while a GPU has dropped out; allocatable then falls below capacity.
  - name: gpu
    resource: nvidia.com/gpu
    repairedBy:
      - gpu-operator/nvidia-device-plugin-daemonset
      - gpu-operator/nvidia-driver-daemonset
    startupGrace: 20m # a new node installs its driver first
    taint:
      after: 2m
    evict:
      after: 15m
      pods:
        usingResource: nvidia.com/gpu
        # Jobs on the node's remaining GPUs keep running.
        onlyUnready: true

  # node-problem-detector sets this condition to True when the kernel hangs.
  - name: kernel
    condition:
      type: KernelDeadlock
      healthy: "False"
    repairedBy: [kube-system/node-problem-detector]
    # The condition reads healthy for a moment whenever its reporter restarts.
    recoverAfter: 2m
    taint:
      after: 30s
    evict:
      after: 10m
      pods:
        excludeNamespaces: [kube-system]

  # The detector itself is only observed: losing it harms no pod.
  - name: problem-detector
    daemonSet: kube-system/node-problem-detector
