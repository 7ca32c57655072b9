//! What has become of each pod of a drain.

use std::{collections::HashMap, sync::Arc, time::Duration};

use serde::Serialize;

use crate::{
    cli::{Advice, Cell, Page, bad, count, good, span, warn, word},
    cluster::crd::job::PodMigrationJobStatus,
    model::{Ineligible, JobPhase, JobReason, ObjectName, Pod, PodProgress, Reason, Refusal},
};

#[derive(Debug, Serialize)]
pub struct Drain {
    pub node: String,
    pub ending: Ending,
    pub pods: Vec<Row>,
    pub warnings: Vec<String>,
    /// The label selector of jobs that could not be deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unwithdrawn: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Ending {
    Finished,
    TimedOut,
    Interrupted,
    DryRun,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "lowercase")]
pub enum State {
    /// The pod is a DaemonSet or mirror pod, or has finished.
    Skipped,
    /// The pod may not be moved, so the node cannot be emptied.
    Stays,
    Waiting,
    Leaving,
    Moved,
    Failed,
    #[strum(serialize = "would move")]
    WouldMove,
    #[strum(serialize = "would wait")]
    WouldWait,
}

#[derive(Debug, Serialize)]
pub struct Row {
    #[serde(rename = "pod")]
    pub name: ObjectName,
    result: State,
    reason: String,
    message: String,
    #[serde(skip)]
    pub pod: Arc<Pod>,
    /// An unfinished job may exist for the pod.
    #[serde(skip)]
    pub may_have_job: bool,
    /// Somebody else is deleting the pod, so the drain only waits for it to go.
    #[serde(skip)]
    awaited: bool,
}

impl Row {
    pub fn new(pod: &Arc<Pod>, result: State, why: Option<&Refusal>) -> Self {
        let (reason, message) = why.map(|why| (why.reason.to_string(), why.to_string())).unwrap_or_default();
        Self { name: pod.name.clone(), result, reason, message, pod: pod.clone(), may_have_job: false, awaited: false }
    }

    pub fn staying(pod: &Arc<Pod>, why: &Refusal) -> Self {
        let is_expected = matches!(
            why.reason,
            Reason::Ineligible(Ineligible::DaemonSetPod | Ineligible::MirrorPod | Ineligible::Finished)
        );
        Self::new(pod, if is_expected { State::Skipped } else { State::Stays }, Some(why))
    }

    /// A pod that may not be moved does not block the drain if it is being deleted anyway.
    pub fn unless_terminating(mut self, dry_run: bool) -> Self {
        if self.stays() && self.pod.deletion.is_some() {
            if dry_run {
                return Self::new(&self.pod, State::WouldWait, Some(&PodProgress::Terminating.into()));
            }
            self.await_deletion();
        }
        self
    }

    pub fn await_deletion(&mut self) {
        *self = Self { awaited: true, ..Self::new(&self.pod, State::Waiting, None) };
    }

    pub fn stays(&self) -> bool {
        self.result == State::Stays
    }

    pub fn follows_job(&self) -> bool {
        self.is_open() && !self.awaited
    }

    pub fn is_open(&self) -> bool {
        matches!(self.result, State::Waiting | State::Leaving)
    }

    fn is_failure(&self) -> bool {
        self.is_open() || matches!(self.result, State::Stays | State::Failed)
    }

    pub fn set(&mut self, result: State, reason: impl ToString, message: impl ToString) {
        (self.result, self.reason, self.message) = (result, reason.to_string(), message.to_string());
    }

    fn follow(&mut self, status: Option<&PodMigrationJobStatus>) {
        let Some(status) = status else {
            return self.set(State::Failed, "JobDeleted", "somebody deleted its PodMigrationJob");
        };
        self.may_have_job = !status.phase.is_finished();
        self.result = match status.phase {
            JobPhase::Pending if status.reason == PodProgress::InFlight.to_string() => State::Leaving,
            JobPhase::Pending => State::Waiting,
            JobPhase::Running => State::Leaving,
            JobPhase::Succeeded => return *self = Self::new(&self.pod, State::Moved, None),
            // The UID came from the node's own list, so the pod was replaced before the controller saw it.
            JobPhase::Failed if status.reason == JobReason::PodNotFound.to_string() => {
                return *self = Self::new(&self.pod, State::Moved, None);
            }
            JobPhase::Failed => State::Failed,
        };
        (self.reason, self.message) = (status.reason.clone(), status.message.clone());
    }

