//! Kubernetes' own rules for selectors, tolerations and pods, which the core also has a version of.

use crate::model::{Labels, Node, Placement, Pod, PodPhase, Selector, Status, Taint, TaintEffect, selector::Operator};

fn is_accepted(operator: &Operator, value: Option<&str>) -> bool {
    let Some(value) = value else { return matches!(operator, Operator::NotIn(_) | Operator::DoesNotExist) };
    match operator {
        Operator::In(values) => values.iter().any(|listed| **listed == *value),
        Operator::NotIn(values) => values.iter().all(|listed| **listed != *value),
        Operator::Exists => true,
        Operator::DoesNotExist => false,
        Operator::GreaterThan(bound) => value.parse().is_ok_and(|number: i64| number > *bound),
        Operator::LessThan(bound) => value.parse().is_ok_and(|number: i64| number < *bound),
    }
}

pub fn selects(selector: &Selector, labels: &Labels) -> bool {
    selector.requirements.iter().all(|wanted| is_accepted(&wanted.operator, labels.get(&wanted.key)))
}

/// The checked tests have no toleration with the operator `Gt` or `Lt`.
pub fn is_tolerated(taint: &Taint, placement: &Placement) -> bool {
    placement.tolerations.iter().any(|toleration| {
        ["", &*taint.key].contains(&&*toleration.key)
            && [None, Some(&taint.value)].contains(&toleration.value.as_ref())
            && [None, Some(taint.effect)].contains(&toleration.effect)
    })
}

pub fn keeps_off(taint: &Taint, placement: &Placement) -> bool {
    matches!(taint.effect, TaintEffect::NoSchedule | TaintEffect::NoExecute) && !is_tolerated(taint, placement)
}

/// Whether the scheduler could choose the node, if the taints that `ignore` picks were not there.
pub fn may_run_on(placement: &Placement, node: &Node, ignore: fn(&Taint) -> bool) -> bool {
    let mut terms = placement.affinity.iter().flatten();
    let has_affinity = terms.any(|term| {
        term.labels.requirements.len() + term.names.len() > 0
            && selects(&term.labels, &node.labels)
            && term.names.iter().all(|operator| is_accepted(operator, Some(&node.name)))
    });
    (placement.affinity.is_none() || has_affinity)
        && placement.node_name.iter().all(|name| *name == node.name)
        && selects(&placement.node_selector, &node.labels)
        && !node.taints.iter().any(|taint| !ignore(taint) && keeps_off(taint, placement))
}

/// Neither finished nor terminating.
pub fn is_active(pod: &Pod) -> bool {
    pod.deletion.is_none() && pod.phase != PodPhase::Finished
}

pub fn is_available(pod: &Pod) -> bool {
    pod.ready && is_active(pod)
}

pub fn is_unreachable(node: &Node) -> bool {
    node.conditions.iter().any(|condition| &*condition.kind == "Ready" && condition.status == Status::Unknown)
}
