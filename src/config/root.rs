//! Reads the top level of a configuration.

use std::time::Duration;

use super::{
    Arbiter, Config, EvictQueue, TaintQueue, agent,
    values::{
        boolean, burst, duration, duration_in, key, limit, list, one_of, rate, selector, threshold, workload_limit,
    },
    yaml::{Field, Parsed},
};

const API_VERSION: &str = "fleetwarden.io/v1alpha1";
const MAX_FAILURE_DOMAINS: usize = 8;

pub fn config(root: &Field) -> Parsed<Config> {
    root.optional("apiVersion", |field| one_of(field, &[API_VERSION]))?;
    root.allow_keys(&[
        "apiVersion",
        "dryRun",
        "syncPeriod",
        "staleAfter",
        "cooldown",
        "nodeSelector",
        "failureDomains",
        "taint",
        "evict",
        "arbiter",
        "agents",
    ])?;
    let default = Config::default();
    let sync_period = duration_in(Duration::from_millis(10)..=Duration::from_mins(10));
    let stale_after = duration_in(Duration::from_secs(1)..=Duration::from_hours(1));
    let domains = list(MAX_FAILURE_DOMAINS, key);
    Ok(Config {
        dry_run: root.or("dryRun", boolean, default.dry_run)?,
        sync_period: root.or("syncPeriod", sync_period, default.sync_period)?,
        stale_after: root.or("staleAfter", stale_after, default.stale_after)?,
        cooldown: root.or("cooldown", duration, default.cooldown)?,
        node_selector: root.or("nodeSelector", selector, default.node_selector)?,
        failure_domains: root.or("failureDomains", domains, default.failure_domains)?,
        taint: section(root, "taint", taint_queue, default.taint)?,
        evict: section(root, "evict", evict_queue, default.evict)?,
        arbiter: section(root, "arbiter", arbiter, default.arbiter)?,
        agents: root.required("agents", agent::agents)?,
    })
}

/// These sections switch nothing on, so one whose keys are all commented out can only mean the defaults.
fn section<T>(root: &Field, key: &str, read: fn(&Field, T) -> Parsed<T>, default: T) -> Parsed<T> {
    match root.get(key) {
        Some(field) if !field.is_null() => read(&field, default),
        _ => Ok(default),
    }
}

fn taint_queue(map: &Field, default: TaintQueue) -> Parsed<TaintQueue> {
    map.allow_keys(&["nodesPerSecond", "burst", "disruptionThreshold", "maxNodes"])?;
    Ok(TaintQueue {
        nodes_per_second: map.or("nodesPerSecond", rate, default.nodes_per_second)?,
        burst: map.or("burst", burst, default.burst)?,
        disruption_threshold: map.or("disruptionThreshold", threshold, default.disruption_threshold)?,
        max_nodes: map.or("maxNodes", limit, default.max_nodes)?,
    })
}

fn evict_queue(map: &Field, default: EvictQueue) -> Parsed<EvictQueue> {
    map.allow_keys(&["nodesPerSecond", "burst", "disruptionThreshold", "maxNodesPerHour"])?;
    Ok(EvictQueue {
        nodes_per_second: map.or("nodesPerSecond", rate, default.nodes_per_second)?,
        burst: map.or("burst", burst, default.burst)?,
        disruption_threshold: map.or("disruptionThreshold", threshold, default.disruption_threshold)?,
        max_nodes_per_hour: map.or("maxNodesPerHour", limit, default.max_nodes_per_hour)?,
    })
}

fn arbiter(map: &Field, default: Arbiter) -> Parsed<Arbiter> {
    map.allow_keys(&[
        "maxMigrating",
        "maxMigratingPerNode",
        "maxMigratingPerNamespace",
        "maxMigratingPerWorkload",
        "maxUnavailablePerWorkload",
        "workloadInterval",
        "stuckAfter",
        "nodeFit",
    ])?;
    Ok(Arbiter {
        max_migrating: map.or("maxMigrating", limit, default.max_migrating)?,
        max_migrating_per_node: map.or("maxMigratingPerNode", limit, default.max_migrating_per_node)?,
        max_migrating_per_namespace: map.or("maxMigratingPerNamespace", limit, default.max_migrating_per_namespace)?,
        max_migrating_per_workload: map.or(
            "maxMigratingPerWorkload",
            workload_limit,
            default.max_migrating_per_workload,
        )?,
        max_unavailable_per_workload: map.or(
            "maxUnavailablePerWorkload",
            workload_limit,
            default.max_unavailable_per_workload,
        )?,
        workload_interval: map.or("workloadInterval", duration, default.workload_interval)?,
        stuck_after: map.or("stuckAfter", duration, default.stuck_after)?,
        node_fit: map.or("nodeFit", boolean, default.node_fit)?,
    })
}
