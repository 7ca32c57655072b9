//! Carries out the requests that reach the cluster, and shows the checker what each one did.

use super::ReplicaId;
use crate::{
    model::repair::Mark,
    sim::cluster::api::read_live,
    tests::{checker::taints_on, prelude::*},
};

impl TestEnv {
    /// Makes the change that is most likely to invalidate this request, just before the request arrives.
    pub(super) fn race(&mut self, request: &Request) {
        self.log(|| "another writer gets there first".into());
        match request {
            Request::SetTaints(write) => self.toggle_foreign_taint(&write.node),
            Request::RemovePod(removal) => {
                if let Some(pod) = self.cluster.objects().pod(&removal.pod).cloned() {
                    self.cluster.remove_pod(&pod);
                }
            }
            Request::Recheck(read) => read.node.iter().for_each(|node| self.heal_node(node)),
            Request::Repair(request) if matches!(request.op, RepairOp::Recheck(_)) => self.add_bound_pod(&request.node),
            Request::Repair(request) => self.toggle_foreign_taint(&request.node),
            _ => {}
        }
    }

    pub(super) fn serve(&mut self, id: ReplicaId, request: Request) -> Result<Reply, Violation> {
        let now = self.now();
        let mut reply = match request {
            Request::SetTaints(write) => {
                let taints = |fleet: &Fleet| taints_on(fleet, &write.node, write.target).map(|(_, all)| all.to_vec());
                let before = taints(self.cluster.objects()).unwrap_or_default();
                let reply = self.cluster.serve(Request::SetTaints(write.clone()));
                let after = taints(self.cluster.objects()).unwrap_or_default();
                for (from, to, added) in [(&after, &before, false), (&before, &after, true)] {
                    let changed = to.iter().filter(|taint| from.iter().all(|other| other.key != taint.key));
                    self.taints.extend(changed.map(|taint| (now, write.node.clone(), taint.key.clone(), added)));
                }
                let verdict = self.checker.wrote(&write, &before, &after, self.cluster.objects(), now);
                self.enforce(verdict)?;
                self.maybe_crash(id);
                reply
            }
            Request::RemovePod(removal) => self.serve_removal(id, removal)?,
            Request::Repair(request) => self.serve_repair(id, request)?,
            Request::Recheck(read) if matches!(self.faults.disabled_safeguard, Some(Safeguard::Recheck)) => {
                let cache = self.replicas.get(&id).map(|replica| replica.controller.fleet());
                let found = cache.map(|cache| read_live(cache, &read));
                Reply::Recheck(read, Ok(found.unwrap_or_default()))
            }
            Request::WriteBudget(write) => {
                let outcome = self.write_budget(&write);
                Reply::WriteBudget(write, outcome)
            }
            Request::ReadReserved(read) => {
                let pod = self.cluster.objects().pod(&read.pod).map(|pod| Pod::clone(pod));
                Reply::ReadReserved(read, Ok(pod))
            }
            request => self.cluster.serve(request),
        };
        match &mut reply {
            Reply::Recheck(_, Ok(found)) => {
                found.extend(self.unwatched.iter().cloned());
                found.iter_mut().for_each(|object| self.skew(object));
            }
            Reply::ReadJobPod(read, Ok(found)) => {
                if let Some(pod) = Fleet::from_iter(self.unwatched.clone()).pod(&read.pod) {
                    *found = Some(Pod::clone(pod));
                }
            }
            _ => {}
        }
        Ok(reply)
    }

    fn serve_removal(&mut self, id: ReplicaId, removal: RemovePod) -> Result<Reply, Violation> {
        let victim = self.cluster.objects().pod(&removal.pod).cloned();
        let mut sent = removal.clone();
        if let (Some(victim), Some(Safeguard::UidPrecondition)) = (&victim, self.faults.disabled_safeguard) {
            sent.uid = victim.uid.clone();
        }
        let reply = match victim.as_ref().map_or(Ok(()), |victim| self.call_webhook(victim, sent.method)) {
            Ok(()) => self.cluster.serve(Request::RemovePod(sent)),
            Err(denial) => Reply::RemovePod(sent, refused(denial)),
        };
        let Reply::RemovePod(_, outcome) = reply else { unreachable!("the reply to a removal") };
        if let Some(victim) = victim.filter(|victim| victim.deletion.is_none()) {
            let verdict =
                self.checker.answered(&removal, &victim, &outcome, self.cluster.objects(), self.cluster.now());
            self.enforce(verdict)?;
            self.evictions.extend((outcome == Outcome::Done).then_some((self.cluster.now(), victim)));
        }
        self.maybe_crash(id);
        Ok(Reply::RemovePod(removal, outcome))
    }

    fn serve_repair(&mut self, id: ReplicaId, request: Box<RepairRequest>) -> Result<Reply, Violation> {
        let mut sent = request.clone();
        match (self.faults.disabled_safeguard, &mut sent.op) {
            (Some(Safeguard::RecheckOfWorkloads), RepairOp::Recheck(read)) => read.searches.clear(),
            (Some(Safeguard::StableName), RepairOp::Send(StepCall { mark: Mark::Object(made), .. })) => {
                made.object.name.name = self.cluster.fresh_id();
            }
            (Some(Safeguard::Undo), RepairOp::Undo(mark)) => *mark = Mark::Deletion,
            _ => {}
        }
        let stored = |env: &Self| {
            let objects: Vec<bool> = env.cluster.repairers.objects.values().map(|object| object.is_timed_out).collect();
            (env.cluster.objects().node(&request.node).map(|node| node.version.clone()), objects, env.remedies.len())
        };
        let (before, stored_before) = (self.cluster.objects().node(&request.node).cloned(), stored(self));
        let agent = before.as_ref().and_then(|node| self.checker.agent_of(&request, node, self.cluster.objects()));
        let Reply::Repair(_, mut answer) = self.cluster.serve(Request::Repair(sent)) else {
            unreachable!("the reply to a request for a repair")
        };
        if let Ok(RepairAnswer::Objects(found)) = &mut answer {
            found.iter_mut().for_each(|object| self.skew(object));
        }

        let (now, remedy) = (self.now(), self.cluster.repairers.applied.pop().map(|(_, remedy)| remedy));
        self.remedies.extend(remedy.clone().map(|remedy| (now, request.node.clone(), remedy)));
        let verdict =
            before.map_or(Ok(()), |node| self.checker.repaired(&node, agent, remedy, self.cluster.objects(), now));
        self.enforce(verdict)?;
        if stored(self) != stored_before {
            let is_certain = self.faults.crash_after_step && request.op.is_step();
            let chances = [self.faults.crash_after_write, self.faults.crash_after_repair_write, f64::from(is_certain)];
            self.crash_by_chance(id, chances.into_iter().fold(0.0, f64::max));
        }
        Ok(Reply::Repair(request, answer))
    }
}
