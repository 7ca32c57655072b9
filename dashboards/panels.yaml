# The source of dashboard.json. `$here` selects the chosen cluster.
#
# Gauges of decisions take `max`, since two replicas can both show one for a scrape after a fail-over.
# Counters take `sum`. A panel is a time series 8 of 24 columns wide unless it says otherwise.
- row: Is it acting, and if not, why not?
  panels:
    - title: Tainting
      about: Whether failing nodes are tainted now, or everything that holds that queue. A partial dry run is a pool's or an agent's.
      stat: names
      width: 5
      colors: {1: blue, 2: orange, 3: red}
      queries:
        - legend: "{{reason}}"
          expr: |
            2 * (max by (reason) (fleetwarden_hold{$here, action="taint"}) == 1)
            or on () label_replace(max(fleetwarden_dry_run{$here}) == 1, "reason", "Dry run", "", "")
            or on () label_replace(
              max(fleetwarden_scope_dry_run{$here, action="taint"}) == 1, "reason", "Partial dry run", "", "")
            or on () label_replace(0 * (max(fleetwarden_leader{$here}) == 1), "reason", "Acting", "", "")
            or on () label_replace(vector(3), "reason", "No leader", "", "")
    - title: Evicting
      about: Whether tainted nodes are drained now, or everything that holds that queue. A partial dry run is a pool's or an agent's.
      stat: names
      width: 5
      colors: {1: blue, 2: orange, 3: red}
      queries:
        - legend: "{{reason}}"
          expr: |
            2 * (max by (reason) (fleetwarden_hold{$here, action="evict"}) == 1)
            or label_replace(
              sgn(max(fleetwarden_window_opens_in_seconds{$here, action="evict", scope="fleet"}) > 0),
              "reason", "OutsideWindow", "", "")
            or on () label_replace(max(fleetwarden_dry_run{$here}) == 1, "reason", "Dry run", "", "")
            or on () label_replace(
              max(fleetwarden_scope_dry_run{$here, action="evict", scope="fleet"}) == 1, "reason", "Dry run", "", "")
            or on () label_replace(
              max(fleetwarden_scope_dry_run{$here, action="evict"}) == 1, "reason", "Partial dry run", "", "")
            or on () label_replace(0 * (max(fleetwarden_leader{$here}) == 1), "reason", "Acting", "", "")
            or on () label_replace(vector(3), "reason", "No leader", "", "")
    - title: Nodes wait for
      about: Nodes that are due and not acted on, by reason. `fleetwarden explain NODE` has the details.
      stat: counts
      width: 5
      colors: {1: orange}
      queries:
        - legend: "{{reason}}"
          expr: |
            sum by (reason) (max by (action, agent, reason) (fleetwarden_blocked_nodes{$here})) > 0
            or on () label_replace(0 * max(fleetwarden_nodes{$here}), "reason", "Nothing", "", "")
    - title: Pods wait for
      about: Pods that should move and have not, by reason.
      stat: counts
      width: 5
      colors: {1: orange}
      queries:
        - legend: "{{reason}}"
          expr: |
            max by (reason) (fleetwarden_blocked_pods{$here}) > 0
            or on () label_replace(0 * max(fleetwarden_nodes{$here}), "reason", "Nothing", "", "")
    - title: Configuration
      about: After a refused edit the last good configuration stays in force. `fleetwarden status` gives the cause.
      stat: names
      width: 4
      colors: {1: red}
      queries:
        - legend: "{{state}}"
          expr: |
            label_replace(1 + (min(fleetwarden_config_valid{$here}) == 0), "state", "Edit refused", "", "")
            or on () label_replace(0 * min(fleetwarden_config_valid{$here}), "state", "Valid", "", "")

