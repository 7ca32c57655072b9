//! The controller manager: it replaces pods, counts disruption budgets, and follows nodes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::Cluster;
use crate::model::{
    CustomNodeResource, DaemonSet, DisruptionBudget, Name, Node, Object, ObjectName, Owner, Pod, PodPhase, PodSpec,
    Taint, Workload,
};

pub const REVISION_LABEL: &str = "controller-revision-hash";

#[derive(Default)]
pub struct Controllers {
    /// For each node, the DaemonSets that must create a pod there once the node suits them. A pod that was
    /// missing from the start is not created, because the cause is unknown and may well last.
    pub owed: BTreeMap<Name, BTreeSet<ObjectName>>,
    /// The revision of a DaemonSet's new pods.
    pub revisions: BTreeMap<ObjectName, Name>,
    pub failed_jobs: usize,
}

/// A DaemonSet's pod, not yet started, that still needs a UID.
pub fn daemon_pod(set: &DaemonSet, node: &Name, revision: &str, suffix: &str) -> Pod {
    let owner = Owner {
        api_version: "apps/v1".into(),
        kind: "DaemonSet".into(),
        name: set.name.name.clone(),
        uid: set.uid.clone(),
    };
    Pod {
        name: ObjectName::new(set.name.namespace.clone(), format!("{}-{suffix}", set.name.name)),
        node: Some(node.clone()),
        labels: set.template_labels.iter().chain([(REVISION_LABEL, revision)]).collect(),
        spec: Arc::new(PodSpec { owner: Some(owner), placement: set.placement.clone(), ..PodSpec::default() }),
        ..Pod::default()
    }
}

impl Cluster {
    /// Deletes a DaemonSet's pod on one node, to be replaced by one of this revision.
    pub fn roll(&mut self, set: &ObjectName, node: &str, revision: &Name) {
        let Some(uid) = self.objects.daemon_set(set).map(|set| set.uid.clone()) else { return };
        self.controllers.revisions.insert(set.clone(), revision.clone());
        let old = self.objects.pods_on(node).iter().find(|pod| pod.owner_uid() == Some(&uid));
        if let Some(name) = old.map(|pod| pod.name.clone()) {
            self.terminate(&name, None);
        }
    }

    /// Removes a node, and adds a healthy one like it.
    pub fn replace_node(&mut self, old: &str, name: Name) {
        if let Some(model) = self.healthy_copy(old) {
            self.remove_node(old);
            self.register(Node { name, ..model });
        }
    }

    pub fn register(&mut self, node: Node) {
        let name = node.name.clone();
        let (uid, boot_id, created) = (self.fresh_id().into(), self.fresh_id(), self.now.whole_seconds());
        self.put(Object::Node(Node { uid, boot_id, created, ..node }));
        if !self.custom_nodes.is_empty() {
            let uid = self.fresh_id().into();
            self.put(Object::CustomNodeResource(CustomNodeResource { name: name.clone(), uid, ..Default::default() }));
        }
        self.controllers.owed.insert(name.clone(), self.objects.daemon_sets().map(|set| set.name.clone()).collect());
        self.install_drivers(&name);
        self.scheduler.nodes.insert(name.clone());
        self.create_daemon_pods(&name);
        self.wake_scheduler();
    }

    pub fn remove_node(&mut self, name: &str) {
        let Some(node) = self.objects.node(name).cloned() else { return };
        self.scheduler.nodes.remove(name);
        self.kubelets.0.remove(name);
        self.forget_repairs(&node);
        self.delete(Object::Node(node));
        self.report_drivers(&name.into());
        if let Some(custom) = self.custom_nodes.get(name).cloned() {
            self.delete(Object::CustomNodeResource(custom));
        }
        for pod in self.objects.pods_on(name).to_vec() {
            self.remove_pod(&pod);
        }
        self.controllers.owed.remove(name);
    }

    pub fn create_daemon_pods(&mut self, node: &str) {
        let Some((node, mut owed)) = self.controllers.owed.remove_entry(node) else { return };
        owed.retain(|set| {
            let (Some(set), Some(host)) = (self.objects.daemon_set(set), self.objects.node(&node)) else {
                return false;
            };
            let set = set.clone();
            let suits = set.placement.suits(host, is_of_a_condition);
            if suits {
                let uid = self.fresh_id();
                let revision = self.controllers.revisions.get(&set.name).map_or("initial", |revision| revision);
                let pod = daemon_pod(&set, &node, revision, &uid);
                self.start(Pod { uid: uid.into(), created: self.now.whole_seconds(), ..pod });
            }
            !suits
        });
        if !owed.is_empty() {
            self.controllers.owed.insert(node, owed);
        }
    }

