//! Checks every request that the controller sends, and every write that lands, against docs/promises.md.
//!
//! The checker knows the cluster's true state and what each replica has observed. To stay independent, it calls none
//! of the core's decisions and reads neither the report nor the ledger. Where the design leaves the controller a
//! choice, the checker takes the lenient bound, so a violation is never a matter of interpretation.

mod benefit;
mod budgets;
mod evictions;
mod facts;
mod holds;
mod jobs;
mod kubernetes;
mod levels;
mod limits;
mod observed;
mod pace;
mod reached;
mod repairs;
mod taints;
mod windows;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
    time::Duration,
};

use self::{budgets::Countable, pace::Start, repairs::Applied};
pub use self::{
    facts::{is_healthy, is_locked_out, marks_on, may_move, our_taints, taints_on, would_lock_out},
    observed::{LiveRead, Observed},
    reached::Reached,
};
use crate::{
    config::Config,
    controller::Input,
    model::{Action, Change, Fleet, Labels, Name, Object, Pod, Scope, Time, Uid},
    pass::{PlaceholderOp, RepairOp, Request},
    sim::EPOCH,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Violation {
    /// The promise's number in docs/promises.md.
    pub promise: u8,
    pub at: Time,
    pub what: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { promise, at, what } = self;
        write!(f, "promise {promise} is broken at {:.3} s: {what}", at.since(EPOCH).as_secs_f64())
    }
}

/// Returns a [`Violation`] of a promise unless the condition holds.
macro_rules! promise {
    ($promise:expr, $now:expr, $kept:expr, $($what:tt)+) => {{
        let kept: bool = $kept;
        if !kept {
            return Err($crate::tests::checker::Violation { promise: $promise, at: $now, what: format!($($what)+) });
        }
    }};
}
pub(super) use promise;

/// The checker outlives the replicas, because every promise must hold across restarts.
#[derive(Default)]
pub struct Checker {
    /// Each configuration with the time that it came into force.
    configs: Vec<(Time, Arc<Config>)>,
    /// When a leader last observed each scope in disruption.
    disrupted: BTreeMap<(Action, Scope), Time>,
    /// When a leader last knew of a release of single nodes, which keeps a queue running under the fleet's brake.
    nodes_released: BTreeMap<Action, Time>,
    /// All the labels that each node has had, since a failure or a drain goes on counting in an earlier pool.
    labels: BTreeMap<Name, Vec<Labels>>,
    most_nodes: usize,
    /// In the order of [`Action::ALL`].
    starts: [Vec<Start>; 4],
    /// The nodes whose taint was requested and has not landed. A retry for them needs no token.
    unlanded: BTreeSet<Name>,
    /// The version that the last taint for each node was conditional on. Only one write can replace it.
    tainted_versions: BTreeMap<Name, (Name, Time)>,

    /// The nodes that have lost a pod under their present taints.
    draining: BTreeSet<Name>,
    victims: Vec<Pod>,
    /// When each workload last lost a pod.
    last_loss: BTreeMap<Uid, Time>,
    refused_evictions: BTreeSet<Uid>,
    /// By node and owner: when a drain first took one of its pods there, and the pods that the node had then.
    evicted_owners: BTreeMap<(Name, Uid), (Time, BTreeSet<Uid>)>,

    /// The restarts and steps that have taken effect, during failures that have not ended.
    applied: Vec<Applied>,

    /// Present while the API server calls the budgets' webhook.
    countable: Option<Countable>,
    pub reached: BTreeSet<Reached>,
}

impl Checker {
    pub fn new(config: Arc<Config>, now: Time) -> Self {
        Self { configs: vec![(now, config)], ..Self::default() }
    }

    pub fn configure(&mut self, config: Arc<Config>, now: Time) {
        self.configs.push((now, config));
        self.disrupted.clear();
    }

    pub fn observe(&mut self, input: &Input) {
        if let Input::Watched(Change::Put(Object::Node(node))) = input {
            let known = self.labels.entry(node.name.clone()).or_default();
            known.extend((!known.contains(&node.labels)).then(|| node.labels.clone()));
        }
    }

    pub fn forget_ledger(&mut self) {
        self.starts[Action::Evict as usize].clear();
        self.starts[Action::Repair as usize].clear();
        self.victims.clear();
        self.last_loss.clear();
        self.refused_evictions.clear();
        self.evicted_owners.clear();
    }

    fn config(&self) -> Arc<Config> {
        self.configs[self.configs.len() - 1].1.clone()
    }

    /// Every configuration that has been in force since then.
    fn configs_since(&self, since: Time) -> impl Iterator<Item = &Config> {
        let first = self.configs.iter().rposition(|(from, _)| *from < since).unwrap_or(0);
        self.configs[first..].iter().map(|(_, config)| &**config)
    }

    /// Checks the requests that one pass of one replica sends.
    pub fn sent(
        &mut self,
        observed: &mut Observed,
        requests: &[Request],
        truth: &Fleet,
        now: Time,
    ) -> Result<(), Violation> {
        let config = self.config();
        observed.update(&config, &self.labels, now);
        self.most_nodes = self.most_nodes.max(observed.nodes.len());
        self.note_holds(observed, now);
        self.forget_ended_failures(observed);
        for request in requests {
            let writes = match request {
                Request::Repair(it) => !matches!(it.op, RepairOp::Recheck(_) | RepairOp::Read(_) | RepairOp::Probe(_)),
                Request::WritePlaceholder(it) => matches!(it.op, PlaceholderOp::Create(_)),
                _ => matches!(request, Request::SetTaints(_) | Request::RemovePod(_)),
            };
            promise!(1, now, !(writes && config.dry_run), "a dry run sent {request:?}");
            promise!(1, now, !writes || observed.leads(now), "a replica that may not lead sent {request:?}");
            match request {
                Request::SetTaints(write) => self.check_taints(observed, write, truth, now)?,
                Request::Repair(request) => self.check_repair(observed, request, truth, now)?,
                Request::RemovePod(removal) => {
                    self.check_removal(observed, removal, now)?;
                    self.check_availability(observed, removal, now)?;
                    self.check_unenforced_budgets(observed, removal, now)?;
                    self.check_benefit(observed, removal, now)?;
                    observed.unanswered.insert(removal.uid.clone());
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// Kubernetes' timestamps drop the fraction.
const ROUNDING: Duration = Duration::from_secs(1);
