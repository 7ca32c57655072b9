//! The cache of all watched objects. Iteration is ordered, so that a simulation gives the same result each time.

mod pods;
mod shared;
mod table;

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, IntoStaticStr};

pub use self::pods::Census;
use self::{pods::Pods, shared::Shared, table::Table};
use super::{
    CsiNode, CustomNodeResource, DaemonSet, DisruptionBudget, MigrationJob, Milli, Name, Node, ObjectName, Owner, Pod,
    Requests, ResourceSlice, Taint, TaintTarget, Uid, UnavailableBudget, Workload,
};

/// The kinds that are watched. Each has one watch.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display, EnumIter, IntoStaticStr,
)]
pub enum Kind {
    Node,
    Pod,
    DaemonSet,
    Deployment,
    ReplicaSet,
    StatefulSet,
    Job,
    PodDisruptionBudget,
    CustomNodeResource,
    PodMigrationJob,
    PodUnavailableBudget,
    #[serde(rename = "CSINode")]
    #[strum(serialize = "CSINode")]
    CsiNode,
    ResourceSlice,
    /// The state ConfigMap, which is not kept in the fleet.
    State,
}

impl Kind {
    /// The kinds that are watched only while the configuration uses them.
    pub const OPTIONAL: [Self; 3] = [Self::CustomNodeResource, Self::CsiNode, Self::ResourceSlice];

    /// Whether a handler takes the lack of an object of this kind for a failure.
    pub fn is_of_drivers(self) -> bool {
        matches!(self, Self::CsiNode | Self::ResourceSlice)
    }
}

/// Why the lack of objects of a kind proves nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gap {
    NotListed,
    NotServed,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Object {
    Node(Node),
    Pod(Pod),
    DaemonSet(DaemonSet),
    Workload(Workload),
    DisruptionBudget(DisruptionBudget),
    CustomNodeResource(CustomNodeResource),
    MigrationJob(MigrationJob),
    UnavailableBudget(UnavailableBudget),
    CsiNode(CsiNode),
    ResourceSlice(ResourceSlice),
    /// Stands in for the objects of a kind, until a list of that kind ends without it.
    Gap(Kind, Gap),
}

impl Object {
    pub fn into_node(self) -> Option<Node> {
        if let Self::Node(node) = self { Some(node) } else { None }
    }
}

/// A list is applied as it streams in, so the fleet is never held twice.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Put(Object),
    /// Carries the object's last state.
    Delete(Object),
    /// May come again without `Listed`, if a list fails half-way.
    Listing(Kind),
    /// Drops the objects of this kind that were not put since `Listing`.
    Listed(Kind),
}

/// The nodes whose health a change may have altered.
#[derive(Debug, PartialEq)]
pub enum Touched {
    Nothing,
    Node(Name),
    Everything,
}

#[derive(Default)]
pub struct Fleet {
    nodes: Table<Name, Node>,
    custom_nodes: Table<Name, CustomNodeResource>,
    pods: Pods,
    daemon_sets: Table<ObjectName, DaemonSet>,
    workloads: Table<Uid, Workload>,
    /// The UIDs of an owner and of one of its ReplicaSets.
    replica_sets: BTreeSet<(Uid, Uid)>,
    disruption_budgets: Table<ObjectName, DisruptionBudget>,
    jobs: Table<ObjectName, MigrationJob>,
    unavailable_budgets: Table<ObjectName, UnavailableBudget>,
    csi_nodes: Table<Name, CsiNode>,
    /// The node's name takes the place of a namespace.
    slices: Table<ObjectName, ResourceSlice>,
    gaps: Table<Kind, (Kind, Gap)>,
    texts: Shared<Name>,
}

impl Fleet {
    pub fn apply(&mut self, change: Change) -> Touched {
        match change {
            Change::Put(object) => self.set(object, true),
            Change::Delete(object) => self.set(object, false),
            Change::Listing(kind) => {
                self.relist(kind, table::Relist::Begin);
                Touched::Nothing
            }
            Change::Listed(kind) => {
                self.relist(kind, table::Relist::End);
                let bears_on_health =
                    matches!(kind, Kind::Node | Kind::Pod | Kind::DaemonSet | Kind::CustomNodeResource);
                if bears_on_health || kind.is_of_drivers() { Touched::Everything } else { Touched::Nothing }
            }
        }
    }

