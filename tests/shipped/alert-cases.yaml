# For `promtool test rules`. One sample a minute. Each check lists every alert that fires, so it also
# shows that the others are quiet; `count_over_time` covers each moment up to its time.
rule_files: [../../dashboards/prometheus-rules.yaml]
evaluation_interval: 30s
tests:
  - name: an outage is one alert, which ends with it
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x150}
      - {series: 'fleetwarden_hold{instance="a", action="taint", reason="FleetDisrupted"}', values: 0x4 1x40 0x20}
      - {series: 'fleetwarden_hold{instance="a", action="evict", reason="FleetDisrupted"}', values: 0x4 1x40 0x20}
      - {series: 'fleetwarden_blocked_nodes{instance="a", action="taint", agent="cni", reason="FleetDisrupted"}', values: 0x5 12x39 0x20}
      - {series: 'fleetwarden_blocked_nodes{instance="a", action="evict", agent="cni", reason="AgentDisrupted"}', values: 0x5 2x39 0x20}
    promql_expr_test:
      - {eval_time: 8m, expr: &ever 'count_over_time(ALERTS{alertstate="firing"}[1d])', exp_samples: []}
      - eval_time: 9m
        expr: &now 'count without (alertstate, severity) (ALERTS{alertstate="firing"})'
        exp_samples:
          - {labels: '{alertname="FleetwardenFleetBrakeOn"}', value: 1}
      - eval_time: 45m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenFleetBrakeOn"}', value: 1}
      - {eval_time: 48m, expr: *now, exp_samples: []}

  - name: the brake alert lasts through a fail-over
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x9 stale}
      - {series: 'fleetwarden_leader{instance="b"}', values: 0x10 1x20}
      - {series: 'fleetwarden_hold{instance="a", action="taint", reason="FleetDisrupted"}', values: 1x9 stale}
      - {series: 'fleetwarden_blocked_nodes{instance="a", action="taint", agent="cni", reason="FleetDisrupted"}', values: 12x9 stale}
      - {series: 'fleetwarden_hold{instance="b", action="taint", reason="FleetDisrupted"}', values: _x11 1x20}
      - {series: 'fleetwarden_blocked_nodes{instance="b", action="taint", agent="cni", reason="FleetDisrupted"}', values: _x11 12x20}
    promql_expr_test:
      - eval_time: 10m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenFleetBrakeOn"}', value: 1}
      - eval_time: 11m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenFleetBrakeOn"}', value: 1}

  - name: a brake that stays on alerts even with no node due
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x150}
      - {series: 'fleetwarden_hold{instance="a", action="taint", reason="FleetDisrupted"}', values: 1x40}
    promql_expr_test:
      - {eval_time: 15m, expr: *ever, exp_samples: []}
      - eval_time: 22m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenFleetBrakeOn"}', value: 1}

  - name: a healthy rollout of an agent pages nobody, though it trips the brake
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x150}
      - {series: 'fleetwarden_hold{instance="a", action="taint", reason="FleetDisrupted"}', values: 0x4 1x10 0x40}
      - {series: 'fleetwarden_hold{instance="a", action="taint", reason="Cooldown"}', values: 0x15 1 1 0x40}
      - {series: 'fleetwarden_blocked_nodes{instance="a", action="taint", agent="cni", reason="Recovering"}', values: 0x4 3x10 0x40}
      - {series: 'fleetwarden_agent_unknown{agent="cni"}', values: 0x4 1 0x50}
    promql_expr_test:
      - {eval_time: 55m, expr: *ever, exp_samples: []}

  - name: a fail-over pages nobody
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x9 stale}
      - {series: 'fleetwarden_leader{instance="b"}', values: 0x10 1x30}
      - {series: 'fleetwarden_leader{instance="c"}', values: _x11 0x30}
      - {series: 'fleetwarden_watch_stale{instance="c", kind="Pod"}', values: _x11 1 0x30}
      - {series: 'fleetwarden_hold{instance="b", action="taint", reason="Cooldown"}', values: _x11 1 1 0x30}
      - {series: 'fleetwarden_blocked_nodes{instance="b", action="taint", agent="cni", reason="Cooldown"}', values: _x11 2 2 0x30}
    promql_expr_test:
      - {eval_time: 40m, expr: *ever, exp_samples: []}

  - name: a slow rollout of the controller pages nobody
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x150}
      - {series: 'fleetwarden_watch_stale{instance="b", kind="Pod"}', values: 1x3 0x20}
      - {series: 'fleetwarden_watch_stale{instance="c", kind="Pod"}', values: _x4 1x3 0x20}
    promql_expr_test:
      - {eval_time: 20m, expr: *ever, exp_samples: []}

  - name: a long, paced drain pages nobody
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x150}
      - {series: 'fleetwarden_blocked_nodes{instance="a", action="evict", agent="cni", reason="RateLimited"}', values: 5x60}
      - {series: 'fleetwarden_blocked_pods{reason="NodeLimit"}', values: 20x60}
      - {series: 'fleetwarden_blocked_pods{reason="WorkloadLimit"}', values: 4x60}
      - {series: 'fleetwarden_blocked_pods{reason="DisruptionBudget"}', values: 1x10 0x5 1x10 0x40}
      - {series: 'fleetwarden_blocked_pods{reason="Stuck"}', values: 1x3 0x60}
      - {series: 'fleetwarden_budgets{state="exhausted"}', values: 1x60}
      - {series: 'fleetwarden_config_valid{instance="a"}', values: 1x60}
    promql_expr_test:
      - {eval_time: 60m, expr: *ever, exp_samples: []}

  - name: a wait whose reason keeps changing alerts, through a fail-over, until the node is served
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x44 stale}
      - {series: 'fleetwarden_leader{instance="b"}', values: 0x45 1x40}
      - {series: 'fleetwarden_blocked_nodes{instance="a", action="taint", agent="cni", reason="TaintCap"}', values: 1x9 0x9 1x9 0x9 1x4 stale}
      - {series: 'fleetwarden_blocked_nodes{instance="a", action="taint", agent="cni", reason="RateLimited"}', values: 0x9 1x9 0x9 1x9 0x4 stale}
      - {series: 'fleetwarden_longest_wait_seconds{instance="a", action="taint"}', values: 0+60x44 stale}
      - {series: 'fleetwarden_longest_wait_seconds{instance="b", action="taint"}', values: _x46 2760+60x9 0x20}
    promql_expr_test:
      - {eval_time: 40m, expr: *ever, exp_samples: []}
      - eval_time: 42m
        expr: *now
        exp_samples: &waiting
          - {labels: '{alertname="FleetwardenNodeWaitingLong", action="taint"}', value: 1}
      - {eval_time: 45m30s, expr: *now, exp_samples: *waiting}
      - {eval_time: 55m, expr: *now, exp_samples: *waiting}
      - {eval_time: 59m, expr: *now, exp_samples: []}

  - name: a drain that only the arbiter paces alerts if it never ends, and so does a claim
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x150}
      - {series: 'fleetwarden_blocked_pods{reason="WorkloadInterval"}', values: 3x60}
      - {series: 'fleetwarden_blocked_nodes{instance="a", action="taint", agent="cni", reason="Claimed"}', values: 1x60}
      - {series: 'fleetwarden_longest_wait_seconds{instance="a", action="evict"}', values: 0+60x60}
      - {series: 'fleetwarden_longest_wait_seconds{instance="a", action="taint"}', values: 0+60x60}
    promql_expr_test:
      - {eval_time: 40m, expr: *ever, exp_samples: []}
      - eval_time: 42m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenNodeWaitingLong", action="evict"}', value: 1}
          - {labels: '{alertname="FleetwardenNodeWaitingLong", action="taint"}', value: 1}

  - name: a busy queue that serves each node in time pages nobody, nor does a late pod on a drained node
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x150}
      - {series: 'fleetwarden_longest_wait_seconds{instance="a", action="taint"}', values: 0+60x25 600+60x15 900x60}
      - {series: 'fleetwarden_longest_wait_seconds{instance="a", action="evict"}', values: 0x20 7200+60x2 0x70}
    promql_expr_test:
      - {eval_time: 90m, expr: *ever, exp_samples: []}

  - name: work is held by a narrow brake, and by a cap
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x150}
      - {series: 'fleetwarden_blocked_nodes{instance="a", action="taint", agent="cni", reason="DomainDisrupted"}', values: 4x20 0x10}
      - {series: 'fleetwarden_blocked_nodes{instance="a", action="evict", agent="cni", reason="HourlyCap"}', values: 1x30}
    promql_expr_test:
      - {eval_time: 14m, expr: *ever, exp_samples: []}
      - eval_time: 15m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenWorkHeld", action="taint", reason="DomainDisrupted"}', value: 1}
          - {labels: '{alertname="FleetwardenWorkHeld", action="evict", reason="HourlyCap"}', value: 1}
      - eval_time: 25m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenWorkHeld", action="evict", reason="HourlyCap"}', value: 1}

  - name: a disrupted pool is one alert, as it worsens and through a fail-over
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x150}
      - {series: 'fleetwarden_disruption_state{instance="a", action="taint", scope="pool", name="gpu", state="PartialDisruption"}', values: 1x9 0x9 stale}
      - {series: 'fleetwarden_disruption_state{instance="a", action="taint", scope="pool", name="gpu", state="FullDisruption"}', values: 0x9 1x9 stale}
      - {series: 'fleetwarden_disruption_state{instance="a", action="evict", scope="pool", name="gpu", state="PartialDisruption"}', values: 1x19 stale}
      - {series: 'fleetwarden_disruption_state{instance="b", action="taint", scope="pool", name="gpu", state="FullDisruption"}', values: _x21 1x14 0x10}
      - {series: 'fleetwarden_disruption_state{instance="a", action="taint", scope="pool", name="general", state="Normal"}', values: 1x50}
      - {series: 'fleetwarden_disruption_state{instance="a", action="taint", scope="pool", name="general", state="PartialDisruption"}', values: 0x50}
      - {series: 'fleetwarden_blocked_nodes{instance="a", action="taint", agent="cni", reason="PoolDisrupted"}', values: 4x35 0x10}
    promql_expr_test:
      - {eval_time: 14m, expr: *ever, exp_samples: []}
      - eval_time: 15m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenPoolDisrupted", pool="gpu"}', value: 1}
      - eval_time: 20m30s
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenPoolDisrupted", pool="gpu"}', value: 1}
      - eval_time: 35m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenPoolDisrupted", pool="gpu"}', value: 1}
      - {eval_time: 39m, expr: *now, exp_samples: []}

  - name: an outage of the fleet does not alert again for each pool
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x150}
      - {series: 'fleetwarden_hold{instance="a", action="taint", reason="FleetDisrupted"}', values: 1x40}
      - {series: 'fleetwarden_blocked_nodes{instance="a", action="taint", agent="cni", reason="FleetDisrupted"}', values: 12x40}
      - {series: 'fleetwarden_disruption_state{instance="a", action="taint", scope="pool", name="gpu", state="FullDisruption"}', values: 1x40}
    promql_expr_test:
      - eval_time: 30m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenFleetBrakeOn"}', value: 1}

  - name: a healthy rollout pages nobody, though it trips the brake of a small pool
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x150}
      - {series: 'fleetwarden_disruption_state{instance="a", action="taint", scope="pool", name="gpu", state="PartialDisruption"}', values: 0x4 1x10 0x20}
    promql_expr_test:
      - {eval_time: 35m, expr: *ever, exp_samples: []}

  - name: waiting for a pool's window pages nobody, even while a rollout trips the taint brake
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x150}
      - {series: 'fleetwarden_window_opens_in_seconds{action="evict", scope="pool", name="gpu"}', values: 7200-60x120}
      - {series: 'fleetwarden_blocked_nodes{instance="a", action="evict", agent="cni", reason="OutsideWindow"}', values: 2x120}
      - {series: 'fleetwarden_longest_wait_seconds{instance="a", action="evict"}', values: 0x120}
      - {series: 'fleetwarden_hold{instance="a", action="taint", reason="FleetDisrupted"}', values: 0x59 1x10 0x50}
    promql_expr_test:
      - {eval_time: 120m, expr: *ever, exp_samples: []}

  - name: waiting for the fleet's window pages nobody while a rollout trips both brakes, but an outage does
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x150}
      - {series: 'fleetwarden_window_opens_in_seconds{action="evict", scope="fleet"}', values: 7200-60x120}
      - {series: 'fleetwarden_hold{instance="a", action="taint", reason="FleetDisrupted"}', values: 0x29 1x9 0x29 1x20}
      - {series: 'fleetwarden_hold{instance="a", action="evict", reason="FleetDisrupted"}', values: 0x29 1x9 0x29 1x20}
      - {series: 'fleetwarden_blocked_nodes{instance="a", action="evict", agent="cni", reason="OutsideWindow"}', values: 2x29 0x9 2x29 0x20}
      - {series: 'fleetwarden_blocked_nodes{instance="a", action="evict", agent="cni", reason="FleetDisrupted"}', values: 0x29 2x9 0x29 2x20}
      - {series: 'fleetwarden_blocked_nodes{instance="a", action="taint", agent="cni", reason="FleetDisrupted"}', values: 0x69 12x20}
    promql_expr_test:
      - {eval_time: 72m, expr: *ever, exp_samples: []}
      - eval_time: 74m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenFleetBrakeOn"}', value: 1}

  - name: a pool's spent cap alerts while the fleet's has room
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x150}
      - {series: 'fleetwarden_cap_used{action="evict"}', values: 2x30}
      - {series: 'fleetwarden_cap_limit{action="evict"}', values: 50x30}
      - {series: 'fleetwarden_scope_cap_used{action="evict", scope="pool", name="gpu"}', values: 2x30}
      - {series: 'fleetwarden_scope_cap_limit{action="evict", scope="pool", name="gpu"}', values: 2x30}
      - {series: 'fleetwarden_blocked_nodes{instance="a", action="evict", agent="cni", reason="HourlyCap"}', values: 0x9 1x20}
    promql_expr_test:
      - {eval_time: 24m, expr: *ever, exp_samples: []}
      - eval_time: 25m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenWorkHeld", action="evict", reason="HourlyCap"}', value: 1}

  - name: a drain is blocked, and pods are stuck
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x150}
      - {series: 'fleetwarden_blocked_pods{reason="DisruptionBudget"}', values: 1x40}
      - {series: 'fleetwarden_blocked_pods{reason="Stuck"}', values: 3x40}
    promql_expr_test:
      - {eval_time: 9m, expr: *ever, exp_samples: []}
      - eval_time: 10m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenPodsStuck"}', value: 1}
      - eval_time: 30m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenPodsStuck"}', value: 1}
          - {labels: '{alertname="FleetwardenDrainBlocked", reason="DisruptionBudget"}', value: 1}

  - name: an agent's DaemonSet is gone
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x150}
      - {series: 'fleetwarden_agent_unknown{agent="cni"}', values: 1x20}
      - {series: 'fleetwarden_agent_unknown{agent="csi"}', values: 0x20}
      - {series: 'fleetwarden_blocked_nodes{instance="a", action="taint", agent="cni", reason="AgentUnknown"}', values: 1x20}
    promql_expr_test:
      - {eval_time: 9m, expr: *ever, exp_samples: []}
      - eval_time: 20m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenAgentUnknown", agent="cni"}', value: 1}

  - name: a node stays tainted
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x150}
      - {series: 'fleetwarden_oldest_taint_age_seconds{agent="cni"}', values: 0+60x80}
      - {series: 'fleetwarden_oldest_taint_age_seconds{agent="csi"}', values: 0+60x50 stale}
    promql_expr_test:
      - {eval_time: 65m, expr: *ever, exp_samples: []}
      - eval_time: 66m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenNodeTaintedLong", agent="cni"}', value: 1}

  - name: a replica's watches go silent
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x150}
      - {series: 'fleetwarden_watch_stale{instance="a", kind="Pod"}', values: 1x20}
      - {series: 'fleetwarden_watch_stale{instance="a", kind="Node"}', values: 1x20}
      - {series: 'fleetwarden_watch_stale{instance="b", kind="Pod"}', values: 0x20}
      - {series: 'fleetwarden_blocked_nodes{instance="a", action="taint", agent="cni", reason="StaleWatch"}', values: 1x20}
    promql_expr_test:
      - {eval_time: 4m, expr: *ever, exp_samples: []}
      - eval_time: 20m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenWatchStale", instance="a"}', value: 1}

  - name: the state cannot be written
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x150}
      - {series: 'fleetwarden_hold{instance="a", action="taint", reason="StateUnwritable"}', values: 1 0x5 1x10}
    promql_expr_test:
      - {eval_time: 11m, expr: *ever, exp_samples: []}
      - eval_time: 12m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenStateUnwritable"}', value: 1}

  - name: a bad edit is one alert from two replicas, unless it is mended at once
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x150}
      - {series: 'fleetwarden_config_valid{instance="a"}', values: 0 0 1x7 0x10}
      - {series: 'fleetwarden_config_valid{instance="b"}', values: 0 0 1x7 0x10}
    promql_expr_test:
      - {eval_time: 14m, expr: *ever, exp_samples: []}
      - eval_time: 15m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenConfigInvalid"}', value: 1}

  - name: one cluster has no leader and another has no replica, while a third is well
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{cluster="x", instance="a"}', values: 1x4 0x20}
      - {series: 'fleetwarden_leader{cluster="y", instance="a"}', values: 1x4 stale}
      - {series: 'fleetwarden_leader{cluster="z", instance="a"}', values: 1x30}
    promql_expr_test:
      - {eval_time: 9m, expr: *ever, exp_samples: []}
      - eval_time: 10m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenNoLeader", cluster="x"}', value: 1}
          - {labels: '{alertname="FleetwardenNoLeader", cluster="y"}', value: 1}

  - name: the only controller stays away for longer than the rule looks back
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x4 stale}
    promql_expr_test:
      - eval_time: 10m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenNoLeader"}', value: 1}
      - eval_time: 6h6m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenNoLeader"}', value: 1}

  - name: a pause is forgotten
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x150}
      - {series: 'fleetwarden_hold{instance="a", action="taint", reason="Paused"}', values: 1x70}
      - {series: 'fleetwarden_hold{instance="a", action="evict", reason="Paused"}', values: 1x70}
      - {series: 'fleetwarden_blocked_nodes{instance="a", action="taint", agent="cni", reason="Paused"}', values: 3x70}
    promql_expr_test:
      - {eval_time: 59m, expr: *ever, exp_samples: []}
      - eval_time: 60m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenPausedLong"}', value: 1}

  - name: a pause of evictions alone is forgotten
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x150}
      - {series: 'fleetwarden_hold{instance="a", action="taint", reason="Paused"}', values: 0x70}
      - {series: 'fleetwarden_hold{instance="a", action="evict", reason="Paused"}', values: 1x70}
      - {series: 'fleetwarden_blocked_nodes{instance="a", action="evict", agent="cni", reason="Paused"}', values: 3x70}
    promql_expr_test:
      - {eval_time: 59m, expr: *ever, exp_samples: []}
      - eval_time: 60m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenPausedLong"}', value: 1}

  - name: a budget is not working as written
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x150}
      - {series: 'fleetwarden_budgets{state="ineffective"}', values: 1x40}
    promql_expr_test:
      - {eval_time: 29m, expr: *ever, exp_samples: []}
      - eval_time: 30m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenBudgetIneffective"}', value: 1}
