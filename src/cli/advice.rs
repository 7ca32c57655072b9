//! What to do about a reason, as commands that can be pasted.

use std::fmt::Display;

use super::{Globals, Page, bold};
use crate::{
    cluster::overview::Overview,
    controller::{Outage, RevisionReport},
    model::{
        Action, Hold, Name, NodeWait, Pod, PodProgress, PodWait, Reason, RepairWait, RequestError, ScopeKind,
        WriteError,
    },
    state::{Release, Released},
};

const LIST_CONTROLLERS: &str = "get pods -A -l app.kubernetes.io/name=fleetwarden";

/// Suggested commands, the most important first and none twice.
pub struct Advice {
    /// The user's own `--kubeconfig` and `--context`: a pasted command must reach the same cluster.
    cluster_flags: String,
    namespace_flag: String,
    namespace: String,
    /// The name of each pause in force.
    pauses: Vec<Option<Name>>,
    steps: Vec<(String, String)>,
}

impl Advice {
    pub fn new(globals: &Globals, overview: &Overview) -> Self {
        let flag =
            |name, value: Option<String>| value.map_or_else(String::new, |value| format!(" {name} {}", word(value)));
        let kubeconfig = globals.kubeconfig.as_ref().map(|path| path.display().to_string());
        Self {
            cluster_flags: flag("--kubeconfig", kubeconfig) + &flag("--context", globals.context.clone()),
            namespace_flag: flag("-n", globals.namespace.clone()),
            namespace: word(&overview.namespace),
            pauses: overview.pauses().into_iter().map(|pause| pause.id).collect(),
            steps: Vec::new(),
        }
    }

    fn add(&mut self, purpose: impl Display, how: String) {
        if self.steps.iter().all(|(_, known)| *known != how) {
            self.steps.push((purpose.to_string(), how));
        }
    }

    pub fn fleetwarden(&mut self, purpose: impl Display, arguments: impl Display) {
        self.add(purpose, format!("fleetwarden{}{} {arguments}", self.cluster_flags, self.namespace_flag));
    }

    pub fn kubectl(&mut self, purpose: impl Display, arguments: impl Display) {
        self.add(purpose, format!("kubectl{} {arguments}", self.cluster_flags));
    }

    pub fn find_controller(&mut self) {
        self.kubectl("To find the controller", LIST_CONTROLLERS);
    }

    pub fn read_log(&mut self) {
        let arguments = format!("-n {} logs -l app.kubernetes.io/name=fleetwarden --tail 50", self.namespace);
        self.kubectl("To read the controller's log", arguments);
    }

    pub fn inspect_state(&mut self) {
        self.kubectl(
            "To see the stored state",
            format!("-n {} get configmap fleetwarden-state -o yaml", self.namespace),
        );
    }

    /// `taint` is `key=value:effect`.
    pub fn lift_real_taint(&mut self, node: &str, taint: &str) {
        let purpose = "To lift a real taint, set dryRun: false, or remove it from the Node by hand";
        self.kubectl(purpose, format!("taint node {} {}", word(node), word(format!("{taint}-"))));
    }

    pub fn resume(&mut self, id: Option<&Name>) {
        match id {
            Some(id) => self.fleetwarden(format!("To end the pause named {id}"), format!("resume --id {}", word(id))),
            None if self.pauses.iter().filter(|id| id.is_none()).count() > 1 => {
                self.fleetwarden("To end every unnamed pause, whoever made it", "resume")
            }
            None => self.fleetwarden("To end the pause", "resume"),
        }
    }

    /// Adds the step that deals with an outage's cause, and evicts nothing.
    pub fn mend(&mut self, outage: &Outage) {
        match (&outage.revision, &outage.node_selector) {
            (Some(RevisionReport { daemon_set, replaced, .. }), _) => {
                let (purpose, verb) = match replaced {
                    // One more `undo` would bring the bad revision back.
                    true => ("To follow the rollout that replaces this revision", "status"),
                    false => ("To roll back the revision", "undo"),
                };
                let (namespace, set) = (word(&daemon_set.namespace), word(format!("daemonset/{}", daemon_set.name)));
                self.kubectl(purpose, format!("-n {namespace} rollout {verb} {set}"));
            }
            (None, Some(nodes)) => {
                self.kubectl("To look for a common cause", format!("get nodes -o wide -l {}", word(nodes)));
            }
            (None, None) => {}
        }
    }

    /// A brake on the fleet or an agent is never suggested, since releasing it would free nodes elsewhere too.
    pub fn release_outage(&mut self, outage: &Outage, in_force: &[Release]) {
        let is_narrow = !matches!(outage.scope.kind, ScopeKind::Fleet | ScopeKind::Agent);
        let nodes = outage.node_selector.clone().map(|nodes| Released::Nodes { nodes });
        let target = nodes.or_else(|| is_narrow.then(|| Released::Brake(outage.scope.clone())));
        let is_released = |target: &Released| in_force.iter().any(|it| it.target == *target && it.action.is_none());
        if let Some(target) = target.filter(|target| !is_released(target)) {
            self.release(&target, None);
        }
    }

