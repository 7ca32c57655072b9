//! Which pods are in the middle of an in-place update.
//!
//! Such a pod stays Ready on its old image until the kubelet has stopped the container. Its status then
//! names another image than its spec does. A pod whose image has two tags on the node can show the same
//! mismatch permanently. So a mismatch counts only with evidence that the spec's image changed, and only
//! until that container is replaced.

use std::{collections::HashMap, time::Duration};

use crate::model::{BudgetStatus, Pod, Time, Uid};

/// A kubelet stops the old container within the pod's grace period. The margin allows for a slow kubelet.
const MARGIN: Duration = Duration::from_mins(2);

/// Only pods with a mismatch have an entry.
#[derive(Default)]
pub struct Updates(HashMap<Uid, Update>);

struct Update {
    /// As in `ImageMismatch::containers`.
    containers: Vec<u64>,
    /// The watch showed the change of image, or the pod's generation shows a change of its spec.
    has_evidence: bool,
    until: Time,
}

impl Updates {
    /// `old` is what the watch showed before under the pod's name.
    pub fn observe(&mut self, old: Option<&Pod>, pod: &Pod, now: Time) {
        if let Some(replaced) = old.filter(|old| old.uid != pod.uid) {
            self.forget(replaced);
        }
        let Some(mismatch) = &pod.image_mismatch else { return self.forget(pod) };
        let mut containers = mismatch.containers.clone();
        let has_evidence = match old.filter(|old| old.uid == pod.uid) {
            None => mismatch.spec_was_edited,
            Some(old) if old.spec.images != pod.spec.images => {
                // A container that was mismatched in just this way before was not changed now.
                let before = old.image_mismatch.as_ref().map_or(&[][..], |it| &it.containers);
                let in_progress =
                    self.0.get(&pod.uid).filter(|it| it.has_evidence).map_or(&[][..], |it| &it.containers);
                containers.retain(|it| !before.contains(it) || in_progress.contains(it));
                true
            }
            Some(_) => return,
        };
        self.0.insert(pod.uid.clone(), Update { containers, has_evidence, until: now + mismatch.grace + MARGIN });
    }

    pub fn forget(&mut self, pod: &Pod) {
        self.0.remove(&pod.uid);
    }

    pub fn forget_ended(&mut self, now: Time) {
        self.0.retain(|_, update| now < update.until);
    }

    /// If the pod is being updated, the time after which the update is assumed to have ended.
    ///
    /// A controller that has just started has seen no change, and before Kubernetes 1.33 a pod has no
    /// generation. What the webhook or the last leader wrote in the budget's status is evidence too.
    pub fn in_progress(&self, pod: &Pod, status: &BudgetStatus, now: Time) -> Option<Time> {
        let (mismatch, update) = (pod.image_mismatch.as_ref()?, self.0.get(&pod.uid)?);
        let runs_old_container = update.containers.iter().any(|it| mismatch.containers.contains(it));
        let has_evidence = update.has_evidence || status.records_update_of(pod);
        (runs_old_container && has_evidence && now < update.until).then_some(update.until)
    }
}
