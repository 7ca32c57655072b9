# What `simulate repair` uses without --config: all four actions, and every default.
agents:
  - name: cni
    daemonSet: kube-system/cni
    taint: {}
    restart: {}
    evict: {}
    repair:
      steps:
        - name: reboot
          label: {example.com/reboot: "true"}
