//! An incident log laid out on one fleet, as a script.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use serde::Serialize;

use super::{
    Cluster, IncidentLog, Script,
    cluster::harm::{Effect, Harm},
    play::warm_up,
    script::{Event, Slot},
};
use crate::{
    config::{Agent, Config},
    model::{Name, Node, Object, Time},
};

/// How the log was fitted to the fleet and the configuration. This is part of the JSON output.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Replay {
    /// The first start, from which the timeline counts its seconds.
    pub from: Time,
    pub failures: usize,
    pub nodes_that_fail: usize,
    /// For each node of the log that the fleet lacks, the node that fails in its place.
    pub stand_ins: BTreeMap<Name, Name>,
    /// The failures that are left out, by their agent, which the configuration lacks or does not expect on their node.
    pub skipped: BTreeMap<Name, usize>,
    /// The log's agents that only some of the compared configurations have.
    pub partly_configured: BTreeSet<Name>,
    /// What the replay had to assume.
    pub unknowns: Vec<&'static str>,
}

impl IncidentLog {
    pub fn nodes(&self) -> BTreeSet<&Name> {
        self.incidents.iter().map(|incident| &incident.node).collect()
    }

    /// The fleet as if it had long been there when the log began. Windows depend on the log's own dates.
    pub fn cluster(&self, objects: impl IntoIterator<Item = Object>, config: &Config) -> Cluster {
        let now = self.first_start() - warm_up(config);
        let long_ago = now - Duration::from_hours(24);
        let backdate = |mut object: Object| {
            match &mut object {
                Object::Node(node) => {
                    node.created = long_ago;
                    node.conditions.iter_mut().for_each(|it| (it.since, it.heartbeat) = (Some(long_ago), None));
                }
                Object::Pod(pod) => (pod.created, pod.ready_changed) = (long_ago, Some(long_ago)),
                _ => {}
            }
            object
        };
        Cluster::new(objects.into_iter().map(backdate), now)
    }

    /// A failure breaks its agent in each configuration, whichever handler reads the agent there.
    pub fn script(&self, configs: &[&Config], cluster: &Cluster) -> Result<(Script, Replay)> {
        let mut agents: BTreeMap<Option<&Name>, Vec<(&Agent, Arc<Harm>)>> = BTreeMap::new();
        for (position, agent) in configs.iter().flat_map(|config| config.agents.iter().enumerate()) {
            let harm = Arc::new(Harm::of(agent, &agent.handlers.first, Effect::default(), configs));
            for name in [Some(&agent.name)].into_iter().chain((position == 0).then_some(None)) {
                agents.entry(name).or_default().push((agent, harm.clone()));
            }
        }
        let nodes: Vec<&Node> = cluster.objects().nodes().collect();
        let is_expected = |agent: &Agent, slot: Slot| {
            agent.node_selector.matches(&nodes[slot].labels) && cluster.runs(nodes[slot], &agent.handlers.first)
        };
        let named = self.nodes();
        let mut spare: BTreeSet<Slot> = (0..nodes.len()).filter(|slot| !named.contains(&nodes[*slot].name)).collect();
        let (from, mut events) = (self.first_start(), Vec::new());
        let mut replay = Replay { from, nodes_that_fail: named.len(), ..Replay::default() };
        for incident in &self.incidents {
            let namesakes = agents.get(&incident.agent.as_ref()).map_or(&[][..], Vec::as_slice);
            let agent = namesakes.first();
            let name = replay.stand_ins.get(&incident.node).unwrap_or(&incident.node);
            let slot = match (nodes.binary_search_by_key(&name, |node| &node.name), agent) {
                (Ok(slot), _) => Some(slot),
                (Err(_), None) => None,
                (Err(_), Some((agent, _))) => {
                    let Some(slot) = spare.extract_if(.., |slot| is_expected(agent, *slot)).next() else {
                        bail!(
                            "the fleet has no node {name}, and no other node with agent {} is left to stand in for it",
                            agent.name
                        )
                    };
                    replay.stand_ins.insert(incident.node.clone(), nodes[slot].name.clone());
                    Some(slot)
                }
            };
            let expected = namesakes.iter().filter(|(agent, _)| slot.is_some_and(|slot| is_expected(agent, slot)));
            let harms: Vec<&Arc<Harm>> = expected.map(|(_, harm)| harm).collect();
            let Some(slot) = slot.filter(|_| !harms.is_empty()) else {
                let name = incident.agent.as_ref().or(agent.map(|(agent, _)| &agent.name));
                *replay.skipped.entry(name.cloned().unwrap_or_default()).or_default() += 1;
                continue;
            };
            replay.failures += 1;
            replay.partly_configured.extend(incident.agent.clone().filter(|_| harms.len() < configs.len()));
            for harm in harms {
                events.push((incident.start.since(from), Event::Broken(slot, harm.clone(), true)));
                events.extend(incident.end.map(|end| (end.since(from), Event::Broken(slot, harm.clone(), false))));
            }
        }
        let skipped = Vec::from_iter(replay.skipped.keys().map(|agent| &**agent)).join(", ");
        ensure!(
            replay.failures > 0,
            "no failure can be played, as the configuration does not expect these agents on their nodes: {skipped}"
        );
        events.sort_by_key(|(at, _)| *at);
        let duration = events.last().map_or(Duration::ZERO, |(at, _)| *at) + aftermath(configs);
        replay.unknowns = self.unknowns(configs);
        Ok((Script { duration, events, skips_idle_time: true }, replay))
    }

    fn unknowns(&self, configs: &[&Config]) -> Vec<&'static str> {
        let has_remedies =
            configs.iter().flat_map(|config| &config.agents).any(|it| it.restart.is_some() || it.repair.is_some());
        let unknowns = [
            (
                true,
                "Whether another drain, restart or repair would have ended a failure sooner: each ends when the log says.",
            ),
            (has_remedies, "Whether these restarts and repair steps would have worked: here, none does."),
            (
                true,
                "Pauses, releases, rollouts, doubtful evidence and unreachable nodes: each failure is played as a firm one.",
            ),
            (true, "Which pods ran where at the time: the fleet starts as it is given."),
            (self.assumes_utc, "The time zone, where the log names none: UTC is assumed, which matters for windows."),
        ];
        unknowns.into_iter().filter_map(|(applies, text)| applies.then_some(text)).collect()
    }
}

/// How long the replay goes on after the log's last time, so that a failure that is still open gets every action.
fn aftermath(configs: &[&Config]) -> Duration {
    let waits = |agent: &Agent| {
        let to_drain = agent.evict.iter().map(|rule| rule.after + rule.await_completion);
        let steps = agent.steps().iter().map(|step| step.timeout + agent.startup_grace);
        agent.taint.iter().map(|rule| rule.after).chain(to_drain).chain(steps).sum::<Duration>()
    };
    Duration::from_hours(1) + configs.iter().flat_map(|config| &config.agents).map(waits).max().unwrap_or_default()
}
