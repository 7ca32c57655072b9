//! One node in the nodes.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{AgentState, Health, Observation, Replacements, lockout, summary::Urgency};
use crate::{
    config::{Agent, Config},
    eviction::eligibility,
    health::{Memory, Verdict, probe},
    model::{
        Name, Node, NodeWait, ObjectName, Reason, Refusal, Status, Taint, TaintTarget, Time, Uid, claim,
        claim::{Claim, Maintenance},
    },
    pass::{Outbox, Pass, Subject},
};

/// A node that turns Ready within this long of its creation has not been away.
const FIRST_BOOT: Duration = Duration::from_mins(1);

/// Our taint that belongs to no agent of this node.
#[derive(Clone, Debug)]
pub struct Orphan {
    pub target: TaintTarget,
    pub taint: Taint,
    pub wedging: bool,
}

/// What a dry run would have done to the node.
#[derive(Debug, Default)]
pub struct DryRunState {
    /// Stands in for our real taints.
    pub taints: BTreeMap<TaintTarget, Vec<Taint>>,
    pub evicted: BTreeSet<Uid>,
}

/// A node that is not `Present` counts nowhere.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Presence {
    #[default]
    Present,
    Deleting,
    /// Its machine was shut down long ago.
    Parked,
}

#[derive(Debug, Default)]
pub struct NodeState {
    pub name: Name,
    pub uid: Uid,
    pub in_scope: bool,
    pub presence: Presence,
    pub cordoned: bool,
    pub claim: Option<Claim>,
    /// Since when we have seen it unreachable.
    pub unreachable_since: Option<Time>,
    /// The names of its domain scopes.
    pub domains: Vec<Name>,
    /// In the configuration's order.
    pub agents: Vec<AgentState>,
    pub orphans: Vec<Orphan>,
    pub dry_run: DryRunState,
    /// In a dry run, our taints that are really on the node. Otherwise it is empty.
    pub real_taints: Vec<Taint>,
    pub replacements: Replacements,
    /// The workloads' pods that no drain of this tainted node will take, by name.
    pub pods_left: Vec<(ObjectName, Refusal)>,

    pub(super) announced_pods_left: Option<usize>,
    /// When time alone will change what the last assessment found.
    pub(super) reassess_at: Option<Time>,
    pub(super) created: Time,
    pub(super) boot_id: Name,
    /// The last reboot that we saw.
    seen_reboot: Option<Time>,
    /// The last reboot from before this process watched the node.
    pub(super) inherited_reboot: Option<Time>,
    /// Why a failure may not drain the node.
    opt_out: Option<Refusal>,
    started: Time,
    returned_at: Option<Time>,
    /// We did not watch it return, so it may have rebooted.
    returned_unseen: bool,
}

impl NodeState {
    pub(super) fn new(node: &Node, pass: Pass<'_>) -> Self {
        // A return that we did not watch shows only as a late change to Ready.
        let ready = node.condition("Ready").filter(|ready| ready.status == Status::True);
        let returned_at = ready
            .and_then(|ready| ready.since)
            .filter(|since| node.created + FIRST_BOOT < *since && *since <= pass.now);
        Self {
            name: node.name.clone(),
            uid: node.uid.clone(),
            agents: vec![AgentState::default(); pass.config.agents.len()],
            created: node.created,
            boot_id: node.boot_id.clone(),
            started: node.created.min(pass.now),
            returned_at,
            returned_unseen: returned_at.is_some(),
            ..Self::default()
        }
    }

    pub(super) fn reconfigure(&mut self, origins: &[Option<usize>], dry_run_changed: bool) {
        let carried =
            |origin: &Option<usize>| origin.and_then(|index| self.agents.get(index)).cloned().unwrap_or_default();
        self.agents = origins.iter().map(carried).collect();
        if dry_run_changed {
            self.dry_run = DryRunState::default();
            self.agents.iter_mut().for_each(|standing| standing.draining = false);
        }
    }

