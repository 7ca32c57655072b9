# A GPU pool with NVIDIA's gpu-operator, installed in namespace gpu-operator, and node-problem-detector.
#
# The operator's pods tolerate only the taint nvidia.com/gpu, and it recreates them whenever the driver
# restarts. With `repairedBy` below, our taints are lifted until those pods are back, and other pods
# can land on the node meanwhile. To close that gap, which `check --cluster` reports as LockOut, put
# this in the operator's Helm values. The operator undoes an edit of the DaemonSets themselves.
#
#   daemonsets:
#     tolerations:
#       - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
#       - {key: fleetwarden.io/gpu, operator: Exists, effect: NoSchedule}
#       - {key: fleetwarden.io/kernel, operator: Exists, effect: NoSchedule}
apiVersion: fleetwarden.io/v1alpha1

# The operator sets this label. Other nodes are out of scope, and do not dilute the brake's shares.
nodeSelector: nvidia.com/gpu.present=true

evict:
  nodesPerSecond: 0.02 # one node starts draining every 50 s at most
  maxNodesPerHour: 2
  # To drain only while somebody is at work, add a window. Taints are added at any hour.
  # windows:
  #   - {days: Mon-Fri, from: "09:00", to: "17:00", timeZone: Europe/Berlin}

# A pool gives some of the nodes tighter limits and a brake of their own. See docs/limits.md.
# pools:
#   - name: training
#     nodeSelector: node.kubernetes.io/instance-type=p5.48xlarge
#     evict: {maxNodesPerHour: 1}

arbiter:
  # Evict a Ready pod only if its replacement fits on a healthy node. With an autoscaler, `reserve`
  # has a node added first, and needs the chart's value rbac.placeholders.
  room: check
  # An unready pod does not wait for room. It still stays if no healthy node suits it at all.
  nodeFit: true

agents:
  # The plugin can be Ready while a GPU has dropped out, or while the node has come back with none.
  - name: gpu
    daemonSet: gpu-operator/nvidia-device-plugin-daemonset
    # The operator labels each node with its number of GPUs. If all your nodes have the same number,
    # write it here, since the label can fall along with the GPUs. With MIG or time-slicing the label
    # differs from the resource, so give a number or remove `expect`.
    resource: {name: nvidia.com/gpu, expect: {label: nvidia.com/gpu.count}}
    # With the DRA driver in place of the device plugin, name its DaemonSet and use this handler:
    # deviceDriver: gpu.nvidia.com
    # Below, `usingDeviceDriver: gpu.nvidia.com` then takes the place of `usingResource`.
    # Compare this list with `kubectl -n gpu-operator get daemonsets`. There is no driver DaemonSet
    # if the node's image brings the driver, and it has a longer name on OpenShift.
    repairedBy: &never-locked-out
      # Each of these four waits for the one before it.
      - gpu-operator/nvidia-driver-daemonset
      - gpu-operator/nvidia-container-toolkit-daemonset
      - gpu-operator/nvidia-operator-validator
      - gpu-operator/nvidia-device-plugin-daemonset
      - gpu-operator/nvidia-device-plugin-mps-control-daemon
      - gpu-operator/nvidia-mig-manager
      - gpu-operator/gpu-feature-discovery
      - gpu-operator/nvidia-dcgm-exporter
      - kube-system/node-problem-detector
    startupGrace: 20m # a new node installs its driver first
    taint:
      after: 2m
    evict:
      after: 15m
      # Ready pods of Jobs and gangs, on the node's remaining GPUs, get this long to finish.
      awaitCompletion: 24h
      pods:
        usingResource: nvidia.com/gpu
        # To leave every Ready pod where it is, add:
        # onlyUnready: true

  # node-problem-detector sets this condition when the kernel's log matches one of its rules. The
  # stock rule matches only a hung Docker task, so add your own for another runtime.
  #
  # The condition never clears by itself. It is reset when the detector restarts, as it does with a
  # reboot, whether or not the node is well. Until then the node stays tainted.
  - name: kernel
    condition:
      type: KernelDeadlock
      healthy: "False"
      # The detector reports every five minutes. If it falls silent, the node is tainted and not drained.
      maxAge: 15m
    repairedBy: *never-locked-out
    taint:
      after: 30s
    evict:
      after: 10m
      pods:
        excludeNamespaces: [kube-system]

  # The detector's pod is only observed, so that `status` shows why a heartbeat has stopped.
  - name: problem-detector
    daemonSet: kube-system/node-problem-detector
