# Katalyst colocation. Without its agent nothing stops offline (reclaimed_cores) pods from
# starving online ones, so they are kept off the node and then moved. Online pods are left alone.
apiVersion: fleetwarden.io/v1alpha1

taint:
  nodesPerSecond: 0.2
  disruptionThreshold: 0.2
evict:
  nodesPerSecond: 0.1
  disruptionThreshold: 0.2

agents:
  - name: katalyst-agent
    # `pods` expects the agent on every node that nodeSelector matches. Narrow it to your
    # colocation pool, or nodes outside it count as failing.
    pods:
      namespace: katalyst-system
      selector: app=katalyst-agent
    nodeSelector: "!node-role.kubernetes.io/control-plane"
    taint:
      after: 5m
      # The taint goes on the node's CustomNodeResource, which only Katalyst's scheduler reads.
      target: CustomNodeResource
      qosLevel: reclaimed_cores # also limits eviction to pods of this level
    evict:
      after: 10m
