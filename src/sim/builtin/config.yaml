# What `simulate` uses without --config: one agent, and every default.
agents:
  - name: cni
    daemonSet: kube-system/cni
    taint: {}
    evict: {}
