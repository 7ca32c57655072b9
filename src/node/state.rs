//! One node, as last assessed.

use std::{sync::Arc, time::Duration};

use super::{
    agent::{AgentId, AgentState},
    dry_run::DryRunState,
    lockout,
    phase::Trigger,
    record::{Health, Observation},
    remedies::RepairState,
    replacements::Replacements,
};
use crate::{
    config::{Agent, Config},
    eviction::eligibility,
    health::{self, AgentCheck, Assessment, Look, Remembered},
    model::{
        Action, Fingerprint, Labels, Mode, Name, Node, ObjectName, Refusal, Scope, ScopeKind, Status, Taint,
        TaintTarget, Time, Uid,
        claim::{self, Claim, Maintenance},
    },
    pass::{Outbox, Pass, Subject},
};

/// A node that turns Ready within this long of its creation is booting for the first time, and not returning.
const FIRST_BOOT: Duration = Duration::from_mins(1);

/// A taint of ours that belongs to no agent of this node.
#[derive(Clone, Debug)]
pub struct Orphan {
    pub target: TaintTarget,
    pub taint: Taint,
    /// The taint keeps an agent's replacement pod off the node.
    pub blocks_agent_pod: bool,
    pub mode: Mode,
}

/// Only a node that is `Present` counts towards brakes and caps.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Presence {
    #[default]
    Present,
    Deleting,
    /// The node's machine was shut down long ago.
    Parked,
}

#[derive(Debug, Default)]
pub struct NodeState {
    pub name: Name,
    pub uid: Uid,
    /// Of the UID.
    pub(super) fingerprint: Fingerprint,
    pub in_scope: bool,
    pub presence: Presence,
    pub cordoned: bool,
    pub claim: Option<Claim>,
    /// Another tool's label or annotation that forbids a drain.
    pub opt_out: Option<Refusal>,
    /// Since when we have seen the node unreachable.
    pub unreachable_since: Option<Time>,
    pub labels: Labels,
    pub domains: Box<[Scope]>,
    pub pool: Option<Name>,
    /// The pool in which the node's open failures began. Its limits go on applying, so a new label gets round none of them.
    pub failed_in: Option<Name>,
    /// One for each configured agent, whether or not it is expected on this node.
    pub agents: Vec<AgentState>,
    pub orphans: Vec<Orphan>,
    /// Present only if some action is a dry run on this node.
    pub dry_run: Option<DryRunState>,
    pub replacements: Replacements,
    pub repair: RepairState,
    /// The workloads' pods that no drain of this tainted node will take, by name.
    pub pods_left: Vec<(ObjectName, Refusal)>,

    pub(super) announced_pods_left: Option<usize>,
    /// When the node becomes parked or a pod's opt-out ends. No watch tells of either.
    pub reassess_at: Option<Time>,
    pub(super) created: Time,
    pub(super) boot_id: Name,
    /// The last reboot that this process saw.
    seen_reboot: Option<Time>,
    /// The last reboot from before this process watched the node.
    pub(super) inherited_reboot: Option<Time>,
    /// The node's creation or last reboot, from which the startup grace runs.
    started: Time,
    /// When the node last became reachable again.
    returned_at: Option<Time>,
    /// This process did not see that return, so the node may have rebooted meanwhile.
    returned_unseen: bool,
}

impl NodeState {
    pub(super) fn new(node: &Node, agents: &[Arc<Agent>], now: Time) -> Self {
        // A return that we did not watch shows only as a late change to Ready.
        let ready = node.condition("Ready").filter(|ready| ready.status == Status::True);
        let returned_at =
            ready.and_then(|ready| ready.since).filter(|since| node.created + FIRST_BOOT < *since && *since <= now);
        Self {
            name: node.name.clone(),
            uid: node.uid.clone(),
            fingerprint: Fingerprint::of_uid(&node.uid),
            agents: agents.iter().map(AgentState::new).collect(),
            created: node.created,
            boot_id: node.boot_id.clone(),
            started: node.created.min(now),
            returned_at,
            returned_unseen: returned_at.is_some(),
            ..Self::default()
        }
    }

    pub fn agent(&self, id: &AgentId) -> Option<&AgentState> {
        self.agents.iter().find(|agent| agent.id() == id)
    }

    pub fn agent_mut(&mut self, id: &AgentId) -> Option<&mut AgentState> {
        self.agents.iter_mut().find(|agent| agent.id() == id)
    }

