# Takes a node with a dead CNI all the way back into service, with no other operator: restart the
# agent, then drain the node, then reboot it. docs/repair.md explains each part.
#
# The reboot is a privileged Job, so it needs a namespace that allows one:
#   kubectl create namespace fleetwarden-repair
#   kubectl label namespace fleetwarden-repair pod-security.kubernetes.io/enforce=privileged
# and these values for the chart. With them, whoever can edit this file is root on every node.
#   rbac:
#     restartIn: [kube-system]
#     repair:
#       create: [{apiGroup: batch, resource: jobs, namespace: fleetwarden-repair}]
apiVersion: fleetwarden.io/v1alpha1

repair:
  maxNodes: 1
  maxNodesPerHour: 3

arbiter:
  # Evict a Ready pod only if its replacement fits on a healthy node. The reboot waits until it does.
  room: check

agents:
  - name: cni
    daemonSet: kube-system/cilium
    taint:
      after: 1m
    # Both times run from the taint. A new pod cures many faults, and disturbs no workload.
    restart:
      after: 2m
    evict:
      after: 10m
      pods:
        # hostNetwork pods need no CNI, so they move only if it comes to the reboot.
        usingPodNetwork: true
    repair:
      steps:
        - name: reboot
          # For the machine to boot, and for the agent to be healthy again.
          timeout: 20m
          create:
            apiVersion: batch/v1
            kind: Job
            metadata:
              namespace: fleetwarden-repair
            spec:
              template:
                spec:
                  # This goes past the scheduler, so the cordon does not keep the pod away.
                  nodeName: $(NODE)
                  tolerations: [{operator: Exists}]
                  # A pod on the host's network starts without the CNI.
                  hostNetwork: true
                  hostPID: true
                  automountServiceAccountToken: false
                  restartPolicy: OnFailure
                  containers:
                    - name: reboot
                      # Use a mirror that your nodes can reach, and pin a digest.
                      image: busybox:1.37
                      securityContext: {privileged: true}
                      env: [{name: SICK_BOOT_ID, value: $(BOOT_ID)}]
                      # Kubernetes runs the container again after the reboot. The boot ID has
                      # changed by then, so the script only reports that it is done.
                      command:
                        - sh
                        - -ec
                        - |
                          read -r boot_id </proc/sys/kernel/random/boot_id
                          if [ "$boot_id" != "$SICK_BOOT_ID" ]; then exit 0; fi
                          sync
                          nsenter -t 1 -m -- reboot
                          sleep 600
                          exit 1
