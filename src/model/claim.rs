//! The taints, labels and annotations by which other systems say that they are removing, upgrading or rebooting a node.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Node, NodeWait, Refusal, Taint, Time};

const AUTOSCALER_TAINT: &str = "ToBeDeletedByClusterAutoscaler";
/// Taint keys, each with the system that sets it. Mere hints, such as the autoscaler's
/// `DeletionCandidateOfClusterAutoscaler`, are not among them.
const TAINTS: [(&str, &str); 14] = [
    (AUTOSCALER_TAINT, "cluster-autoscaler"),
    ("karpenter.sh/disrupted", "Karpenter"),
    ("karpenter.sh/disruption", "Karpenter"),
    ("karpenter.sh/rebooting", "Karpenter"),
    ("cloud.google.com/impending-node-termination", "GKE"),
    ("eks.amazonaws.com/nodegroup", "EKS"),
    ("remediator.kubernetes.azure.com/unschedulable", "AKS"),
    ("aws-node-termination-handler/spot-itn", "aws-node-termination-handler"),
    ("aws-node-termination-handler/scheduled-maintenance", "aws-node-termination-handler"),
    ("aws-node-termination-handler/asg-lifecycle-termination", "aws-node-termination-handler"),
    ("aws-node-termination-handler/rebalance-recommendation", "aws-node-termination-handler"),
    ("medik8s.io/drain", "medik8s"),
    ("remediation.medik8s.io/self-node-remediation", "medik8s"),
    ("remediation.medik8s.io/fence-agents-remediation", "medik8s"),
];
const NO_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
const DRIVER_UPGRADE: &str = "nvidia.com/gpu-driver-upgrade-state";

/// How long a machine that its cloud has shut down must be unreachable before it is left out of every count.
const PARKED_AFTER: Duration = Duration::from_hours(1);

/// Another system's sign that it is working on a node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Claim {
    pub system: &'static str,
    /// The key of the taint, label or annotation, or the name of the condition.
    pub mark: &'static str,
    /// When the mark was made, if it says so.
    pub since: Option<Time>,
}

impl Claim {
    pub fn of(node: &Node) -> Option<Self> {
        let untimed = |is_marked: bool, system, mark| is_marked.then_some(Self { system, mark, since: None });
        let by_kured = || {
            let since = node.annotation(Node::KURED_REBOOT)?.parse::<jiff::Timestamp>().ok().map(Time::from);
            Some(Self { system: "kured", mark: Node::KURED_REBOOT, since })
        };
        let is_cordoned_by_others = || node.unschedulable && !node.has_our_cordon();
        let is_eks_upgrade = || is_cordoned_by_others() && node.labels.get(NO_LOAD_BALANCERS) == Some("true");
        (node.taints.iter().find_map(Self::by_taint))
            .or_else(by_kured)
            .or_else(|| untimed(is_changing_machine_config(node), "OpenShift", Node::MACHINE_CONFIG_STATE))
            .or_else(|| untimed(is_eks_upgrade(), "EKS", NO_LOAD_BALANCERS))
            .or_else(|| untimed(is_upgrading_gpu_driver(node), "gpu-operator", DRIVER_UPGRADE))
            .or_else(|| untimed(node.shutting_down, "kubelet", "graceful node shutdown"))
    }

    pub fn by_taint(taint: &Taint) -> Option<Self> {
        let (mark, system) = TAINTS.into_iter().find(|(key, _)| *key == &*taint.key)?;
        // People also dedicate node groups with this key, under other values.
        if system == "EKS" && &*taint.value != "unschedulable" {
            return None;
        }
        let unix_time = taint.value.parse().ok().filter(|_| mark == AUTOSCALER_TAINT).map(Time::from_secs);
        Some(Self { system, mark, since: taint.time_added.or(unix_time) })
    }

    /// Whether one of our own repair steps can cause this mark, by a reboot or through medik8s.
    pub fn may_follow_repair(self) -> bool {
        matches!(self.system, "kubelet" | "medik8s")
    }

    pub fn refusal(self) -> Refusal {
        NodeWait::Claimed.because(format_args!("{}, by {}", self.system, self.mark))
    }
}

fn is_changing_machine_config(node: &Node) -> bool {
    let configs = node.annotation(Node::MACHINE_CONFIG_CURRENT).zip(node.annotation(Node::MACHINE_CONFIG_DESIRED));
    matches!(node.annotation(Node::MACHINE_CONFIG_STATE), Some("Working" | "Rebooting"))
        || configs.is_some_and(|(current, desired)| current != desired)
}

/// A node that only waits for its turn, or whose upgrade is over, is not being worked on.
fn is_upgrading_gpu_driver(node: &Node) -> bool {
    let idle = ["", "upgrade-done", "upgrade-required", "upgrade-failed"];
    node.labels.get(DRIVER_UPGRADE).is_some_and(|state| !idle.contains(&state))
}

/// When the node will count as parked, or began to. `unreachable_since` is for a condition with no time.
pub fn parked_from(node: &Node, unreachable_since: Time) -> Option<Time> {
    node.taint("node.cloudprovider.kubernetes.io/shutdown").filter(|_| node.is_unreachable())?;
    let since = node.condition("Ready")?.since.map_or(unreachable_since, |since| since.min(unreachable_since));
    Some(since + PARKED_AFTER)
}

/// Other people's work on a node, which can explain a failure there. Each variant explains more than the one before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Maintenance {
    #[default]
    None,
    /// A failure that began after a cordon counts only towards the brake of the cordoned nodes.
    Cordoned,
    /// A failure that began after a claim counts towards no brake.
    Claimed,
}

impl Maintenance {
    /// The node's maintenance, and the time at which it began if the node says so.
    pub fn of(node: &Node, claim: Option<Claim>) -> (Self, Option<Time>) {
        // Kubernetes adds this taint to a cordoned node, with the time.
        let cordoned_at = node.taint("node.kubernetes.io/unschedulable").and_then(|taint| taint.time_added);
        match claim {
            Some(claim) => (Self::Claimed, claim.since),
            None if node.unschedulable => (Self::Cordoned, cordoned_at),
            None => (Self::None, None),
        }
    }
}
