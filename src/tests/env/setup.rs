//! The clusters and configurations that tests start from.

use crate::tests::prelude::*;

pub fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub fn minutes(count: u64) -> Duration {
    Duration::from_mins(count)
}

/// A configuration that taints 10 s into a failure and drains 20 s later, with no rate or cap in the way.
/// `changes` is a JSON merge patch, in which the keys `agent` and `second` stand for the first two agents.
pub fn config(changes: Value) -> Config {
    fn merge(base: &mut Value, changes: Value) {
        match (base, changes) {
            (Value::Object(base), Value::Object(changes)) => {
                for (key, value) in changes {
                    if value.is_null() {
                        base.remove(&key);
                    } else {
                        merge(base.entry(key).or_insert(Value::Null), value);
                    }
                }
            }
            (base, changes) => *base = changes,
        }
    }
    let mut text = json!({
        "apiVersion": "fleetwarden.io/v1alpha1",
        "cooldown": "5s",
        "taint": {"nodesPerSecond": 100},
        "evict": {"nodesPerSecond": 100, "maxNodesPerHour": "unlimited"},
        "agent": {"name": "cni", "daemonSet": "system/cni", "taint": {"after": "10s"}, "evict": {"after": "20s"}},
    });
    merge(&mut text, changes);
    let keys = text.as_object_mut().unwrap();
    let agents: Vec<_> = ["agent", "second"].into_iter().filter_map(|key| keys.remove(key)).collect();
    keys.insert("agents".into(), agents.into());
    Config::parse(&text.to_string()).unwrap()
}

/// The keys of a repair step. There is one name for each kind of step.
pub fn step(name: &str) -> Value {
    let mut keys = match name {
        "reboot" => json!({"create": {"apiVersion": "example.com/v1", "kind": "Reboot", "spec": {"node": "$(NODE)"}}}),
        "fence" => {
            json!({"template": {"apiVersion": "example.com/v1", "kind": "FenceTemplate", "namespace": "ops", "name": "a"}})
        }
        "cloud" => json!({"label": {"example.com/repair": "wanted"}}),
        "hand-over" => json!({"condition": "NeedsRepair"}),
        "replace" => json!({"deleteNode": {}}),
        _ => panic!("there is no step {name}"),
    };
    keys["name"] = name.into();
    keys
}

impl TestEnv {
    /// Twenty nodes in two zones, and one agent with every default. `settings` are further top-level keys.
    pub fn with_defaults(settings: &str) -> Self {
        Self::generated(20, 2, &format!("{settings}\n{BUILT_IN_CONFIG}"), |_| Vec::new())
    }

    /// A generated fleet with two pods on each node, plus the objects of `extra`. The leader is past its cooldown.
    pub fn generated(nodes: usize, zones: usize, config: &str, extra: impl FnOnce(&[Name]) -> Vec<Object>) -> Self {
        Self::generated_for(Config::parse(config).expect("a valid configuration"), nodes, zones, extra)
    }

    pub fn generated_for(
        config: Config,
        nodes: usize,
        zones: usize,
        extra: impl FnOnce(&[Name]) -> Vec<Object>,
    ) -> Self {
        let names: Vec<Name> = (0..nodes).map(|index| generate::node_name(index, nodes)).collect();
        let shape = Shape { nodes, zones, pods_per_node: 2, replicas: 10, ..Default::default() };
        let cluster = Cluster::new(generate(shape, &[&config]).chain(extra(&names)), EPOCH);
        let mut env = Self::new(cluster, config, 0);
        env.start_replica();
        env.run(env.config.cooldown + seconds(10));
        env
    }

    /// A passive cluster of nodes `n0`, `n1` and so on, each with a Ready pod of DaemonSet `system/cni`. The leader
    /// runs [`config`] with these changes, and is past its cooldown.
    pub fn passive(nodes: usize, changes: Value) -> Self {
        let names = (0..nodes).map(|index| format!("n{index}"));
        let objects = names.flat_map(|name| [Object::Node(node(&name)), Object::Pod(agent_pod("cni", &name))]);
        let mut cluster = Cluster::new(objects.chain([Object::DaemonSet(daemon_set("cni", true))]), EPOCH);
        cluster.passive = true;
        let mut env = Self::new(cluster, config(changes), 0);
        env.start_replica();
        env.run(seconds(10));
        env
    }
}
