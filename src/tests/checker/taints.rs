//! What may be written to a node's taints.

use super::{
    Checker, Observed, ROUNDING, Violation,
    facts::{is_ours, our_taints, pods_of, taint_of, taints_on, would_lock_out},
    holds::closure,
    kubernetes::{is_active, is_unreachable},
    levels::{Level, is_dry_run},
    pace::{Start, cap},
    promise,
};
use crate::{
    config::Agent,
    model::{Action, Fleet, Node, Taint, TaintEffect, Time},
    pass::SetTaints,
};

fn lacks(taints: &[Taint], taint: &Taint) -> bool {
    !taints.iter().any(|other| is_ours(other) && (&other.key, other.effect) == (&taint.key, taint.effect))
}

impl Checker {
    pub(super) fn check_taints(
        &mut self,
        observed: &mut Observed,
        write: &SetTaints,
        truth: &Fleet,
        now: Time,
    ) -> Result<(), Violation> {
        let based_on =
            |fleet| taints_on(fleet, &write.node, write.target).filter(|(version, _)| **version == write.version);
        // A write that is based on neither can only end in a conflict.
        let Some((_, before)) = based_on(&observed.fleet).or(based_on(truth)) else { return Ok(()) };
        let Some(node) = observed.fleet.node(&write.node) else { return Ok(()) };
        let config = self.config();
        let owner = |taint: &Taint| {
            let owns = |agent: &Agent| {
                agent.taint.as_ref().is_some_and(|rule| {
                    (&rule.key, rule.effect, rule.target) == (&taint.key, taint.effect, write.target)
                })
            };
            config.agents.iter().position(owns)
        };
        for taint in before.iter().filter(|taint| is_ours(taint) && lacks(&write.taints, taint)) {
            let is_stale = observed.has_stale_watch(&config, now);
            promise!(1, now, !is_stale, "{taint} is lifted from {} with a stale watch", node.name);
            let has_key = |agent: &&Agent| agent.taint.as_ref().is_some_and(|rule| rule.key == taint.key);
            let is_dry = is_dry_run(&config, Action::Taint, &node.labels, config.agents.iter().find(has_key));
            promise!(1, now, !is_dry, "{taint} is lifted from {} in a dry run", node.name);
            match owner(taint) {
                Some(agent) => self.check_lifting(observed, node, agent, now)?,
                None => self.check_lifting_orphan(observed, node, write, now)?,
            }
        }
        let added: Vec<&Taint> = write.taints.iter().filter(|taint| is_ours(taint) && lacks(before, taint)).collect();
        for taint in &added {
            promise!(7, now, taint.effect != TaintEffect::NoExecute, "{taint} would go on evicting without us");
            promise!(4, now, owner(taint).is_some(), "{taint} belongs to no agent");
            promise!(5, now, taint.time_added.is_some_and(|at| at + ROUNDING >= now), "{taint} is backdated");
            owner(taint).map_or(Ok(()), |agent| self.check_adding(observed, node, agent, now))?;
        }
        if added.is_empty() {
            return Ok(());
        }
        let mut levels = Level::all(&config, &node.labels, None);
        let agents = added.iter().filter_map(|taint| owner(taint));
        levels.extend(agents.map(|agent| Level::Agent(config.agents[agent].name.clone())));
        levels.iter().try_for_each(|level| self.check_taint_cap(observed, node, level, truth, now))?;
        let start = Start { node: node.uid.clone(), earliest: now, levels };
        observed.own_taints.insert(write.node.clone());
        // One token pays for a write that is repeated, and for the writes to both of a node's objects in one pass.
        let earlier = self.tainted_versions.insert(write.node.clone(), (write.version.clone(), now));
        let is_repeated = earlier.as_ref().is_some_and(|(version, _)| *version == write.version);
        let same_pass = earlier.is_some_and(|(_, at)| now.since(at) < ROUNDING);
        if !is_repeated && self.unlanded.insert(write.node.clone()) && !same_pass {
            self.check_start(observed, Action::Taint, start, now)?;
        }
        Ok(())
    }

    fn check_adding(&self, observed: &Observed, node: &Node, index: usize, now: Time) -> Result<(), Violation> {
        let config = self.config();
        let (agent, history, name) = (&config.agents[index], &observed.nodes[&node.name].agents[index], &node.name);
        let is_failing = history.healthy == Some(false) || history.may_be_failing;
        promise!(7, now, is_failing, "{name} is tainted, though {} is not failing there", agent.name);
        let after = agent.taint.as_ref().map(|rule| rule.after).unwrap_or_default();
        // The replica's last observation of health may have been up to `stale_after` old.
        let due = history.healthy_until.map(|well| well - config.stale_after + after);
        let is_due = due.is_none_or(|due| now + ROUNDING >= due);
        promise!(1, now, is_due, "{name} is tainted before taint.after has passed");
        let locks_out = would_lock_out(agent, &observed.fleet, node, |_| true);
        promise!(6, now, !locks_out, "the taint locks a pod out of {name}");
        let closed = closure(&config, Action::Taint, &Level::all(&config, &node.labels, Some(agent)), now);
        promise!(1, now, closed.is_none(), "{name} is tainted, though {}", closed.unwrap_or_default());
        self.check_node_open(observed, Action::Taint, node, [agent], now)
    }

