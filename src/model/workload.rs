//! The controllers that own pods.

use std::fmt;

use super::{Labels, Name, ObjectName, Placement, Pod, Selector, Uid};

/// An owner reference. The owner is in the namespace of what it owns.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Owner {
    pub api_version: Name,
    pub kind: Name,
    pub name: Name,
    pub uid: Uid,
}

impl Owner {
    fn is(&self, group: &str, kind: &str) -> bool {
        &*self.kind == kind && self.api_version.split_once('/').is_some_and(|(own, _)| own == group)
    }

    /// The API group is ignored, because the pods of OpenKruise's and others' DaemonSets are tied to their node too.
    pub fn is_daemon_set(&self) -> bool {
        self.kind.ends_with("DaemonSet")
    }

    /// Whether the owner is known to run one pod on each node. Datadog's ExtendedDaemonSet does so through a
    /// kind of its own, and OpenKruise's BroadcastJob too.
    pub fn is_per_node(&self) -> bool {
        self.kind.contains("DaemonSet") || matches!(&*self.kind, "BroadcastJob" | "Node")
    }

    pub fn is_job(&self) -> bool {
        self.is("batch", "Job")
    }

    pub fn is_replica_set(&self) -> bool {
        self.is("apps", "ReplicaSet")
    }

    /// Whether the fleet holds this kind. The size of any other is read through `/scale`.
    pub fn is_watched(&self) -> bool {
        self.is_job() || self.is_replica_set() || self.is("apps", "Deployment") || self.is("apps", "StatefulSet")
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

/// A Deployment, ReplicaSet, StatefulSet or Job.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Workload {
    pub namespace: Name,
    /// The owner reference by which its pods or ReplicaSets refer to this workload.
    pub identity: Owner,
    /// The workload's own controller, such as a ReplicaSet's Deployment.
    pub owner: Option<Owner>,
    /// Desired replicas. For a Job: its parallelism, less what it no longer needs to complete.
    pub replicas: usize,
    /// Its pod template sets `nodeName`, so its pods bypass the scheduler and every `NoSchedule` taint.
    pub sets_node_name: bool,
    pub deleting: bool,
    pub retries: Retries,
}

impl Workload {
    pub fn name(&self) -> ObjectName {
        ObjectName::new(self.namespace.clone(), self.identity.name.clone())
    }
}

/// How many evictions a Job survives. `None` is no limit, as for every other kind of workload.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Retries {
    pub left: Option<u32>,
    /// `backoffLimitPerIndex`.
    pub per_index: Option<u32>,
}

impl Retries {
    pub fn left_for(self, pod: &Pod) -> Option<usize> {
        let is_spent =
            |limit: u32| pod.annotations.has("batch.kubernetes.io/job-index-failure-count", &limit.to_string());
        if self.per_index.is_some_and(is_spent) { Some(0) } else { self.left.map(|left| left as usize) }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DaemonSet {
    pub name: ObjectName,
    pub uid: Uid,
    pub deleting: bool,
    pub selector: Selector,
    pub template_labels: Labels,
    /// The images of the template's containers.
    pub image_names: Option<Name>,
    /// Counts changes to the template. Its pods carry it in label `pod-template-generation`.
    pub template_generation: Option<Name>,
    pub placement: Placement,
}
