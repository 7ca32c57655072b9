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

  - name: a node keeps relapsing, and the history cannot be written
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x150}
      - {series: 'fleetwarden_relapsing_nodes', values: 0x9 1x30}
      - {series: 'fleetwarden_history_unwritable', values: 1x40}
    promql_expr_test:
      - {eval_time: 14m, expr: *ever, exp_samples: []}
      - eval_time: 30m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenNodeRelapsing"}', value: 1}
          - {labels: '{alertname="FleetwardenHistoryUnwritable"}', value: 1}

  - name: pods that are given time to finish page nobody
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x150}
      - {series: 'fleetwarden_blocked_pods{reason="AwaitingCompletion"}', values: 8x120}
    promql_expr_test:
      - {eval_time: 120m, expr: *ever, exp_samples: []}

  - name: a long repair pages nobody, though a second node fails meanwhile and waits for its slot
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x200}
      - {series: 'fleetwarden_oldest_taint_age_seconds{agent="gpu"}', values: 0+60x120}
      - {series: 'fleetwarden_tainted_nodes{agent="gpu"}', values: 1x69 2x50}
      - {series: 'fleetwarden_nodes_in_repair{agent="gpu"}', values: 0x14 1x105}
      - {series: 'fleetwarden_nodes_needing_person{agent="gpu"}', values: 0x120}
      - {series: 'fleetwarden_repair_results_total{agent="gpu", step="reboot", result="timed_out"}', values: 0x54 1x39 2x25}
      - {series: 'fleetwarden_blocked_nodes{action="repair", agent="gpu", reason="PodsTerminating"}', values: 0x79 1x4 0x35}
      - {series: 'fleetwarden_blocked_nodes{action="repair", agent="gpu", reason="RepairCap"}', values: 0x84 1x35}
      - {series: 'fleetwarden_longest_wait_seconds{action="repair"}', values: 0x79 0+60x40}
    promql_expr_test:
      - {eval_time: 120m, expr: *ever, exp_samples: []}

  - name: the other agents of a node in repair page nobody, even while a rollout trips the brake
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x200}
      - {series: 'fleetwarden_nodes_in_repair{agent="gpu"}', values: 1x80}
      - {series: 'fleetwarden_blocked_nodes{action="taint", agent="cni", reason="UnderRepair"}', values: 1x80}
      - {series: 'fleetwarden_blocked_nodes{action="evict", agent="csi", reason="UnderRepair"}', values: 1x80}
      - {series: 'fleetwarden_tainted_nodes{agent="csi"}', values: 1x80}
      - {series: 'fleetwarden_oldest_taint_age_seconds{agent="csi"}', values: 0+60x80}
      - {series: 'fleetwarden_hold{action="taint", reason="FleetDisrupted"}', values: 0x29 1x9 0x40}
    promql_expr_test:
      - {eval_time: 80m, expr: *ever, exp_samples: []}

  - name: a node with no step left is one alert, through a fail-over, and its old taint is not another
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x200}
      - {series: 'fleetwarden_oldest_taint_age_seconds{agent="gpu"}', values: 0+60x110 0x20}
      - {series: 'fleetwarden_tainted_nodes{instance="a", agent="gpu"}', values: 1x79 stale}
      - {series: 'fleetwarden_nodes_in_repair{instance="a", agent="gpu"}', values: 0x14 1x39 0x24 stale}
      - {series: 'fleetwarden_nodes_needing_person{instance="a", agent="gpu"}', values: 0x54 1x24 stale}
      - {series: 'fleetwarden_tainted_nodes{instance="b", agent="gpu"}', values: _x81 1x29 0x20}
      - {series: 'fleetwarden_nodes_in_repair{instance="b", agent="gpu"}', values: _x81 0x50}
      - {series: 'fleetwarden_nodes_needing_person{instance="b", agent="gpu"}', values: _x81 1x29 0x20}
    promql_expr_test:
      - {eval_time: 64m, expr: *ever, exp_samples: []}
      - eval_time: 65m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenNodeNeedsPerson", agent="gpu"}', value: 1}
      - eval_time: 80m30s
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenNodeNeedsPerson", agent="gpu"}', value: 1}
      - eval_time: 110m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenNodeNeedsPerson", agent="gpu"}', value: 1}
      - {eval_time: 114m, expr: *now, exp_samples: []}

  - name: a node that recovers just after its last step pages nobody
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x200}
      - {series: 'fleetwarden_nodes_needing_person{agent="gpu"}', values: 0x9 1x4 0x20}
    promql_expr_test:
      - {eval_time: 30m, expr: *ever, exp_samples: []}

  - name: a node that waits an hour for a repair cap alerts for its taint alone, while other repairs go on
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x200}
      - {series: 'fleetwarden_oldest_taint_age_seconds{agent="gpu"}', values: 0+60x80}
      - {series: 'fleetwarden_tainted_nodes{agent="gpu"}', values: 2x80}
      - {series: 'fleetwarden_nodes_in_repair{agent="gpu"}', values: 1x80}
      - {series: 'fleetwarden_nodes_needing_person{agent="gpu"}', values: 0x80}
      - {series: 'fleetwarden_repair_results_total{agent="gpu", step="reboot", result="healed"}', values: 0x19 1x19 2x19 3x20}
      - {series: 'fleetwarden_blocked_nodes{action="repair", agent="gpu", reason="RepairHourlyCap"}', values: 0x9 1x70}
      - {series: 'fleetwarden_longest_wait_seconds{action="repair"}', values: 0x9 0+60x70}
    promql_expr_test:
      - {eval_time: 65m, expr: *ever, exp_samples: []}
      - eval_time: 67m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenNodeTaintedLong", agent="gpu"}', value: 1}

  - name: a dry run of repairs does not hide an old taint
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x200}
      - {series: 'fleetwarden_oldest_taint_age_seconds{agent="gpu"}', values: 0+60x70}
      - {series: 'fleetwarden_tainted_nodes{agent="gpu"}', values: 1x70}
      - {series: 'fleetwarden_nodes_in_repair{agent="gpu"}', values: 0x70}
      - {series: 'fleetwarden_nodes_needing_person{agent="gpu"}', values: 0x70}
    promql_expr_test:
      - {eval_time: 65m, expr: *ever, exp_samples: []}
      - eval_time: 67m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenNodeTaintedLong", agent="gpu"}', value: 1}

  - name: a held step is one alert, however long nodes wait for it, until it is reset
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x200}
      - {series: 'fleetwarden_oldest_taint_age_seconds{agent="gpu"}', values: 0+60x100}
      - {series: 'fleetwarden_tainted_nodes{agent="gpu"}', values: 2x100}
      - {series: 'fleetwarden_nodes_in_repair{agent="gpu"}', values: 0x80 2x19}
      - {series: 'fleetwarden_nodes_needing_person{agent="gpu"}', values: 0x100}
      - {series: 'fleetwarden_repair_step_held{agent="gpu", step="reboot"}', values: 1x80 stale}
      - {series: 'fleetwarden_blocked_nodes{action="repair", agent="gpu", reason="StepHeld"}', values: 2x80 stale}
      - {series: 'fleetwarden_longest_wait_seconds{action="repair"}', values: 0+60x80 0x19}
    promql_expr_test:
      - {eval_time: 4m, expr: *ever, exp_samples: []}
      - eval_time: 5m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenRepairStepHeld", agent="gpu", step="reboot"}', value: 1}
      - eval_time: 80m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenRepairStepHeld", agent="gpu", step="reboot"}', value: 1}
      - {eval_time: 84m, expr: *now, exp_samples: []}

  - name: a pod that blocks a repair is one alert, which ends some time after the pod has left
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x200}
      - {series: 'fleetwarden_oldest_taint_age_seconds{agent="gpu"}', values: 0+60x120}
      - {series: 'fleetwarden_tainted_nodes{agent="gpu"}', values: 1x120}
      - {series: 'fleetwarden_nodes_in_repair{agent="gpu"}', values: 0x80 1x39}
      - {series: 'fleetwarden_nodes_needing_person{agent="gpu"}', values: 0x120}
      - {series: 'fleetwarden_blocked_nodes{action="repair", agent="gpu", reason="PodBlocksRepair"}', values: 1x80 stale}
      - {series: 'fleetwarden_longest_wait_seconds{action="repair"}', values: 0+60x80 0x39}
    promql_expr_test:
      - {eval_time: 14m, expr: *ever, exp_samples: []}
      - eval_time: 15m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenRepairBlocked", reason="PodBlocksRepair"}', value: 1}
      - eval_time: 80m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenRepairBlocked", reason="PodBlocksRepair"}', value: 1}
      - {eval_time: 105m, expr: *now, exp_samples: []}

  - name: a node whose pods never leave in time stays one alert while it is emptied again
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x200}
      - {series: 'fleetwarden_nodes_in_repair{agent="gpu"}', values: 1x14 0x15 1x14 0x15 1x14}
      - {series: 'fleetwarden_blocked_nodes{action="repair", agent="gpu", reason="PodBlocksRepair"}', values: 0x14 1x14 0x15 1x14 0x15}
    promql_expr_test:
      - {eval_time: 29m, expr: *ever, exp_samples: []}
      - eval_time: 31m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenRepairBlocked", reason="PodBlocksRepair"}', value: 1}
      - eval_time: 45m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenRepairBlocked", reason="PodBlocksRepair"}', value: 1}
      - eval_time: 53m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenRepairBlocked", reason="PodBlocksRepair"}', value: 1}
      - eval_time: 76m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenRepairBlocked", reason="PodBlocksRepair"}', value: 1}

  - name: requests that keep failing alert by reason, though the node waits for a token between attempts
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x200}
      - {series: 'fleetwarden_blocked_nodes{action="repair", agent="gpu", reason="StepNotSent"}', values: 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0}
      - {series: 'fleetwarden_blocked_nodes{action="repair", agent="gpu", reason="RateLimited"}', values: 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1}
      - {series: 'fleetwarden_blocked_nodes{action="repair", agent="disk", reason="NoFinalizer"}', values: 1x23}
      - {series: 'fleetwarden_blocked_nodes{action="restart", agent="cni", reason="RestartFailed"}', values: 1x23}
      - {series: 'fleetwarden_blocked_nodes{action="restart", agent="csi", reason="RepairWriteFailed"}', values: 1x23}
      - {series: 'fleetwarden_blocked_nodes{action="repair", agent="csi", reason="RepairWriteFailed"}', values: 1x23}
    promql_expr_test:
      - {eval_time: 14m, expr: *ever, exp_samples: []}
      - eval_time: 20m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenRepairBlocked", reason="StepNotSent"}', value: 1}
          - {labels: '{alertname="FleetwardenRepairBlocked", reason="NoFinalizer"}', value: 1}
          - {labels: '{alertname="FleetwardenRepairBlocked", reason="RestartFailed"}', value: 1}
          - {labels: '{alertname="FleetwardenRepairBlocked", reason="RepairWriteFailed"}', value: 1}

  - name: a budget or an error that blocks a repair for some minutes pages nobody
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x200}
      - {series: 'fleetwarden_blocked_nodes{action="repair", agent="gpu", reason="PodBlocksRepair"}', values: 1x9 0x40}
      - {series: 'fleetwarden_blocked_nodes{action="repair", agent="gpu", reason="StepNotSent"}', values: 0x14 1x2 0x30}
      - {series: 'fleetwarden_blocked_nodes{action="restart", agent="gpu", reason="RestartFailed"}', values: 1 0x50}
    promql_expr_test:
      - {eval_time: 50m, expr: *ever, exp_samples: []}

  - name: marks that cannot be removed alert as a repair that never ends, though other nodes wait for its slot
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x200}
      - {series: 'fleetwarden_nodes_in_repair{agent="gpu"}', values: 1x130 0x10}
      - {series: 'fleetwarden_repair_results_total{agent="gpu", step="reboot", result="healed"}', values: 0x19 1x120}
      - {series: 'fleetwarden_blocked_nodes{action="repair", agent="gpu", reason="RepairCap"}', values: 0x59 1x70 0x10}
    promql_expr_test:
      - {eval_time: 110m, expr: *ever, exp_samples: []}
      - eval_time: 113m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenRepairStalled", agent="gpu"}', value: 1}
      - {eval_time: 134m, expr: *now, exp_samples: []}

  - name: repairs that follow each other for hours page nobody, nor does a cordoned node whose step waits for a window
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x200}
      - {series: 'fleetwarden_nodes_in_repair{agent="gpu"}', values: 2x180}
      - {series: 'fleetwarden_repair_results_total{agent="gpu", step="reboot", result="healed"}', values: 0x59 1x59 2x60}
      - {series: 'fleetwarden_nodes_in_repair{agent="disk"}', values: 1x180}
      - {series: 'fleetwarden_blocked_nodes{action="repair", agent="disk", reason="OutsideWindow"}', values: 1x180}
    promql_expr_test:
      - {eval_time: 180m, expr: *ever, exp_samples: []}

  - name: an outage of the fleet is one alert with all four actions
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x200}
      - {series: 'fleetwarden_hold{action="taint", reason="FleetDisrupted"}', values: 1x30}
      - {series: 'fleetwarden_hold{action="restart", reason="FleetDisrupted"}', values: 1x30}
      - {series: 'fleetwarden_hold{action="evict", reason="FleetDisrupted"}', values: 1x30}
      - {series: 'fleetwarden_hold{action="repair", reason="FleetDisrupted"}', values: 1x30}
      - {series: 'fleetwarden_blocked_nodes{action="taint", agent="gpu", reason="FleetDisrupted"}', values: 2x30}
      - {series: 'fleetwarden_blocked_nodes{action="restart", agent="gpu", reason="FleetDisrupted"}', values: 2x30}
      - {series: 'fleetwarden_blocked_nodes{action="repair", agent="gpu", reason="FleetDisrupted"}', values: 2x30}
      - {series: 'fleetwarden_disruption_state{action="repair", scope="pool", name="gpu", state="PartialDisruption"}', values: 1x30}
    promql_expr_test:
      - eval_time: 30m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenFleetBrakeOn"}', value: 1}

  - name: an outage that only the evict brake stops is critical while its nodes wait for a restart
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x200}
      - {series: 'fleetwarden_hold{action="evict", reason="FleetDisrupted"}', values: 1x30}
      - {series: 'fleetwarden_hold{action="restart", reason="FleetDisrupted"}', values: 1x30}
      - {series: 'fleetwarden_blocked_nodes{action="restart", agent="gpu", reason="FleetDisrupted"}', values: 12x30}
    promql_expr_test:
      - eval_time: 4m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenFleetBrakeOn"}', value: 1}
      - eval_time: 30m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenFleetBrakeOn"}', value: 1}

  - name: an outage of one agent alerts no more often for its restarts and repairs, though it trips their fleet brakes
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x200}
      - {series: 'fleetwarden_hold{action="restart", reason="FleetDisrupted"}', values: 1x50}
      - {series: 'fleetwarden_hold{action="repair", reason="FleetDisrupted"}', values: 1x50}
      - {series: 'fleetwarden_blocked_nodes{action="taint", agent="gpu", reason="AgentDisrupted"}', values: 6x50}
      - {series: 'fleetwarden_blocked_nodes{action="restart", agent="gpu", reason="FleetDisrupted"}', values: 1x50}
      - {series: 'fleetwarden_blocked_nodes{action="repair", agent="gpu", reason="FleetDisrupted"}', values: 1x50}
      - {series: 'fleetwarden_disruption_state{action="repair", scope="pool", name="gpu", state="PartialDisruption"}', values: 1x50}
      - {series: 'fleetwarden_longest_wait_seconds{action="taint"}', values: 0+60x50}
      - {series: 'fleetwarden_longest_wait_seconds{action="restart"}', values: 0+60x50}
      - {series: 'fleetwarden_longest_wait_seconds{action="repair"}', values: 0+60x50}
    promql_expr_test:
      - eval_time: 30m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenWorkHeld", action="taint", reason="AgentDisrupted"}', value: 1}
      - eval_time: 50m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenWorkHeld", action="taint", reason="AgentDisrupted"}', value: 1}
          - {labels: '{alertname="FleetwardenNodeWaitingLong", action="taint"}', value: 1}

  - name: a disrupted pool is one alert with all four actions
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x200}
      - {series: 'fleetwarden_disruption_state{action="taint", scope="pool", name="gpu", state="PartialDisruption"}', values: 1x30}
      - {series: 'fleetwarden_disruption_state{action="restart", scope="pool", name="gpu", state="PartialDisruption"}', values: 1x30}
      - {series: 'fleetwarden_disruption_state{action="evict", scope="pool", name="gpu", state="PartialDisruption"}', values: 1x30}
      - {series: 'fleetwarden_disruption_state{action="repair", scope="pool", name="gpu", state="PartialDisruption"}', values: 1x30}
      - {series: 'fleetwarden_blocked_nodes{action="restart", agent="gpu", reason="PoolDisrupted"}', values: 1x30}
      - {series: 'fleetwarden_blocked_nodes{action="repair", agent="gpu", reason="PoolDisrupted"}', values: 1x30}
    promql_expr_test:
      - eval_time: 30m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenPoolDisrupted", pool="gpu"}', value: 1}

  - name: a brake on repairs alone is a warning, and hides no other alert
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x200}
      - {series: 'fleetwarden_hold{action="repair", reason="FleetDisrupted"}', values: 1x40 0x10}
      - {series: 'fleetwarden_disruption_state{action="repair", scope="pool", name="gpu", state="PartialDisruption"}', values: 1x40 0x10}
      - {series: 'fleetwarden_blocked_nodes{action="repair", agent="gpu", reason="FleetDisrupted"}', values: 3x40 0x10}
      - {series: 'fleetwarden_longest_wait_seconds{action="repair"}', values: 0+60x40 0x10}
      - {series: 'fleetwarden_blocked_nodes{action="evict", agent="cni", reason="HourlyCap"}', values: 0x9 1x40}
    promql_expr_test:
      - {eval_time: 14m, expr: *ever, exp_samples: []}
      - eval_time: 15m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenRepairHeld"}', value: 1}
      - eval_time: 40m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenRepairHeld"}', value: 1}
          - {labels: '{alertname="FleetwardenWorkHeld", action="evict", reason="HourlyCap"}', value: 1}
      - eval_time: 44m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenWorkHeld", action="evict", reason="HourlyCap"}', value: 1}

  - name: a bad revision that holds restarts and repairs alerts as often as one that holds drains
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x200}
      - {series: 'fleetwarden_blocked_nodes{action="restart", agent="gpu", reason="RevisionDisrupted"}', values: 4x50}
      - {series: 'fleetwarden_blocked_nodes{action="repair", agent="gpu", reason="RevisionDisrupted"}', values: 1x50}
      - {series: 'fleetwarden_longest_wait_seconds{action="restart"}', values: 0+60x50}
      - {series: 'fleetwarden_longest_wait_seconds{action="repair"}', values: 0+60x50}
    promql_expr_test:
      - eval_time: 15m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenRepairHeld"}', value: 1}
      - eval_time: 50m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenRepairHeld"}', value: 1}
          - {labels: '{alertname="FleetwardenNodeWaitingLong", action="restart"}', value: 1}

  - name: a rollout that trips every brake pages nobody while a drained node waits for its repair
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x200}
      - {series: 'fleetwarden_hold{action="taint", reason="FleetDisrupted"}', values: 0x9 1x9 0x20}
      - {series: 'fleetwarden_hold{action="evict", reason="FleetDisrupted"}', values: 0x9 1x9 0x20}
      - {series: 'fleetwarden_hold{action="repair", reason="FleetDisrupted"}', values: 0x9 1x9 0x20}
      - {series: 'fleetwarden_blocked_nodes{action="repair", agent="gpu", reason="RepairCap"}', values: 1x9 0x9 1x20}
      - {series: 'fleetwarden_blocked_nodes{action="repair", agent="gpu", reason="FleetDisrupted"}', values: 0x9 1x9 0x20}
    promql_expr_test:
      - {eval_time: 40m, expr: *ever, exp_samples: []}

  - name: doubtful evidence that holds a restart is held work
    interval: 1m
    input_series:
      - {series: 'fleetwarden_leader{instance="a"}', values: 1x200}
      - {series: 'fleetwarden_blocked_nodes{action="restart", agent="gpu", reason="DoubtfulEvidence"}', values: 1x20}
    promql_expr_test:
      - {eval_time: 14m, expr: *ever, exp_samples: []}
      - eval_time: 15m
        expr: *now
        exp_samples:
          - {labels: '{alertname="FleetwardenWorkHeld", action="restart", reason="DoubtfulEvidence"}', value: 1}
