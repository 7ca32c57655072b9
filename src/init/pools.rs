//! The pools to propose, from the labels that node provisioners set.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use super::{
    unique_name,
    yaml::{Yaml, scalar},
};
use crate::model::{Fleet, Node, selector::check_value};

/// A node that has several belongs to the first.
const LABELS: [&str; 8] = [
    "karpenter.sh/nodepool",
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "agentpool",
    "kops.k8s.io/instancegroup",
    "doks.digitalocean.com/node-pool",
];
const MAX_PROPOSED: usize = 12;
/// A smaller pool has no brake of its own.
const FEWEST_NODES: usize = 3;
/// This leaves room for the suffix that makes a name unique.
const MAX_NAME_BYTES: usize = 58;

pub fn write(yaml: &mut Yaml, fleet: &Fleet) {
    let mut sizes: BTreeMap<(usize, &str), usize> = BTreeMap::new();
    fleet.nodes().filter_map(pool_of).for_each(|pool| *sizes.entry(pool).or_default() += 1);
    let mut pools: Vec<_> = sizes.into_iter().filter(|(_, nodes)| *nodes >= FEWEST_NODES).collect();
    // A pool of all the nodes would only repeat the fleet's brake.
    pools.retain(|(_, nodes)| *nodes < fleet.nodes().count());
    pools.sort_by_key(|(_, nodes)| Reverse(*nodes));
    pools.truncate(MAX_PROPOSED);
    pools.sort();
    if pools.is_empty() {
        return;
    }

    yaml.comment("Each pool has a brake of its own, and can be given tighter limits.").line("pools:");
    let mut names = BTreeSet::new();
    for ((label, value), nodes) in pools {
        let name = value[..value.floor_char_boundary(MAX_NAME_BYTES)].trim_end_matches(['-', '_', '.']);
        let (name, selector) =
            (scalar(unique_name(name, &mut names)), scalar(format_args!("{}={value}", LABELS[label])));
        yaml.line(format_args!("  - {{name: {name}, nodeSelector: {selector}}} # {nodes} nodes"));
    }
    yaml.gap();
}

/// The position of the label, and its value.
fn pool_of(node: &Node) -> Option<(usize, &str)> {
    let values =
        LABELS.iter().map(|key| node.labels.get(key).filter(|value| !value.is_empty() && check_value(value).is_ok()));
    values.enumerate().find_map(|(position, value)| Some((position, value?)))
}
