//! The nodes that each agent is expected on, and what is wrong with its names, selectors and taint.

use std::collections::{BTreeMap, BTreeSet};

use super::finding::{Check, Finding, Severity, some_of};
use crate::{
    config::{Agent, Config, Expect, Handler},
    controller::{AgentStatus, Controller, Report},
    health::{check_for, missing_daemon_set, why_unknown, would_run_on},
    model::{DaemonSet, Fleet, Name, Node, ObjectName, Taint, TaintTarget, Time},
    node::lockout,
};

pub const COMPARE_LABELS: &str = "compare it with kubectl get nodes --show-labels, unless the pool is scaled to zero";

pub struct Coverage<'a> {
    pub agent: &'a Agent,
    pub nodes: Vec<&'a Node>,
}

impl<'a> Coverage<'a> {
    /// In the configuration's order.
    pub fn all(controller: &'a Controller, now: Time) -> Vec<Self> {
        let mut expected: BTreeMap<Name, Vec<&Node>> = BTreeMap::new();
        for node in controller.fleet().nodes().filter(|node| !node.deleting) {
            let agents = controller.explain(&node.name, now).into_iter().flat_map(|report| report.agents);
            for here in agents.filter(|here| here.status != AgentStatus::Unknown) {
                expected.entry(here.agent).or_default().push(node);
            }
        }
        let of_agent = |agent: &'a Agent| Self { agent, nodes: expected.remove(&agent.name).unwrap_or_default() };
        controller.config().agents.iter().map(of_agent).collect()
    }

    fn missing_daemon_sets(&self, fleet: &Fleet) -> Vec<Finding> {
        let own = if let Handler::DaemonSet(name) = &self.agent.handlers.first { Some(name) } else { None };
        let missing = |name: &&ObjectName| fleet.daemon_set(name).is_none_or(|set| set.deleting);
        let finding = |name: &ObjectName| {
            let likeness = |other: &ObjectName| strsim::jaro_winkler(&other.name, &name.name);
            let others = fleet.daemon_sets().map(|set| &set.name).filter(|other| *other != name);
            let nearest = others.max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
            let remedy = match nearest.filter(|other| likeness(other) > 0.8) {
                Some(other) => format!("did you mean {other}?"),
                None => "kubectl get daemonsets --all-namespaces lists them".into(),
            };
            Check::MissingDaemonSet
                .problem(format!("agent {}: DaemonSet {name} does not exist", self.agent.name), remedy)
        };
        own.into_iter().chain(&self.agent.repaired_by).filter(missing).map(finding).collect()
    }

    /// What may only be scaled to zero is a warning. It is a problem where the fleet shows that a name is wrong.
    fn empty_match(&self, config: &Config, fleet: &Fleet) -> Option<Finding> {
        let Agent { name, handlers, node_selector, .. } = self.agent;
        let (first, say) = (&handlers.first, |what: String| format!("agent {name}: {what}"));
        let check = check_for(first);
        if !fleet.nodes().any(|node| config.selects(self.agent, node)) {
            let what = format!("nodeSelector {node_selector} matches no node in scope");
            return Some(Check::MatchesNothing.warning(say(what), COMPARE_LABELS));
        }
        if let Some(why) = why_unknown(self.agent, fleet) {
            // A missing DaemonSet has a finding of its own.
            let has_own_finding = missing_daemon_set(self.agent, fleet).is_some();
            return (!has_own_finding)
                .then(|| Check::MatchesNothing.problem(say(why), "remove the handler that reads them"));
        }
        if matches!(first, Handler::Pods { .. }) && !fleet.pods().any(|pod| check.is_agent(pod, fleet)) {
            let what = format!("there are no {first}, so every node would count as failing");
            return Some(
                Check::MatchesNothing
                    .problem(say(what), "compare the namespace and selector with kubectl get pods --show-labels"),
            );
        }
        // Other pools may rightly have a driver or a resource of nearly the same name.
        let compared: Vec<&Node> =
            if first.pods_namespace().is_some() { self.nodes.clone() } else { fleet.nodes().collect() };
        if let Some((handler, other)) =
            handlers.iter().find_map(|handler| Some((handler, misspelling(handler, &compared, fleet)?)))
        {
            return Some(
                Check::MatchesNothing
                    .problem(say(format!("no node has {}", handler.source())), format!("did you mean {other}?")),
            );
        }
        let remedy = "check the spelling and the nodeSelector, unless its nodes are scaled to zero";
        self.nodes
            .is_empty()
            .then(|| Check::MatchesNothing.warning(say(format!("no node in scope has {}", first.source())), remedy))
    }

    fn missing_count_label(&self) -> Option<Finding> {
        let Some(Expect::Label(key)) = &self.agent.handlers.resource()?.expect else { return None };
        let has_count = |node: &Node| node.labels.get(key).is_some_and(|count| count.parse::<u32>().is_ok());
        let lacking: Vec<_> = self.nodes.iter().filter(|node| !has_count(node)).map(|node| &node.name).collect();
        (!lacking.is_empty()).then(|| {
            let message = format!(
                "agent {}: label {key} gives no count on {}, so none is expected there",
                self.agent.name,
                some_of(lacking)
            );
            Check::MatchesNothing
                .warning(message, "compare it with kubectl get nodes --show-labels, or expect a number")
        })
    }

    fn missing_custom_nodes(&self, fleet: &Fleet) -> Option<Finding> {
        let target = self.agent.taint.as_ref()?.target;
        let names = self.nodes.iter().map(|node| &node.name);
        let bare: Vec<_> = names.filter(|name| fleet.taints_of(name, target).is_none()).collect();
        (!bare.is_empty()).then(|| {
            Check::NoCustomNodeResource.problem(
                format!("agent {}: there is no {target} to taint for {}", self.agent.name, some_of(bare)),
                "install Katalyst there, or narrow the agent's nodeSelector",
            )
        })
    }

