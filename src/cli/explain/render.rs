//! An explanation as text: the answer first, then its grounds, then what to do.

use super::{
    Explanation, Source,
    pods::{PodVerdict, Verdict},
};
use crate::{
    cli::{
        Advice, Cell, Page, bad, count,
        describe::{self, age, blocker, joined, next_step},
        good,
        history::node_timeline,
        warn, word,
    },
    cluster::overview::Overview,
    config::Config,
    controller::{AgentOnNode, AgentStatus, Outage, Step},
    model::{Action, Node, NodeWait, Reason, Selector, Time},
    state::Released,
};

const RECENT_LINES: usize = 8;

impl Explanation {
    pub fn render(&self, overview: &Overview, mut advice: Advice) -> Page {
        let now = self.controller.now;
        let mut page = Page::default();
        self.answer(&mut page, overview);
        page.gap().columns(self.controller.facts().into_iter().chain(self.facts(overview)).chain(self.repair_facts()));

        let expected = self.agents.iter().map(|agent| agent_row(agent, self.pods_left, now));
        let absent =
            self.not_expected.iter().map(|it| [&it.agent, "not expected", "-", "-", "-", &it.why].map(Into::into));
        page.table(["AGENT", "STATUS", "FOR", "TAINTED", "NEXT", "CAUSE"], expected.chain(absent));
        self.past_steps(&mut page);

        if let Some(report) = overview.live_report() {
            let is_concerned = self.agents.iter().any(|agent| agent.status != AgentStatus::Healthy)
                || self.pods.iter().any(|pod| pod.verdict == Verdict::Waits);
            if is_concerned {
                describe::queues(&mut page, report);
                describe::levels(&mut page, &self.controller.levels);
            } else {
                describe::holds(&mut page, report);
            }
            describe::brakes(&mut page, report, self.scopes.iter().filter(|scope| is_concerned || scope.held), now);
        }
        if !self.agents.is_empty() || self.pods.iter().any(|pod| pod.verdict != Verdict::Stays) {
            page.table(["POD", "IN A DRAIN", "WHY"], self.pods.iter().map(pod_row));
        }
        self.history.iter().for_each(|past| node_timeline(&mut page, past, RECENT_LINES, now));
        let outage = overview.live_report().and_then(|report| report.outage.as_ref());
        let is_in =
            |outage: &&Outage| outage.revision.is_some() && self.scopes.iter().any(|it| it.scope == outage.scope);
        outage.filter(is_in).into_iter().for_each(|outage| advice.mend(outage));
        self.advise(&overview.config().unwrap_or_default(), &mut advice);
        advice.append_to(&mut page);
        page
    }

    fn answer(&self, page: &mut Page, overview: &Overview) {
        let (node, now) = (&self.node, self.controller.now);
        let notable = |agent: &&AgentOnNode| agent.status != AgentStatus::Healthy || agent.next.is_some();
        let notable: Vec<_> = self.agents.iter().filter(notable).collect();
        if let Some(why) = &self.out_of_scope {
            page.line(warn(format!("{node} is out of scope: {why}.")));
        } else if self.source == Source::None {
            let namespace = &self.controller.namespace;
            page.line(bad(format!(
                "{node} cannot be judged: no controller has stored a configuration in namespace {namespace}."
            )));
        } else if self.parked {
            page.line(warn(format!("{node} is parked: it was shut down over an hour ago, and counts nowhere.")));
        } else if notable.is_empty() && self.repair.as_ref().is_some_and(|repair| repair.current.is_some()) {
            page.line(warn(format!("{node} is healthy, and stays in repair until its step is known to be over.")));
        } else if self.not_ready {
            page.line(bad(format!("{node} is NotReady, so what its pods report may be out of date.")));
        } else if self.agents.is_empty() {
            page.line(warn(format!("{node} is not watched: no agent is expected on it.")));
        } else if notable.is_empty() && self.unreachable {
            page.line(warn(format!("{node} is left alone: {}.", Reason::from(NodeWait::Unreachable).meaning())));
        } else if notable.is_empty() {
            page.line(good(format!("{node} is healthy.")));
        }
        let config = overview.config().unwrap_or_default();
        for agent in notable {
            let state = format!("{node}: agent {} is {}.", agent.agent, agent.status);
            let rules = config.agents.iter().find(|rules| rules.name == agent.agent);
            let plan = match (agent.next.as_ref().map(|next| next.step), rules) {
                (Some(Step::Draining), _) => format!("Draining: {}.", self.drain_progress()),
                (Some(Step::Drained), _) => "Drained: no pod that may move is left.".into(),
                (Some(Step::PodsLeft), _) => format!("Not drained: {}.", next_step(agent, self.pods_left, now)),
                (Some(Step::Repairing), _) => format!("Now {}.", next_step(agent, self.pods_left, now)),
                (Some(Step::NeedsPerson), _) => "No repair step is left, so the node needs a person.".into(),
                (Some(_), _) => format!("Next: {}.", next_step(agent, self.pods_left, now)),
                (None, Some(rules)) if rules.taint.is_none() => "It is only observed: it has no taint section.".into(),
                (None, Some(rules)) if rules.evict.is_none() && agent.tainted_at.is_some() => {
                    "The node is tainted, and is not drained: the agent has no evict section.".into()
                }
                (None, _) => "No action is planned.".into(),
            };
            let style = if agent.status == AgentStatus::Failing { bad } else { warn };
            page.line(style(format!("{state} {plan}")));
            if let Some(refusal) = blocker(agent) {
                page.line(warn(format!("  In the way: {}", describe::refusal(refusal))));
            }
        }
        if let Some(error) = &self.controller.ledger_error {
            page.line(bad(format!("Every taint and eviction is held: {error}")));
        }
        if self.controller.leader.is_none() && self.source != Source::None {
            page.line(bad("No leader is running, so no taint is added or lifted and no pod is moved."));
        }
    }

