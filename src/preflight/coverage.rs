//! The nodes that each agent is expected on, and what is wrong with its names, selectors and taint.

use std::collections::{BTreeMap, BTreeSet};

use super::finding::{Check, Finding, Severity, some_of};
use crate::{
    config::{Agent, Config, Handler},
    controller::{AgentStatus, Controller, Report},
    health::{check_for, would_run_on},
    model::{Fleet, Name, Node, ObjectName, Taint, TaintTarget, Time},
    node::lockout,
};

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
        let own = if let Handler::DaemonSet(name) = &self.agent.handler { Some(name) } else { None };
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

    fn empty_match(&self, config: &Config, fleet: &Fleet) -> Option<Finding> {
        let Agent { name, handler, node_selector, .. } = self.agent;
        let check = check_for(handler);
        let selected = |node: &Node| config.selects(self.agent, node);
        let (what, remedy) = match handler {
            _ if !fleet.nodes().any(selected) => (
                format!("nodeSelector {node_selector} matches no node in scope"),
                "compare it with kubectl get nodes --show-labels",
            ),
            Handler::Pods { .. } if !fleet.pods().any(|pod| check.is_agent(pod, fleet)) => (
                format!("there are no {handler}, so every node would count as failing"),
                "compare the namespace and selector with kubectl get pods --show-labels",
            ),
            _ if !self.nodes.is_empty() => return None,
            Handler::DaemonSet(_) if check.daemon_sets(fleet).is_empty() => return None,
            _ => (
                format!("no node in scope has {handler}"),
                "check the spelling, in which case matters, and the nodeSelector",
            ),
        };
        Some(Check::MatchesNothing.problem(format!("agent {name}: {what}"), remedy))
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
        return vec![Check::MatchesNothing.problem(message, "compare it with kubectl get nodes --show-labels")];
    }
    let mut findings = Vec::new();
    for covered in coverage {
        findings.extend(covered.missing_daemon_sets(fleet));
        findings.extend(covered.empty_match(config, fleet));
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
    let guarded = coverage.iter().flat_map(|covered| lockout::guarded(covered.agent, fleet));
    let guarded: BTreeSet<_> = guarded.map(|set| &set.name).collect();
    let mut findings = Vec::new();
    for set in fleet.daemon_sets().filter(|set| !set.deleting) {
        let barring = |covered: &Coverage| {
            let taint = covered.node_taint().filter(|taint| set.placement.is_kept_off_by(taint))?;
            covered.nodes.iter().any(|node| would_run_on(set, node, fleet)).then_some(taint)
        };
        let taints: Vec<Taint> = coverage.iter().filter_map(barring).collect();
        if taints.is_empty() {
            continue;
        }
        let (severity, consequence) = if guarded.contains(&set.name) {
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
