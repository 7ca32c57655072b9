//! Which nodes a pod may be scheduled on, leaving resources aside.

use super::{Name, Node, Selector, Taint, TaintEffect, Toleration, selector::Operator};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Placement {
    pub node_selector: Selector,
    /// Required node affinity: one term must match. `None` requires nothing.
    pub affinity: Option<Vec<NodeTerm>>,
    pub tolerations: Vec<Toleration>,
    /// A DaemonSet template's `nodeName`, or the node that a DaemonSet's unscheduled pod is meant for.
    pub node_name: Option<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeTerm {
    pub labels: Selector,
    /// `matchFields`, whose only field is the node's name.
    pub names: Vec<Operator>,
}

impl NodeTerm {
    pub fn matches(&self, node: &Node) -> bool {
        // Unlike an empty selector, an empty term matches nothing.
        !(self.labels.requirements.is_empty() && self.names.is_empty())
            && self.labels.matches(&node.labels)
            && self.names.iter().all(|operator| operator.accepts(Some(&node.name)))
    }
}

/// The one value that the operator accepts, if there is only one.
fn only_value(operator: &Operator) -> Option<&Name> {
    match operator {
        Operator::In(values) if values.len() == 1 => values.first(),
        _ => None,
    }
}

fn only_host(selector: &Selector) -> Option<&Name> {
    let mut on_hostname = selector.requirements.iter().filter(|it| &*it.key == "kubernetes.io/hostname");
    on_hostname.find_map(|requirement| only_value(&requirement.operator))
}

impl Placement {
    /// The name or hostname that the node selector or the affinity demands, if it allows only one.
    pub fn only_node(&self) -> Option<&Name> {
        only_host(&self.node_selector).or_else(|| {
            let terms = self.affinity.iter().flatten();
            let mut nodes = terms.map(|term| term.names.iter().find_map(only_value).or(only_host(&term.labels)));
            let first = nodes.next()??;
            nodes.all(|node| node == Some(first)).then_some(first)
        })
    }

    /// Whether the node selector or the affinity has a requirement on this label.
    pub fn mentions(&self, key: &str) -> bool {
        let selectors = self.affinity.iter().flatten().map(|term| &term.labels).chain([&self.node_selector]);
        selectors.flat_map(|selector| &selector.requirements).any(|requirement| &*requirement.key == key)
    }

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
