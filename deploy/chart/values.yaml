# No image is published. docs/install.md says how to build and push one.
image:
  repository: localhost/fleetwarden  # not a bare name, which would be pulled from whoever owns it on a public registry
  tag: ""     # default: the chart's appVersion
  digest: ""  # sha256:...; wins over the tag
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The controller's configuration (docs/configuration.md). An upgrade that changes only this restarts nothing.
config:
  apiVersion: fleetwarden.io/v1alpha1
  dryRun: true
  # Replace this list. Its one agent exists in every cluster, and is only observed.
  agents:
    - name: node-ready
      condition: {type: Ready, healthy: "True"}

# The text of a configuration file, in place of `config`: helm install --set-file configFile=config.yaml
configFile: ""

# A ConfigMap of your own, in the release's namespace, with key config.yaml. `config` is then unused, its dryRun too.
existingConfigMap: ""

rbac:
  # Needed by `evict.method: delete`, which skips PodDisruptionBudgets.
  allowPodDelete: false
  # Only with existingConfigMap. Otherwise the chart grants these if an agent has csiDriver or deviceDriver.
  readCsiNodes: false
  readResourceSlices: false
  # The chart also grants this for usingCsiDriver, arbiter.nodeFit and arbiter.room. Set it yourself with
  # existingConfigMap, for `drain --room`, or if gangs have volumes: their members wait until those are read.
  readVolumes: false
  # Only with existingConfigMap. Otherwise the chart grants this if an agent has usingDeviceDriver.
  readResourceClaims: false
  # Needed by `room: reserve`. The controller may then create and delete any pod in the release's namespace,
  # and so use every Secret and ServiceAccount there. This also creates PriorityClass fleetwarden-placeholder.
  placeholders: false
  # The namespaces of the agents that have `restart`. The controller may then delete any pod there.
  restartIn: []
  # Each kind of repair step needs its own rights, except `label`. Whoever can edit the configuration
  # can use all that you grant here (docs/repair.md, "Rights").
  repair:
    # - {apiGroup: batch, resource: jobs, namespace: fleetwarden-repair}
    # - {apiGroup: janitor.dgxc.nvidia.com, resource: rebootnodes, clusterScoped: true}
    create: []
    # The remediations' resource, not the templates'. leaseNamespace defaults to medik8s-leases.
    # - {apiGroup: self-node-remediation.medik8s.io, resource: selfnoderemediations, namespace: medik8s}
    templates: []
    condition: false
    deleteNode: false

# PodUnavailableBudgets and the admission webhook that enforces them (docs/budget.md).
budgets:
  enabled: false
  # While no replica answers, Ignore leaves pods unprotected. Fail refuses evictions, deletes and
  # updates of pods in the namespaces that hold a budget.
  failurePolicy: Ignore
  # A Secret with tls.crt, tls.key and ca.crt for fleetwarden-webhook.<namespace>.svc, as cert-manager
  # writes it. Without one, the replicas share a CA of their own.
  certificateSecret: ""
  # The port on the pods that the API server must be able to reach.
  port: 9443
  # Serves on the nodes' own addresses, for a control plane that has no route to the pods.
  # The namespace must then allow the `privileged` Pod Security level.
  hostNetwork: false

# Runs `fleetwarden cleanup` after `helm uninstall`.
cleanupOnUninstall: true

serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s
  relabelings: []
prometheusRule:
  enabled: false
  labels: {}
  # Where your copy of docs/runbook.md can be read. Each alert's runbook_url is this and an anchor.
  # The runbook is not published, so the default names a host that cannot exist.
  runbookUrl: https://fleetwarden.invalid/docs/runbook.md
# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
  annotations: {}

replicas: 2
logFormat: json
# For the probes and the metrics. With budgets.hostNetwork it must be free on the nodes.
metricsPort: 8080
resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 256Mi}
priorityClassName: ""
podLabels: {}
podAnnotations: {}
extraEnv: []
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
# With none, the replicas keep off nodes that are tainted or cordoned. If your nodes register with
# one of fleetwarden's taints, name its key here (docs/install.md, "Where the pods run").
tolerations: []
# On OpenShift, set the user and group to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
