//! Pods by name and by node, with what they have in common stored once.

use std::{
    borrow::Borrow,
    cmp::Ordering,
    collections::{BTreeMap, HashMap},
    ops::Bound,
    sync::{Arc, OnceLock},
};

use super::{Touched, shared::Shared, table::Relist};
use crate::model::{ClaimKind, Claims, Name, ObjectName, Pod, PodPhase, PodSpec, Requests, Uid};

/// A count of pods.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Census {
    pub active: usize,
    pub available: usize,
    /// Active, and with a node.
    pub scheduled: usize,
}

#[derive(Default)]
struct PodsOfNode {
    pods: Vec<Arc<Pod>>,
    /// Summed when it is first needed, and kept until the pods change.
    requested: OnceLock<Requests>,
}

impl PodsOfNode {
    fn edit(&mut self) -> &mut Vec<Arc<Pod>> {
        self.requested.take();
        &mut self.pods
    }
}

/// A pod as its own key, so that the index holds one pointer for each pod and no second name.
struct ByName(Arc<Pod>);

impl Borrow<ObjectName> for ByName {
    fn borrow(&self) -> &ObjectName {
        &self.0.name
    }
}

impl Ord for ByName {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.name.cmp(&other.0.name)
    }
}

impl PartialOrd for ByName {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for ByName {
    fn eq(&self, other: &Self) -> bool {
        self.0.name == other.0.name
    }
}

impl Eq for ByName {}

#[derive(Default)]
pub struct Pods {
    /// With whether the present list has mentioned the pod.
    by_name: BTreeMap<ByName, bool>,
    by_node: HashMap<Name, PodsOfNode>,
    /// The pods that a DaemonSet made for each node, and that are not scheduled yet.
    unscheduled: HashMap<Name, PodsOfNode>,
    by_owner: HashMap<Uid, Census>,
    specs: Shared<Arc<PodSpec>>,
}

impl Pods {
    pub fn set(&mut self, mut pod: Pod, exists: bool, texts: &mut Shared<Name>) -> Touched {
        let old = self.get(&pod.name).cloned();
        if let Some(old) = &old {
            keep_claims(old, &mut pod);
            if exists && **old == pod {
                self.by_name.insert(ByName(old.clone()), true);
                return Touched::Nothing;
            }
            self.unbind(old);
            self.by_name.remove(&old.name);
        }
        // A relist can show a new pod of the same name on another node without the deletion in between.
        let touched = match (old.and_then(|old| old.intended_node().cloned()), pod.intended_node().cloned()) {
            (Some(before), Some(after)) if before != after => Touched::Everything,
            (before, after) => after.or(before).map_or(Touched::Nothing, Touched::Node),
        };
        if exists {
            self.insert(pod, texts);
        }
        touched
    }

    fn insert(&mut self, mut pod: Pod, texts: &mut Shared<Name>) {
        texts.share_all([&mut pod.name.namespace, &mut pod.labels.0].into_iter().chain(&mut pod.node));
        self.specs.share_or(&mut pod.spec, |new| Arc::get_mut(new).into_iter().for_each(|it| texts.share_spec(it)));
        let pod = Arc::new(pod);
        if let Some(owner) = pod.owner_uid().filter(|_| pod.is_active()) {
            let census = self.by_owner.entry(owner.clone()).or_default();
            census.active += 1;
            census.available += usize::from(pod.ready);
            census.scheduled += usize::from(pod.node.is_some());
        }
        if let Some(node) = pod.intended_node() {
            self.index_of(&pod).entry(node.clone()).or_default().edit().push(pod.clone());
        }
        self.by_name.insert(ByName(pod), true);
    }

    fn unbind(&mut self, pod: &Arc<Pod>) {
        if let Some(owner) = pod.owner_uid().filter(|_| pod.is_active())
            && let Some(census) = self.by_owner.get_mut(owner)
        {
            census.active -= 1;
            census.available -= usize::from(pod.ready);
            census.scheduled -= usize::from(pod.node.is_some());
            if census.active == 0 {
                self.by_owner.remove(owner);
            }
        }
        let Some(node) = pod.intended_node() else { return };
        let index = self.index_of(pod);
        let Some(neighbours) = index.get_mut(node).map(PodsOfNode::edit) else {
            return;
        };
        neighbours.retain(|other| !Arc::ptr_eq(other, pod));
        if neighbours.is_empty() {
            index.remove(node);
        }
    }

    fn index_of(&mut self, pod: &Pod) -> &mut HashMap<Name, PodsOfNode> {
        if pod.node.is_some() { &mut self.by_node } else { &mut self.unscheduled }
    }

    pub fn relist(&mut self, step: Relist) {
        match step {
            Relist::Begin => self.by_name.values_mut().for_each(|listed| *listed = false),
            Relist::End => {
                let unlisted: Vec<_> = self.by_name.extract_if(.., |_, listed| !*listed).collect();
                unlisted.iter().for_each(|(ByName(pod), _)| self.unbind(pod));
            }
        }
    }

    pub fn get(&self, name: &ObjectName) -> Option<&Arc<Pod>> {
        self.by_name.get_key_value(name).map(|(ByName(pod), _)| pod)
    }

    pub fn census(&self, owner: &Uid) -> Census {
        self.by_owner.get(owner).copied().unwrap_or_default()
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.by_name.keys().map(|ByName(pod)| pod)
    }

    pub fn on(&self, node: &str) -> &[Arc<Pod>] {
        self.by_node.get(node).map_or(&[], |it| &it.pods)
    }

    pub fn requested_on(&self, node: &str) -> Option<&Requests> {
        let PodsOfNode { pods, requested } = self.by_node.get(node)?;
        let unfinished = pods.iter().filter(|pod| pod.phase != PodPhase::Finished);
        Some(requested.get_or_init(|| Requests::total(unfinished.map(|pod| &pod.spec.requests))))
    }

    pub fn unscheduled_for(&self, node: &str) -> &[Arc<Pod>] {
        self.unscheduled.get(node).map_or(&[], |it| &it.pods)
    }

    pub fn starting_with(&self, prefix: ObjectName) -> impl Iterator<Item = &Arc<Pod>> {
        let pods = self.by_name.range::<ObjectName, _>((Bound::Included(&prefix), Bound::Unbounded));
        let has_prefix =
            move |name: &ObjectName| name.namespace == prefix.namespace && name.name.starts_with(&*prefix.name);
        pods.map(|(ByName(pod), _)| pod).take_while(move |pod| has_prefix(&pod.name))
    }
}

/// A watch never shows what a pod's claims are bound to, and must not undo the lookup.
fn keep_claims(old: &Pod, new: &mut Pod) {
    for kind in ClaimKind::ALL {
        let known = old.spec.claims(kind);
        if matches!((known, new.spec.claims(kind)), (Claims::Read(_), Claims::Unread)) && old.uid == new.uid {
            *Arc::make_mut(&mut new.spec).claims_mut(kind) = known.clone();
        }
    }
}
