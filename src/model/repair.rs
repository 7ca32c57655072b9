//! What we have done to mend one node during its present failure.
//!
//! The record is an annotation of the Node. So it is written in one step with our cordon, it outlives the state
//! ConfigMap, and `cleanup` finds it without a controller. It is a stored format: add fields with defaults, and never
//! change the name under which one is stored.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Fingerprint, Name, Node, ObjectName, Pod, Time, Uid};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RepairRecord {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub restarts: Vec<Restart>,
    /// The steps that have taken effect, the current one too.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tried: Vec<TriedStep>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current: Option<CurrentStep>,
}

/// An agent, which is known again after an edit of either its name or its handler.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AgentRef {
    #[serde(rename = "agent")]
    pub name: Name,
    pub handler: Fingerprint,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Restart {
    #[serde(flatten)]
    pub agent: AgentRef,
    /// `None` if the agent had no pod that would be replaced.
    pub pod: Option<(ObjectName, Uid)>,
    /// `None` while the pod is only recorded.
    pub done_at: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TriedStep {
    /// When the step ended, or until then when it began.
    pub at: Time,
    #[serde(flatten)]
    pub agent: AgentRef,
    pub step: Name,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<StepResult>,
    /// The object that the step created, whose pods may outlast it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub object: Option<ObjectName>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CurrentStep {
    #[serde(flatten)]
    pub agent: AgentRef,
    pub step: Name,
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
    /// When the node was cordoned for this step.
    pub began: Time,
    pub stage: Stage,
    /// When the stage began.
    pub since: Time,
    /// The node's boot ID when the step was recorded.
    pub boot_id: Name,
    pub mark: Mark,
    /// The repairer says that it has done its work.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reported_done: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    /// The node is cordoned, and its remaining workloads are evicted.
    Emptying,
    /// The step may be sent, and may have been.
    Recorded,
    /// The API server has confirmed the step, so its timeout runs.
    Running,
    /// The step's marks are being removed.
    Ended(StepResult),
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display, strum::EnumIter,
)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "snake_case")]
pub enum StepResult {
    Healed,
    TimedOut,
    /// The repairer has reported a failure.
    Failed,
    /// The step was never sent, or its agent is no longer watched on the node.
    Abandoned,
}

/// What a step puts into the cluster, and so what has to be removed afterwards.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Mark {
    Object(StepObject),
    Labels(Vec<LabelChange>),
    Condition(Name),
    Deletion,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StepObject {
    #[serde(flatten)]
    pub object: ObjectRef,
    /// A label of the object has this value, which tells it from a namesake.
    pub id: Name,
    /// The node's Lease, for a medik8s remediation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lease: Option<ObjectName>,
}

/// Any object. The namespace is empty for a kind that has none.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectRef {
    pub api_version: Name,
    pub kind: Name,
    #[serde(flatten)]
    pub name: ObjectName,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LabelChange {
    pub key: Name,
    pub value: Name,
    pub previous: Option<Name>,
}

impl RepairRecord {
    pub const ANNOTATION: &str = "fleetwarden.io/repair";
    /// The node's cordon is ours. Whoever removes this annotation takes the cordon over.
    pub const CORDON_ANNOTATION: &str = "fleetwarden.io/cordoned";
    pub const EMPTY: &Self = &Self { restarts: Vec::new(), tried: Vec::new(), current: None };

    pub fn of(node: &Node) -> Result<Option<Self>, serde_json::Error> {
        node.annotation(Self::ANNOTATION).map(serde_json::from_str).transpose()
    }

    pub fn stage(&self) -> Option<Stage> {
        self.current.as_ref().map(|current| current.stage)
    }

    /// The annotation's value. An empty record has none.
    pub fn to_annotation(&self) -> Option<String> {
        serde_json::to_string(self).ok().filter(|_| self != Self::EMPTY)
    }

    /// Whether the pod was created by one of the steps, either directly or through its owner.
    pub fn has_made(&self, pod: &Pod) -> bool {
        let current = self.current.iter().filter_map(|current| current.mark.object());
        let mut objects = self.tried.iter().flat_map(|tried| &tried.object).chain(current.map(|it| &it.object.name));
        let name = pod.spec.owner.as_ref().map_or(&pod.name.name, |owner| &owner.name);
        objects.any(|object| object.namespace == pod.name.namespace && [name, &pod.name.name].contains(&&object.name))
    }
}

