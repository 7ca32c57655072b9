//! The Events on a node that tell of its agents' failures, of what blocks an action, and of the end of a drain.

use std::mem;

use super::{
    agent::{AgentState, Announced},
    phase::Phase,
    record::Health,
    state::NodeState,
};
use crate::{
    history::Failure,
    model::{Action, Hold, Ineligible, Mode, Name, NodeWait, Refusal, RepairWait, Time},
    pass::{Notice, Outbox, Subject},
};

impl NodeState {
    /// Publishes what has changed since the last call.
    pub(super) fn announce(&mut self, now: Time, outbox: &mut Outbox) {
        self.agents.iter_mut().for_each(|agent| agent.record_failure(&self.name, now, outbox));
        let subject = || Subject::Node { name: self.name.clone(), uid: self.uid.clone() };
        self.agents.iter_mut().for_each(|agent| agent.announce(subject, outbox));
        self.announce_end_of_drain(outbox);
    }

    /// Says how a drain has ended, and again whenever the number of pods that are left changes.
    fn announce_end_of_drain(&mut self, outbox: &mut Outbox) {
        let left = self.has_finished_draining().then_some(self.pods_left.len());
        if mem::replace(&mut self.announced_pods_left, left) == left {
            return;
        }
        // A pod that keeps coming back is named first, because no other Event tells of that loop.
        let named = self.pods_left.iter().min_by_key(|(_, why)| !why.is(Ineligible::ReplacementReturned));
        let is_real = |agent: &AgentState| agent.phase().is_drain_due() && agent.mode(Action::Evict) == Mode::Live;
        let (warning, reason, message) = match (left, named) {
            (Some(count), Some((pod, why))) => {
                let pods = if count == 1 { "pod" } else { "pods" };
                (true, "PodsLeft", format!("{count} {pods} left on the node; {pod} stays ({}), as {why}", why.reason))
            }
            (Some(_), None) if self.agents.iter().any(is_real) => {
                (false, "Drained", "no pod that should move is left".into())
            }
            _ => return,
        };
        outbox.notify_or_record(Notice { subject: self.subject(), warning, reason, message });
    }
}

impl AgentState {
    /// Unlike the Events, the history gets every failure, however short and however many there are.
    fn record_failure(&mut self, node: &Name, now: Time, outbox: &mut Outbox) {
        let record = &self.record;
        if mem::replace(&mut self.is_recorded, record.is_failure()) != record.is_failure() {
            outbox.failures.push(Failure {
                start: record.failing_since.unwrap_or(now),
                node: node.clone(),
                agent: self.id().clone(),
                end: (!record.is_failure()).then(|| record.healthy_since.unwrap_or(now)),
                end_is_bound: false,
                cause: record.first_cause.clone().unwrap_or_else(|| "the node has its taint".into()),
            });
        }
    }

    fn announce(&mut self, subject: impl Fn() -> Subject, outbox: &mut Outbox) {
        let mut notify = |warning, reason, message: &dyn Fn() -> String| {
            outbox.notify_limited(|| Notice { subject: subject(), warning, reason, message: message() });
        };
        let name = &self.config.name;
        match &self.record.health {
            Health::Failing(cause) if !self.announced.failure => {
                notify(true, "AgentFailing", &|| format!("agent {name} is failing: {cause}"));
                self.announced.failure = true;
            }
            health if self.announced.failure && !self.record.is_failure() => {
                if *health == Health::Healthy {
                    notify(false, "AgentRecovered", &|| format!("agent {name} has recovered"));
                }
                (self.announced, self.blocked) = (Announced::default(), None);
            }
            _ => {}
        }
        // Waiting in the queue is normal, and so are the short healthy spells of an agent that flaps.
        let is_routine = |why: &Refusal| {
            why.is(NodeWait::RateLimited)
                || why.is(RepairWait::PodsTerminating)
                || why.is(NodeWait::Recovering)
                || why.is(Hold::NotLeader)
        };
        if let Some((action, why)) = self.blocked.as_ref().filter(|(_, why)| !is_routine(why))
            && self.announced.blocked.replace(why.reason) != Some(why.reason)
        {
            notify(true, why.reason.name(), &|| format!("will not {action} for agent {name} now: {why}"));
        }
        let needs_person = self.phase() == Phase::NeedsPerson;
        if needs_person && !mem::replace(&mut self.announced.needs_person, true) {
            let message = format!("agent {name} is still failing, and no repair step is left");
            outbox.notify_or_record(Notice { subject: subject(), warning: true, reason: "NeedsPerson", message });
        }
        self.announced.needs_person &= needs_person || self.remedies.next_step.is_none();
    }
}
