description: A node loses an idle GPU, in a full fleet of training jobs that cannot retry.
duration: 1h
workloads: {spareNodes: 0, gangs: true, retries: 0}
steps:
  - fail: {at: 2m, agent: gpu, nodes: 1, for: 50m, pods: unharmed}