    pub(super) fn assess(&mut self, node: &Node, pass: Pass<'_>) {
        let Pass { config, fleet, now } = pass;
        self.observe_node(node, config, now);
        let mut ours = Vec::new();
        for target in TaintTarget::ALL {
            let taints = self.taints(target, pass).into_iter().flatten();
            ours.extend(taints.filter(|taint| config.owns_taint(taint)).map(|taint| (target, taint)));
        }
        let mut unclaimed: Vec<_> = ours.iter().collect();
        let carried =
            TaintTarget::ALL.into_iter().filter(|_| config.dry_run).filter_map(|it| fleet.taints_of(&node.name, it));
        self.real_taints = carried.flat_map(|(_, all)| all).filter(|it| config.owns_taint(it)).cloned().collect();
        let (maintenance, maintenance_since) = Maintenance::of(node, self.claim);

        for (standing, agent) in self.agents.iter_mut().zip(&config.agents) {
            let probe = probe(&agent.handler);
            let selected = self.in_scope && agent.node_selector.matches(&node.labels);
            let is_own = |(target, taint): &&(TaintTarget, Taint)| {
                agent.taint.as_ref().is_some_and(|rule| *target == rule.target && rule.matches(taint))
            };
            let own = ours.iter().find(is_own).filter(|_| selected);
            // Our own taint shows that an earlier leader expected the agent here.
            let memory = standing.record.memory;
            let is_stamped = own.is_some_and(|(_, taint)| taint.time_added > Some(node.created));
            let memory = Memory { was_expected: memory.was_expected || is_stamped, ..memory };
            let observation = Observation {
                verdict: if selected { probe.assess(node, fleet, memory) } else { Verdict::NotExpected },
                capacity: probe.capacity(node),
                unreachable: node.is_unreachable(),
                unreachable_since: node.condition("Ready").and_then(|ready| ready.since),
                maintenance,
                maintenance_since,
                created: node.created,
                started: self.started,
                marked: own.is_some(),
                stamp: own.and_then(|(_, taint)| taint.time_added),
            };
            standing.record.observe(observation, agent, now);
            standing.marked = own.is_some() && standing.record.health != Health::NotExpected;
            unclaimed.retain(|taint| !(standing.marked && is_own(taint)));
            let last = standing.revision.take();
            let revision = probe.revision(node, fleet).or_else(|| Some(last.as_ref()?.split_once('/')?.1.into()));
            standing.revision = revision.map(|revision| format!("{}/{revision}", agent.name).into());
            standing.find_obstacle(agent, &ours, node, pass);
        }

        let orphan = |(target, taint): &(TaintTarget, Taint)| {
            let wedging = *target == TaintTarget::Node && lockout::locks_out_any_agent(taint, node, pass);
            Orphan { target: *target, taint: taint.clone(), wedging }
        };
        self.orphans = unclaimed.into_iter().map(orphan).collect();
        self.survey_pods(pass);
    }

    fn observe_node(&mut self, node: &Node, config: &Config, now: Time) {
        if node.boot_id != self.boot_id && !node.boot_id.is_empty() {
            // A first boot ID is the kubelet's first report, and no reboot.
            if !self.boot_id.is_empty() {
                (self.started, self.seen_reboot) = (now, Some(now));
            }
            self.boot_id = node.boot_id.clone();
        }
        if self.unreachable_since.is_some() && !node.is_unreachable() {
            (self.returned_at, self.returned_unseen) = (Some(now), false);
        }
        self.unreachable_since = node.is_unreachable().then(|| self.unreachable_since.unwrap_or(now));
        let parked_from = self.unreachable_since.and_then(|since| claim::parked_from(node, since));
        self.reassess_at = parked_from.filter(|from| now < *from);
        self.presence = match parked_from {
            _ if node.deleting => Presence::Deleting,
            Some(from) if from <= now => Presence::Parked,
            _ => Presence::Present,
        };
        (self.cordoned, self.claim, self.opt_out) =
            (node.unschedulable, Claim::of(node), eligibility::of_node(node).err());
        self.in_scope = !node.is_exempt() && config.node_selector.matches(&node.labels);
        let domain = |key: &Name| {
            let value = node.labels.get(key)?;
            Some(if config.failure_domains.len() == 1 { value.into() } else { format!("{key}={value}").into() })
        };
        self.domains = config.failure_domains.iter().filter_map(domain).collect();
    }

    pub(super) fn rebooted_at(&self) -> Option<Time> {
        self.seen_reboot.or(self.inherited_reboot)
    }

    /// Whether time alone has changed what the last assessment found.
    pub(super) fn is_out_of_date(&self, config: &Config, now: Time) -> bool {
        let mut agents = self.agents.iter().zip(&config.agents);
        self.reassess_at.is_some_and(|at| at <= now)
            || agents.any(|(standing, agent)| standing.record.has_outrun_grace(agent, now))
    }

    /// The taints on one of the node's objects, as a dry run would have left them.
    pub fn taints(&self, target: TaintTarget, pass: Pass<'_>) -> Option<Vec<Taint>> {
        let (_, real) = pass.fleet.taints_of(&self.name, target)?;
        let Some(pretended) = self.dry_run.taints.get(&target) else { return Some(real.to_vec()) };
        Some(real.iter().filter(|taint| !pass.config.owns_taint(taint)).chain(pretended).cloned().collect())
    }