    /// Runs every agent's handler, and brings all that follows from the node and its pods up to date.
    pub(super) fn assess(&mut self, node: &Node, pass: Pass<'_>) {
        let Pass { config, fleet, now } = pass;
        self.observe_node(node, config, now);
        let on = |target| Some(fleet.taints_of(&node.name, target)?.1.iter().map(move |it| (target, it.clone())));
        let all = TaintTarget::ALL.into_iter().filter_map(on).flatten();
        let real: Vec<_> = all.filter(|(_, taint)| config.owns_taint(taint)).collect();
        self.observe_modes(&real, config, now);
        let ours = self.dry_run.as_ref().map_or_else(|| real.clone(), |dry_run| dry_run.overlay(&real));
        let mut orphans: Vec<_> = ours.iter().collect();
        self.repair.observe(node);
        let (maintenance, maintenance_since) = match self.repair.current() {
            Some(current) if self.repair.may_be_disturbed() => (Maintenance::Claimed, Some(current.began)),
            _ => Maintenance::of(node, self.claim),
        };

        for state in &mut self.agents {
            let agent = &*state.config.clone();
            let (check, selected) = (AgentCheck(agent), config.selects(agent, node));
            let is_own = |(target, taint): &&(TaintTarget, Taint)| {
                agent.taint.as_ref().is_some_and(|rule| *target == rule.target && rule.matches(taint))
            };
            let own = ours.iter().find(is_own).filter(|_| selected).map(|(_, taint)| taint);
            let time_added = own.and_then(|taint| taint.time_added);
            // A taint that was added after the node's creation shows that an earlier leader expected the agent here.
            let was_expected = state.record.remembered.was_expected || time_added > Some(node.created);
            let remembered = check.remember(node, now, Remembered { was_expected, ..state.record.remembered });
            let look = Look { node, fleet, now, remembered };
            let observation = Observation {
                assessment: if selected { check.assess(look) } else { Assessment::NotExpected },
                remembered,
                unreachable: node.is_unreachable(),
                unreachable_since: node.condition("Ready").and_then(|ready| ready.since),
                maintenance,
                maintenance_since,
                created: node.created,
                started: self.started,
                has_taint: own.is_some(),
                time_added,
            };
            state.record.observe(observation, agent, now);
            self.reassess_at = self.reassess_at.into_iter().chain(state.record.next_change(now)).min();
            orphans.retain(|taint| !(state.record.has_taint && is_own(taint)));

            let last = state.revision.take();
            let hash = health::check_for(&agent.handlers.first)
                .revision(node, fleet)
                .or_else(|| Some(last.as_ref()?.as_revision()?.1.into()));
            state.revision = hash.map(|hash| Scope::new(ScopeKind::Revision, format!("{}/{hash}", agent.name)));
            // A simulated taint keeps no pod off the node, so it must not stand in the way of a live agent.
            let ours = if state.mode(Action::Taint).is_dry_run() { &ours } else { &real };
            state.obstacle = (!state.record.is_well()).then(|| lockout::obstacle(agent, ours, node, pass)).flatten();
        }

        let orphan = |(target, taint): &(TaintTarget, Taint)| {
            let blocks_agent_pod = *target == TaintTarget::Node && lockout::locks_out_any_agent(taint, node, pass);
            let mode = config.taint_mode(&taint.key, self.pool.as_ref());
            Orphan { target: *target, taint: taint.clone(), blocks_agent_pod, mode }
        };
        self.orphans = orphans.into_iter().map(orphan).collect();
        self.failed_in.take_if(|pool| config.pool(pool).is_none());
        self.note_pool_of_failure();
        self.observe_remedies(node, now);
        self.observe_pods(pass);
        self.agents.iter_mut().for_each(|agent| agent.step(Trigger::Observed, now));
    }

    fn observe_modes(&mut self, real_taints: &[(TaintTarget, Taint)], config: &Config, now: Time) {
        let pool = self.pool.as_ref();
        let pools = [pool, self.failed_in.as_ref()];
        self.agents.iter_mut().for_each(|agent| agent.configure(config, pools, now));
        // A dry run of repairs alone pretends nothing about the node, so it needs no state.
        let modes = self.agents.iter().map(|agent| agent.mode(Action::Evict));
        let has_dry_run = modes.chain([config.mode(Action::Evict, pool, None)]).any(Mode::is_dry_run);
        self.dry_run = has_dry_run.then(|| self.dry_run.take().unwrap_or_default());
        let mode_of = |taint: &Taint| config.taint_mode(&taint.key, pool).max(config.taint_mode(&taint.key, pools[1]));
        self.dry_run.iter_mut().for_each(|dry_run| dry_run.observe(real_taints, mode_of));
    }

    fn note_pool_of_failure(&mut self) {
        if self.former_pool().is_some() && !self.is_failing() {
            // The former pool may have made the node's actions a dry run.
            self.reassess_at = Some(Time::ALWAYS);
        }
        self.failed_in = self.failed_in.take().or_else(|| self.pool.clone()).filter(|_| self.is_failing());
    }

