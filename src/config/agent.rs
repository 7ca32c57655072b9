//! Reads the `agents` list, and refuses keys that contradict each other.

use humantime::format_duration;
use serde::de::Error;
use strum::VariantNames;

use super::{
    Agent, ConfigError, Field, Handler, MAX_AGENTS, Parsed, Step, StepAction, TaintRule, handler::handlers,
    values::name,
};
use crate::model::{Fingerprint, Name, TaintEffect, TaintTarget, repair::AgentRef};

pub fn agents(field: Field) -> Parsed<Vec<Agent>> {
    let mut agents: Vec<Agent> = Vec::new();
    for item in field.items(MAX_AGENTS)? {
        let new = agent(&item)?;
        if agents.iter().any(|earlier| earlier.name == new.name) {
            return Err(item.at("name").error(format!("two agents are named {}", new.name)));
        }
        let key_of = |agent: &Agent| agent.taint.as_ref().map(|taint| taint.key.clone());
        if let Some(key) = key_of(&new)
            && let Some(owner) = agents.iter().find(|agent| key_of(agent).as_ref() == Some(&key))
        {
            let at = item.at("taint").get("key").unwrap_or(item);
            return Err(at.error(format!("agent {} already has the taint key {key}", owner.name)));
        }
        agents.push(new);
    }
    Ok(agents)
}

fn agent(map: &Field) -> Parsed<Agent> {
    let rest = map.struct_between(&["name"], Handler::VARIANTS)?;
    let mut agent = Agent { name: map.required("name", name)?, handlers: handlers(map)?, ..rest };
    if let Some(taint) = &mut agent.taint {
        if taint.key.is_empty() {
            taint.key = format!("fleetwarden.io/{}", agent.name).into();
        }
        check_taint(taint, &map.at("taint"))?;
    }
    if agent.evict.is_some() && agent.taint.as_ref().is_none_or(|taint| taint.effect != TaintEffect::NoSchedule) {
        let error = map.at("evict").error("needs a NoSchedule taint, or the evicted pods could land on the same node");
        return Err(error.suggest("give the agent a taint with effect: NoSchedule"));
    }
    check_restart(&agent, &map.at("restart"))?;
    check_repair(&agent, &map.at("repair"))?;
    Ok(agent)
}

fn check_restart(agent: &Agent, map: &Field) -> Parsed<()> {
    let Some(restart) = &agent.restart else { return Ok(()) };
    if agent.handlers.first.pods_namespace().is_none() {
        Err(map.error("needs a daemonSet or pods handler, which says what pod to delete"))
    } else if agent.taint.is_none() {
        Err(map.error("needs a taint, from which its time is counted").suggest("give the agent taint: {}"))
    } else if let Some(evict) = agent.evict.as_ref().filter(|evict| evict.after <= restart.after) {
        let [restart, evict] = [restart.after, evict.after].map(format_duration);
        let error =
            map.at("after").error(format!("a restart after {restart} would not come before the drain after {evict}"));
        Err(error.suggest("make restart.after less than evict.after, by the time that the agent needs to start"))
    } else {
        Ok(())
    }
}

fn check_repair(agent: &Agent, map: &Field) -> Parsed<()> {
    let Some(repair) = &agent.repair else { return Ok(()) };
    let reads =
        |set: &Name| agent.handlers.iter().any(|it| matches!(it, Handler::Condition { kind, .. } if set == kind));
    let sets_own_condition = |step: &Step| matches!(&step.action, StepAction::Condition(set) if reads(set));
    if agent.evict.is_none() {
        Err(map.error("needs evict, since every workload leaves before a repair").suggest("give the agent evict: {}"))
    } else if repair.steps.is_empty() {
        Err(map.at("steps").error("a repair needs at least one step"))
    } else if repair.steps.iter().any(sets_own_condition) {
        Err(map.at("steps").error("a step cannot set the condition from which the agent's health is read"))
    } else {
        Ok(())
    }
}

impl Agent {
    pub fn to_ref(&self) -> AgentRef {
        AgentRef { name: self.name.clone(), handler: Fingerprint::of(&[&self.handlers.first.source()]) }
    }

    pub fn steps(&self) -> &[Step] {
        self.repair.as_ref().map_or(&[], |repair| &repair.steps)
    }
}

fn check_taint(TaintRule { key, target, qos_level, .. }: &TaintRule, map: &Field) -> Parsed<()> {
    let reserved = ["node.kubernetes.io/", "node.cloudprovider.kubernetes.io/"];
    match (target, qos_level) {
        (TaintTarget::Node, _) if reserved.iter().any(|prefix| key.starts_with(prefix)) => Err(map
            .at("key")
            .error(format!("{key} belongs to Kubernetes, whose controllers add and remove it"))
            .suggest("remove the key to use fleetwarden.io/<name>")),
        (TaintTarget::Node, Some(_)) => Err(map.at("qosLevel").error("needs target: CustomNodeResource")),
        (TaintTarget::CustomNodeResource, None) => Err(map.locate(ConfigError::missing_field("qosLevel"))),
        _ => Ok(()),
    }
}
