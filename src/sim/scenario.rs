//! Scenario files: what goes wrong, where and when.

use std::{io::Read, time::Duration};

use serde::{Deserialize, Deserializer};

use super::{Workloads, cluster::harm::Effect};
use crate::{
    config::{
        self, ConfigError, Documents, Field, Limit, Parsed,
        values::{duration_in, key, list, parsed, selector},
    },
    model::{
        Name, Selector,
        selector::{SyntaxError, check_subdomain},
    },
};

pub const BUILT_IN_CONFIG: &str = include_str!("builtin/config.yaml");

pub const BUILT_IN_SCENARIOS: [(&str, &str); 8] = [
    ("one-node", include_str!("builtin/one-node.yaml")),
    ("zone", include_str!("builtin/zone.yaml")),
    ("bad-rollout", include_str!("builtin/bad-rollout.yaml")),
    ("slow-burn", include_str!("builtin/slow-burn.yaml")),
    ("flapping", include_str!("builtin/flapping.yaml")),
    ("repair", include_str!("builtin/repair.yaml")),
    ("storage", include_str!("builtin/storage.yaml")),
    ("training", include_str!("builtin/training.yaml")),
];

/// What `simulate` uses without `--config`.
pub fn built_in_config(scenario: &str) -> &'static str {
    match scenario {
        "repair" => include_str!("builtin/repair-config.yaml"),
        "storage" | "training" => include_str!("builtin/drivers-config.yaml"),
        _ => BUILT_IN_CONFIG,
    }
}

const SECOND: Duration = Duration::from_secs(1);
const MAX_DURATION: Duration = Duration::from_hours(7 * 24);
const MAX_STEPS: usize = 1000;
const MAX_NAMES: usize = 5000;

