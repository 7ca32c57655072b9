//! A scenario laid out on one fleet: each thing that happens, at its time.

use std::{sync::Arc, time::Duration};

use humantime::format_duration;

use super::{
    cluster::{Cluster, harm::Harm, repairers::Remedy},
    scenario::{Scenario, Step, StepKind},
};
use crate::{
    config::{Agent, Config, Handler, Parsed},
    model::{Name, Node, ObjectName},
};

const MAX_EVENTS: usize = 5_000_000;

/// A place in the fleet's list of nodes. A node that replaces another takes its place.
pub type Slot = usize;

#[derive(Clone, Debug, Default)]
pub struct Script {
    pub duration: Duration,
    /// The events are sorted by time.
    pub events: Vec<(Duration, Event)>,
    /// The controller makes no pass while it has nothing to do, so that a year takes seconds.
    pub skips_idle_time: bool,
}

#[derive(Clone, Debug)]
pub enum Event {
    /// A line for the timeline.
    Announce(String),
    Broken(Slot, Arc<Harm>, bool),
    /// Whether this remedy would now end the failure of this agent.
    Curable(Slot, Arc<(Handler, Remedy)>, bool),
    Reachable(Slot, bool),
    PodsHang(Slot, bool),
    Roll(Slot, Arc<Revision>),
    ReplacePod(Slot),
    ReplaceNode(Slot),
    Paused(bool),
    ControllerUp(bool),
}

#[derive(Debug)]
pub struct Revision {
    pub set: ObjectName,
    pub hash: Name,
}

struct Writer<'a> {
    script: Script,
    config: &'a Config,
    others: &'a [&'a Config],
    cluster: &'a Cluster,
    nodes: Vec<&'a Node>,
    /// Every slot, shuffled the same way each time.
    order: Vec<Slot>,
    /// How many steps have chosen each slot.
    uses: Vec<usize>,
    random: fastrand::Rng,
}

impl Script {
    /// The scenario's agents are those of `config`. The `others` that it is compared with may tell more of which pods
    /// depend on an agent.
    pub fn new(scenario: &Scenario, config: &Config, others: &[&Config], cluster: &Cluster) -> Parsed<Self> {
        let nodes: Vec<&Node> = cluster.objects().nodes().collect();
        let mut random = fastrand::Rng::with_seed(1);
        let mut order: Vec<Slot> = (0..nodes.len()).collect();
        random.shuffle(&mut order);
        let uses = vec![0; nodes.len()];
        let script = Self { duration: scenario.duration, events: Vec::new(), skips_idle_time: false };
        let mut writer = Writer { script, config, others, cluster, nodes, order, uses, random };
        for step in &scenario.steps {
            writer.step(step)?;
        }
        writer.script.events.sort_by_key(|(at, _)| *at);
        Ok(writer.script)
    }
}

impl<'a> Writer<'a> {
    fn add(&mut self, step: &Step, at: Duration, event: Event) -> Parsed<()> {
        if self.script.events.len() >= MAX_EVENTS {
            let cause = format!("on this fleet the scenario has more than the limit of {MAX_EVENTS} events");
            return Err(step.error(cause).suggest("shorten it, or use fewer nodes"));
        }
        if at < self.script.duration {
            self.script.events.push((at, event));
        }
        Ok(())
    }

    fn end(&self, step: &Step, start: Duration) -> Duration {
        step.lasts.map_or(self.script.duration, |lasts| self.script.duration.min(start + lasts))
    }

    fn announce(&mut self, step: &Step, begins: String, ends: &str) -> Parsed<()> {
        let spread = if step.over.is_zero() { String::new() } else { format!(", over {}", format_duration(step.over)) };
        self.add(step, step.at, Event::Announce(begins + &spread))?;
        self.add(step, self.end(step, step.at), Event::Announce(format!("{ends}{spread}")))
    }

