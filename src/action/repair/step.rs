//! What one configured step means for one node.

use std::time::Duration;

use crate::{
    config::{Manifest, Step, StepAction},
    model::{
        Fingerprint, Name, Node, ObjectName, Refusal, RepairWait, Time,
        repair::{LabelChange, Mark, ObjectRef, StepObject},
        selector::check_value,
    },
    pass::{ObjectSource, StepCall},
};

/// A Job's name becomes a label of its pods, so a name must fit in 63 characters.
const MAX_NODE_IN_NAME: usize = 42;
/// The node's Lease outlasts the step by this much, so that it covers the longest recovery.
const LEASE_MARGIN: Duration = Duration::from_mins(15);

/// Whether the step can be sent to this node.
pub fn check(step: &Step, node: &Node) -> Result<(), Refusal> {
    // A kubelet chooses its own boot ID, and the value may end up in a command line.
    let has_boot_id = || !node.boot_id.is_empty() && check_value(&node.boot_id).is_ok();
    match &step.action {
        StepAction::Create(manifest) if !has_boot_id() && manifest.uses_boot_id() => {
            Err(RepairWait::StepNotSent.because("the node reports no usable boot ID"))
        }
        // Without the finalizer, the kubelet would only register the same machine again, or the machine would be lost.
        StepAction::DeleteNode { finalizer } if !node.finalizers.contains(finalizer) => {
            Err(RepairWait::NoFinalizer.because(finalizer))
        }
        _ => Ok(()),
    }
}

/// The step as it is sent. It is the same each time for one `began`, so a repeat finds the object that it has made.
pub fn call(step: &Step, node: &Node, began: Time) -> Result<StepCall, Refusal> {
    check(step, node)?;
    let id = Name::from(Fingerprint::of(&[&node.uid.to_string(), &step.name, &began.to_string()]).to_string());
    let (mark, source) = match &step.action {
        StepAction::Create(manifest) => {
            let mut object = manifest.object.clone();
            object.name.name = object_name(&object.name.name, &node.name, &id).into();
            let source = ObjectSource::Manifest(manifest.for_node(&node.name, &node.boot_id));
            (Mark::Object(StepObject { object, id, lease: None }), Some(source))
        }
        StepAction::Template { template, lease_namespace } => {
            let object = ObjectRef {
                api_version: template.api_version.clone(),
                kind: template.remediation_kind(),
                name: ObjectName::new(template.name.namespace.clone(), node.name.clone()),
            };
            let lease = Some(ObjectName::new(lease_namespace.clone(), format!("node-{}", node.name)));
            let source = ObjectSource::Template { template: template.clone(), lease_for: step.timeout + LEASE_MARGIN };
            (Mark::Object(StepObject { object, id, lease }), Some(source))
        }
        StepAction::Label(labels) => {
            let change = |(key, value): (&Name, &Name)| LabelChange {
                key: key.clone(),
                value: value.clone(),
                previous: node.labels.get(key).map(Name::from),
            };
            (Mark::Labels(labels.iter().map(change).collect()), None)
        }
        StepAction::Condition(kind) => (Mark::Condition(kind.clone()), None),
        StepAction::DeleteNode { .. } => (Mark::Deletion, None),
    };
    Ok(StepCall { mark, source })
}

fn object_name(given: &str, node: &str, id: &str) -> String {
    if !given.is_empty() {
        return given.replace(Manifest::NODE, node);
    }
    let node = node[..node.floor_char_boundary(MAX_NODE_IN_NAME)].trim_end_matches(['.', '-']);
    format!("fleetwarden-{node}-{id}")
}