    fn check_lifting(&self, observed: &Observed, node: &Node, index: usize, now: Time) -> Result<(), Violation> {
        let config = self.config();
        let (agent, history) = (&config.agents[index], &observed.nodes[&node.name].agents[index]);
        let excused = node.deleting || would_lock_out(agent, &observed.fleet, node, is_active);
        let failing = history.failing || history.healthy == Some(false);
        let may_lift = !failing || excused;
        promise!(5, now, may_lift, "{} is untainted, though the failure of {} has not ended", node.name, agent.name);
        Ok(())
    }

    fn check_lifting_orphan(
        &self,
        observed: &Observed,
        node: &Node,
        write: &SetTaints,
        now: Time,
    ) -> Result<(), Violation> {
        let config = self.config();
        let locked_out = observed
            .fleet
            .daemon_sets()
            .any(|set| set.placement.tolerations.is_empty() && !pods_of(set, &observed.fleet, node).any(is_active));
        for (agent, history) in config.agents.iter().zip(&observed.nodes[&node.name].agents) {
            let Some(rule) = agent.taint.as_ref().filter(|_| history.failing && history.healthy == Some(false)) else {
                continue;
            };
            let tainted = taint_of(agent, &observed.fleet, &node.name).is_some()
                || write.taints.iter().any(|taint| taint.key == rule.key);
            let may_lift = tainted || locked_out || is_dry_run(&config, Action::Taint, &node.labels, Some(agent));
            promise!(4, now, may_lift, "an orphaned taint leaves {} before that of {} arrives", node.name, agent.name);
        }
        Ok(())
    }

    fn check_taint_cap(
        &self,
        observed: &Observed,
        node: &Node,
        level: &Level,
        truth: &Fleet,
        now: Time,
    ) -> Result<(), Violation> {
        let config = self.config();
        let is_within = |node: &Node, agent: &Agent| {
            Level::all(&config, &node.labels, Some(agent)).contains(level)
                && !is_dry_run(&config, Action::Taint, &node.labels, Some(agent))
        };
        let counts = |other: &Node| {
            let was_sent = observed.own_taints.contains(&other.name) && self.tainted_lately(other, level, now);
            let mut agents = config.agents.iter().zip(&observed.nodes[&other.name].agents);
            !is_unreachable(other)
                && agents.any(|(agent, history)| {
                    let is_added =
                        |fleet| taint_of(agent, fleet, &other.name).is_some_and(|it| it.time_added.is_some());
                    history.failing
                        && is_within(other, agent)
                        && is_added(truth)
                        && (was_sent || is_added(&observed.fleet))
                })
        };
        let has_taint =
            |agent: &Agent| [&observed.fleet, truth].iter().any(|it| taint_of(agent, it, &node.name).is_some());
        let already = config
            .agents
            .iter()
            .any(|agent| Level::all(&config, &node.labels, Some(agent)).contains(level) && has_taint(agent));
        let tainted = observed.fleet.nodes().filter(|other| counts(other)).count();
        let most = cap(level.keys(&config, Action::Taint).at_once, self.most_nodes);
        let has_room = already || tainted < most;
        promise!(1, now, has_room, "{} is tainted beside {tainted} others; the cap of {level:?} is {most}", node.name);
        Ok(())
    }

    fn tainted_lately(&self, node: &Node, level: &Level, now: Time) -> bool {
        let mut starts = self.starts[Action::Taint as usize]
            .iter()
            .filter(|start| start.node == node.uid && start.levels.contains(level));
        starts.any(|start| now.since(start.earliest) < self.config().stale_after)
    }

    /// Checks what a write did to the cluster.
    pub fn wrote(
        &mut self,
        write: &SetTaints,
        before: &[Taint],
        after: &[Taint],
        truth: &Fleet,
        now: Time,
    ) -> Result<(), Violation> {
        let node = &write.node;
        let foreign = |taints: &[Taint]| taints.iter().filter(|taint| !is_ours(taint)).cloned().collect::<Vec<_>>();
        let are_untouched = foreign(before) == foreign(after);
        promise!(4, now, are_untouched, "others' taints on {node} went from {before:?} to {after:?}");
        for old in before.iter().filter(|taint| is_ours(taint) && taint.time_added.is_some()) {
            let same = |new: &&Taint| (&new.key, new.effect, new.qos_level) == (&old.key, old.effect, old.qos_level);
            let restamped = after.iter().filter(same).any(|new| new.time_added != old.time_added);
            promise!(5, now, !restamped, "the countdown of {old} on {node} starts again");
        }
        if after.iter().any(|taint| is_ours(taint) && lacks(before, taint)) {
            self.unlanded.remove(node);
        }
        if before.iter().any(is_ours) && our_taints(truth, node).next().is_none() {
            self.draining.remove(node);
        }
        Ok(())
    }
}
