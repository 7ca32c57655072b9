# The smallest useful configuration: keep new pods off nodes whose CNI agent is down.
# Every key that is left out has its default; docs/configuration.md lists them.
apiVersion: fleetwarden.io/v1alpha1
agents:
  - name: cni
    daemonSet: kube-system/cilium
    # Taints fleetwarden.io/cni:NoSchedule after a minute of failure. With no `taint`, the agent
    # is only observed. With no `evict`, as here, running pods are never moved.
    taint:
      after: 1m
