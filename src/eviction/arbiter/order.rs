//! The order in which pods go: the least important first, and a batch Job's pods together.

use std::{cmp::Reverse, collections::HashMap, sync::Arc};

use crate::{
    eviction::Candidate,
    model::{Pod, Uid},
};

fn batch_job(pod: &Pod) -> Option<&Uid> {
    pod.spec.owner.as_ref().filter(|owner| owner.is_job()).map(|owner| &owner.uid)
}

pub fn sort(mut candidates: Vec<Candidate>, in_flight: &[Arc<Pod>]) -> Vec<Candidate> {
    let rank = |candidate: &Candidate| {
        let pod = &candidate.pod;
        (pod.spec.priority, pod.spec.qos_class, pod.deletion_cost, Reverse(pod.created), candidate.oldest_job())
    };
    candidates.sort_by(|a, b| rank(a).cmp(&rank(b)).then_with(|| a.pod.name.cmp(&b.pod.name)));

    let mut migrating: HashMap<&Uid, usize> = HashMap::new();
    in_flight.iter().filter_map(|pod| batch_job(pod)).for_each(|job| *migrating.entry(job).or_default() += 1);
    // All pods of a Job take the position of the Job's first pod.
    let mut places: HashMap<Uid, usize> = HashMap::new();
    let place = |(rank, candidate): (usize, Candidate)| {
        let job = batch_job(&candidate.pod);
        let under_way = job.and_then(|job| migrating.get(job)).copied().unwrap_or(0);
        let place = job.map_or(rank, |job| *places.entry(job.clone()).or_insert(rank));
        ((Reverse(under_way), place), candidate)
    };
    let mut placed: Vec<_> = candidates.into_iter().enumerate().map(place).collect();
    placed.sort_by_key(|(place, _)| *place);
    placed.into_iter().map(|(_, candidate)| candidate).collect()
}