    fn cells(&self) -> [Cell; 3] {
        let result = match self.result {
            State::Moved | State::WouldMove => good(self.result),
            State::Stays | State::Failed => bad(self.result),
            State::Waiting | State::WouldWait => warn(self.result),
            State::Skipped | State::Leaving => self.result.into(),
        };
        let why = if self.reason.is_empty() { String::new() } else { format!("{}: {}", self.reason, self.message) };
        [(&self.name).into(), result, why.into()]
    }
}

impl Drain {
    pub fn open(&self) -> impl Iterator<Item = &Row> {
        self.pods.iter().filter(|row| row.is_open())
    }

    pub fn is_success(&self) -> bool {
        self.warnings.is_empty() && !self.pods.iter().any(Row::is_failure)
    }

    pub fn update(
        &mut self,
        statuses: &HashMap<String, PodMigrationJobStatus>,
        elapsed: Duration,
        progress: &mut Page,
    ) {
        self.update_rows(elapsed, progress, |row| {
            if !row.awaited {
                row.follow(statuses.get(&row.pod.uid.to_string()));
            }
        });
    }

    /// Follows the pods that have no job. `leaving` gives the state of a pod that is terminating.
    pub fn update_awaited(
        &mut self,
        present: &[Pod],
        leaving: impl Fn(&Pod) -> Option<Refusal>,
        elapsed: Duration,
        progress: &mut Page,
    ) {
        self.update_rows(elapsed, progress, |row| {
            if row.awaited {
                match present.iter().find(|pod| pod.uid == row.pod.uid).map(&leaving) {
                    None => row.set(State::Moved, "", ""),
                    Some(None) => row.set(State::Waiting, "NamespaceTerminating", "its namespace is being deleted"),
                    Some(Some(why)) if why.is(PodProgress::Stuck) => row.set(State::Failed, why.reason, &why),
                    Some(Some(why)) => row.set(State::Leaving, why.reason, &why),
                }
            }
        });
    }

    /// Applies `change` to each open row, and adds a line to `progress` for each pod whose result or reason has changed.
    fn update_rows(&mut self, elapsed: Duration, progress: &mut Page, change: impl Fn(&mut Row)) {
        let moving = self.pods.iter().filter(|row| !matches!(row.result, State::Skipped | State::Stays));
        let width = moving.map(|row| row.name.to_string().len()).max().unwrap_or(0);
        for row in self.pods.iter_mut().filter(|row| row.is_open()) {
            let before = (row.result, row.reason.clone());
            change(row);
            if before != (row.result, row.reason.clone()) {
                let [name, result, why] = row.cells();
                let lead = format!("{:>6}  {:width$}  ", span(elapsed), name.text());
                let why = if why.text().is_empty() { why } else { format!("  {}", why.text()).into() };
                progress.spans([lead.into(), result, why]);
            }
        }
    }

    /// Corrects the rows from the pods that are on the node now. A pod has moved only if it is gone, whatever
    /// its job said. A pod that arrived despite the cordon counts as a failure.
    pub fn reconcile(&mut self, present: Vec<Row>) {
        for row in self.pods.iter_mut().filter(|row| row.is_failure() || row.result == State::Moved) {
            match present.iter().find(|other| other.pod.uid == row.pod.uid) {
                None => *row = Row::new(&row.pod, State::Moved, None),
                Some(other) if other.result == State::Skipped && row.result == State::Moved => {}
                Some(other) if other.pod.deletion.is_some() && matches!(row.result, State::Waiting | State::Moved) => {
                    *row = Row::new(&row.pod, State::Leaving, Some(&PodProgress::Terminating.into()));
                }
                Some(_) if row.result == State::Moved => {
                    row.set(State::Failed, "StillThere", "its job ended, but it is still on the node")
                }
                Some(_) => {}
            }
        }
        for mut row in present {
            if self.pods.iter().all(|known| known.pod.uid != row.pod.uid) {
                if row.is_open() {
                    row.set(State::Failed, "Arrived", "it came during the drain, and may tolerate the cordon");
                }
                self.pods.push(row);
            }
        }
    }

