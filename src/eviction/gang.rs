//! Gangs: pods that run together or not at all, as the workers of a training job do.

use std::collections::BTreeMap;

use super::Candidate;
use crate::{
    config::Config,
    model::{ObjectName, Pod, RoomPolicy},
};

/// The labels that together identify a gang. Where one system builds on another, the one whose gang restarts as a
/// whole comes first.
const WELL_KNOWN: [&[&str]; 7] = [
    &["jobset.sigs.k8s.io/jobset-name"],
    &["leaderworkerset.sigs.k8s.io/name", "leaderworkerset.sigs.k8s.io/group-index"],
    &["training.kubeflow.org/job-name"],
    &["ray.io/worker-group-replica-name"],
    &["ray.io/cluster"],
    &["kueue.x-k8s.io/pod-group-name"],
    &["scheduling.x-k8s.io/pod-group"],
];

/// The pod's gang, named by its namespace and by the labels or the pod group that its members share.
pub fn gang_of(pod: &Pod, config: &Config) -> Option<ObjectName> {
    let label = |key: &str| Some(format!("{key}={}", pod.labels.get(key)?));
    let all_labels = |keys: &&[&str]| Some(keys.iter().map(|key| label(key)).collect::<Option<Vec<_>>>()?.join(","));
    let by_labels = config.arbiter.gang_labels.iter().find_map(|key| label(key));
    let name = by_labels.or_else(|| WELL_KNOWN.iter().find_map(all_labels)).map(Into::into);
    Some(ObjectName::new(pod.name.namespace.clone(), name.or_else(|| pod.spec.pod_group.clone())?))
}

/// The room that this pod needs, if `asked` is what is asked for any pod.
pub fn room_needed(pod: &Pod, asked: RoomPolicy, config: &Config) -> RoomPolicy {
    asked.for_pod(gang_of(pod, config).is_some())
}

/// The candidates of one gang, or one candidate that belongs to none.
pub struct Group {
    pub gang: Option<ObjectName>,
    pub members: Vec<Candidate>,
}

/// Keeps the order of the candidates, except that a gang's members take the place of the first.
pub fn groups(candidates: Vec<Candidate>, config: &Config) -> Vec<Group> {
    let (mut groups, mut places) = (Vec::<Group>::new(), BTreeMap::new());
    for candidate in candidates {
        let gang = gang_of(&candidate.pod, config);
        let place = gang.clone().map_or(groups.len(), |gang| *places.entry(gang).or_insert(groups.len()));
        match groups.get_mut(place) {
            Some(group) => group.members.push(candidate),
            None => groups.push(Group { gang, members: vec![candidate] }),
        }
    }
    groups
}
