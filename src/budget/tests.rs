//! Budgets on a virtual clock. The test plays the API server, the watches and the webhook.

mod counting;
mod pacing;
mod reservations;
mod updates;

use std::{sync::Arc, time::Duration};

use super::{Budgets, Enforcement, admit, scale::Scales};
use crate::{model::*, pass::*};

const NAMESPACE: &str = "shop";

fn owner(kind: &str, name: &str) -> Owner {
    let api_version = if kind == "CloneSet" { "apps.kruise.io/v1alpha1" } else { "apps/v1" };
    Owner {
        api_version: api_version.into(),
        kind: kind.into(),
        name: name.into(),
        uid: format!("{kind}/{name}").into(),
    }
}

fn workload(identity: Owner, owner: Option<Owner>, replicas: usize) -> Object {
    Object::Workload(Workload { namespace: NAMESPACE.into(), identity, owner, replicas, ..Workload::default() })
}

fn pod_of(owner: Option<Owner>, name: &str) -> Pod {
    Pod {
        name: ObjectName::new(NAMESPACE, name),
        uid: format!("uid-{name}").into(),
        created: Time::from_secs(100),
        phase: PodPhase::Running,
        ready: true,
        spec: Arc::new(PodSpec { owner, ..PodSpec::default() }),
        ..Pod::default()
    }
}

fn web(index: usize) -> Pod {
    pod_of(Some(owner("ReplicaSet", "web-abc")), &format!("web-{index}"))
}

/// `web-0` with a mismatch in these containers, where `images` stands for its spec's images.
fn mismatched(images: u64, containers: &[u64]) -> Pod {
    let mismatch =
        ImageMismatch { containers: containers.to_vec(), spec_was_edited: false, grace: Duration::from_secs(30) };
    let spec = Arc::new(PodSpec { images, ..PodSpec::clone(&web(0).spec) });
    Pod { image_mismatch: Some(Arc::new(mismatch)), spec, ..web(0) }
}

fn budget(name: &str, subject: BudgetSubject, bound: BudgetBound) -> UnavailableBudget {
    UnavailableBudget {
        name: ObjectName::new(NAMESPACE, name),
        uid: name.into(),
        version: "1".into(),
        generation: 1,
        rule: Ok(BudgetRule { subject, bound, protects: PodOperation::ALL.to_vec() }),
        status: BudgetStatus::default(),
    }
}

fn everything() -> BudgetSubject {
    BudgetSubject::Selector(Selector::default())
}

fn target(kind: &str, name: &str) -> BudgetSubject {
    BudgetSubject::Target(Owner { uid: "".into(), ..owner(kind, name) })
}

fn at_most(count: i32) -> BudgetBound {
    BudgetBound::MaxUnavailable(PodAmount::Count(count))
}

#[derive(Default)]
struct World {
    fleet: Fleet,
    budgets: Budgets,
    scales: Scales,
    now: Time,
    /// What a live read finds, where that is not what the cache shows.
    live: Vec<(ObjectName, Result<Option<Pod>, Outcome>)>,
    /// The answer to a read of `/scale`; by default, that there is none.
    scale: Option<Result<Option<usize>, Outcome>>,
    refusal: Option<Outcome>,
    /// The CRD is that of an earlier release.
    drops_names: bool,
    writes: usize,
    /// How many rate-limited Events may still be published.
    allowance: usize,
    events: Vec<&'static str>,
}

impl World {
    /// Deployment `web`, under budget `main`.
    fn new(replicas: usize, ready: usize, subject: BudgetSubject, bound: BudgetBound) -> Self {
        let mut world = Self { now: Time::from_secs(1000), allowance: 100, ..Self::default() };
        world.enforce(Enforcement::Registered { namespaces: [NAMESPACE.into()].into(), never: [].into() });
        world.put(workload(owner("Deployment", "web"), None, replicas));
        world.put(workload(owner("ReplicaSet", "web-abc"), Some(owner("Deployment", "web")), replicas));
        (0..ready).for_each(|index| world.put(Object::Pod(web(index))));
        world.put(Object::UnavailableBudget(budget("main", subject, bound)));
        world.run(1);
        world
    }

    fn enforce(&mut self, enforcement: Enforcement) {
        self.budgets.set_enforcement(enforcement, &self.fleet, self.now);
    }

    fn apply(&mut self, change: Change) {
        self.budgets.observe(&change, &self.fleet, self.now);
        self.fleet.apply(change);
    }

    fn put(&mut self, object: Object) {
        self.apply(Change::Put(object));
    }

    /// Shows the pod, runs for a second, and returns how many pods are available.
    fn show(&mut self, pod: Pod) -> i32 {
        self.put(Object::Pod(pod));
        self.run(1);
        self.main().status.current_available
    }

    fn main(&self) -> &UnavailableBudget {
        self.fleet.unavailable_budget(&ObjectName::new(NAMESPACE, "main")).unwrap()
    }

    /// Desired, available and allowed.
    fn numbers(&self) -> (i32, i32, i32) {
        let status = &self.main().status;
        (status.desired_available, status.current_available, status.unavailable_allowed)
    }

    fn condition_reason(&self) -> &str {
        &self.main().status.conditions[0].reason
    }

    fn store(&mut self, name: &ObjectName, status: BudgetStatus) {
        let old = self.fleet.unavailable_budget(name).unwrap().clone();
        let version = (old.version.parse::<u32>().unwrap() + 1).to_string().into();
        self.put(Object::UnavailableBudget(UnavailableBudget { status, version, ..old }));
    }

    fn ask(&mut self, operation: PodOperation, pod: &Pod) -> Result<(), admit::Denial> {
        let status = admit::spend(self.main(), pod, operation, self.now)?;
        self.store(&self.main().name.clone(), status);
        Ok(())
    }

    fn run(&mut self, seconds: u64) {
        let end = self.now + Duration::from_secs(seconds);
        let mut first = Some(self.now);
        while let Some(next) = first.take().or_else(|| self.budgets.next_sync().filter(|next| *next <= end)) {
            self.now = self.now.max(next);
            let mut outbox = Outbox { allowance: self.allowance, ..Outbox::default() };
            self.budgets.sync(true, &self.fleet, &mut self.scales, self.now, &mut outbox);
            for request in std::mem::take(&mut outbox.requests) {
                self.answer(request, &mut outbox);
            }
            self.allowance = outbox.allowance;
            self.events.extend(outbox.notices.iter().map(|notice| notice.reason));
        }
        self.now = end;
    }

    fn answer(&mut self, request: Request, outbox: &mut Outbox) {
        match request {
            Request::WriteBudget(write) => {
                self.writes += 1;
                if self.refusal.is_none() {
                    let mut status = write.status.clone();
                    status.not_available.retain(|_| !self.drops_names);
                    self.store(&write.budget, status);
                }
                self.budgets.written(write, self.refusal.as_ref().unwrap_or(&Outcome::Done), self.now, outbox);
            }
            Request::ReadReserved(read) => {
                let cached = Ok(self.fleet.pod(&read.pod).map(|pod| Pod::clone(pod)));
                let live = self.live.iter().find(|(name, _)| *name == read.pod).map_or(cached, |it| it.1.clone());
                self.budgets.found(&read, live, self.now);
            }
            Request::ReadScale(read) => {
                self.scales.answer(&read, self.scale.clone().unwrap_or(Ok(None)), self.now);
                self.budgets.scale_read(&read, &self.fleet, self.now);
            }
            other => panic!("a recount asked for {other:?}"),
        }
    }
}