    pub fn render(&self, mut advice: Advice) -> Page {
        let mut page = Page::default();
        let is_dry = self.ending == Ending::DryRun;
        if !is_dry {
            page.line("");
        }
        // Failures go last, where the user looks when the command ends.
        let mut rows: Vec<&Row> = self.pods.iter().collect();
        rows.sort_by_key(|row| (row.is_failure(), row.result != State::Skipped));
        page.table(["POD", "RESULT", "WHY"], rows.iter().map(|row| row.cells())).gap();
        for warning in &self.warnings {
            page.warning(warning);
        }
        page.line(self.summary());
        if matches!(self.ending, Ending::TimedOut | Ending::Interrupted) && self.unwithdrawn.is_none() {
            page.line("Its jobs are withdrawn, so no further pod is evicted. The node stays cordoned.");
        }
        if let Some(selector) = &self.unwithdrawn {
            advice.kubectl("To withdraw the jobs", format!("delete podmigrationjobs -A -l {selector}"));
        }
        self.advise(&mut advice);
        if !is_dry {
            advice.kubectl("To put the node back in service", format!("uncordon {}", word(&self.node)));
        }
        advice.append_to(&mut page);
        page
    }

    fn summary(&self) -> Cell {
        let number = |wanted: &[State]| self.pods.iter().filter(|row| wanted.contains(&row.result)).count();
        let moved = count(number(&[State::Moved, State::WouldMove, State::WouldWait]), "pod");
        let (node, left) = (&self.node, self.pods.iter().filter(|row| row.is_failure()).count());
        let how = match self.ending {
            Ending::DryRun => {
                return format!("Dry run: {moved} would move and {left} would stay. Nothing was changed.").into();
            }
            _ if left == 0 => return good(format!("{node} is drained: {moved} moved.")),
            Ending::Finished => "",
            Ending::TimedOut => "Timed out. ",
            Ending::Interrupted => "Interrupted. ",
        };
        bad(format!("{how}{node} is NOT drained: {moved} moved, {left} left."))
    }