    fn set(&mut self, object: Object, exists: bool) -> Touched {
        match object {
            Object::Node(mut node) => {
                self.texts.share_node(&mut node);
                let name = node.name.clone();
                self.nodes.set(name.clone(), exists.then_some(node));
                return Touched::Node(name);
            }
            Object::CustomNodeResource(mut custom) => {
                self.texts.share_all([&mut custom.name]);
                let name = custom.name.clone();
                self.custom_nodes.set(name.clone(), exists.then_some(custom));
                return Touched::Node(name);
            }
            Object::CsiNode(node) => {
                let name = node.name.clone();
                self.csi_nodes.set(name.clone(), exists.then_some(node));
                return Touched::Node(name);
            }
            Object::ResourceSlice(slice) => {
                let key = ObjectName::new(slice.node.clone(), slice.name.clone());
                self.slices.set(key.clone(), exists.then_some(slice));
                return Touched::Node(key.namespace);
            }
            Object::Gap(kind, gap) => {
                self.gaps.set(kind, exists.then_some((kind, gap)));
                if gap == Gap::NotListed {
                    // The list may have begun already, and its end must still close the gap.
                    self.gaps.relist(table::Relist::Begin, |(own, _)| *own == kind);
                }
                return Touched::Everything;
            }
            Object::Pod(pod) => return self.pods.set(pod, exists, &mut self.texts),
            Object::DaemonSet(set) => {
                // A DaemonSet's status changes with each of its pods. Only a change to a field that we keep matters.
                let unchanged = exists && self.daemon_sets.get(&set.name) == Some(&set);
                self.daemon_sets.set(set.name.clone(), exists.then_some(set));
                return if unchanged { Touched::Nothing } else { Touched::Everything };
            }
            Object::Workload(workload) => self.set_workload(workload, exists),
            Object::DisruptionBudget(mut budget) => {
                self.texts.share_all([&mut budget.name.namespace]);
                budget.selector.iter_mut().for_each(|selector| self.texts.share_selector(selector));
                self.disruption_budgets.set(budget.name.clone(), exists.then_some(budget))
            }
            Object::MigrationJob(job) => self.jobs.set(job.name.clone(), exists.then_some(job)),
            Object::UnavailableBudget(budget) => {
                self.unavailable_budgets.set(budget.name.clone(), exists.then_some(budget))
            }
        }
        Touched::Nothing
    }

    fn set_workload(&mut self, mut workload: Workload, exists: bool) {
        self.texts.share_workload(&mut workload);
        let link = |set: &Workload| {
            let owner = set.owner.as_ref().filter(|_| set.identity.is_replica_set())?;
            Some((owner.uid.clone(), set.identity.uid.clone()))
        };
        if let Some(old) = self.workloads.get(&workload.identity.uid).and_then(link) {
            self.replica_sets.remove(&old);
        }
        self.replica_sets.extend(link(&workload).filter(|_| exists));
        self.workloads.set(workload.identity.uid.clone(), exists.then_some(workload));
    }

    fn relist(&mut self, kind: Kind, step: table::Relist) {
        self.gaps.relist(step, |(own, _)| *own == kind);
        match kind {
            Kind::Node => self.nodes.relist(step, |_| true),
            Kind::Pod => self.pods.relist(step),
            Kind::DaemonSet => self.daemon_sets.relist(step, |_| true),
            Kind::Deployment | Kind::ReplicaSet | Kind::StatefulSet | Kind::Job => {
                let listed: &str = kind.into();
                self.workloads.relist(step, |workload| &*workload.identity.kind == listed);
                self.replica_sets.retain(|(_, set)| self.workloads.get(set).is_some());
            }
            Kind::PodDisruptionBudget => self.disruption_budgets.relist(step, |_| true),
            Kind::CustomNodeResource => self.custom_nodes.relist(step, |_| true),
            Kind::PodMigrationJob => self.jobs.relist(step, |_| true),
            Kind::PodUnavailableBudget => self.unavailable_budgets.relist(step, |_| true),
            Kind::CsiNode => self.csi_nodes.relist(step, |_| true),
            Kind::ResourceSlice => self.slices.relist(step, |_| true),
            Kind::State => {}
        }
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.get(name)
    }

    pub fn node_of(&self, pod: &Pod) -> Option<&Node> {
        self.node(pod.node.as_ref()?)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.values()
    }

    pub fn custom_node(&self, name: &str) -> Option<&CustomNodeResource> {
        self.custom_nodes.get(name)
    }

    pub fn csi_node(&self, name: &str) -> Option<&CsiNode> {
        self.csi_nodes.get(name)
    }