    /// Takes a pod out of the store at once.
    pub fn remove_pod(&mut self, pod: &Pod) {
        self.delete(Object::Pod(pod.clone()));
        self.wake_scheduler();
        let Some(owner) = &pod.spec.owner else { return };
        if owner.is_daemon_set() {
            let Some(node) = &pod.node else { return };
            let set = ObjectName::new(pod.name.namespace.clone(), owner.name.clone());
            if let Some(revision) = pod.labels.get(REVISION_LABEL) {
                self.controllers.revisions.entry(set.clone()).or_insert_with(|| revision.into());
            }
            self.controllers.owed.entry(node.clone()).or_default().insert(set);
            self.create_daemon_pods(node);
        } else if keeps_names(owner) || pod.deletion.is_none() {
            self.replace(pod);
        }
    }

    /// Most controllers replace a pod as soon as it terminates.
    pub(super) fn notice_terminating(&mut self, pod: &Pod) {
        if pod.spec.owner.as_ref().is_some_and(|owner| !owner.is_daemon_set() && !keeps_names(owner)) {
            self.replace(pod);
        }
    }

    fn replace(&mut self, old: &Pod) {
        // A terminating pod is Succeeded just before it goes, though its work is not done.
        let completed = old.phase == PodPhase::Finished && old.deletion.is_none();
        let Some(owner) = old.spec.owner.as_ref().filter(|_| !completed && !old.spec.mirror && !self.passive) else {
            return;
        };
        if !self.retry(owner) {
            return;
        }
        let uid = self.fresh_id();
        let name = if keeps_names(owner) { old.name.name.clone() } else { format!("{}-{uid}", owner.name).into() };
        self.schedule(Pod {
            name: ObjectName::new(old.name.namespace.clone(), name),
            uid: uid.into(),
            created: self.now.whole_seconds(),
            labels: old.labels.clone(),
            annotations: old.annotations.clone(),
            spec: old.spec.clone(),
            ..Pod::default()
        });
    }

    /// Counts a lost pod against its Job's retries. A Job that has none left fails, and its other pods are deleted.
    fn retry(&mut self, owner: &Owner) -> bool {
        let job = self.objects.workload(&owner.uid).cloned();
        let Some((left, mut job)) = job.and_then(|job| Some((job.retries.left?, job))) else { return true };
        if left > 0 {
            job.retries.left = Some(left - 1);
            self.put(Object::Workload(job));
        } else if job.replicas > 0 {
            let pods = self.objects.pods_in(&job.namespace).filter(|pod| pod.owner_uid() == Some(&owner.uid));
            let pods: Vec<ObjectName> = pods.map(|pod| pod.name.clone()).collect();
            self.controllers.failed_jobs += 1;
            self.put(Object::Workload(Workload { replicas: 0, ..job }));
            pods.iter().for_each(|pod| self.terminate(pod, None));
        }
        left > 0
    }

    /// Updates the pod's PodDisruptionBudgets. This must run before `pod` is stored or removed.
    pub(super) fn recount_budgets(&mut self, pod: &Pod, available: bool) {
        let was_available = self.objects.pod(&pod.name).is_some_and(|old| old.is_available());
        if available == was_available || self.passive {
            return;
        }
        let budgets: Vec<DisruptionBudget> = self.objects.disruption_budgets_of(pod).cloned().collect();
        for mut budget in budgets {
            budget.current_healthy = budget.current_healthy.saturating_add(if available { 1 } else { -1 });
            budget.allowed = budget.current_healthy.saturating_sub(budget.desired_healthy).max(0);
            self.put(Object::DisruptionBudget(budget));
        }
    }
}

fn keeps_names(owner: &Owner) -> bool {
    owner.kind.ends_with("StatefulSet")
}

/// Whether Kubernetes sets this taint for a node condition. The DaemonSet controller makes its pods tolerate those.
pub(super) fn is_of_a_condition(taint: &Taint) -> bool {
    taint.key.starts_with("node.kubernetes.io/")
}