- row: Failing share against the threshold
  panels:
    - title: Failing share of the fleet
      about: Above the threshold, with three or more nodes failing, that queue stops. Each action counts only the agents that have it.
      unit: percentunit
      queries:
        - legend: "{{action}}"
          expr: max by (action) (fleetwarden_disruption_ratio{$here, scope="fleet"})
        - legend: "{{action}} threshold"
          expr: max by (action) (fleetwarden_disruption_threshold{$here})
          limit: true
    - title: Failing share by agent
      about: A disrupted agent holds only the nodes where it fails. An agent with no threshold line of its own has the top level's.
      unit: percentunit
      queries:
        - legend: "{{name}}"
          expr: topk(10, max by (name) (fleetwarden_disruption_ratio{$here, scope="agent"}))
        - legend: "{{name}} threshold ({{action}})"
          expr: |
            max by (action, name) (fleetwarden_scope_disruption_threshold{$here, scope="agent"})
            or label_replace(max by (action) (fleetwarden_disruption_threshold{$here}), "name", "top level", "", "")
          limit: true
    - title: Failing share by domain and revision
      about: The five worst for each action. A disrupted domain or DaemonSet revision holds only its own nodes. A revision has its agent's threshold.
      unit: percentunit
      queries:
        - legend: "{{name}} ({{action}})"
          expr: topk by (action) (5, max by (action, name) (fleetwarden_disruption_ratio{$here, scope=~"domain|revision"}))
        - legend: "{{name}} threshold ({{action}})"
          expr: |
            max by (action, name) (fleetwarden_scope_disruption_threshold{$here, scope="revision"})
            or label_replace(max by (action) (fleetwarden_disruption_threshold{$here}), "name", "top level", "", "")
          limit: true
    - title: Disrupted scopes
      about: Scopes whose brake has tripped.
      queries:
        - legend: "{{scope}} ({{action}})"
          expr: |
            sum by (action, scope) (
              max by (action, scope, name) (fleetwarden_disruption_state{$here, state="Normal"}) == bool 0
            )
    - title: Nodes where an agent is not healthy
      about: Starting nodes are within their startup grace. Unknown means that the DaemonSet, or a kind that the agent reads, is missing.
      queries:
        - legend: "{{agent}} {{status}}"
          expr: max by (agent, status) (fleetwarden_agent_nodes{$here, status!="healthy"})
        - legend: "{{agent}} cannot be assessed"
          expr: max by (agent) (fleetwarden_agent_unknown{$here})
    - title: Nodes in scope
      about: All that the configuration covers, and where each agent is healthy.
      queries:
        - legend: "in scope"
          expr: max(fleetwarden_nodes{$here})
        - legend: "{{agent}} healthy"
          expr: max by (agent) (fleetwarden_agent_nodes{$here, status="healthy"})

- row: Pools, windows and dry runs
  panels:
    - title: Failing share by pool
      about: A pool needs three nodes to have a brake. A pool with no threshold line of its own has the top level's.
      unit: percentunit
      queries:
        - legend: "{{name}} ({{action}})"
          expr: max by (action, name) (fleetwarden_disruption_ratio{$here, scope="pool"})
        - legend: "{{name}} threshold ({{action}})"
          expr: |
            max by (action, name) (fleetwarden_scope_disruption_threshold{$here, scope="pool"})
            or label_replace(max by (action) (fleetwarden_disruption_threshold{$here}), "name", "top level", "", "")
          limit: true
    - title: Failing, tainted and draining by pool
      about: Nodes. A pool with none has no line.
      queries:
        - legend: "{{pool}} failing"
          expr: max by (pool) (fleetwarden_pool_failing_nodes{$here}) > 0
        - legend: "{{pool}} tainted"
          expr: max by (pool) (fleetwarden_pool_tainted_nodes{$here}) > 0
        - legend: "{{pool}} draining"
          expr: max by (pool) (fleetwarden_pool_draining_nodes{$here}) > 0
    - title: Nodes by pool
      about: A node belongs to the first pool that matches it, or to none.
      queries:
        - legend: "{{pool}}"
          expr: max by (pool) (fleetwarden_pool_nodes{$here})
    - title: Caps of pools and agents
      about: Nodes tainted at once, drained in the last hour, and in repair at once. The fleet's caps apply as well.
      queries:
        - legend: "{{scope}}/{{name}} {{action}} used"
          expr: |
            max by (action, scope, name) (fleetwarden_scope_cap_used{$here})
            and on (action, scope, name) fleetwarden_scope_cap_limit{$here}
        - legend: "{{scope}}/{{name}} {{action}} limit"
          expr: max by (action, scope, name) (fleetwarden_scope_cap_limit{$here})
          limit: true
    - title: Time to the next window
      about: Zero while a window is open. A drain or a repair needs its windows of the fleet, the pool and the agent to be open at once.
      unit: s
      queries:
        - legend: "{{scope}} {{name}} ({{action}})"
          expr: max by (action, scope, name) (fleetwarden_window_opens_in_seconds{$here})
    - title: Dry runs
      about: Where an action is only reported. The actions after a dry run are dry runs too, in the order taint, restart, evict, repair.
      queries:
        - legend: "{{scope}} {{name}} ({{action}})"
          expr: max by (action, scope, name) (fleetwarden_scope_dry_run{$here}) > 0

