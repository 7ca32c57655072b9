//! Reads the `agents` list, and refuses rules that contradict each other.

use std::{collections::BTreeMap, time::Duration};

use super::{
    Agent, EvictRule, Handler, MAX_AGENTS, PodFilter, TaintRule,
    values::{boolean, duration, key, list, namespace, object_name, one_of, parsed, selector},
    yaml::{Field, Parsed},
};
use crate::model::{
    Method, Name, QosLevel, Selector, Status, TaintEffect, TaintTarget,
    selector::{SyntaxError, check_key, check_value},
};

const MAX_REPAIRERS: usize = 32;
const MAX_NAMESPACES: usize = 1000;
const MAX_ANNOTATIONS: usize = 32;

type ReadHandler = fn(&Field) -> Parsed<Handler>;

const HANDLERS: [(&str, ReadHandler); 4] = [
    ("daemonSet", |field| object_name(field).map(Handler::DaemonSet)),
    ("pods", pods_handler),
    ("condition", condition_handler),
    ("resource", |field| key(field).map(Handler::Resource)),
];

pub fn agents(field: &Field) -> Parsed<Vec<Agent>> {
    let mut agents: Vec<Agent> = Vec::new();
    for item in field.items(MAX_AGENTS)? {
        let new = agent(&item)?;
        if agents.iter().any(|earlier| earlier.name == new.name) {
            let at = item.get("name").unwrap_or(item);
            return Err(at.error(format!("two agents are named {}", new.name)));
        }
        let key_of = |agent: &Agent| agent.taint.as_ref().map(|taint| taint.key.clone());
        if let Some(key) = key_of(&new)
            && let Some(owner) = agents.iter().find(|agent| key_of(agent).as_ref() == Some(&key))
        {
            let at = item.get("taint").and_then(|taint| taint.get("key")).unwrap_or(item);
            return Err(at.error(format!("agent {} already has the taint key {key}", owner.name)));
        }
        agents.push(new);
    }
    Ok(agents)
}

fn agent(map: &Field) -> Parsed<Agent> {
    let common = ["name", "repairedBy", "nodeSelector", "startupGrace", "recoverAfter", "taint", "evict"];
    map.allow_keys(&[&common[..], &HANDLERS.map(|(key, _)| key)].concat())?;
    let name = map.required("name", agent_name)?;
    let handler = handler(map)?;
    let taint = map.optional("taint", |field| taint_rule(field, &name))?;
    Ok(Agent {
        handler,
        repaired_by: map.or("repairedBy", list(MAX_REPAIRERS, object_name), Vec::new())?,
        node_selector: map.or("nodeSelector", selector, Selector::default())?,
        startup_grace: map.or("startupGrace", duration, Duration::from_mins(10))?,
        recover_after: map.or("recoverAfter", duration, Duration::from_secs(30))?,
        evict: map.optional("evict", |field| evict_rule(field, taint.as_ref()))?,
        name,
        taint,
    })
}

/// The name ends the default taint key, so it follows the rules for one.
fn agent_name(field: &Field) -> Parsed<Name> {
    parsed(field, "a name", |text| match text {
        "" => Err(SyntaxError::new(text, "is empty")),
        name => check_value(name).map(|()| name.into()),
    })
}

fn handler(map: &Field) -> Parsed<Handler> {
    let mut given = HANDLERS.iter().filter_map(|(key, read)| Some((key, map.get(key)?, read)));
    match (given.next(), given.next()) {
        (Some((_, field, read)), None) => read(&field),
        (Some((first, ..)), Some((_, second, _))) => {
            Err(second.error(format!("an agent has one handler, and this one also has {first}")))
        }
        (None, _) => Err(map
            .error("the agent has no handler")
            .suggest(format!("add one of {}", HANDLERS.map(|(key, _)| key).join(", ")))),
    }
}

fn pods_handler(map: &Field) -> Parsed<Handler> {
    map.allow_keys(&["namespace", "selector"])?;
    let narrow_selector = |field: &Field| match selector(field)? {
        all if all.requirements.is_empty() => {
            Err(field.error("is empty, so any pod of the namespace would pass for the agent"))
        }
        selector => Ok(selector),
    };
    Ok(Handler::Pods {
        namespace: map.required("namespace", namespace)?,
        selector: map.required("selector", narrow_selector)?,
    })
}

fn condition_handler(map: &Field) -> Parsed<Handler> {
    map.allow_keys(&["type", "healthy"])?;
    Ok(Handler::Condition {
        kind: map.required("type", key)?,
        healthy: map.required("healthy", |field| one_of(field, &[Status::True, Status::False]))?,
    })
}

/// A bare `taint:` or `evict:` could mean on or off, and a wrong guess would evict.
fn refuse_bare(map: &Field) -> Parsed<()> {
    if map.is_null() || map.text().is_some() {
        let hint = "write {} to switch it on with the defaults, or remove the key to switch it off";
        return Err(map.error("has no keys under it").suggest(hint));
    }
    Ok(())
}