impl AgentRef {
    pub fn is(&self, other: &Self) -> bool {
        self.name == other.name || self.handler == other.handler
    }
}

impl ObjectRef {
    /// The kind of the objects that are made from this medik8s template.
    pub fn remediation_kind(&self) -> Name {
        self.kind.strip_suffix("Template").unwrap_or_default().into()
    }
}

impl Stage {
    pub fn is_before_effect(self) -> bool {
        matches!(self, Self::Emptying | Self::Recorded)
    }
}

impl Mark {
    pub fn object(&self) -> Option<&StepObject> {
        if let Self::Object(object) = self { Some(object) } else { None }
    }

    /// The labels that still have our value, each with the value to put back.
    pub fn labels_to_restore(&self, node: &Node) -> Vec<(Name, Option<Name>)> {
        let Self::Labels(changes) = self else { return Vec::new() };
        // A kubelet can write its own node's record, and must not set labels through us that it may not set itself.
        let is_ours = |change: &&LabelChange| {
            !is_reserved_label(&change.key)
                && node.labels.get(&change.key) == Some(&change.value)
                && change.previous.as_ref() != Some(&change.value)
        };
        changes.iter().filter(is_ours).map(|change| (change.key.clone(), change.previous.clone())).collect()
    }
}

impl StepObject {
    pub const ID_LABEL: &str = "fleetwarden.io/repair-id";
    pub const NODE_LABEL: &str = "fleetwarden.io/node-uid";
}

pub fn is_reserved_label(key: &str) -> bool {
    let is_within = |prefix: &str, domain: &str| format!(".{prefix}").ends_with(domain);
    key.split_once('/').is_some_and(|(prefix, _)| is_within(prefix, ".kubernetes.io") || is_within(prefix, ".k8s.io"))
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, name, .. } = self;
        if name.namespace.is_empty() { write!(f, "{kind} {}", name.name) } else { write!(f, "{kind} {name}") }
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Object(made) => made.object.fmt(f),
            Self::Labels(changes) => {
                let pairs: Vec<_> = changes.iter().map(|it| format!("{}={}", it.key, it.value)).collect();
                write!(f, "label {}", pairs.join(","))
            }
            Self::Condition(kind) => write!(f, "condition {kind}"),
            Self::Deletion => f.write_str("deletion of the Node"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// A later release must still read this, so add to it and change nothing.
    #[test]
    fn a_stored_record_is_read_whole() {
        let (at, handler) = ("2026-01-01T00:00:00Z", Fingerprint::of(&["daemonSet kube-system/cilium"]));
        let name = json!({"namespace": "ops", "name": "n1"});
        let object = json!({"apiVersion": "a.io/v1", "kind": "Fence", "namespace": "ops", "name": "n1", "id": "1", "lease": name});
        let labels = json!([{"key": "a.io/reboot", "value": "yes", "previous": "no"}]);
        for (stage, mark) in [
            (json!("emptying"), json!({"object": object})),
            (json!("recorded"), json!({"labels": labels})),
            (json!("running"), json!({"condition": "NeedsRepair"})),
            (json!({"ended": "timedOut"}), json!("deletion")),
        ] {
            let stored = json!({
                "restarts": [{"agent": "cni", "handler": handler, "pod": [name, "uid-1"], "doneAt": at}],
                "tried": [{"at": at, "agent": "cni", "handler": handler, "step": "a", "result": "failed", "object": name}],
                "current": {
                    "agent": "cni", "handler": handler, "step": "b", "timeout": "20m", "began": at, "stage": stage,
                    "since": at, "bootId": "boot", "mark": mark, "reportedDone": true,
                },
            });
            let record: RepairRecord = serde_json::from_str(&stored.to_string()).unwrap();
            assert_eq!(serde_json::from_str::<Value>(&record.to_annotation().unwrap()).unwrap(), stored);
        }
    }
}
