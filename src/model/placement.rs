//! Which nodes a pod may be scheduled on, leaving resources aside.

use super::{Node, Selector, Taint, TaintEffect, Toleration, selector::Operator};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Placement {
    pub node_selector: Selector,
    /// Required node affinity: one term must match. `None` requires nothing.
    pub affinity: Option<Vec<NodeTerm>>,
    pub tolerations: Vec<Toleration>,
    /// A DaemonSet template's `nodeName`; never set for a pod.
    pub node_name: Option<super::Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeTerm {
    pub labels: Selector,
    /// `matchFields`, whose only field is the node's name.
    pub names: Vec<Operator>,
}

impl NodeTerm {
    fn matches(&self, node: &Node) -> bool {
        // Unlike an empty selector, an empty term matches nothing.
        !(self.labels.requirements.is_empty() && self.names.is_empty())
            && self.labels.matches(&node.labels)
            && self.names.iter().all(|operator| operator.accepts(Some(&node.name)))
    }
}

impl Placement {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| toleration.tolerates(taint))
    }

    pub fn is_kept_off_by(&self, taint: &Taint) -> bool {
        taint.effect != TaintEffect::PreferNoSchedule && !self.tolerates(taint)
    }

    /// Whether the pod may go on `node`, if the taints that `ignore` picks were not there.
    pub fn suits(&self, node: &Node, ignore: impl Fn(&Taint) -> bool) -> bool {
        self.node_name.as_ref().is_none_or(|name| *name == node.name)
            && self.node_selector.matches(&node.labels)
            && self.affinity.as_ref().is_none_or(|terms| terms.iter().any(|term| term.matches(node)))
            && node.taints.iter().all(|taint| ignore(taint) || !self.is_kept_off_by(taint))
    }
}