    fn step(&mut self, step: &Step) -> Parsed<()> {
        match step.kind {
            StepKind::Fail | StepKind::Flap { .. } | StepKind::Rollout => self.failure(step),
            StepKind::Disconnect => {
                let (starts, nodes) = self.choose(step, None)?;
                self.announce(step, format!("contact is lost with {nodes}"), &format!("contact returns with {nodes}"))?;
                starts.into_iter().try_for_each(|(slot, at)| self.during(step, at, |on| Event::Reachable(slot, !on)))
            }
            StepKind::HangPods => {
                let (starts, nodes) = self.choose(step, None)?;
                self.announce(step, format!("pods cannot stop on {nodes}"), &format!("pods stop again on {nodes}"))?;
                starts.into_iter().try_for_each(|(slot, at)| self.during(step, at, |on| Event::PodsHang(slot, on)))
            }
            StepKind::Churn { pods_per_hour, nodes_per_hour, revisions_per_hour } => {
                self.announce(step, "churn begins".into(), "churn ends")?;
                self.replacements(step, pods_per_hour, Event::ReplacePod)?;
                self.replacements(step, nodes_per_hour, Event::ReplaceNode)?;
                self.revisions(step, revisions_per_hour)
            }
            StepKind::Pause => {
                self.announce(step, "the controller is paused".into(), "the controller is resumed")?;
                self.during(step, step.at, Event::Paused)
            }
            StepKind::Restart => {
                self.announce(step, "the controller stops".into(), "the controller starts")?;
                self.during(step, step.at, |on| Event::ControllerUp(!on))
            }
        }
    }

    fn during(&mut self, step: &Step, start: Duration, event: impl Fn(bool) -> Event) -> Parsed<()> {
        self.add(step, start, event(true))?;
        self.add(step, self.end(step, start), event(false))
    }

    fn failure(&mut self, step: &Step) -> Parsed<()> {
        let agent = self.agent(step)?;
        let (name, handler) = (&agent.name, handler(step, agent)?);
        let (starts, nodes) = self.choose(step, Some((agent, handler)))?;
        let (begins, ends) = match step.kind {
            StepKind::Flap { .. } => ("starts flapping", "stops flapping"),
            StepKind::Rollout => ("gets a broken revision", "is rolled back"),
            _ => ("fails", "is repaired"),
        };
        self.announce(step, format!("{name} {begins} on {nodes}"), &format!("{name} {ends} on {nodes}"))?;
        // An agent with no DaemonSet has no revisions, so its rollout is a failure that spreads.
        let revisions = match (&agent.handlers.first, step.kind) {
            (Handler::DaemonSet(set), StepKind::Rollout) => {
                Some(["repaired", "broken"].map(|hash| Arc::new(Revision { set: set.clone(), hash: hash.into() })))
            }
            _ => None,
        };
        let cure = self.cure(step, agent)?.map(|remedy| Arc::new((handler.clone(), remedy)));
        let harm = Arc::new(Harm::of(agent, handler, step.pods, self.others));
        for (slot, mut start) in starts {
            let end = self.end(step, start);
            if let Some(cure) = &cure {
                self.during(step, start, |on| Event::Curable(slot, cure.clone(), on))?;
            }
            if let Some(revisions) = &revisions {
                self.during(step, start, |broken| Event::Roll(slot, revisions[usize::from(broken)].clone()))?;
            }
            let (down, up) =
                if let StepKind::Flap { down, up } = step.kind { (down, up) } else { (end, Duration::ZERO) };
            while start < end {
                self.add(step, start, Event::Broken(slot, harm.clone(), true))?;
                self.add(step, end.min(start + down), Event::Broken(slot, harm.clone(), false))?;
                start += down + up;
            }
        }
        Ok(())
    }

    /// `restart` and `repair` are valid for any agent, so that a configuration without them can be compared.
    fn cure(&self, step: &Step, agent: &Agent) -> Parsed<Option<Remedy>> {
        let names: Vec<&str> = agent.steps().iter().map(|it| &*it.name).chain(["restart", "repair"]).collect();
        match step.cured_by.as_deref() {
            None => Ok(None),
            Some(name) if agent.steps().iter().any(|it| &*it.name == name) => Ok(Some(Remedy::Step(Some(name.into())))),
            Some("restart") => Ok(Some(Remedy::Restart)),
            Some("repair") => Ok(Some(Remedy::Step(None))),
            Some(name) => {
                Err(step.error(format!("agent {} has no repair step {name}", agent.name)).suggest_among(name, &names))
            }
        }
    }

