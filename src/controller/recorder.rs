//! Publishes changes in the holds, in the operators' controls and in the waiting pods, and limits the rate of notices about single objects.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crate::{
    config::Agent,
    eviction::PodStatuses,
    health::why_unknown,
    model::{Hold, JobReason, Name, NodeWait, Reason, Refusal, Time, Uid, inert},
    pass::{Notice, Outbox, Pass, Subject},
    policy::Holds,
    state::{Pause, Release, Reset},
};

/// [`Outbox::notify_limited`] accepts this many notices at once, and then one a second.
const BURST: usize = 100;
const SUMMARY_PERIOD: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct EventRecorder {
    holds: Vec<Reason>,
    pauses: Vec<Pause>,
    releases: Vec<Release>,
    unknown_agents: BTreeSet<Name>,
    /// What each waiting pod was last said to wait for.
    pods: BTreeMap<Uid, Reason>,
    refilled_at: Time,
    summarised_at: Time,
}

fn about_controller(warning: bool, reason: &'static str, message: String) -> Notice {
    Notice { subject: Subject::Controller, warning, reason, message }
}

pub fn announce_resets(resets: &[&Reset], outbox: &mut Outbox) {
    for Reset { target, by, .. } in resets {
        let author = by.as_ref().map(|user| format!(" by {user}")).unwrap_or_default();
        outbox.notices.push(about_controller(false, "Reset", inert(format_args!("{target} is reset{author}"))));
    }
}

impl EventRecorder {
    pub fn refill(&mut self, now: Time, outbox: &mut Outbox) {
        let seconds = now.whole_seconds().since(self.refilled_at).as_secs();
        self.refilled_at = now.whole_seconds();
        outbox.allowance = outbox.allowance.saturating_add(usize::try_from(seconds).unwrap_or(BURST)).min(BURST);
        if outbox.withheld > 0 && now >= self.summarised_at + SUMMARY_PERIOD {
            self.summarised_at = now;
            let count = std::mem::take(&mut outbox.withheld);
            let message = format!(
                "{count} notices about single nodes, pods and budgets were left out; `fleetwarden status` has the totals"
            );
            outbox.notices.push(about_controller(false, "NoticesWithheld", message));
        }
    }

    pub fn announce(&mut self, holds: &Holds, pods: &PodStatuses, pass: Pass<'_>, outbox: &mut Outbox) {
        self.announce_holds(&holds.all, outbox);
        self.announce_controls(holds, outbox);
        self.announce_unknown_agents(pass, outbox);
        self.announce_pods(pods, outbox);
    }

    fn announce_holds(&mut self, holds: &[Refusal], outbox: &mut Outbox) {
        let reasons: Vec<_> = holds.iter().map(|hold| hold.reason).collect();
        for hold in holds.iter().filter(|hold| !self.holds.contains(&hold.reason)) {
            let warning = !hold.is(Hold::Cooldown);
            outbox.notices.push(about_controller(warning, hold.reason.into(), format!("everything is held: {hold}")));
        }
        for ended in self.holds.iter().filter(|reason| !reasons.contains(reason) && **reason != Hold::NotLeader.into())
        {
            outbox.notices.push(about_controller(false, "HoldEnded", format!("the hold for {ended} has ended")));
        }
        self.holds = reasons;
    }

    /// Each pause and release is published with its reason and its author.
    fn announce_controls(&mut self, Holds { pauses, releases, .. }: &Holds, outbox: &mut Outbox) {
        let mut notify = |warning, reason, message: String| {
            outbox.notices.push(about_controller(warning, reason, inert(message)));
        };
        for pause in pauses.iter().filter(|pause| !self.pauses.contains(pause)) {
            let held = pause.action.map_or("everything".into(), |action| format!("the {action} queue"));
            notify(true, Hold::Paused.into(), format!("{held} is held: the controller is paused ({pause})"));
        }
        for pause in self.pauses.iter().filter(|pause| !pauses.contains(pause)) {
            notify(false, "HoldEnded", format!("the hold for Paused has ended ({pause})"));
        }
        for release in releases.iter().filter(|release| !self.releases.contains(release)) {
            notify(true, "Released", format!("a release overrides the brake ({release})"));
        }
        for release in self.releases.iter().filter(|release| !releases.contains(release)) {
            notify(false, "ReleaseEnded", format!("a release has ended ({release})"));
        }
        self.pauses.clone_from(pauses);
        self.releases.clone_from(releases);
    }

    fn announce_unknown_agents(&mut self, pass: Pass<'_>, outbox: &mut Outbox) {
        let missing = |agent: &Agent| Some((agent.name.clone(), why_unknown(agent, pass.fleet)?));
        let missing: BTreeMap<_, _> = pass.config.agents.iter().filter_map(missing).collect();
        for (agent, why) in missing.iter().filter(|(agent, _)| !self.unknown_agents.contains(*agent)) {
            let message = format!("{why}, so nothing is done for agent {agent} and its taints stay");
            outbox.notices.push(about_controller(true, NodeWait::AgentUnknown.into(), message));
        }
        self.unknown_agents = missing.into_keys().collect();
    }

    fn announce_pods(&mut self, pods: &PodStatuses, outbox: &mut Outbox) {
        self.pods.retain(|uid, _| pods.get(uid).is_some());
        for (pod, state) in pods.iter().filter(|(_, state)| is_news(state.reason)) {
            if self.pods.insert(pod.uid.clone(), state.reason) != Some(state.reason) {
                let subject = Subject::from(&**pod);
                let message = || format!("the pod should leave its node, but {state}");
                outbox.notify_limited(|| Notice {
                    subject,
                    warning: true,
                    reason: state.reason.into(),
                    message: message(),
                });
            }
        }
    }
}

/// Taking turns is how a drain works; anything else that keeps a pod back is worth an Event.
fn is_news(reason: Reason) -> bool {
    let is_expected =
        matches!(reason, Reason::Hold(_) | Reason::JobReason(JobReason::Recording | JobReason::JobPaused));
    !(is_expected || reason.is_progress() || reason.is_routine_wait())
}
