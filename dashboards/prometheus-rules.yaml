# The source of every alert: grafana-alerts.yaml and the chart's copy are generated from this file.
#
# Aggregating away the replica, and looking back two minutes, keeps one alert one alert through a fail-over.
# Every value is positive, which is what the Grafana rules test. `.Labels` is read by both programs.
#
# The brakes of restarts and repairs count only the agents that have those actions, so a few nodes can trip them for the
# whole fleet. Those brakes raise FleetwardenRepairHeld and no other alert.
#
# The runbook is not published, so `runbook_url` names a host that cannot exist. docs/metrics.md says how to set yours.
groups:
  - name: fleetwarden
    rules:
      # A fast, healthy rollout can trip the brake for some minutes, but none of its nodes falls due.
      # A node that waits for a window gives the brake as its reason meanwhile, so a closed fleet's drains do not count.
      # A node that waits for a repair is already drained, so it does not count either.
      - alert: FleetwardenFleetBrakeOn
        expr: |
          max by (cluster) (max_over_time(fleetwarden_hold{action=~"taint|evict", reason="FleetDisrupted"}[2m])) > 0
          and on (cluster) (
            max_over_time(fleetwarden_blocked_nodes{
              action!="repair", reason!~"Starting|Recovering|OutsideWindow|UnderRepair"
            }[2m]) > 0
            unless on (cluster, action) max_over_time(fleetwarden_window_opens_in_seconds{scope="fleet"}[2m]) > 0
            or
            sum_over_time(max by (cluster) (fleetwarden_hold{action=~"taint|evict", reason="FleetDisrupted"})[20m:1m]) >= 18
          )
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: Agents are failing on too much of the fleet, so fleetwarden has stopped acting.
          panel: Failing share of the fleet
          runbook: docs/runbook.md#fleetwardenfleetbrakeon
          runbook_url: https://fleetwarden.invalid/docs/runbook.md#fleetwardenfleetbrakeon

      # An outage of the fleet disrupts most pools too, and must stay one alert.
      - alert: FleetwardenPoolDisrupted
        expr: |
          max by (cluster, pool) (label_replace(
            max_over_time(fleetwarden_disruption_state{action=~"taint|evict", scope="pool", state!="Normal"}[2m]),
            "pool", "$1", "name", "(.*)"
          )) > 0
          unless on (cluster) max_over_time(fleetwarden_hold{action=~"taint|evict", reason="FleetDisrupted"}[2m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Agents are failing on too much of pool {{ .Labels.pool }}, so its brake has tripped."
          panel: Failing share by pool
          runbook: docs/runbook.md#fleetwardenpooldisrupted
          runbook_url: https://fleetwarden.invalid/docs/runbook.md#fleetwardenpooldisrupted

      # Left out: waits that end by themselves, and those with an alert of their own.
      - alert: FleetwardenWorkHeld
        expr: |
          max by (cluster, action, reason) (max_over_time(fleetwarden_blocked_nodes{
            reason!~"RateLimited|Starting|Recovering|Unreachable|JustReturned|NodeDeleting|Claimed|OutsideWindow",
            reason!~"FleetDisrupted|PoolDisrupted|Paused|StaleWatch|StateUnwritable|NotLeader|AgentUnknown",
            reason!~"RepairCap|RepairHourlyCap|UnderRepair|PodsTerminating",
            reason!~"StepHeld|PodBlocksRepair|NoFinalizer|StepNotSent|RestartFailed|RepairWriteFailed"
          }[2m])) > 0
          unless on (cluster, action, reason) max_over_time(fleetwarden_blocked_nodes{
            action=~"restart|repair", reason=~"AgentDisrupted|DomainDisrupted|RevisionDisrupted|Cooldown|Throttled"
          }[2m])
          unless on (cluster) max_over_time(fleetwarden_hold{action=~"taint|evict", reason="FleetDisrupted"}[2m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Nodes are due for {{ .Labels.action }}, but held by {{ .Labels.reason }}."
          panel: Due nodes that wait
          runbook: docs/runbook.md#fleetwardenworkheld
          runbook_url: https://fleetwarden.invalid/docs/runbook.md#fleetwardenworkheld

      # Left out: the arbiter's pacing, the time that pods get to finish, and holds on the node or the whole queue.
      - alert: FleetwardenDrainBlocked
        expr: |
          max by (cluster, reason) (max_over_time(fleetwarden_blocked_pods{
            reason!~"MigratingLimit|NodeLimit|NamespaceLimit|WorkloadLimit|WorkloadInterval|JobPaused|Stuck|AwaitingCompletion",
            reason!~"FleetDisrupted|AgentDisrupted|PoolDisrupted|DomainDisrupted|RevisionDisrupted",
            reason!~"Paused|StaleWatch|StateUnwritable|NotLeader|Cooldown|RateZero|OutsideWindow"
          }[2m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Pods cannot be moved because of {{ .Labels.reason }}."
          panel: Pods that wait
          runbook: docs/runbook.md#fleetwardendrainblocked
          runbook_url: https://fleetwarden.invalid/docs/runbook.md#fleetwardendrainblocked

      # The two alerts above each need one reason to last, and leave some reasons out. This one does neither.
      # The gauge itself leaves out the time outside the maintenance windows.
      # A restart that waits keeps the drain waiting, so it alerts, unless taints or drains do. Repairs wait long by design.
      - alert: FleetwardenNodeWaitingLong
        expr: |
          max by (cluster, action) (max_over_time(fleetwarden_longest_wait_seconds{action=~"taint|evict"}[2m])) > 1800
          or on (cluster)
          max by (cluster, action) (max_over_time(fleetwarden_longest_wait_seconds{action="restart"}[2m])) > 1800
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A node has been due for {{ .Labels.action }} for over half an hour, and still waits."
          panel: Longest wait
          runbook: docs/runbook.md#fleetwardennodewaitinglong
          runbook_url: https://fleetwarden.invalid/docs/runbook.md#fleetwardennodewaitinglong

      - alert: FleetwardenPodsStuck
        expr: max by (cluster) (max_over_time(fleetwarden_blocked_pods{reason="Stuck"}[2m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Evicted pods are still terminating long after their grace period.
          panel: Pods that wait
          runbook: docs/runbook.md#fleetwardenpodsstuck
          runbook_url: https://fleetwarden.invalid/docs/runbook.md#fleetwardenpodsstuck

      - alert: FleetwardenNodeNeedsPerson
        expr: max by (cluster, agent) (max_over_time(fleetwarden_nodes_needing_person[2m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Agent {{ .Labels.agent }} still fails on a node that has no repair step left."
          panel: Repairs and held steps
          runbook: docs/runbook.md#fleetwardennodeneedsperson
          runbook_url: https://fleetwarden.invalid/docs/runbook.md#fleetwardennodeneedsperson

      - alert: FleetwardenRepairStepHeld
        expr: max by (cluster, agent, step) (max_over_time(fleetwarden_repair_step_held[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Step {{ .Labels.step }} of agent {{ .Labels.agent }} failed to heal three nodes in a row, and is held."
          panel: Repairs and held steps
          runbook: docs/runbook.md#fleetwardenrepairstepheld
          runbook_url: https://fleetwarden.invalid/docs/runbook.md#fleetwardenrepairstepheld

      # These reasons come and go. A node waits for a token between two attempts, and one whose pods do not leave is
      # emptied and blocked for 15 minutes each, in turn. So the rule counts the minutes in which a reason was seen.
      - alert: FleetwardenRepairBlocked
        expr: |
          count_over_time((max by (cluster, reason) (max_over_time(fleetwarden_blocked_nodes{
            reason=~"PodBlocksRepair|NoFinalizer|StepNotSent|RestartFailed|RepairWriteFailed"
          }[2m])) > 0)[35m:1m]) >= 15
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A restart or a repair stays blocked by {{ .Labels.reason }}."
          panel: Due nodes that wait
          runbook: docs/runbook.md#fleetwardenrepairblocked
          runbook_url: https://fleetwarden.invalid/docs/runbook.md#fleetwardenrepairblocked

      # An outage that also holds taints or drains has its alert already.
      - alert: FleetwardenRepairHeld
        expr: |
          max by (cluster) (max_over_time(fleetwarden_blocked_nodes{
            action=~"restart|repair",
            reason=~"FleetDisrupted|PoolDisrupted|AgentDisrupted|DomainDisrupted|RevisionDisrupted|Cooldown|Throttled"
          }[2m])) > 0
          unless on (cluster) max_over_time(fleetwarden_blocked_nodes{
            action=~"taint|evict", reason=~"AgentDisrupted|DomainDisrupted|RevisionDisrupted|Cooldown|Throttled"
          }[2m]) > 0
          unless on (cluster) max_over_time(fleetwarden_hold{action=~"taint|evict", reason="FleetDisrupted"}[2m]) > 0
          unless on (cluster)
            max_over_time(fleetwarden_disruption_state{action=~"taint|evict", scope="pool", state!="Normal"}[2m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Nodes are due for a restart or a repair, but a brake or a hold stops them.
          panel: Due nodes that wait
          runbook: docs/runbook.md#fleetwardenrepairheld
          runbook_url: https://fleetwarden.invalid/docs/runbook.md#fleetwardenrepairheld

      # A node whose step has ended is not due for anything, so marks that cannot be removed give no reason. They show
      # as a repair that never ends. A repair also lasts while its step is held back, which has other alerts or needs none.
      - alert: FleetwardenRepairStalled
        expr: |
          max by (cluster, agent) (max_over_time(fleetwarden_nodes_in_repair[2m])) > 0
          unless on (cluster, agent) increase(fleetwarden_repair_results_total[2m]) > 0
          unless on (cluster, agent) max_over_time(fleetwarden_blocked_nodes{
            action="repair", reason!~"RateLimited|RepairCap|RepairHourlyCap|UnderRepair|PodsTerminating"
          }[2m]) > 0
        for: 90m
        labels: {severity: warning}
        annotations:
          summary: "A node is in repair for agent {{ .Labels.agent }}, and no step has ended for 90 minutes."
          panel: Repairs and held steps
          runbook: docs/runbook.md#fleetwardenrepairstalled
          runbook_url: https://fleetwarden.invalid/docs/runbook.md#fleetwardenrepairstalled

      - alert: FleetwardenAgentUnknown
        expr: max by (cluster, agent) (max_over_time(fleetwarden_agent_unknown[2m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Agent {{ .Labels.agent }} is not watched, as its DaemonSet or a kind that it reads is missing."
          panel: Nodes where an agent is not healthy
          runbook: docs/runbook.md#fleetwardenagentunknown
          runbook_url: https://fleetwarden.invalid/docs/runbook.md#fleetwardenagentunknown

      # The oldest taint may be on a node that is in repair, or that has an alert about its repair. So the rule is quiet
      # if, at any time in the last hour, the agent had no tainted node besides those.
      - alert: FleetwardenNodeTaintedLong
        expr: |
          max by (cluster, agent) (max_over_time(fleetwarden_oldest_taint_age_seconds[2m])) > 3600
          unless on (cluster, agent) count_over_time((
            sum without (action, reason) (
              fleetwarden_nodes_in_repair + fleetwarden_nodes_needing_person
              or fleetwarden_blocked_nodes{action!="taint", reason=~"UnderRepair|StepHeld|PodBlocksRepair|NoFinalizer"}
            ) >= fleetwarden_tainted_nodes
          )[1h:1m])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A node has been tainted for agent {{ .Labels.agent }} for over an hour."
          panel: Oldest taint
          runbook: docs/runbook.md#fleetwardennodetaintedlong
          runbook_url: https://fleetwarden.invalid/docs/runbook.md#fleetwardennodetaintedlong

      # By replica: each new pod of a rollout is blind for a moment, and those moments must not add up.
      - alert: FleetwardenWatchStale
        expr: max by (cluster, instance) (fleetwarden_watch_stale) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Replica {{ .Labels.instance }} has a silent watch, and will not act on what it sees."
          panel: Longest watch silence
          runbook: docs/runbook.md#fleetwardenwatchstale
          runbook_url: https://fleetwarden.invalid/docs/runbook.md#fleetwardenwatchstale

      - alert: FleetwardenStateUnwritable
        expr: max by (cluster) (max_over_time(fleetwarden_hold{reason="StateUnwritable"}[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: ConfigMap fleetwarden-state cannot be written, which holds every action.
          panel: Holds
          runbook: docs/runbook.md#fleetwardenstateunwritable
          runbook_url: https://fleetwarden.invalid/docs/runbook.md#fleetwardenstateunwritable

      - alert: FleetwardenConfigInvalid
        expr: count by (cluster) (fleetwarden_config_valid == 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The latest configuration was refused, and the last good one is in force.
          panel: Configuration
          runbook: docs/runbook.md#fleetwardenconfiginvalid
          runbook_url: https://fleetwarden.invalid/docs/runbook.md#fleetwardenconfiginvalid

      # The first half names the cluster. The second keeps firing once all memory of it has gone.
      - alert: FleetwardenNoLeader
        expr: |
          (group by (cluster) (last_over_time(fleetwarden_leader[6h])) unless on (cluster) fleetwarden_leader == 1)
          or absent_over_time(fleetwarden_leader[6h])
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of fleetwarden leads, so no taint is added or lifted.
          panel: Leadership
          runbook: docs/runbook.md#fleetwardennoleader
          runbook_url: https://fleetwarden.invalid/docs/runbook.md#fleetwardennoleader

      - alert: FleetwardenPausedLong
        expr: max by (cluster) (max_over_time(fleetwarden_hold{reason="Paused"}[2m])) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Some or all of fleetwarden's actions have been paused for an hour.
          panel: Holds
          runbook: docs/runbook.md#fleetwardenpausedlong
          runbook_url: https://fleetwarden.invalid/docs/runbook.md#fleetwardenpausedlong

      - alert: FleetwardenBudgetIneffective
        expr: max by (cluster) (max_over_time(fleetwarden_budgets{state="ineffective"}[2m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A PodUnavailableBudget is not working as written.
          panel: PodUnavailableBudgets
          runbook: docs/runbook.md#fleetwardenbudgetineffective
          runbook_url: https://fleetwarden.invalid/docs/runbook.md#fleetwardenbudgetineffective

      - alert: FleetwardenNodeRelapsing
        expr: max by (cluster) (max_over_time(fleetwarden_relapsing_nodes[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A node has been tainted three times within a day.
          panel: Relapsing nodes
          runbook: docs/runbook.md#fleetwardennoderelapsing
          runbook_url: https://fleetwarden.invalid/docs/runbook.md#fleetwardennoderelapsing

      - alert: FleetwardenHistoryUnwritable
        expr: max by (cluster) (max_over_time(fleetwarden_history_unwritable[2m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The history cannot be written. No action is held by that.
          panel: History
          runbook: docs/runbook.md#fleetwardenhistoryunwritable
          runbook_url: https://fleetwarden.invalid/docs/runbook.md#fleetwardenhistoryunwritable