fn taint_rule(map: &Field, agent: &str) -> Parsed<TaintRule> {
    refuse_bare(map)?;
    map.allow_keys(&["after", "key", "effect", "target", "qosLevel"])?;
    let targets = [TaintTarget::Node, TaintTarget::CustomNodeResource];
    let target = map.or("target", |field| one_of(field, &targets), TaintTarget::Node)?;
    let default_key = format!("fleetwarden.io/{agent}").into();
    Ok(TaintRule {
        after: map.or("after", duration, Duration::from_mins(1))?,
        key: map.or("key", |field| taint_key(field, target), default_key)?,
        effect: map.or("effect", effect, TaintEffect::NoSchedule)?,
        target,
        qos_level: match target {
            TaintTarget::CustomNodeResource => Some(map.required("qosLevel", qos_level)?),
            TaintTarget::Node => {
                map.optional("qosLevel", |field| Err(field.error("needs target: CustomNodeResource")))?
            }
        },
    })
}

fn taint_key(field: &Field, target: TaintTarget) -> Parsed<Name> {
    let key = key(field)?;
    let reserved = ["node.kubernetes.io/", "node.cloudprovider.kubernetes.io/"];
    if target == TaintTarget::Node && reserved.iter().any(|prefix| key.starts_with(prefix)) {
        return Err(field
            .error(format!("{key} belongs to Kubernetes, whose controllers add and remove it"))
            .suggest("remove the key to use fleetwarden.io/<name>"));
    }
    Ok(key)
}

fn effect(field: &Field) -> Parsed<TaintEffect> {
    if one_of(field, &[TaintEffect::NoExecute]).is_ok() {
        return Err(field
            .error("NoExecute would have Kubernetes delete pods, past the brake and every budget")
            .suggest("use NoSchedule, and evict to move pods"));
    }
    one_of(field, &[TaintEffect::NoSchedule, TaintEffect::PreferNoSchedule])
}

fn qos_level(field: &Field) -> Parsed<QosLevel> {
    use QosLevel::{DedicatedCores, ReclaimedCores, SharedCores, SystemCores};
    one_of(field, &[ReclaimedCores, SharedCores, DedicatedCores, SystemCores])
}

fn evict_rule(map: &Field, taint: Option<&TaintRule>) -> Parsed<EvictRule> {
    refuse_bare(map)?;
    map.allow_keys(&["after", "method", "gracePeriod", "pods"])?;
    if taint.is_none_or(|taint| taint.effect != TaintEffect::NoSchedule) {
        return Err(map
            .error("needs a NoSchedule taint, or the evicted pods could land on the same node")
            .suggest("give the agent a taint with effect: NoSchedule"));
    }
    let method = |field: &Field| one_of(field, &[Method::Evict, Method::Delete]);
    Ok(EvictRule {
        after: map.or("after", duration, Duration::from_mins(10))?,
        method: map.or("method", method, Method::Evict)?,
        grace_period: map.optional("gracePeriod", grace_period)?,
        pods: map.or("pods", pod_filter, PodFilter::default())?,
    })
}

/// The API takes whole seconds, and `500ms` cut to 0 would be a forced delete.
fn grace_period(field: &Field) -> Parsed<Duration> {
    match duration(field)? {
        grace if grace.subsec_nanos() == 0 => Ok(grace),
        _ => Err(field.error("must be whole seconds")),
    }
}

fn pod_filter(map: &Field) -> Parsed<PodFilter> {
    map.allow_keys(&[
        "selector",
        "annotations",
        "namespaces",
        "excludeNamespaces",
        "usingResource",
        "onlyUnready",
        "includeLocalStorage",
        "includeBarePods",
    ])?;
    let namespaces = list(MAX_NAMESPACES, namespace);
    Ok(PodFilter {
        selector: map.or("selector", selector, Selector::default())?,
        annotations: map.or("annotations", annotations, BTreeMap::new())?,
        namespaces: map.or("namespaces", &namespaces, Vec::new())?,
        exclude_namespaces: map.or("excludeNamespaces", &namespaces, Vec::new())?,
        using_resource: map.optional("usingResource", key)?,
        only_unready: map.or("onlyUnready", boolean, false)?,
        include_local_storage: map.or("includeLocalStorage", boolean, false)?,
        include_bare_pods: map.or("includeBarePods", boolean, false)?,
    })
}

fn annotations(map: &Field) -> Parsed<BTreeMap<String, String>> {
    let entries = map.entries()?;
    if entries.len() > MAX_ANNOTATIONS {
        return Err(map.error(format!("has {} entries; the limit is {MAX_ANNOTATIONS}", entries.len())));
    }
    let annotation = |(key, field): (&str, Field)| {
        // Unlike a label's, an annotation's prefix may have capitals.
        check_key(&key.to_ascii_lowercase()).map_err(|error| field.error(error))?;
        Ok((key.to_owned(), field.scalar("text")?.to_owned()))
    };
    entries.into_iter().map(annotation).collect()
}