    fn agent(&self, step: &Step) -> Parsed<&'a Agent> {
        let agents = &self.config.agents;
        let Some(name) = &step.agent else {
            return agents.first().ok_or_else(|| step.error("the configuration has no agent that could fail"));
        };
        agents.iter().find(|agent| agent.name == *name).ok_or_else(|| {
            let names: Vec<&str> = agents.iter().map(|agent| &*agent.name).collect();
            step.error(format!("the configuration has no agent {name}")).suggest_among(name, &names)
        })
    }

    /// Returns each chosen node with its start, and a description for the timeline.
    /// Nodes that an earlier step chose come last.
    fn choose(&mut self, step: &Step, agent: Option<(&Agent, &Handler)>) -> Parsed<(Vec<(Slot, Duration)>, String)> {
        let choice = &step.nodes;
        let hosts = |node: &Node| {
            agent.is_none_or(|(agent, handler)| {
                self.cluster.runs(node, handler)
                    && agent.node_selector.matches(&node.labels)
                    && self.config.node_selector.matches(&node.labels)
            })
        };
        let with_agent = agent.map(|(agent, handler)| format!(" with agent {} ({handler})", agent.name));
        let with_agent = with_agent.unwrap_or_default();
        let named = |name: &Name| {
            let slot = self.nodes.binary_search_by_key(&name, |node| &node.name).ok();
            slot.filter(|slot| hosts(self.nodes[*slot]))
                .ok_or_else(|| step.error(format!("the fleet has no node {name}{with_agent}")))
        };
        let mut slots: Vec<Slot> = choice.names.iter().map(named).collect::<Parsed<_>>()?;
        if slots.is_empty() {
            slots.extend(self.order.iter().filter(|slot| hosts(self.nodes[**slot])));
            slots.sort_by_key(|slot| self.uses[*slot]);
        }
        slots.retain(|slot| choice.selector.matches(&self.nodes[*slot].labels));
        let mut place = String::new();
        if let Some(label) = &choice.sharing {
            let value = |slot: &Slot| self.nodes[*slot].labels.get(label);
            let shared = slots.iter().find_map(value);
            let shared = shared.ok_or_else(|| step.error(format!("no node{with_agent} has the label {label}")))?;
            slots.retain(|slot| value(slot) == Some(shared));
            place = format!(" in {shared}");
        }
        let count = choice.count.of_nodes(slots.len()).unwrap_or(slots.len());
        if slots.is_empty() {
            return Err(step.error(format!("the step matches no node{with_agent}")));
        } else if count == 0 || count > slots.len() {
            return Err(step.error(format!("the step asks for {count} nodes, and can have 1 to {}", slots.len())));
        }
        slots.truncate(count);
        slots.iter().for_each(|slot| self.uses[*slot] += 1);
        let spoken = if count == 1 { self.nodes[slots[0]].name.to_string() } else { format!("{count} nodes") };
        let start = |(index, slot)| (slot, step.at + step.over.mul_f64(index as f64 / count as f64));
        Ok((slots.into_iter().enumerate().map(start).collect(), spoken + &place))
    }

    /// The start and length of each of a step's rounds.
    fn rounds(&self, step: &Step, per_hour: u32) -> impl Iterator<Item = (Duration, Duration)> + use<> {
        let (start, end) = (step.at, self.end(step, step.at));
        let length = Duration::from_hours(1).checked_div(per_hour).filter(|_| !self.nodes.is_empty());
        let round = move |index| length.map(|length| (start + length * index, length));
        (0..).map_while(round).take_while(move |(at, _)| *at < end)
    }

    fn replacements(&mut self, step: &Step, per_hour: u32, event: fn(Slot) -> Event) -> Parsed<()> {
        self.rounds(step, per_hour).try_for_each(|(at, _)| {
            let slot = self.random.usize(..self.nodes.len());
            self.add(step, at, event(slot))
        })
    }

    /// The DaemonSets take turns, and each revision is rolled over the whole fleet.
    fn revisions(&mut self, step: &Step, per_hour: u32) -> Parsed<()> {
        let sets: Vec<&ObjectName> = self.cluster.objects().daemon_sets().map(|set| &set.name).collect();
        for ((start, length), set) in self.rounds(step, per_hour).zip(sets.into_iter().cycle()) {
            let revision = Arc::new(Revision { set: set.clone(), hash: format!("r{}", start.as_millis()).into() });
            for index in 0..self.order.len() {
                let at = start + length.mul_f64(index as f64 / self.order.len() as f64);
                self.add(step, at, Event::Roll(self.order[index], revision.clone()))?;
            }
        }
        Ok(())
    }
}

fn handler<'a>(step: &Step, agent: &'a Agent) -> Parsed<&'a Handler> {
    let Some(key) = &step.handler else { return Ok(&agent.handlers.first) };
    agent.handlers.iter().find(|handler| handler.key() == &**key).ok_or_else(|| {
        let keys: Vec<&str> = agent.handlers.iter().map(Handler::key).collect();
        step.error(format!("agent {} has no handler {key}", agent.name)).suggest_among(key, &keys)
    })
}
