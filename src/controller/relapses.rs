//! Notices the nodes that are tainted again and again. Each recovery looks like a success, so nothing else would.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    model::{Name, Time},
    node::Summary,
    pass::{Notice, Outbox, Pass, Subject},
    state::{Ledger, Reset, ResetTarget, SavedTaints},
};

const TAINTS: usize = 3;
const WINDOW: Duration = Duration::from_hours(24);

/// By node. Only the last [`TAINTS`] times are kept.
#[derive(Default)]
pub struct Relapses {
    by_node: BTreeMap<Name, SavedTaints>,
    /// When old times were last dropped, and how many resets there were then.
    swept: (Time, usize),
}

impl Relapses {
    /// Reads this pass's notices of taints, real or dry, and adds one for each node that has begun to relapse.
    pub fn update(&mut self, resets: &[Reset], pass: Pass<'_>, outbox: &mut Outbox) {
        let sweep = (pass.now.whole_minutes(), resets.len());
        if std::mem::replace(&mut self.swept, sweep) != sweep {
            self.sweep(resets, pass);
        }
        let relapsing: Vec<Notice> = outbox.notices.iter().filter_map(|notice| self.note(notice, pass.now)).collect();
        outbox.notices.extend(relapsing);
    }

    fn sweep(&mut self, resets: &[Reset], pass: Pass<'_>) {
        self.by_node.retain(|name, SavedTaints { uid, at: times, .. }| {
            let is_own = |reset: &&Reset| matches!(&reset.target, ResetTarget::Node { uid: own, .. } if own == uid);
            let reset_at = resets.iter().filter(is_own).map(|reset| reset.at).max();
            times.retain(|at| pass.now < *at + WINDOW && Some(*at) > reset_at);
            !times.is_empty() && pass.fleet.node(name).is_some_and(|node| node.uid == *uid)
        });
    }

    fn note(&mut self, notice: &Notice, now: Time) -> Option<Notice> {
        let Subject::Node { name, uid } = &notice.subject else { return None };
        if matches!(notice.reason, "Untainted" | "WouldUntaint") {
            self.by_node.get_mut(name)?.is_lifted = true;
        }
        if !matches!(notice.reason, "Tainted" | "WouldTaint") {
            return None;
        }
        if self.by_node.len() >= Summary::MAX_LISTED && !self.by_node.contains_key(name) {
            let least_likely =
                self.by_node.values().min_by_key(|it| (it.at.len(), it.at.last().copied()))?.node.clone();
            self.by_node.remove(&least_likely);
        }
        let new = || SavedTaints { node: name.clone(), uid: uid.clone(), at: Vec::new(), is_lifted: true };
        let SavedTaints { at, is_lifted, .. } = self.by_node.entry(name.clone()).or_insert_with(new);
        // The taints of several agents that fail together count as one.
        at.push(std::mem::take(is_lifted).then_some(now)?);
        at.drain(..at.len().saturating_sub(TAINTS));
        let message = format!(
            "the node has been tainted {TAINTS} times within a day; `fleetwarden history {name}` has the causes"
        );
        (at.len() == TAINTS).then(|| Notice {
            subject: notice.subject.clone(),
            warning: true,
            reason: "Relapsing",
            message,
        })
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Name> {
        self.by_node.values().filter(|taints| taints.at.len() >= TAINTS).map(|taints| &taints.node)
    }

    pub fn save(&self, ledger: &mut Ledger) {
        ledger.recent_taints = self.by_node.values().cloned().collect();
    }

    pub fn restore(&mut self, ledger: &Ledger) {
        self.by_node = ledger.recent_taints.iter().map(|taints| (taints.node.clone(), taints.clone())).collect();
    }
}