- row: Queues
  panels:
    - title: Rate in force
      about: Nodes a minute. Zero while the queue is held.
      queries:
        - legend: "{{action}}"
          expr: 60 * max by (action) (fleetwarden_queue_rate{$here})
    - title: Due nodes
      about: Nodes whose wait is over, in each queue.
      queries:
        - legend: "{{action}}"
          expr: max by (action) (fleetwarden_queue_depth{$here})
    - title: Caps
      about: The fleet's nodes tainted at once, drained in the last hour, and in repair at once. An unlimited cap has no line, and restarts have no cap.
      queries:
        - legend: "{{action}} used"
          expr: max by (action) (fleetwarden_cap_used{$here})
        - legend: "{{action}} limit"
          expr: max by (action) (fleetwarden_cap_limit{$here})
          limit: true

- row: Actions
  panels:
    - title: Taints a minute
      about: A dry run counts as dry_run.
      width: 6
      queries:
        - legend: "{{agent}} {{op}} {{result}}"
          expr: 60 * sum by (agent, op, result) (rate(fleetwarden_taints_total{$here}[$__rate_interval])) > 0
    - title: Evictions a minute
      about: An eviction with no agent was requested by a PodMigrationJob.
      width: 6
      queries:
        - legend: "{{agent}} {{result}}"
          expr: 60 * sum by (agent, result) (rate(fleetwarden_evictions_total{$here}[$__rate_interval])) > 0
    - title: Tainted and draining
      about: A pod is in flight from its admission until it is gone or stuck.
      width: 6
      queries:
        - legend: "tainted for {{agent}}"
          expr: max by (agent) (fleetwarden_tainted_nodes{$here})
        - legend: "nodes draining"
          expr: max(fleetwarden_draining_nodes{$here})
        - legend: "pods in flight"
          expr: max(fleetwarden_pods_in_flight{$here})
    - title: Oldest taint
      about: Unless its repair is under way, a node with an old taint needs a person.
      unit: s
      width: 6
      queries:
        - legend: "{{agent}}"
          expr: max by (agent) (fleetwarden_oldest_taint_age_seconds{$here})

