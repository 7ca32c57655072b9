//! The agents to propose, each with the actions that suit its kind.

use std::collections::BTreeSet;

use super::{
    evict, gpu,
    known::{self, CONDITIONS, Known, Role},
    unique_name,
    yaml::{Yaml, scalar},
};
use crate::{
    health::would_run_on,
    model::{DaemonSet, Fleet, Node, Taint, TaintEffect},
};

const MAX_REPAIRERS: usize = 16;

/// A DaemonSet that was recognised.
pub struct Found<'f> {
    pub set: &'f DaemonSet,
    pub known: &'static Known,
    pub nodes: Vec<&'f Node>,
}

#[derive(Default)]
pub struct Proposal<'f> {
    pub name: String,
    /// Why the agent gets these actions.
    pub why: Vec<String>,
    /// Whole lines of YAML, as is `evict`.
    pub handlers: Vec<String>,
    pub nodes: Vec<&'f Node>,
    /// The DaemonSet that a handler names.
    pub own: Option<&'f DaemonSet>,
    pub repaired_by: Vec<&'f DaemonSet>,
    pub effect: Option<TaintEffect>,
    pub evict: Option<String>,
}

impl<'f> Found<'f> {
    pub fn all(fleet: &'f Fleet) -> Vec<Self> {
        let found = |set: &'f DaemonSet| {
            let known = known::recognise(set).filter(|_| !set.deleting)?;
            let nodes = fleet.nodes().filter(|node| is_watched(node) && would_run_on(set, node, fleet)).collect();
            Some(Self { set, known, nodes })
        };
        let mut all: Vec<_> = fleet.daemon_sets().filter_map(found).collect();
        all.sort_by_key(|found| found.known.role);
        all
    }
}

fn is_watched(node: &Node) -> bool {
    !node.is_virtual() && !node.is_exempt() && !node.deleting
}

pub fn propose<'f>(found: &[Found<'f>], fleet: &'f Fleet) -> Vec<Proposal<'f>> {
    let running = || found.iter().filter(|found| !found.nodes.is_empty());
    let with_role = |role: Role| running().filter(move |found| found.known.role == role).map(|found| found.set);
    let mut agents: Vec<_> = running().map(|found| of_daemon_set(found, fleet)).collect();
    for (agent, found) in agents.iter_mut().zip(running()) {
        if matches!(found.known.role, Role::Csi(_) | Role::Gpu(_)) {
            agent.repaired_by.extend(with_role(Role::Cni));
        }
    }
    for condition in CONDITIONS {
        let repaired_by = with_role(Role::ProblemDetector).chain(with_role(Role::Cni)).collect();
        agents.extend(of_condition(condition, fleet).map(|agent| Proposal { repaired_by, ..agent }));
    }

    let mut names = BTreeSet::new();
    for agent in &mut agents {
        agent.name = unique_name(&agent.name, &mut names);
        agent.repaired_by.retain(|set| agent.nodes.iter().any(|node| would_run_on(set, node, fleet)));
        agent.repaired_by.truncate(MAX_REPAIRERS);
    }
    agents
}

fn of_daemon_set<'f>(Found { set, known, nodes }: &Found<'f>, fleet: &'f Fleet) -> Proposal<'f> {
    let mut agent = Proposal {
        name: known.name.into(),
        handlers: vec![format!("daemonSet: {}", scalar(&set.name))],
        nodes: nodes.clone(),
        own: Some(set),
        ..Proposal::default()
    };
    match known.role {
        Role::Cni => evict::for_cni(&mut agent, fleet),
        Role::Services => {
            agent.effect = Some(TaintEffect::NoSchedule);
            agent.why.push("Taint, and do not evict: the running pods may still work.".into());
        }
        Role::Csi(driver) => {
            let has = |driver: &&str, node: &&Node| {
                fleet.csi_node(&node.name).is_some_and(|it| it.drivers.iter().any(|own| &**own == *driver))
            };
            let registered = driver.filter(|driver| nodes.iter().any(|node| has(driver, node)));
            agent.handlers.extend(registered.map(|driver| format!("csiDriver: {driver}")));
            evict::for_csi(&mut agent, registered, fleet);
        }
        Role::Gpu(resource) => return gpu::complete(agent, set, resource, fleet),
        Role::ProblemDetector => agent.why.push("Only observe: losing the detector harms no pod.".into()),
    }
    agent
}

fn of_condition<'f>((kind, name): (&str, &str), fleet: &'f Fleet) -> Option<Proposal<'f>> {
    let nodes: Vec<&Node> = fleet.nodes().filter(|node| is_watched(node) && node.condition(kind).is_some()).collect();
    (!nodes.is_empty()).then(|| Proposal {
        name: name.into(),
        why: vec![
            "Taint, and do not evict: the detector may leave its condition set after the problem has passed.".into(),
        ],
        handlers: vec![format!("condition: {{type: {kind}, healthy: \"False\"}}")],
        nodes,
        effect: Some(TaintEffect::NoSchedule),
        ..Proposal::default()
    })
}

impl Proposal<'_> {
    pub fn taint_key(&self) -> String {
        format!("fleetwarden.io/{}", self.name)
    }

    fn taint(&self) -> Option<Taint> {
        Some(Taint::new(self.taint_key(), Taint::OUR_VALUE, self.effect?))
    }

    /// The taint that suits the agent, if it would keep this DaemonSet's pod off one of the agent's nodes.
    pub fn taint_that_keeps_off(&self, set: &DaemonSet, fleet: &Fleet) -> Option<Taint> {
        let taint = self.taint().filter(|taint| set.placement.is_kept_off_by(taint))?;
        self.nodes.iter().any(|node| would_run_on(set, node, fleet)).then_some(taint)
    }

    /// Whether the taint that suits the agent could keep off a pod that the node needs in order to recover.
    fn would_lock_out(&self) -> bool {
        let mut needed = self.own.iter().chain(&self.repaired_by);
        self.taint().is_some_and(|taint| needed.any(|set| set.placement.is_kept_off_by(&taint)))
    }

    pub fn write(&self, yaml: &mut Yaml) {
        self.why.iter().for_each(|why| _ = yaml.comment(why));
        yaml.line(format_args!("- name: {}", self.name));
        yaml.nested(|yaml| {
            self.handlers.iter().for_each(|handler| _ = yaml.line(handler));
            if !self.repaired_by.is_empty() {
                yaml.line("repairedBy:");
                self.repaired_by.iter().for_each(|set| _ = yaml.line(format_args!("  - {}", scalar(&set.name))));
            }
            if self.would_lock_out() {
                yaml.comment("NoSchedule could keep off a pod that this agent needs. Add the tolerations at the end");
                yaml.comment("of this file, and then use what is commented out in place of this taint.");
                yaml.line("taint: {effect: PreferNoSchedule}").comment("taint: {}");
                self.evict.iter().for_each(|evict| _ = yaml.comment(evict));
            } else if let Some(effect) = self.effect {
                yaml.line(if effect == TaintEffect::NoSchedule {
                    "taint: {}".into()
                } else {
                    format!("taint: {{effect: {effect}}}")
                });
                self.evict.iter().for_each(|evict| _ = yaml.line(evict));
            }
        });
        yaml.gap();
    }
}