    fn advise(&self, advice: &mut Advice) {
        for row in &self.pods {
            let mut again = |purpose, flag| advice.fleetwarden(purpose, format!("drain {} {flag}", word(&self.node)));
            match serde_json::from_value(row.reason.as_str().into()) {
                Ok(Reason::Ineligible(Ineligible::LocalStorage)) => {
                    again("To move pods and leave their local data", "--include-local-storage")
                }
                Ok(Reason::Ineligible(Ineligible::BarePod)) => {
                    again("To evict pods that will not come back", "--include-bare-pods")
                }
                Ok(reason) => advice.on_pod(reason, &row.name.namespace, &row.name.name),
                Err(_) => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Deletion, Time};

    fn pod(name: &str) -> Arc<Pod> {
        Arc::new(Pod { name: ObjectName::new("shop", name), uid: name.into(), ..Pod::default() })
    }

    fn waiting(name: &str) -> Row {
        Row { may_have_job: true, ..Row::new(&pod(name), State::Waiting, None) }
    }

    fn drain(pods: Vec<Row>) -> Drain {
        Drain { node: "n1".into(), ending: Ending::Finished, pods, warnings: Vec::new(), unwithdrawn: None }
    }

    fn status(pod: &str, phase: JobPhase, reason: &str) -> (String, PodMigrationJobStatus) {
        let (reason, message) = (reason.into(), "why".into());
        (pod.into(), PodMigrationJobStatus { phase, reason, message, ..Default::default() })
    }

    #[test]
    fn each_change_is_printed_once_and_only_unfinished_jobs_are_left_to_withdraw() {
        let mut drain = drain(vec![waiting("a"), waiting("long"), waiting("c")]);
        let statuses =
            [status("a", JobPhase::Succeeded, "PodGone"), status("long", JobPhase::Pending, "NodeLimit")].into();
        let mut progress = Page::default();
        drain.update(&statuses, Duration::from_secs(3), &mut progress);
        drain.update(&statuses, Duration::from_secs(4), &mut progress);
        let expected = "    3s  shop/a     moved
    3s  shop/long  waiting  NodeLimit: why
    3s  shop/c     failed  JobDeleted: somebody deleted its PodMigrationJob
";
        assert_eq!(progress.to_string(), expected);
        assert_eq!([drain.pods[0].may_have_job, drain.pods[1].may_have_job], [false, true]);
    }

    #[test]
    fn pods_that_belong_to_the_node_are_no_failure_and_others_that_stay_are() {
        let succeeds = |reason: Ineligible| drain(vec![Row::staying(&pod("a"), &reason.into())]).is_success();
        assert_eq!([Ineligible::DaemonSetPod, Ineligible::MirrorPod, Ineligible::Finished].map(succeeds), [true; 3]);
        assert_eq!([Ineligible::BarePod, Ineligible::LocalStorage, Ineligible::DoNotEvict].map(succeeds), [false; 3]);
    }

    #[test]
    fn a_pod_that_still_runs_has_not_moved_whatever_its_job_says() {
        let mut drain = drain(vec![waiting("runs"), waiting("gone"), waiting("done")]);
        let statuses = [
            status("runs", JobPhase::Succeeded, "PodGone"),
            status("gone", JobPhase::Failed, "PodNotFound"),
            status("done", JobPhase::Succeeded, "PodGone"),
        ];
        drain.update(&statuses.into(), Duration::ZERO, &mut Page::default());
        drain.reconcile(vec![waiting("runs"), Row::staying(&pod("done"), &Ineligible::Finished.into())]);
        let results: Vec<_> = drain.pods.iter().map(|row| (row.result, row.reason.as_str())).collect();
        assert_eq!(results, [(State::Failed, "StillThere"), (State::Moved, ""), (State::Moved, "")]);
        assert!(!drain.is_success());
    }

    #[test]
    fn a_pod_that_is_gone_has_moved_and_one_that_arrived_is_a_failure() {
        let mut drain = drain(vec![waiting("old")]);
        drain.reconcile(vec![waiting("new")]);
        let results: Vec<_> = drain.pods.iter().map(|row| (row.result, row.reason.as_str())).collect();
        assert_eq!(results, [(State::Moved, ""), (State::Failed, "Arrived")]);
        assert_eq!(drain.summary().text(), "n1 is NOT drained: 1 pod moved, 1 left.");
    }

    #[test]
    fn a_pod_that_was_replaced_before_the_controller_saw_it_is_never_printed_as_failed() {
        let (mut drain, mut progress) = (drain(vec![waiting("a")]), Page::default());
        drain.update(&[status("a", JobPhase::Failed, "PodNotFound")].into(), Duration::ZERO, &mut progress);
        assert_eq!(progress.to_string(), "    0s  shop/a  moved\n");
    }

    #[test]
    fn a_pod_that_somebody_else_deletes_is_awaited_without_a_job_until_it_is_gone_or_stuck() {
        let deletion = Some(Deletion { deadline: Time::default(), grace_seconds: 30 });
        let bare = Arc::new(Pod { deletion, ..Pod::clone(&pod("bare")) });
        let mut drain =
            drain(vec![waiting("next"), Row::staying(&bare, &Ineligible::BarePod.into()).unless_terminating(false)]);
        drain.pods[0].await_deletion();
        let (present, mut progress) = ([Pod::clone(&pod("next")), Pod::clone(&bare)], Page::default());
        drain.update(&HashMap::new(), Duration::ZERO, &mut progress);
        let terminating = |pod: &Pod| pod.deletion.map(|_| PodProgress::Terminating.into());
        drain.update_awaited(&present, terminating, Duration::ZERO, &mut progress);
        let stuck = |_: &Pod| Some(PodProgress::Stuck.into());
        drain.update_awaited(&present[1..], stuck, Duration::from_secs(90), &mut progress);
        let expected = "    0s  shop/next  waiting  NamespaceTerminating: its namespace is being deleted
    0s  shop/bare  leaving  Terminating: it is terminating
 1m30s  shop/next  moved
 1m30s  shop/bare  failed  Stuck: it is still terminating long after its grace period
";
        assert_eq!(progress.to_string(), expected);
        assert!(drain.pods.iter().all(|row| !row.may_have_job));
    }
}
