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
pub struct Relapses(BTreeMap<Name, SavedTaints>);

impl Relapses {
    /// Reads this pass's notices of taints, real or dry, and adds one for each node that has begun to relapse.
    pub fn update(&mut self, resets: &[Reset], pass: Pass<'_>, outbox: &mut Outbox) {
        self.0.retain(|name, SavedTaints { uid, at: times, .. }| {
            let is_own = |reset: &&Reset| matches!(&reset.target, ResetTarget::Node { uid: own, .. } if own == uid);
            let reset_at = resets.iter().filter(is_own).map(|reset| reset.at).max();
            times.retain(|at| pass.now < *at + WINDOW && Some(*at) > reset_at);
            !times.is_empty() && pass.fleet.node(name).is_some_and(|node| node.uid == *uid)
        });
        let relapsing: Vec<Notice> = outbox.notices.iter().filter_map(|notice| self.note(notice, pass.now)).collect();
        outbox.notices.extend(relapsing);
    }

    fn note(&mut self, notice: &Notice, now: Time) -> Option<Notice> {
        let Subject::Node { name, uid } = &notice.subject else { return None };
        if matches!(notice.reason, "Untainted" | "WouldUntaint") {
            self.0.get_mut(name)?.is_lifted = true;
        }
        let has_room = self.0.len() < Summary::MAX_LISTED || self.0.contains_key(name);
        if !(matches!(notice.reason, "Tainted" | "WouldTaint") && has_room) {
            return None;
        }
        let new = || SavedTaints { node: name.clone(), uid: uid.clone(), at: Vec::new(), is_lifted: true };
        let SavedTaints { at, is_lifted, .. } = self.0.entry(name.clone()).or_insert_with(new);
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
        self.0.values().filter(|taints| taints.at.len() >= TAINTS).map(|taints| &taints.node)
    }

    pub fn save(&self, ledger: &mut Ledger) {
        ledger.recent_taints = self.0.values().cloned().collect();
    }

    pub fn restore(&mut self, ledger: &Ledger) {
        self.0 = ledger.recent_taints.iter().map(|taints| (taints.node.clone(), taints.clone())).collect();
    }
}
