//! What a simulation saw. Actions are taken from the cluster, and holds from the controller's report.
//!
//! This is the JSON output: add fields, and never rename one. Times are seconds from the scenario's start.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::Serialize;

use super::cluster::{Cluster, WatchEvent, repairers::Remedy};
use crate::{
    config::{Config, Pool},
    controller::{BlockedNodes, BlockedPods, Report},
    model::{
        Action, Change, Hold, Method, Name, Node, NodeWait, Object, Pod, Reason, Scope, ScopeKind, Taint, TaintTarget,
        Time,
    },
};

pub const SAMPLES: u32 = 60;

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// The configuration is a dry run, and was played as if it were live.
    pub dry_run_ignored: bool,
    /// The levels that have a `dryRun` key of their own, which is obeyed.
    pub dry_run_levels: Vec<String>,
    /// Some agent evicts only the pods that are not Ready.
    #[serde(skip)]
    pub evicts_only_unready: bool,
    /// The time at the scenario's start. It is given only if the configuration has windows.
    pub starts_at: Option<Time>,
    /// Agents whose DaemonSet or whose drivers' kind the fleet lacks, so that nothing is done for them.
    pub unknown_agents: Vec<Name>,
    pub totals: Totals,
    pub pools: Vec<PoolTotals>,
    pub timeline: Vec<Moment>,
    pub samples: Vec<Sample>,
    /// The nodes that still waited at the end.
    pub blocked_nodes: Vec<BlockedNodes>,
    pub blocked_pods: Vec<BlockedPods>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Totals {
    pub peak_failing: usize,
    pub nodes_tainted: usize,
    /// Nodes from which the controller removed at least one pod.
    pub nodes_drained: usize,
    /// These two count a node again each time.
    pub taints: usize,
    pub drains: usize,
    pub pods_evicted: usize,
    pub pods_deleted: usize,
    pub agents_restarted: usize,
    pub repair_steps: usize,
    /// Failing nodes with no repair step left.
    pub needing_person_at_end: usize,
    pub first_taint: Option<f64>,
    pub first_eviction: Option<f64>,
    /// How long the queue or any of its scopes was held.
    pub taint_held_seconds: f64,
    pub evict_held_seconds: f64,
    pub tainted_at_end: usize,
    pub unscheduled_pods_at_end: usize,
    /// For each minute, the pods that were missing, unready, or dependent on a broken agent.
    pub pod_minutes_lost: usize,
    pub jobs_failed: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolTotals {
    pub name: Name,
    pub nodes: usize,
    pub nodes_tainted: usize,
    pub nodes_drained: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Moment {
    pub at: f64,
    #[serde(flatten)]
    pub event: Happening,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "event", rename_all = "camelCase")]
pub enum Happening {
    Scenario {
        text: String,
    },
    Hold {
        action: Action,
        hold: String,
        why: String,
    },
    HoldEnds {
        action: Action,
        hold: String,
    },
    /// A cap keeps nodes waiting.
    Capped {
        action: Action,
        reason: Reason,
    },
    Taint {
        node: Name,
        key: Name,
    },
    Untaint {
        node: Name,
        key: Name,
    },
    Evict {
        node: Name,
        pod: String,
        method: Method,
    },
    Restart {
        node: Name,
    },
    RepairStep {
        node: Name,
        step: Name,
    },
}

impl Happening {
    /// The node, if this is something that the controller did to one.
    pub fn node(&self) -> Option<&Name> {
        match self {
            Self::Taint { node, .. }
            | Self::Untaint { node, .. }
            | Self::Evict { node, .. }
            | Self::Restart { node }
            | Self::RepairStep { node, .. } => Some(node),
            Self::Scenario { .. } | Self::Hold { .. } | Self::HoldEnds { .. } | Self::Capped { .. } => None,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Sample {
    pub at: f64,
    pub failing: usize,
    pub tainted: usize,
    /// Tainted nodes from which the controller has removed a pod.
    pub drained: usize,
    /// The widest hold since the sample before.
    pub taint_held: Held,
    pub evict_held: Held,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Held {
    #[default]
    No,
    Scope,
    Queue,
}

#[derive(Default)]
pub struct Recorder {
    /// A replay makes no pass when a window opens or closes, so it cannot tell how long one was closed.
    pub ignores_windows: bool,
    /// How many scopes were braked at the last call of [`Self::has_news`].
    braked: usize,
    record: Record,
    zero: Time,
    duration: Duration,
    next: Sample,
    observed: Time,
    holds: BTreeMap<(Action, String), Held>,
    caps: BTreeSet<(Action, Reason)>,
    /// The keys of our taints, on each object that has one.
    marks: BTreeMap<(Name, TaintTarget), Vec<Name>>,
    ever_tainted: BTreeSet<Name>,
    ever_drained: BTreeSet<Name>,
    drained: BTreeSet<Name>,
}

fn our_keys(taints: &[Taint]) -> Vec<Name> {
    taints.iter().filter(|taint| taint.is_ours()).map(|taint| taint.key.clone()).collect()
}

impl Recorder {
    pub fn new(cluster: &Cluster, config: &Config, zero: Time, duration: Duration) -> Self {
        let fleet = cluster.objects();
        let marks = fleet.nodes().flat_map(|node| {
            let custom = fleet.custom_node(&node.name).map_or(&[][..], |custom| &custom.taints);
            [(TaintTarget::Node, our_keys(&node.taints)), (TaintTarget::CustomNodeResource, our_keys(custom))]
                .map(|(target, keys)| ((node.name.clone(), target), keys))
        });
        let live = config.switched_on();
        let levels = || live.actions().flat_map(|action| live.levels(action));
        let dry_runs: BTreeSet<_> = levels().filter(|(_, limits)| limits.dry_run).map(|(level, _)| level).collect();
        Self {
            record: Record {
                dry_run_ignored: config.dry_run,
                dry_run_levels: dry_runs.iter().map(Scope::to_string).collect(),
                evicts_only_unready: config.agents.iter().flat_map(|it| &it.evict).any(|rule| rule.pods.only_unready),
                starts_at: levels().any(|(_, limits)| limits.windows.is_some()).then_some(zero),
                ..Record::default()
            },
            zero,
            duration,
            observed: zero,
            marks: marks.filter(|(_, keys)| !keys.is_empty()).collect(),
            ..Self::default()
        }
    }

    pub fn zero(&self) -> Time {
        self.zero
    }

    fn note(&mut self, now: Time, event: Happening) -> f64 {
        let at = now.since(self.zero).as_secs_f64();
        self.record.timeline.push(Moment { at, event });
        at
    }

    pub fn announce(&mut self, now: Time, text: &str) {
        self.note(now, Happening::Scenario { text: text.into() });
    }

    pub fn watch(&mut self, now: Time, event: &WatchEvent) {
        let WatchEvent::Changed(change @ (Change::Put(object) | Change::Delete(object))) = event else { return };
        let (node, target, taints) = match object {
            Object::Node(node) => (&node.name, TaintTarget::Node, &node.taints),
            Object::CustomNodeResource(custom) => (&custom.name, TaintTarget::CustomNodeResource, &custom.taints),
            _ => return,
        };
        let before = self.marks.remove(&(node.clone(), target)).unwrap_or_default();
        if matches!(change, Change::Put(_)) {
            let after = our_keys(taints);
            for key in before.iter().filter(|key| !after.contains(key)) {
                self.note(now, Happening::Untaint { node: node.clone(), key: key.clone() });
            }
            for key in after.iter().filter(|key| !before.contains(key)) {
                let at = self.note(now, Happening::Taint { node: node.clone(), key: key.clone() });
                self.record.totals.first_taint.get_or_insert(at);
                self.record.totals.taints += 1;
                self.ever_tainted.insert(node.clone());
            }
            if !after.is_empty() {
                self.marks.insert((node.clone(), target), after);
            }
        }
        if !TaintTarget::ALL.iter().any(|on| self.marks.contains_key(&(node.clone(), *on))) {
            self.drained.remove(node);
        }
    }

    pub fn eviction(&mut self, now: Time, pod: &Pod, method: Method) {
        let node = pod.node.clone().unwrap_or_default();
        let at = self.note(now, Happening::Evict { node: node.clone(), pod: pod.name.to_string(), method });
        let totals = &mut self.record.totals;
        totals.first_eviction.get_or_insert(at);
        *if method == Method::Evict { &mut totals.pods_evicted } else { &mut totals.pods_deleted } += 1;
        self.ever_drained.insert(node.clone());
        totals.drains += usize::from(self.drained.insert(node));
    }

    pub fn remedy(&mut self, now: Time, node: Name, remedy: Remedy) {
        let totals = &mut self.record.totals;
        let (count, event) = match remedy {
            Remedy::Restart => (&mut totals.agents_restarted, Happening::Restart { node }),
            Remedy::Step(step) => {
                (&mut totals.repair_steps, Happening::RepairStep { node, step: step.unwrap_or_default() })
            }
        };
        *count += 1;
        self.note(now, event);
    }

    /// Notes how many nodes are failing, and returns whether the brakes have changed.
    pub fn has_news(&mut self, failing: usize, braked: usize) -> bool {
        self.record.totals.peak_failing = self.record.totals.peak_failing.max(failing);
        std::mem::replace(&mut self.braked, braked) != braked
    }

    /// Records the holds and caps in the controller's report, which is `None` while the controller is down.
    pub fn observe(&mut self, now: Time, report: Option<&Report>) {
        if now < self.zero {
            return;
        }
        self.count_held_time(now);
        let holds = holds(report, self.ignores_windows);
        let ended: Vec<_> = self.holds.extract_if(.., |key, _| !holds.contains_key(key)).collect();
        for ((action, hold), _) in ended {
            self.note(now, Happening::HoldEnds { action, hold });
        }
        // The widest hold comes first, because it explains the most.
        let mut holds: Vec<_> = holds.into_iter().collect();
        holds.sort_by_key(|(_, (width, _))| std::cmp::Reverse(*width));
        for ((action, hold), (width, why)) in holds {
            if self.holds.insert((action, hold.clone()), width).is_none() {
                self.note(now, Happening::Hold { action, hold, why });
            }
        }
        self.next.taint_held = self.next.taint_held.max(self.held(Action::Taint));
        self.next.evict_held = self.next.evict_held.max(self.held(Action::Evict));
        let Some(report) = report else { return };
        let in_fleet = report.scopes.iter().filter(|one| one.scope.kind == ScopeKind::Fleet).map(|one| one.failing);
        self.next.failing = in_fleet.chain(report.agents.iter().map(|agent| agent.failing)).max().unwrap_or(0);
        self.record.totals.peak_failing = self.record.totals.peak_failing.max(self.next.failing);
        for BlockedNodes { action, reason, .. } in &report.blocked {
            if reason.is_cap() && self.caps.insert((*action, *reason)) {
                self.note(now, Happening::Capped { action: *action, reason: *reason });
            }
        }
        self.record.totals.needing_person_at_end =
            report.agents.iter().flat_map(|it| &it.repair).map(|it| it.need_person).sum();
        let unknown = report.agents.iter().filter(|agent| agent.why_unknown().is_some());
        self.record.unknown_agents = unknown.map(|agent| agent.name.clone()).collect();
        self.record.blocked_nodes.clone_from(&report.blocked);
        self.record.blocked_pods.clone_from(&report.blocked_pods);
    }

    fn held(&self, action: Action) -> Held {
        self.holds.iter().filter(|((held, _), _)| *held == action).map(|(_, width)| *width).max().unwrap_or_default()
    }

    fn count_held_time(&mut self, now: Time) {
        let passed = now.since(self.observed).as_secs_f64();
        let time_held = |action| if self.held(action) == Held::No { 0.0 } else { passed };
        let [taint, evict] = [Action::Taint, Action::Evict].map(time_held);
        self.record.totals.taint_held_seconds += taint;
        self.record.totals.evict_held_seconds += evict;
        self.observed = now;
    }

    pub fn next_sample(&self) -> Time {
        self.zero + self.duration.mul_f64((self.record.samples.len() + 1) as f64 / f64::from(SAMPLES))
    }

    /// Takes a sample, if one is due.
    pub fn sample(&mut self, now: Time) {
        if now < self.next_sample() {
            return;
        }
        let at = now.since(self.zero).as_secs_f64();
        self.record.samples.push(Sample { at, tainted: self.tainted(), drained: self.drained.len(), ..self.next });
        (self.next.taint_held, self.next.evict_held) = (self.held(Action::Taint), self.held(Action::Evict));
    }

    fn tainted(&self) -> usize {
        self.marks.keys().map(|(node, _)| node).collect::<BTreeSet<_>>().len()
    }

    /// A node that was replaced during the run is in no pool's totals.
    fn pool_totals(&self, pool: &Pool, cluster: &Cluster, config: &Config) -> PoolTotals {
        let is_member = |node: &&Node| config.pool_of(node).is_some_and(|own| own.name == pool.name);
        let members: BTreeSet<_> = cluster.objects().nodes().filter(is_member).map(|node| node.name.clone()).collect();
        PoolTotals {
            name: pool.name.clone(),
            nodes: members.len(),
            nodes_tainted: members.intersection(&self.ever_tainted).count(),
            nodes_drained: members.intersection(&self.ever_drained).count(),
        }
    }

    pub fn finish(mut self, cluster: &mut Cluster, config: &Config) -> Record {
        let pod_minutes_lost = cluster.loss.pod_minutes(self.zero + self.duration).round() as usize;
        self.record.pools = config.pools.iter().map(|pool| self.pool_totals(pool, cluster, config)).collect();
        let unscheduled =
            cluster.objects().pods().filter(|pod| pod.node.is_none() && pod.is_active() && !pod.is_placeholder());
        self.record.totals = Totals {
            nodes_tainted: self.ever_tainted.len(),
            nodes_drained: self.ever_drained.len(),
            tainted_at_end: self.tainted(),
            unscheduled_pods_at_end: unscheduled.count(),
            pod_minutes_lost,
            jobs_failed: cluster.controllers.failed_jobs,
            taint_held_seconds: self.record.totals.taint_held_seconds.round(),
            evict_held_seconds: self.record.totals.evict_held_seconds.round(),
            ..self.record.totals
        };
        self.record
    }
}

/// Each hold by its name, with its width and its cause. A brake keeps its name while it cools down.
fn holds(report: Option<&Report>, ignores_windows: bool) -> BTreeMap<(Action, String), (Held, String)> {
    let mut holds = BTreeMap::new();
    for action in
        Action::ALL.into_iter().filter(|it| it.is_basic() || report.is_some_and(|report| report.has_queue(*it)))
    {
        let Some(report) = report else {
            holds.insert((action, "Down".into()), (Held::Queue, "the controller is not running".into()));
            continue;
        };
        for scope in report.scopes.iter().filter(|scope| scope.action == action && scope.held) {
            let width = if scope.scope.kind == ScopeKind::Fleet { Held::Queue } else { Held::Scope };
            let why = format!("{} of {} failing", scope.failing, scope.total);
            holds.insert((action, scope.scope.to_string()), (width, why));
        }
        for level in report
            .levels
            .iter()
            .filter(|level| level.action == action && level.next_window.is_some() && !ignores_windows)
        {
            let width = if level.scope.kind == ScopeKind::Fleet { Held::Queue } else { Held::Scope };
            let why = Reason::from(NodeWait::OutsideWindow).meaning();
            holds.insert((action, format!("{} {}", NodeWait::OutsideWindow, level.scope.place())), (width, why.into()));
        }
        let braked = holds.contains_key(&(action, ScopeKind::Fleet.to_string()));
        for hold in &report.queue(action).holds {
            if !(braked && matches!(hold.reason, Reason::Hold(Hold::FleetDisrupted | Hold::Cooldown))) {
                holds.insert((action, hold.reason.to_string()), (Held::Queue, hold.reason.meaning().into()));
            }
        }
    }
    holds
}
