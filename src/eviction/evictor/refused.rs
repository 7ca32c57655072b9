//! The pods whose eviction was, or may have been, refused. A delete would get around that refusal, so
//! such a pod is only ever evicted.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use crate::{
    model::{ObjectName, Pod, Time, Uid},
    pass::Pass,
    state::Ledger,
};

/// This many take 39 KB of the ledger.
const MAX_SAVED: usize = 1000;
/// A new leader's watch may be behind the last leader's, so a pod that it lacks need not be gone.
const WAIT_FOR_POD: Duration = Duration::from_mins(10);

struct Entry {
    /// The ledger has only the UID. Until the pod is found, `created` is when we inherited it.
    name: Option<ObjectName>,
    created: Time,
}

#[derive(Default)]
pub struct Refused {
    pods: BTreeMap<Uid, Entry>,
    /// Every pod created until then counts as refused, because an earlier leader had no room to list them all.
    created_until: Option<Time>,
}

impl Refused {
    pub fn insert(&mut self, pod: &Pod) {
        self.pods.insert(pod.uid.clone(), Entry { name: Some(pod.name.clone()), created: pod.created });
    }

    pub fn covers(&self, pod: &Pod) -> bool {
        self.pods.contains_key(&pod.uid) || self.created_until.is_some_and(|until| pod.created <= until)
    }

    pub fn forget_gone(&mut self, pass: Pass<'_>) {
        let is_awaited = |entry: &Entry| pass.now < entry.created + WAIT_FOR_POD;
        if self.pods.values().any(|entry| entry.name.is_none() && !is_awaited(entry)) {
            self.find_pods(pass);
        }
        self.pods.retain(|uid, entry| match &entry.name {
            Some(name) => pass.fleet.pod_with_uid(name, uid).is_some(),
            None => is_awaited(entry),
        });
    }

    fn find_pods(&mut self, pass: Pass<'_>) {
        for pod in pass.fleet.pods() {
            if self.pods.contains_key(&pod.uid) {
                self.insert(pod);
            }
        }
    }

    /// If the list overflows, the oldest pods are replaced by a time that covers them all. That only protects more pods.
    pub fn save(&self, ledger: &mut Ledger) {
        let mut pods: Vec<_> = self.pods.iter().collect();
        pods.sort_by_key(|(_, entry)| Reverse(entry.created));
        ledger.refused = pods.iter().take(MAX_SAVED).map(|(uid, _)| Uid::clone(uid)).collect();
        ledger.refused_created_until = self.created_until.max(pods.get(MAX_SAVED).map(|(_, entry)| entry.created));
    }

    /// The last leader may have stopped between the refusal of an eviction and its next save.
    pub fn restore(&mut self, ledger: &Ledger, pass: Pass<'_>) {
        let evictions = ledger.in_flight.iter().filter(|saved| !saved.deletes).map(|saved| &saved.uid);
        for uid in ledger.refused.iter().chain(evictions) {
            self.pods.entry(uid.clone()).or_insert(Entry { name: None, created: pass.now });
        }
        self.created_until = self.created_until.max(ledger.refused_created_until);
        self.find_pods(pass);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        config::Config,
        model::{Fleet, Object},
    };

    fn pod(index: usize) -> Pod {
        let (name, uid) = (ObjectName::new("shop", format!("web-{index}")), format!("{index:036}").into());
        Pod { name, uid, created: Time::from_secs(index as i64), ..Pod::default() }
    }

    #[test]
    fn an_overflow_stays_small_and_forgets_no_pod() {
        let (mut first, mut second, mut ledger) = (Refused::default(), Refused::default(), Ledger::default());
        let fleet: Fleet = (0..3000).map(pod).map(Object::Pod).collect();
        fleet.pods().for_each(|pod| first.insert(pod));
        first.save(&mut ledger);
        assert!(serde_json::to_string(&ledger).unwrap().len() < 40_000);
        second.restore(&ledger, Pass { config: &Config::default(), fleet: &fleet, now: Time::from_secs(9000) });
        assert!(fleet.pods().all(|pod| second.covers(pod)) && !second.covers(&pod(3000)));
        let mut again = Ledger::default();
        second.save(&mut again);
        assert_eq!(again, ledger);
    }

    #[test]
    fn an_inherited_pod_that_the_watch_shows_late_is_kept_and_one_that_is_gone_is_not() {
        let (config, now, mut refused) = (&Config::default(), Time::from_secs(9000), Refused::default());
        let mut ledger = Ledger { refused: vec![pod(1).uid, pod(2).uid], ..Ledger::default() };
        let behind = Pass { config, fleet: &Fleet::default(), now };
        refused.restore(&ledger, behind);
        refused.forget_gone(behind);
        refused.forget_gone(Pass { config, fleet: &Fleet::from_iter([Object::Pod(pod(1))]), now: now + WAIT_FOR_POD });
        refused.save(&mut ledger);
        assert_eq!(ledger.refused, [pod(1).uid]);
    }
}