    fn node_taint(&self) -> Option<Taint> {
        self.agent.taint.as_ref().filter(|rule| rule.target == TaintTarget::Node).map(|rule| rule.taint())
    }
}

pub fn findings(coverage: &[Coverage], report: &Report, config: &Config, fleet: &Fleet) -> Vec<Finding> {
    if report.nodes == 0 {
        let message = format!("no node is in scope, with nodeSelector \"{}\"", config.node_selector);
        let missing = coverage.iter().flat_map(|covered| covered.missing_daemon_sets(fleet));
        return missing.chain([Check::MatchesNothing.warning(message, COMPARE_LABELS)]).collect();
    }
    let mut findings = Vec::new();
    for covered in coverage {
        findings.extend(covered.missing_daemon_sets(fleet));
        findings.extend(covered.empty_match(config, fleet));
        findings.extend(covered.missing_count_label());
        findings.extend(covered.missing_custom_nodes(fleet));
    }
    for label in
        config.failure_domains.iter().filter(|label| fleet.nodes().all(|node| node.labels.get(label).is_none()))
    {
        let message = format!("no node has the label {label}, so the brake knows no such failure domains");
        findings
            .push(Check::MatchesNothing.warning(message, "name the label of your zones or racks in failureDomains"));
    }
    findings.extend(brake_on(report));
    findings.extend(lockouts(coverage, fleet));
    findings
}

/// A name that some node reports and that is nearly the handler's, if no node reports the handler's own.
fn misspelling<'f>(handler: &Handler, nodes: &[&'f Node], fleet: &'f Fleet) -> Option<&'f Name> {
    let nodes = nodes.iter().copied();
    let (own, known): (_, BTreeSet<&Name>) = match handler {
        Handler::Condition { kind, .. } => (kind, nodes.flat_map(|node| &node.conditions).map(|it| &it.kind).collect()),
        Handler::Resource(rule) => (&rule.name, nodes.flat_map(|node| &node.resources).map(|it| &it.name).collect()),
        Handler::CsiDriver(name) => {
            (name, nodes.filter_map(|node| fleet.csi_node(&node.name)).flat_map(|it| &it.drivers).collect())
        }
        Handler::DeviceDriver(name) => {
            (name, nodes.flat_map(|node| fleet.slices_on(&node.name)).map(|it| &it.driver).collect())
        }
        Handler::DaemonSet(_) | Handler::Pods { .. } => return None,
    };
    // Names that differ in a number, such as two MIG profiles, are siblings.
    let digits = |name: &str| name.matches(char::is_numeric).collect::<String>();
    let is_near = |other: &&Name| {
        digits(other) == digits(own) && strsim::damerau_levenshtein(&other.to_lowercase(), &own.to_lowercase()) <= 2
    };
    known.iter().copied().find(is_near).filter(|_| !known.contains(own))
}

fn brake_on(report: &Report) -> Option<Finding> {
    let held = report.scopes.iter().map(|held| &held.scope).collect::<BTreeSet<_>>();
    (!held.is_empty()).then(|| {
        Check::BrakeOn.problem(
            format!("so many nodes are failing that the brake would hold {}", some_of(held)),
            "if this is no outage, an agent is expected on nodes where it does not run: narrow its nodeSelector",
        )
    })
}

/// One finding for each DaemonSet, with every toleration that it lacks.
fn lockouts(coverage: &[Coverage], fleet: &Fleet) -> Vec<Finding> {
    let keeps_off = |covered: &Coverage, set: &DaemonSet| {
        let is_barring = covered.node_taint().is_some_and(|taint| set.placement.is_kept_off_by(&taint));
        is_barring && covered.nodes.iter().any(|node| would_run_on(set, node, fleet))
    };
    // An agent's taint goes when that agent recovers. So it is in the way for good only if the agent itself needs the
    // DaemonSet, or if the agent that does need it holds this one up in turn.
    let is_deadlock = |tainting: &Coverage, set: &DaemonSet| {
        let mut needing = coverage.iter().filter(|other| lockout::guarded(other.agent, fleet).contains(&set));
        needing.any(|other| lockout::guarded(tainting.agent, fleet).into_iter().any(|needed| keeps_off(other, needed)))
    };
    let mut findings = Vec::new();
    for set in fleet.daemon_sets().filter(|set| !set.deleting) {
        let barring: Vec<&Coverage> = coverage.iter().filter(|covered| keeps_off(covered, set)).collect();
        let taints: Vec<Taint> = barring.iter().filter_map(|covered| covered.node_taint()).collect();
        if taints.is_empty() {
            continue;
        }
        let (severity, consequence) = if barring.iter().any(|tainting| is_deadlock(tainting, set)) {
            (Severity::Problem, "the taint would stand in the way of a node's repair")
        } else {
            (Severity::Warning, "its pod cannot be replaced on a tainted node")
        };
        let keys = some_of(taints.iter().map(|taint| &taint.key));
        let toleration = |taint: &Taint| format!("{{key: {}, operator: Exists, effect: {}}}", taint.key, taint.effect);
        findings.push(Check::LockOut.found(
            severity,
            format!("DaemonSet {} does not tolerate {keys}, so {consequence}", set.name),
            format!(
                "add to its pod template's tolerations: {}",
                taints.iter().map(toleration).collect::<Vec<_>>().join(", ")
            ),
        ));
    }
    findings
}