- row: Restarts and repairs
  panels:
    - title: Repairing
      about: Whether drained nodes are repaired now, or everything that holds that queue. The Holds panel has the same for restarts.
      stat: names
      width: 4
      colors: {1: blue, 2: orange, 3: red}
      queries:
        - legend: "{{reason}}"
          expr: |
            2 * (max by (reason) (fleetwarden_hold{$here, action="repair"}) == 1)
            or label_replace(
              sgn(max(fleetwarden_window_opens_in_seconds{$here, action="repair", scope="fleet"}) > 0),
              "reason", "OutsideWindow", "", "")
            or on () label_replace(
              max(fleetwarden_scope_dry_run{$here, action="repair", scope="fleet"}) == 1, "reason", "Dry run", "", "")
            or on () label_replace(
              max(fleetwarden_scope_dry_run{$here, action="repair"}) == 1, "reason", "Partial dry run", "", "")
            or on () label_replace(0 * max(fleetwarden_queue_rate{$here, action="repair"}), "reason", "Acting", "", "")
            or on () label_replace(max(fleetwarden_leader{$here}) == 1, "reason", "Not configured", "", "")
            or on () label_replace(vector(3), "reason", "No leader", "", "")
    - title: Repairs and held steps
      about: Nodes in repair, and nodes with no step left. A step is held after it fails to heal three nodes in a row.
      width: 5
      queries:
        - legend: "{{agent}} in repair"
          expr: max by (agent) (fleetwarden_nodes_in_repair{$here})
        - legend: "{{agent}} needs a person"
          expr: max by (agent) (fleetwarden_nodes_needing_person{$here})
        - legend: "{{agent}} step {{step}} is held"
          expr: max by (agent, step) (fleetwarden_repair_step_held{$here})
    - title: Restarts and steps sent
      about: Attempts in the last hour. A success means that the API server accepted the request, not that the node is healed.
      width: 5
      queries:
        - legend: "{{agent}} restart {{result}}"
          expr: round(sum by (agent, result) (increase(fleetwarden_restarts_total{$here}[1h]))) > 0
        - legend: "{{agent}} step {{step}} {{result}}"
          expr: round(sum by (agent, step, result) (increase(fleetwarden_repair_steps_total{$here}[1h]))) > 0
    - title: Results of steps
      about: Steps that ended in the last hour. A step has failed if its repairer says so.
      width: 5
      queries:
        - legend: "{{agent}} {{step}} {{result}}"
          expr: round(sum by (agent, step, result) (increase(fleetwarden_repair_results_total{$here}[1h]))) > 0
    - title: Hourly caps on repairs
      about: Nodes whose repair began in the last hour. The cap on nodes in repair at once is under Caps.
      width: 5
      queries:
        - legend: "fleet used"
          expr: max(fleetwarden_hourly_cap_used{$here})
        - legend: "fleet limit"
          expr: max(fleetwarden_hourly_cap_limit{$here})
          limit: true
        - legend: "{{scope}}/{{name}} used"
          expr: |
            max by (scope, name) (fleetwarden_scope_hourly_cap_used{$here})
            and on (scope, name) fleetwarden_scope_hourly_cap_limit{$here}
        - legend: "{{scope}}/{{name}} limit"
          expr: max by (scope, name) (fleetwarden_scope_hourly_cap_limit{$here})
          limit: true

- row: Blocked work
  panels:
    - title: Holds
      about: What has held a whole queue.
      queries:
        - legend: "{{action}} {{reason}}"
          expr: max by (action, reason) (fleetwarden_hold{$here}) > 0
    - title: Due nodes that wait
      about: docs/runbook.md says what to do about each reason.
      queries:
        - legend: "{{action}} {{agent}} {{reason}}"
          expr: max by (action, agent, reason) (fleetwarden_blocked_nodes{$here}) > 0
    - title: Pods that wait
      about: Pods that wait to move, or are stuck terminating.
      queries:
        - legend: "{{reason}}"
          expr: max by (reason) (fleetwarden_blocked_pods{$here}) > 0
    - title: Longest wait
      about: How long a node has been due, apart from time outside the maintenance windows. A drain waits until no pod that may move is left.
      unit: s
      queries:
        - legend: "{{action}}"
          expr: max by (action) (fleetwarden_longest_wait_seconds{$here})
    - title: Pods left behind
      about: Pods that a finished drain may not move, by reason. They still run on a failing node.
      queries:
        - legend: "{{reason}}"
          expr: |
            max by (reason) (fleetwarden_pods_left{$here})
            or on () label_replace(0 * max(fleetwarden_nodes{$here}), "reason", "None", "", "")
        - legend: "nodes with such pods"
          expr: max(fleetwarden_nodes_with_pods_left{$here})
    - title: Nodes left alone
      about: Another system is working on a claimed node. A parked one was shut down long ago. A dry run lifts no real taint.
      queries:
        - legend: "claimed by {{system}}"
          expr: |
            max by (system) (fleetwarden_claimed_nodes{$here})
            or on () label_replace(0 * max(fleetwarden_nodes{$here}), "system", "nobody", "", "")
        - legend: "parked"
          expr: max(fleetwarden_parked_nodes{$here})
        - legend: "really tainted in a dry run"
          expr: max(fleetwarden_really_tainted_nodes{$here})