    pub fn slices_on<'a>(&'a self, node: &Name) -> impl Iterator<Item = &'a ResourceSlice> + use<'a> {
        self.slices.within(node)
    }

    /// The CSINode and the ResourceSlices of a node.
    pub fn drivers_on<'a>(&'a self, node: &Name) -> impl Iterator<Item = Object> + use<'a> {
        let slices = self.slices_on(node).cloned().map(Object::ResourceSlice);
        self.csi_node(node).cloned().map(Object::CsiNode).into_iter().chain(slices)
    }

    pub fn gap(&self, kind: Kind) -> Option<Gap> {
        self.gaps.get(&kind).map(|(_, gap)| *gap)
    }

    /// The resourceVersion and the taints of a node's Node or CustomNodeResource, if that object exists.
    pub fn taints_of(&self, node: &str, target: TaintTarget) -> Option<(&Name, &[Taint])> {
        match target {
            TaintTarget::Node => self.node(node).map(|node| (&node.version, node.taints.as_slice())),
            TaintTarget::CustomNodeResource => {
                self.custom_node(node).map(|node| (&node.version, node.taints.as_slice()))
            }
        }
    }

    /// The pod of this name, unless it is another pod that has since taken the name.
    pub fn pod_with_uid(&self, name: &ObjectName, uid: &Uid) -> Option<&Arc<Pod>> {
        self.pod(name).filter(|pod| pod.uid == *uid)
    }

    pub fn pod(&self, name: &ObjectName) -> Option<&Arc<Pod>> {
        self.pods.get(name)
    }

    pub fn pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.pods.all()
    }

    pub fn pods_on(&self, node: &str) -> &[Arc<Pod>] {
        self.pods.on(node)
    }

    /// What the pods on this node use up. A terminating pod keeps its room until it is gone.
    pub fn requested_on(&self, node: &str) -> impl Iterator<Item = (&str, Milli)> {
        self.pods.requested_on(node).into_iter().flat_map(Requests::iter)
    }

    /// The pods that DaemonSets made for this node, and that the scheduler has not put there.
    pub fn pods_unscheduled_for(&self, node: &str) -> &[Arc<Pod>] {
        self.pods.unscheduled_for(node)
    }

    pub fn pods_in<'a>(&'a self, namespace: &Name) -> impl Iterator<Item = &'a Arc<Pod>> + use<'a> {
        self.pods_starting_with(ObjectName::new(namespace.clone(), Name::default()))
    }

    pub fn pods_starting_with(&self, prefix: ObjectName) -> impl Iterator<Item = &Arc<Pod>> {
        self.pods.starting_with(prefix)
    }

    /// The pods that this controller owns directly.
    pub fn census(&self, owner: &Uid) -> Census {
        self.pods.census(owner)
    }

    pub fn daemon_set(&self, name: &ObjectName) -> Option<&DaemonSet> {
        self.daemon_sets.get(name)
    }

    pub fn daemon_sets(&self) -> impl Iterator<Item = &DaemonSet> {
        self.daemon_sets.values()
    }

    pub fn workload(&self, uid: &Uid) -> Option<&Workload> {
        self.workloads.get(uid)
    }

    pub fn replica_sets_of<'a>(&'a self, owner: &'a Uid) -> impl Iterator<Item = &'a Uid> {
        let links = self.replica_sets.range((owner.clone(), Uid::default())..);
        links.take_while(move |(linked, _)| linked == owner).map(|(_, set)| set)
    }

    pub fn workloads(&self) -> impl Iterator<Item = &Workload> {
        self.workloads.values()
    }

    /// The controller that decides how many replicas of this pod there are. For a ReplicaSet's pod, that is its Deployment.
    pub fn workload_of<'a>(&'a self, pod: &'a Pod) -> Option<&'a Owner> {
        let owner = pod.spec.owner.as_ref()?;
        let above = || self.workload(&owner.uid)?.owner.as_ref();
        Some(owner.is_replica_set().then(above).flatten().unwrap_or(owner))
    }

    pub fn disruption_budgets(&self) -> impl Iterator<Item = &DisruptionBudget> {
        self.disruption_budgets.values()
    }

    pub fn disruption_budgets_of<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a DisruptionBudget> {
        self.disruption_budgets.within(&pod.name.namespace).filter(|budget| budget.covers(pod))
    }

    pub fn unavailable_budget(&self, name: &ObjectName) -> Option<&UnavailableBudget> {
        self.unavailable_budgets.get(name)
    }

    pub fn unavailable_budgets(&self) -> impl Iterator<Item = &UnavailableBudget> {
        self.unavailable_budgets.values()
    }

    pub fn unavailable_budgets_in<'a>(
        &'a self,
        namespace: &Name,
    ) -> impl Iterator<Item = &'a UnavailableBudget> + use<'a> {
        self.unavailable_budgets.within(namespace)
    }

    pub fn job(&self, name: &ObjectName) -> Option<&MigrationJob> {
        self.jobs.get(name)
    }

    pub fn jobs(&self) -> impl Iterator<Item = &MigrationJob> {
        self.jobs.values()
    }
}

impl FromIterator<Object> for Fleet {
    fn from_iter<I: IntoIterator<Item = Object>>(objects: I) -> Self {
        let mut fleet = Self::default();
        for object in objects {
            fleet.set(object, true);
        }
        fleet
    }
}
