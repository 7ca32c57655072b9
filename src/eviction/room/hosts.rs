//! The healthy nodes, and what is free on each.

use std::{cell::RefCell, collections::HashMap, rc::Rc};

use crate::model::{Claims, Fleet, Milli, Node, Placement, Pod, Requests, milli, quantity};

/// A position among the healthy nodes.
pub type Host = usize;
/// A pod's placement and its volumes.
type Constraints = (Placement, Claims);

pub struct Hosts<'a> {
    nodes: Vec<&'a Node>,
    /// For each resource, the amount on each host.
    free: Vec<(&'a str, Vec<Milli>)>,
    /// The amounts of a resource that no host has.
    zeros: Vec<Milli>,
    /// Most pods share their placement with many others.
    suiting: RefCell<HashMap<Constraints, Rc<[Host]>>>,
}

impl<'a> Hosts<'a> {
    pub fn new(fleet: &'a Fleet, is_healthy: &dyn Fn(&Node) -> bool) -> Self {
        let nodes: Vec<&Node> = fleet.nodes().filter(|node| is_healthy(node)).collect();
        let (mut free, zeros) = (Vec::<(&str, Vec<Milli>)>::new(), vec![0; nodes.len()]);
        for (host, node) in nodes.iter().enumerate() {
            let mut add = |resource: &'a str, amount: Milli| {
                let position = free.iter().position(|(name, _)| *name == resource).unwrap_or_else(|| {
                    free.push((resource, zeros.clone()));
                    free.len() - 1
                });
                free[position].1[host] = free[position].1[host].saturating_add(amount);
            };
            node.resources.iter().for_each(|resource| add(&resource.name, milli(resource.allocatable)));
            fleet.requested_on(&node.name).for_each(|(resource, amount)| add(resource, -amount));
        }
        Self { nodes, free, zeros, suiting: RefCell::default() }
    }

    pub fn free(&self, resource: &str) -> &[Milli] {
        self.free.iter().find(|(name, _)| *name == resource).map_or(&self.zeros, |(_, amounts)| amounts)
    }

    /// Whether the scheduler may put the pod on this host now.
    pub fn takes(&self, host: Host, pod: &Pod) -> bool {
        pod.spec.requests.needs().all(|(resource, amount)| amount <= self.free(resource)[host])
            && pod.spec.suits(self.nodes[host])
    }

    /// The hosts that suit the pod, other than its own node.
    fn suiting(&self, pod: &Pod) -> impl Iterator<Item = Host> + Clone {
        let find = || (0..self.nodes.len()).filter(|host| pod.spec.suits(self.nodes[*host])).collect();
        let key = (pod.spec.placement.clone(), pod.spec.volumes.clone());
        let hosts = self.suiting.borrow_mut().entry(key).or_insert_with(find).clone();
        let own = self.nodes.binary_search_by_key(&pod.node.as_ref(), |node| Some(&node.name)).ok();
        (0..hosts.len()).map(move |index| hosts[index]).filter(move |host| Some(*host) != own)
    }

    pub fn with_room_for(&self, pod: &Pod) -> impl Iterator<Item = Host> {
        let needs: Vec<_> = pod.spec.requests.needs().map(|(resource, amount)| (self.free(resource), amount)).collect();
        self.suiting(pod).filter(move |host| needs.iter().all(|(free, amount)| *amount <= free[*host]))
    }

    /// What is missing, for a pod that no host has room for.
    pub fn shortage(&self, pod: &Pod) -> String {
        let (hosts, needs) = (self.suiting(pod), pod.spec.requests.needs());
        for (resource, amount) in needs.clone() {
            let free = self.free(resource);
            match hosts.clone().map(|host| free[host].max(0)).max() {
                None => return "no other healthy node suits its selectors, tolerations and volumes".into(),
                Some(most) if most >= amount => {}
                Some(_) if resource == Requests::PODS => {
                    return "every healthy node has as many pods as it allows".into();
                }
                Some(most) => {
                    let [amount, most] = [amount, most].map(quantity);
                    return format!("needs {amount} {resource}; the most free on a healthy node is {most}");
                }
            }
        }
        let amounts: Vec<String> = needs.map(|(resource, amount)| format!("{} {resource}", quantity(amount))).collect();
        format!("needs {}; no healthy node has all of that free", amounts.join(", "))
    }
}