    fn observe_node(&mut self, node: &Node, config: &Config, now: Time) {
        if node.boot_id != self.boot_id && !node.boot_id.is_empty() {
            // The first boot ID comes with the kubelet's first report, so it does not mean a reboot.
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
        self.cordoned = node.unschedulable;
        self.claim = Claim::of(node);
        self.opt_out = eligibility::of_node(node).err();
        self.in_scope = config.check_scope(node).is_ok();
        let domain = |key: &Name| {
            let value = node.labels.get(key)?;
            let name =
                if config.failure_domains.len() == 1 { Name::from(value) } else { format!("{key}={value}").into() };
            Some(Scope::new(ScopeKind::Domain, name))
        };
        self.domains = config.failure_domains.iter().filter_map(domain).collect();
        self.pool = config.pool_of(node).map(|pool| pool.name.clone());
        self.labels = node.labels.clone();
    }

    /// Lets time pass at the start of a pass. `was_stale` means that a watch may have missed something.
    pub(super) fn advance(&mut self, was_stale: bool, now: Time, outbox: &mut Outbox) {
        for agent in &mut self.agents {
            agent.record.advance(&agent.config, was_stale, now);
            agent.step(Trigger::Observed, now);
        }
        self.note_pool_of_failure();
        self.announce(now, outbox);
        self.clear_blocked();
    }

    /// Forgets why actions were blocked, so that the queues work it out again.
    pub fn clear_blocked(&mut self) {
        self.agents.iter_mut().for_each(|agent| agent.blocked = None);
    }

    /// When a pass must next visit the node, if neither the node nor the holds change.
    pub(super) fn deadline(&self) -> Option<Time> {
        let for_marks = (!self.orphans.is_empty() || self.repair.has_marks()).then_some(Time::ALWAYS);
        self.agents.iter().filter_map(AgentState::deadline).chain(self.reassess_at).chain(for_marks).min()
    }

    /// Whether time alone has changed what the last assessment found.
    pub(super) fn is_out_of_date(&self, now: Time) -> bool {
        let grace_is_over = |agent: &AgentState| {
            matches!(agent.record.health, Health::Starting(_)) && agent.record.grace_ends(&agent.config) <= Some(now)
        };
        self.reassess_at.is_some_and(|at| at <= now) || self.agents.iter().any(grace_is_over)
    }

    pub(super) fn rebooted_at(&self) -> Option<Time> {
        self.seen_reboot.or(self.inherited_reboot)
    }

    /// Whether the agent still gets time to report. After a node returns, its pods read unready until its kubelet
    /// has caught up.
    pub fn has_just_returned(&self, agent: &AgentState, now: Time) -> bool {
        let (config, tainted_at) = (&agent.config, agent.record.tainted_at);
        let wait = config.taint.as_ref().map_or(Duration::ZERO, |rule| rule.after).max(config.recover_after);
        // A taint that was added after the return or the reboot shows that an earlier leader gave no more grace.
        let may_be_starting = self.returned_unseen && tainted_at <= self.returned_at;
        let wait = if may_be_starting { wait.max(config.startup_grace) } else { wait };
        let is_in_grace = |reboot: Time| tainted_at <= Some(reboot) && now < reboot + config.startup_grace;
        self.returned_at.is_some_and(|at| now < at + wait) || self.inherited_reboot.is_some_and(is_in_grace)
    }

    /// The node's pool, and any other in which its failure began.
    pub fn pool_names(&self) -> impl Iterator<Item = &Name> + Clone {
        self.pool.iter().chain(self.former_pool())
    }

    fn former_pool(&self) -> Option<&Name> {
        self.failed_in.as_ref().filter(|_| self.failed_in != self.pool)
    }

    pub fn pools(&self) -> impl Iterator<Item = Scope> {
        self.pool_names().map(Scope::pool)
    }

    /// The scopes within the fleet that this node is in for this agent. `cordoned` adds those of the cordoned nodes.
    pub fn scopes(&self, agent: &AgentState, cordoned: bool) -> impl Iterator<Item = Scope> {
        let cordoned = cordoned.then(|| [Scope::cordoned(None), Scope::cordoned(Some(agent.id()))]);
        let own = [Scope::agent(agent.id())].into_iter().chain(self.pools());
        own.chain(self.domains.iter().cloned()).chain(agent.revision.clone()).chain(cordoned.into_iter().flatten())
    }

    /// The levels whose limits this agent's actions must pass here.
    pub fn levels(&self, agent: &AgentId) -> impl Iterator<Item = Scope> + Clone + use<> {
        Scope::levels(self.pool.as_ref(), agent).chain(self.former_pool().map(Scope::pool))
    }

    pub fn is_failing(&self) -> bool {
        self.agents.iter().any(|agent| agent.record.is_failure())
    }

    /// Our taints that are really on the node, though their action is a dry run.
    pub fn real_taints(&self) -> &[Taint] {
        self.dry_run.as_ref().map_or(&[], |dry_run| &dry_run.real_taints)
    }

    /// Whether the node has a taint of ours, real or simulated.
    pub fn has_taint(&self) -> bool {
        !self.orphans.is_empty() || !self.real_taints().is_empty() || self.agents.iter().any(|it| it.record.has_taint)
    }

    /// Whether the node has a mark of ours, or an agent that is not known to be well.
    pub fn is_troubled(&self) -> bool {
        self.has_taint() || self.repair.has_marks() || self.agents.iter().any(|agent| !agent.record.is_well())
    }

    /// Whether the report lists the node. A parked node is listed only so that our taint on it stays in sight.
    pub fn is_reported(&self) -> bool {
        match self.presence {
            Presence::Present => self.is_troubled(),
            Presence::Parked => self.has_taint(),
            Presence::Deleting => self.repair.current().is_some(),
        }
    }

    pub fn subject(&self) -> Subject {
        Subject::Node { name: self.name.clone(), uid: self.uid.clone() }
    }
}
