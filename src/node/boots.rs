//! Lets the next leader tell which nodes have rebooted lately, also while no controller was running.

use std::cmp::Reverse;

use super::state::NodeState;
use crate::{
    model::{Fingerprint, Fingerprints, Time},
    state::{SavedBoots, SavedReboot},
};

/// Each node takes eight bytes of the ledger. In a larger fleet, the oldest nodes are the ones listed.
const MAX_NODES: usize = 10_000;
const MAX_REBOOTS: usize = 200;

fn fingerprint(node: &NodeState) -> Fingerprint {
    Fingerprint::of(&[&node.uid.to_string(), &node.boot_id])
}

/// Only the reboots after `since` can still matter.
pub fn save<'n>(nodes: impl Iterator<Item = &'n NodeState>, since: Time) -> SavedBoots {
    let mut nodes: Vec<_> = nodes.collect();
    nodes.sort_by_key(|node| (node.created, &node.uid));
    let left_out = nodes.get(MAX_NODES).map(|node| node.created - std::time::Duration::from_millis(1));
    nodes.truncate(MAX_NODES);
    let created_until = left_out.or(nodes.last().map(|node| node.created)).unwrap_or_default();

    let reboot = |node: &NodeState| node.rebooted_at().filter(|at| *at > since);
    nodes.sort_by_key(|node| Reverse(reboot(node)));
    let rebooted = nodes.iter().take_while(|node| reboot(node).is_some()).count();
    // A node whose reboot finds no room is left out altogether, and so is taken to have just rebooted.
    nodes.drain(rebooted.min(MAX_REBOOTS)..rebooted);
    let saved = |node: &&NodeState| Some(SavedReboot { node: node.uid.clone(), at: reboot(node)? });
    SavedBoots {
        ids: nodes.iter().map(|node| fingerprint(node)).collect::<Fingerprints>(),
        created_until,
        reboots: nodes.iter().map_while(saved).collect(),
    }
}

/// When the node last rebooted, if that may have been lately. An unseen reboot is dated `now`.
pub fn restore(saved: &SavedBoots, node: &NodeState, now: Time) -> Option<Time> {
    if node.created <= saved.created_until && !saved.ids.contains(fingerprint(node)) {
        return Some(now);
    }
    saved.reboots.iter().find(|reboot| reboot.node == node.uid).map(|reboot| reboot.at.min(now))
}