- row: History
  panels:
    - title: Relapsing nodes
      about: Nodes that have been tainted three times within a day. `fleetwarden history` has their causes.
      queries:
        - legend: "nodes"
          expr: max(fleetwarden_relapsing_nodes{$here})
    - title: History
      about: 1 while the leader cannot write the history. No action is held by that.
      queries:
        - legend: "unwritable"
          expr: max(fleetwarden_history_unwritable{$here})

- row: Budgets
  panels:
    - title: PodUnavailableBudgets
      about: An exhausted budget denies disruptions. An ineffective one is not working as written.
      queries:
        - legend: "{{state}}"
          expr: max by (state) (fleetwarden_budgets{$here})
    - title: Webhook reviews a minute
      about: Over all replicas. Empty unless the chart's budgets.enabled is set.
      queries:
        - legend: "{{operation}} {{result}}"
          expr: 60 * sum by (operation, result) (rate(fleetwarden_webhook_reviews_total{$here}[$__rate_interval]))
    - title: Webhook latency
      about: The 99th percentile, over all replicas.
      unit: s
      queries:
        - legend: "p99"
          expr: |
            histogram_quantile(0.99,
              sum by (le) (rate(fleetwarden_webhook_duration_seconds_bucket{$here}[$__rate_interval])))

- row: The controller's own health
  panels:
    - title: Leadership
      about: Exactly one replica should be at 1.
      queries:
        - legend: "{{instance}} {{version}}"
          expr: |
            max by (instance) (fleetwarden_leader{$here})
            * on (instance) group_right max by (instance, version) (fleetwarden_build_info{$here})
    - title: Longest watch silence
      about: A watch is renewed at half of staleAfter. One silent for all of it holds everything.
      unit: s
      queries:
        - legend: "{{instance}}"
          expr: max by (instance) (fleetwarden_watch_age_seconds{$here})
    - title: Sync pass
      about: The 99th percentile.
      unit: s
      queries:
        - legend: "{{instance}}"
          expr: |
            histogram_quantile(0.99,
              sum by (instance, le) (rate(fleetwarden_sync_duration_seconds_bucket{$here}[$__rate_interval])))
    - title: API requests a minute
      about: Over all replicas, with the Events that were dropped unsent.
      queries:
        - legend: "{{verb}} {{result}}"
          expr: 60 * sum by (verb, result) (rate(fleetwarden_api_requests_total{$here}[$__rate_interval])) > 0
        - legend: "Events dropped"
          expr: 60 * sum(rate(fleetwarden_events_dropped_total{$here}[$__rate_interval]))
    - title: Memory
      about: Resident.
      unit: bytes
      queries:
        - legend: "{{instance}}"
          expr: |
            process_resident_memory_bytes{$here}
            and on (job, instance) fleetwarden_build_info{$here}
    - title: CPU
      about: As a share of one core.
      unit: percentunit
      queries:
        - legend: "{{instance}}"
          expr: |
            rate(process_cpu_seconds_total{$here}[$__rate_interval])
            and on (job, instance) fleetwarden_build_info{$here}
