//! Deletes a failing agent's pod, once for each failure. The pod is recorded first, so a repeat can only meet its UID.

use super::task::Task;
use crate::{
    health::{belongs_to, check_for},
    model::{Action, Pod, Taint, repair::Restart},
    node::{AgentState, NodeState},
    pass::{Pass, RepairOp},
};

/// The agent's newest pod on the node, if a new one would take its place.
pub fn pod_to_delete<'p>(node: &NodeState, agent: &AgentState, pass: Pass<'p>) -> Option<&'p Pod> {
    let (fleet, check) = (pass.fleet, check_for(&agent.config.handlers.first));
    let pods = fleet.pods_on(&node.name).iter().filter(|pod| pod.is_active() && check.is_agent(pod, fleet));
    let pod = pods.max_by_key(|pod| (pod.created, &pod.name))?;
    // A DaemonSet's pods tolerate Kubernetes' own taints. Any other taint would keep the new pod away.
    let is_tolerated = |taint: &Taint| taint.key.starts_with("node.kubernetes.io/");
    let is_replaced = match fleet.daemon_sets().find(|set| belongs_to(pod, set)) {
        Some(set) => !set.deleting && set.placement.suits(fleet.node(&node.name)?, is_tolerated),
        None => !pod.spec.mirror && pod.spec.owner.as_ref().is_some_and(|owner| owner.is_per_node()),
    };
    is_replaced.then_some(pod)
}

impl Task<'_> {
    pub fn restart(&mut self) -> Option<RepairOp> {
        let (now, restarts) = (self.pass.now, &self.state.repair.record().restarts);
        let target = |agent| pod_to_delete(self.state, agent, self.pass).map(|pod| (pod.name.clone(), pod.uid.clone()));
        // It needs no token to note that a recorded pod is gone, whoever deleted it.
        let is_over = |restart: &Restart| {
            let is_deleted = restart.pod.as_ref().is_some_and(|(_, uid)| self.progress.has_deleted(uid));
            restart.done_at.is_none() && (is_deleted || self.agent(&restart.agent).and_then(target) != restart.pod)
        };
        if let Some(index) = restarts.iter().position(is_over) {
            return Some(RepairOp::Write(self.write(|record| record.restarts[index].done_at = Some(now))));
        }
        let agent = self.agent_with_token(Action::Restart)?;
        match self.state.repair.restart_of(agent) {
            Some(recorded) => {
                let (name, uid) = recorded.pod.clone()?;
                self.after_recheck(Action::Restart, agent, RepairOp::RestartPod(name, uid))
            }
            None => {
                let pod = target(agent);
                let restart = Restart { agent: agent.config.to_ref(), done_at: pod.is_none().then_some(now), pod };
                Some(RepairOp::Write(self.write(|record| record.restarts.push(restart))))
            }
        }
    }
}
