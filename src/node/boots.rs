//! Lets the next leader tell which nodes have rebooted lately, also while no controller was running.

use std::cmp::Reverse;

use super::NodeState;
use crate::{
    model::{Fingerprint, Fingerprints, Time},
    state::{SavedBoots, SavedReboot},
};

/// Each takes eight bytes of the ledger. A larger fleet has its oldest nodes listed.
const MAX_NODES: usize = 10_000;
const MAX_REBOOTS: usize = 200;

fn fingerprint(member: &NodeState) -> Fingerprint {
    Fingerprint::of(&[&member.uid, &member.boot_id])
}

/// Only the reboots after `since` can still matter.
pub fn save<'m>(members: impl Iterator<Item = &'m NodeState>, since: Time) -> SavedBoots {
    let mut members: Vec<_> = members.collect();
    members.sort_by_key(|member| (member.created, &member.uid));
    let left_out = members.get(MAX_NODES).map(|member| member.created - std::time::Duration::from_millis(1));
    members.truncate(MAX_NODES);
    let created_until = left_out.or(members.last().map(|member| member.created)).unwrap_or_default();

    let reboot = |member: &NodeState| member.rebooted_at().filter(|at| *at > since);
    members.sort_by_key(|member| Reverse(reboot(member)));
    let rebooted = members.iter().take_while(|member| reboot(member).is_some()).count();
    // A node whose reboot finds no room is left out altogether, and so is taken to have just rebooted.
    members.drain(rebooted.min(MAX_REBOOTS)..rebooted);
    let saved = |member: &&NodeState| Some(SavedReboot { node: member.uid.clone(), at: reboot(member)? });
    SavedBoots {
        ids: members.iter().map(|member| fingerprint(member)).collect::<Fingerprints>(),
        created_until,
        reboots: members.iter().map_while(saved).collect(),
    }
}

/// When the node last rebooted, if that may have been lately. An unseen reboot is dated `now`.
pub fn restore(saved: &SavedBoots, member: &NodeState, now: Time) -> Option<Time> {
    if member.created <= saved.created_until && !saved.ids.contains(fingerprint(member)) {
        return Some(now);
    }
    saved.reboots.iter().find(|reboot| reboot.node == member.uid).map(|reboot| reboot.at.min(now))
}
