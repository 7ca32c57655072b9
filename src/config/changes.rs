//! The configuration as flat settings, defaults included, and the difference between two.

use std::{collections::BTreeMap, fmt};

use humantime::format_duration;

use super::{Agent, Config, EvictRule, Handler};

/// Values by key path, each as a user would write it.
type Settings = BTreeMap<String, String>;

const UNSET: &str = "unset";

fn settings(prefix: &str, values: &[(&str, &dyn fmt::Display)]) -> Settings {
    let setting = |(key, value): &(&str, &dyn fmt::Display)| (format!("{prefix}{key}"), value.to_string());
    values.iter().map(setting).collect()
}

fn list(items: impl IntoIterator<Item = impl fmt::Display>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    format!("[{}]", items.join(", "))
}

fn optional(value: Option<impl fmt::Display>) -> String {
    value.map_or(UNSET.into(), |value| value.to_string())
}

impl Config {
    /// One sentence for each setting that differs from `old`; none if the two act alike.
    pub fn changes_from(&self, old: &Config) -> Vec<String> {
        let mut changes = differences(&old.settings(), &self.settings());
        for agent in &self.agents {
            match old.agents.iter().find(|was| was.name == agent.name) {
                Some(was) => changes.extend(agent.changes_from(was)),
                None => changes.push(format!("agent {} added", agent.name)),
            }
        }
        for was in &old.agents {
            if !self.agents.iter().any(|agent| agent.name == was.name) {
                changes.push(format!("agent {} removed", was.name));
            }
        }
        changes
    }

    /// Every setting in force; an agent's are under `agents.<name>.`.
    pub fn all_settings(&self) -> Settings {
        let mut all = self.settings();
        for agent in &self.agents {
            let qualified = |(key, value)| (format!("agents.{}.{key}", agent.name), value);
            all.extend(agent.settings().into_iter().map(qualified));
        }
        all
    }

    fn settings(&self) -> Settings {
        let Self { taint, evict, arbiter, .. } = self;
        settings(
            "",
            &[
                ("dryRun", &self.dry_run),
                ("syncPeriod", &format_duration(self.sync_period)),
                ("staleAfter", &format_duration(self.stale_after)),
                ("cooldown", &format_duration(self.cooldown)),
                ("nodeSelector", &format!("\"{}\"", self.node_selector)),
                ("failureDomains", &list(&self.failure_domains)),
                ("taint.nodesPerSecond", &taint.nodes_per_second),
                ("taint.burst", &taint.burst),
                ("taint.disruptionThreshold", &taint.disruption_threshold),
                ("taint.maxNodes", &taint.max_nodes),
                ("evict.nodesPerSecond", &evict.nodes_per_second),
                ("evict.burst", &evict.burst),
                ("evict.disruptionThreshold", &evict.disruption_threshold),
                ("evict.maxNodesPerHour", &evict.max_nodes_per_hour),
                ("arbiter.maxMigrating", &arbiter.max_migrating),
                ("arbiter.maxMigratingPerNode", &arbiter.max_migrating_per_node),
                ("arbiter.maxMigratingPerNamespace", &arbiter.max_migrating_per_namespace),
                ("arbiter.maxMigratingPerWorkload", &arbiter.max_migrating_per_workload),
                ("arbiter.maxUnavailablePerWorkload", &arbiter.max_unavailable_per_workload),
                ("arbiter.workloadInterval", &format_duration(arbiter.workload_interval)),
                ("arbiter.stuckAfter", &format_duration(arbiter.stuck_after)),
                ("arbiter.nodeFit", &arbiter.node_fit),
            ],
        )
    }
}

/// Keys that only one side has belong to a rule that was switched on or off, which is said once.
fn differences(old: &Settings, new: &Settings) -> Vec<String> {
    let difference = |(key, value)| {
        let was = old.get(key).filter(|was| *was != value)?;
        Some(format!("{key}: {was} -> {value}"))
    };
    new.iter().filter_map(difference).collect()
}

impl Agent {
    fn changes_from(&self, old: &Agent) -> Vec<String> {
        let changes = differences(&old.settings(), &self.settings());
        changes.iter().map(|change| format!("agent {}: {change}", self.name)).collect()
    }

    fn settings(&self) -> Settings {
        let switch = |on| if on { "on" } else { "off" };
        let mut all = settings(
            "",
            &[
                ("handler", &self.handler),
                ("repairedBy", &list(&self.repaired_by)),
                ("nodeSelector", &format!("\"{}\"", self.node_selector)),
                ("startupGrace", &format_duration(self.startup_grace)),
                ("recoverAfter", &format_duration(self.recover_after)),
                ("taint", &switch(self.taint.is_some())),
                ("evict", &switch(self.evict.is_some())),
            ],
        );
        if let Some(taint) = &self.taint {
            all.extend(settings(
                "taint.",
                &[
                    ("after", &format_duration(taint.after)),
                    ("key", &taint.key),
                    ("effect", &taint.effect),
                    ("target", &taint.target),
                    ("qosLevel", &optional(taint.qos_level)),
                ],
            ));
        }
        all.extend(self.evict.iter().flat_map(EvictRule::settings));
        all
    }
}

impl EvictRule {
    fn settings(&self) -> Settings {
        let pods = &self.pods;
        settings(
            "evict.",
            &[
                ("after", &format_duration(self.after)),
                ("method", &self.method),
                ("gracePeriod", &optional(self.grace_period.map(format_duration))),
                ("pods.selector", &format!("\"{}\"", pods.selector)),
                ("pods.annotations", &format!("{:?}", pods.annotations)),
                ("pods.namespaces", &list(&pods.namespaces)),
                ("pods.excludeNamespaces", &list(&pods.exclude_namespaces)),
                ("pods.usingResource", &optional(pods.using_resource.as_ref())),
                ("pods.onlyUnready", &pods.only_unready),
                ("pods.includeLocalStorage", &pods.include_local_storage),
                ("pods.includeBarePods", &pods.include_bare_pods),
            ],
        )
    }
}

impl fmt::Display for Handler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::DaemonSet(name) => write!(f, "daemonSet {name}"),
            Self::Pods { namespace, selector } => write!(f, "pods {selector} in {namespace}"),
            Self::Condition { kind, healthy } => write!(f, "condition {kind}={healthy}"),
            Self::Resource(name) => write!(f, "resource {name}"),
        }
    }
}