    pub fn release(&mut self, target: &Released, action: Option<Action>) {
        let action = action.map_or_else(String::new, |action| format!(" --action {action}"));
        let target = match target {
            Released::Nodes { nodes } => format!("--nodes {}", word(nodes)),
            Released::Brake(scope) => word(scope),
        };
        let purpose = "To override the brake, only if the nodes themselves are at fault";
        self.fleetwarden(purpose, format!("release {target}{action} --for 30m --reason 'WHY'"));
    }

    pub fn reset_agent(&mut self, agent: &str) {
        self.fleetwarden("To send the held step again, once it works", format!("reset --agent {}", word(agent)));
    }

    /// Adds the advice for a reason whose remedy names no node or pod.
    pub fn on(&mut self, reason: Reason) {
        match reason {
            Reason::Hold(Hold::Paused) if self.pauses.is_empty() => self.resume(None),
            Reason::Hold(Hold::Paused) => self.pauses.clone().iter().for_each(|id| self.resume(id.as_ref())),
            Reason::Hold(Hold::NotLeader | Hold::StaleWatch | Hold::StateUnwritable)
            | Reason::WriteError(WriteError::TaintWriteFailed)
            | Reason::RequestError(RequestError::Forbidden | RequestError::ApiError) => self.read_log(),
            Reason::WriteError(WriteError::WriteNotStored) => {
                self.kubectl("To find what alters our writes", "get mutatingwebhookconfigurations");
                self.kubectl("To see what Katalyst's CRD keeps of a taint", "explain customnoderesources.spec.taints");
            }
            Reason::WriteError(WriteError::WriteUndone) => {
                self.kubectl("To look for a second installation", LIST_CONTROLLERS)
            }
            Reason::NodeWait(NodeWait::AgentUnknown) => {
                self.kubectl("To find the agent's DaemonSet", "get daemonsets -A")
            }
            Reason::RepairWait(RepairWait::StepNotSent | RepairWait::RestartFailed | RepairWait::RepairWriteFailed) => {
                self.fleetwarden("To find a right, a CRD or a template that is missing", "check FILE --cluster")
            }
            Reason::PodWait(PodWait::PlaceholderFailed) => {
                let how = "set the chart's value rbac.placeholders to true";
                self.add("If the controller may not create pods", how.into())
            }
            Reason::PodWait(PodWait::ClaimsUnknown) => {
                self.fleetwarden("To find a right that is missing", "check FILE --cluster")
            }
            Reason::NodeWait(NodeWait::WouldLockOut) => {
                self.fleetwarden("To get the toleration that is missing", "check FILE --cluster")
            }
            _ => {}
        }
    }

    /// Adds the advice for the reason that a pod is waiting.
    pub fn on_pod(&mut self, reason: Reason, namespace: &str, pod: &str) {
        let (purpose, arguments) = match reason {
            Reason::PodWait(PodWait::DisruptionBudget | PodWait::BudgetNotObserved | PodWait::OverlappingBudgets) => {
                ("To see the budgets in the way", "get poddisruptionbudgets".to_owned())
            }
            Reason::PodWait(PodWait::UnavailableBudget) => {
                ("To see the budgets in the way", "get podunavailablebudgets".to_owned())
            }
            Reason::PodWait(PodWait::WorkloadUnavailable) => {
                ("To see which replicas are not Ready", "get pods -o wide".to_owned())
            }
            Reason::PodWait(PodWait::LastAttempt) => ("To see the Jobs and their failures", "get jobs".to_owned()),
            Reason::PodWait(PodWait::NoRoom) => {
                return self.kubectl("To see what each node has free", "describe nodes");
            }
            Reason::PodWait(PodWait::ReservingRoom) => {
                let arguments = format!("-n {} describe pods -l {}", self.namespace, Pod::PLACEHOLDER_LABEL);
                return self.kubectl("To see what keeps the placeholders from a node", arguments);
            }
            Reason::PodProgress(PodProgress::Stuck) => {
                ("To see what keeps the pod", format!("describe pod {}", word(pod)))
            }
            other => return self.on(other),
        };
        self.kubectl(purpose, format!("-n {} {arguments}", word(namespace)));
    }

    pub fn append_to(&self, page: &mut Page) {
        const MOST: usize = 5;
        if !self.steps.is_empty() {
            page.gap();
        }
        for steps in self.steps[..self.steps.len().min(MOST)].chunk_by(|a, b| a.0 == b.0) {
            page.line(format!("{}:", steps[0].0));
            for (_, how) in steps {
                page.line(bold(format!("  {how}")));
            }
        }
    }
}

/// Text as one word of a shell command.
pub fn word(text: impl Display) -> String {
    let text = text.to_string();
    let is_plain = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./=:@".contains(c));
    if is_plain { text } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suggested_command_reaches_the_same_cluster_and_is_given_once() {
        let globals = Globals { kubeconfig: None, context: Some("eu's prod".into()), namespace: Some("ops".into()) };
        let mut advice = Advice::new(&globals, &Overview::default());
        advice.on(Hold::Paused.into());
        advice.on(Hold::Paused.into());
        advice.on_pod(PodWait::DisruptionBudget.into(), "shop", "web-1");
        let mut page = Page::default();
        advice.append_to(&mut page);
        let expected = r"To end the pause:
  fleetwarden --context 'eu'\''s prod' -n ops resume
To see the budgets in the way:
  kubectl --context 'eu'\''s prod' -n shop get poddisruptionbudgets
";
        assert_eq!(page.to_string(), expected);
    }
}