    fn drain_progress(&self) -> String {
        let number = |verdict| self.pods.iter().filter(|pod| pod.verdict == verdict).count();
        format!("{} leaving, {} waiting", count(number(Verdict::Leaving), "pod"), number(Verdict::Waits))
    }

    fn facts(&self, overview: &Overview) -> Vec<[Cell; 2]> {
        let source = match (self.source, overview.live_report()) {
            (Source::None, _) => None,
            (Source::Report, _) => Some("the leader's report"),
            (Source::Survey, None) => Some("worked out here from the stored configuration, as there is no live report"),
            (Source::Survey, Some(report)) if report.omitted_nodes > 0 => Some(
                "worked out here, as the leader's report has no room for every node; holds and caps are the leader's",
            ),
            (Source::Survey, Some(_)) => Some("worked out here, as the leader's report lists no trouble on this node"),
        };
        let mut facts: Vec<[Cell; 2]> = source.into_iter().map(|source| ["Source:".into(), source.into()]).collect();
        facts.extend(self.pool.iter().map(|pool| ["Pool:".into(), pool.into()]));
        facts.push([
            "Our taints:".into(),
            if self.taints.is_empty() { "none".into() } else { warn(joined(&self.taints, ", ")) },
        ]);
        if !self.orphans.is_empty() {
            facts
                .push(["Orphaned:".into(), warn(format!("{} (no agent claims it here)", joined(&self.orphans, ", ")))]);
            facts.extend(self.orphans_blocked.iter().map(|why| ["Not lifted:".into(), warn(describe::refusal(why))]));
        }
        if self.cordoned {
            let is_ours = self.repair.as_ref().is_some_and(|repair| repair.cordoned);
            let by = if is_ours {
                "yes, by the controller for a repair"
            } else {
                "yes, by somebody else; the controller will not lift it"
            };
            facts.push(["Cordoned:".into(), warn(by)]);
        }
        if let Some(system) = self.claimed_by {
            facts.push(["Claimed:".into(), warn(format!("by {system}, so it gets no new taint or eviction"))]);
        }
        if self.unreachable || self.not_ready {
            facts.push(["Ready:".into(), bad(if self.unreachable { "Unknown" } else { "False" })]);
        }
        facts
    }

    fn advise(&self, config: &Config, advice: &mut Advice) {
        let node = word(&self.node);
        self.controller.advise(advice);
        self.advise_on_repair(advice);
        if self.controller.leader.is_none() && !self.taints.is_empty() {
            advice.fleetwarden("To remove our taints from EVERY node, with no controller", "cleanup");
        }
        let mode = |taint: &&String| {
            let key = taint.split_once('=').map_or("", |(key, _)| key);
            config.taint_mode(key, self.pool.as_ref())
        };
        for taint in self.taints.iter().filter(|taint| self.controller.dry_run || mode(taint).is_dry_run()) {
            advice.lift_real_taint(&self.node, taint);
        }
        for refusal in self.agents.iter().filter_map(blocker) {
            advice.on(refusal.reason);
        }
        for PodVerdict { pod, why, .. } in self.pods.iter().filter(|pod| pod.verdict <= Verdict::Leaving) {
            why.iter().for_each(|why| advice.on_pod(why.reason, &pod.namespace, &pod.name));
        }
        if self.exempt {
            advice.kubectl("To bring the node back into scope", format!("label node {node} fleetwarden.io/exempt-"));
        }
        let is_failing = self.agents.iter().any(|agent| agent.status == AgentStatus::Failing);
        if is_failing || self.not_ready {
            advice.kubectl("To look at the node", format!("describe node {node}"));
        }
        if !is_failing {
            return;
        }
        let blockers: Vec<_> = self.agents.iter().filter_map(blocker).map(|refusal| refusal.reason).collect();
        if let Some(hostname) = self.hostname.as_ref().filter(|_| blockers.iter().any(|reason| reason.is_brake())) {
            let awaits_repair = self.agents.iter().flat_map(|agent| &agent.next).all(|next| next.step == Step::Repair);
            let nodes = Selector::one_of(Node::HOSTNAME_LABEL, [hostname]);
            advice.release(&Released::Nodes { nodes }, awaits_repair.then_some(Action::Repair));
        } else if blockers.iter().any(|reason| {
            matches!(reason, Reason::NodeWait(NodeWait::HourlyCap | NodeWait::TaintCap | NodeWait::OutsideWindow))
        }) {
            advice.fleetwarden("To cordon and drain it now, past the cap and the windows", format!("drain {node}"));
        } else if self.controller.live {
            advice.kubectl(
                "To keep fleetwarden and its taints off this node",
                format!("label node {node} fleetwarden.io/exempt=true"),
            );
        }
    }
}

fn agent_row(agent: &AgentOnNode, pods_left: usize, now: Time) -> [Cell; 6] {
    [
        (&agent.agent).into(),
        describe::agent_status(agent),
        age(agent.since, now),
        age(agent.tainted_at, now),
        next_step(agent, pods_left, now).into(),
        agent.cause.as_deref().unwrap_or("-").into(),
    ]
}

fn pod_row(pod: &PodVerdict) -> [Cell; 3] {
    let verdict = match pod.verdict {
        Verdict::Waits | Verdict::WouldWait | Verdict::WouldBeDeleted => warn(pod.verdict),
        other => other.into(),
    };
    let why = pod.why.as_ref().map(describe::refusal).into_iter().chain(pod.proviso.clone());
    [(&pod.pod).into(), verdict, describe::joined(why, "; ").into()]
}