#[derive(Clone, Debug, PartialEq)]
pub struct Scenario {
    pub description: String,
    pub duration: Duration,
    /// For a generated fleet.
    pub workloads: Workloads,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub kind: StepKind,
    pub at: Duration,
    /// How long the step lasts on each node, from that node's own start. `None` lasts to the end.
    pub lasts: Option<Duration>,
    /// The nodes' starts are spread evenly over this time.
    pub over: Duration,
    /// `None` means the configuration's first agent.
    pub agent: Option<Name>,
    /// The key of the handler that shows the failure. `None` means the agent's first.
    pub handler: Option<Name>,
    /// What ends the failure: `restart`, `repair` or the name of a repair step.
    pub cured_by: Option<Name>,
    /// What the failure does to the pods that depend on the agent.
    pub pods: Effect,
    pub nodes: NodeChoice,
    /// The step's place in the file, for a mistake that only the fleet can show.
    place: ConfigError,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StepKind {
    Fail,
    Flap { down: Duration, up: Duration },
    Rollout,
    Disconnect,
    HangPods,
    Churn { pods_per_hour: u32, nodes_per_hour: u32, revisions_per_hour: u32 },
    Pause,
    Restart,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeChoice {
    pub count: Limit,
    pub selector: Selector,
    pub names: Vec<Name>,
    /// A label whose value must be the same on all chosen nodes.
    pub sharing: Option<Name>,
}

impl Scenario {
    pub fn read(input: impl Read) -> Parsed<Self> {
        let text = config::read_text(input)?;
        match &Documents::parse(&text)?.roots()[..] {
            [] => Err(ConfigError::new("the scenario is empty").suggest("it needs the keys duration and steps")),
            [root] => scenario(root),
            [_, second, ..] => Err(second.error("a scenario is one YAML document")),
        }
    }
}

impl Step {
    pub fn error(&self, cause: impl ToString) -> ConfigError {
        ConfigError { cause: cause.to_string(), ..self.place.clone() }
    }
}

fn scenario(root: &Field) -> Parsed<Scenario> {
    if let Some(agents) = root.get("agents") {
        return Err(agents.error("this is a configuration, not a scenario").suggest("pass it with --config"));
    }
    root.allow_keys(&["description", "duration", "workloads", "steps"])?;
    let duration = root.required("duration", some_time)?;
    let steps = |field: Field| field.items(MAX_STEPS)?.iter().map(|item| step(item, duration)).collect();
    Ok(Scenario {
        description: root.or("description", |field| Ok(field.scalar("a sentence")?.trim().into()), String::new())?,
        workloads: root.or("workloads", workloads, Workloads::default())?,
        steps: root.required("steps", steps)?,
        duration,
    })
}

fn workloads(map: Field) -> Parsed<Workloads> {
    map.allow_keys(&["spareNodes", "gangs", "retries"])?;
    Ok(Workloads {
        spare_nodes: map.optional("spareNodes", whole_number)?.map(|count| count as usize),
        gangs: map.or("gangs", bool::deserialize, false)?,
        retries: map.optional("retries", whole_number)?,
    })
}

fn step(item: &Field, duration: Duration) -> Parsed<Step> {
    const STEP_KINDS: [&str; 8] = ["fail", "flap", "rollout", "disconnect", "hangPods", "churn", "pause", "restart"];
    let entries = item.entries()?;
    let [(name, map)] = &entries[..] else {
        let hint = "indent its settings under it, as in fail: {at: 2m, nodes: 1}";
        return Err(item.error(format!("a step has one key, out of {}", STEP_KINDS.join(", "))).suggest(hint));
    };
    item.allow_keys(&STEP_KINDS)?;
    let on_nodes = ["nodes", "selector", "names", "sharing", "over"];
    let own_keys = match *name {
        "fail" => [&on_nodes[..], &["agent", "handler", "curedBy", "pods"]].concat(),
        "rollout" => [&on_nodes[..], &["agent", "pods"]].concat(),
        "flap" => [&on_nodes[..], &["agent", "handler", "down", "up", "pods"]].concat(),
        "disconnect" | "hangPods" => on_nodes.into(),
        "churn" => vec!["podsPerHour", "nodesPerHour", "revisionsPerHour"],
        _ => Vec::new(),
    };
    map.allow_keys(&[&["at", "for"], &own_keys[..]].concat())?;
    let start = |field: Field| match any_time(field.clone())? {
        at if at < duration => Ok(at),
        _ => Err(field.error("is not before the scenario's end").suggest("raise duration")),
    };
    let kind = match *name {
        "fail" => StepKind::Fail,
        "flap" => StepKind::Flap { down: map.required("down", some_time)?, up: map.required("up", some_time)? },
        "rollout" => StepKind::Rollout,
        "disconnect" => StepKind::Disconnect,
        "hangPods" => StepKind::HangPods,
        "churn" => StepKind::Churn {
            pods_per_hour: map.or("podsPerHour", whole_number, 0)?,
            nodes_per_hour: map.or("nodesPerHour", whole_number, 0)?,
            revisions_per_hour: map.or("revisionsPerHour", whole_number, 0)?,
        },
        "pause" => StepKind::Pause,
        _ => StepKind::Restart,
    };
    Ok(Step {
        kind,
        at: map.or("at", start, Duration::ZERO)?,
        lasts: map.optional("for", some_time)?.or((kind == StepKind::Restart).then_some(SECOND)),
        over: map.or("over", any_time, Duration::ZERO)?,
        agent: map.optional("agent", key)?,
        handler: map.optional("handler", key)?,
        cured_by: map.optional("curedBy", key)?,
        pods: map.or("pods", Effect::deserialize, Effect::default())?,
        nodes: NodeChoice {
            count: map.or("nodes", Limit::deserialize, Limit::Unlimited)?,
            selector: map.or("selector", selector, Selector::default())?,
            names: map.or("names", |field| list(field, MAX_NAMES, |NodeName(name)| name), Vec::new())?,
            sharing: map.optional("sharing", key)?,
        },
        place: map.error(""),
    })
}

fn any_time(field: Field) -> Parsed<Duration> {
    duration_in(field, Duration::ZERO..=MAX_DURATION)
}

fn some_time(field: Field) -> Parsed<Duration> {
    duration_in(field, SECOND..=MAX_DURATION)
}

#[derive(Deserialize)]
struct NodeName(#[serde(deserialize_with = "node_name")] Name);

fn node_name<'de, D: Deserializer<'de>>(input: D) -> Result<Name, D::Error> {
    parsed(input, "a node's name", |text| check_subdomain(text).map(|()| text.into()))
}

fn whole_number(field: Field) -> Parsed<u32> {
    parsed(field, "a number", |text| text.parse().map_err(|_| SyntaxError::new(text, "is not a whole number")))
}