    pub(super) fn advance(&mut self, blind: bool, pass: Pass<'_>, outbox: &mut Outbox) {
        for (standing, agent) in self.agents.iter_mut().zip(&pass.config.agents) {
            standing.record.advance(agent, blind, pass.now);
        }
        self.announce(pass.config, outbox);
        self.agents.iter_mut().for_each(|standing| standing.blocked = None);
    }

    /// Time alone may end a failure.
    pub(super) fn is_recovering(&self) -> bool {
        self.agents.iter().any(|standing| standing.record.is_failure() && standing.record.health == Health::Healthy)
    }

    pub(super) fn announce(&mut self, config: &Config, outbox: &mut Outbox) {
        let subject = || Subject::Node { name: self.name.clone(), uid: self.uid.clone() };
        for (standing, agent) in self.agents.iter_mut().zip(&config.agents) {
            standing.announce(subject, agent, outbox);
        }
        self.announce_end_of_drain(config, outbox);
    }

    /// It has a failure, a doubt or a mark of ours.
    pub fn is_troubled(&self) -> bool {
        self.has_taint() || self.agents.iter().any(|standing| !standing.record.is_well())
    }

    /// A taint of ours, real or imagined by a dry run.
    pub fn has_taint(&self) -> bool {
        !self.orphans.is_empty() || !self.real_taints.is_empty() || self.agents.iter().any(|standing| standing.marked)
    }

    /// Whether the report lists it. A parked node is listed only so that our taint on it stays in sight.
    pub fn is_reported(&self) -> bool {
        match self.presence {
            Presence::Present => self.is_troubled(),
            Presence::Parked => self.has_taint(),
            Presence::Deleting => false,
        }
    }

    pub(super) fn can_rest(&self, config: &Config) -> bool {
        self.orphans.is_empty()
            && self.reassess_at.is_none()
            && self.agents.iter().zip(&config.agents).all(|(standing, agent)| standing.can_rest(agent))
    }

    pub fn urgency(&self) -> Urgency {
        let tainted = !self.real_taints.is_empty() || self.agents.iter().any(|standing| standing.marked);
        let since = self.agents.iter().filter_map(|standing| standing.record.failing_since).min();
        (!tainted, since.unwrap_or(Time::NEVER), self.name.clone())
    }

    /// Whether the node and this agent are in a state for a new action, holds and caps aside.
    pub fn fitness(&self, standing: &AgentState, agent: &Agent, now: Time) -> Result<(), Refusal> {
        // On its return a node's pods still read unready, until its kubelet has reported them.
        let settling = agent.taint.as_ref().map_or(Duration::ZERO, |rule| rule.after).max(agent.recover_after);
        // A taint put on since then shows that an earlier leader knew of no grace.
        let may_be_starting = self.returned_unseen && standing.record.tainted_at <= self.returned_at;
        let settling = if may_be_starting { settling.max(agent.startup_grace) } else { settling };
        let is_in_grace =
            |reboot: Time| standing.record.tainted_at <= Some(reboot) && now < reboot + agent.startup_grace;
        let has_just_returned =
            self.returned_at.is_some_and(|at| now < at + settling) || self.inherited_reboot.is_some_and(is_in_grace);
        let reason: Reason = match (&standing.record.health, self.claim) {
            _ if self.presence == Presence::Deleting => NodeWait::NodeDeleting.into(),
            (_, Some(claim)) => return Err(claim.refusal()),
            _ if self.unreachable_since.is_some() => NodeWait::Unreachable.into(),
            (Health::Unknown | Health::NotExpected, _) => NodeWait::AgentUnknown.into(),
            (Health::Starting(_), _) => NodeWait::Starting.into(),
            (Health::Healthy, _) => NodeWait::Recovering.into(),
            (Health::Failing(_), _) if has_just_returned => NodeWait::JustReturned.into(),
            (Health::Failing(_), _) => return standing.obstacle.clone().map_or(Ok(()), Err),
        };
        Err(reason.into())
    }

    /// As [`Self::fitness`], with what stands in the way of a drain only.
    pub fn fitness_to_drain(&self, standing: &AgentState, agent: &Agent, now: Time) -> Result<(), Refusal> {
        self.fitness(standing, agent, now)?;
        match standing.cause().filter(|_| standing.record.doubtful) {
            Some(cause) => Err(NodeWait::DoubtfulEvidence.because(cause)),
            None => self.opt_out.clone().map_or(Ok(()), Err),
        }
    }

    pub fn subject(&self) -> Subject {
        Subject::Node { name: self.name.clone(), uid: self.uid.clone() }
    }
}
