//! Notices that a workload's pods come back to a cordoned node, where evicting more of them would
//! disrupt the workload and empty nothing.

use crate::model::{Fleet, Ineligible, Pod, Refusal, Time, Uid};

/// What one job knows of its pod's node.
#[derive(Default)]
pub struct Replacements {
    /// The workload's pods that were on the node when the job first saw it cordoned. Creation times
    /// alone cannot tell these from later ones: they are in whole seconds, and a cordon has none.
    there_first: Option<Vec<Uid>>,
}

impl Replacements {
    pub fn check(&mut self, pod: &Pod, job_created: Time, fleet: &Fleet) -> Result<(), Refusal> {
        let cordoned = pod.node.as_ref().and_then(|name| fleet.node(name)).filter(|node| node.unschedulable);
        let (Some(node), Some(workload)) = (cordoned, fleet.workload_of(pod)) else {
            self.there_first = None;
            return Ok(());
        };
        let is_sibling = |other: &Pod| fleet.workload_of(other).is_some_and(|owner| owner.uid == workload.uid);
        let mut recent =
            fleet.pods_on(&node.name).iter().filter(|other| other.created >= job_created && is_sibling(other));
        let there_first =
            self.there_first.get_or_insert_with(|| recent.clone().map(|other| other.uid.clone()).collect());
        match recent.find(|other| !there_first.contains(&other.uid)) {
            Some(arrival) => {
                Err(Ineligible::ReplacementReturned
                    .because(format_args!("{} arrived despite the cordon", arrival.name)))
            }
            None => Ok(()),
        }
    }
}
