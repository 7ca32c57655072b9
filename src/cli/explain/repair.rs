//! The part of an explanation that tells of the node's restarts and repair steps.

use super::Explanation;
use crate::{
    cli::{Advice, Cell, Page, advice::word, bad, describe, good, warn, when},
    controller::{NodeRepair, PastStep, StepUnderWay},
    model::{
        RepairWait, Time,
        repair::{Stage, StepResult},
    },
};

impl Explanation {
    pub(super) fn repair_facts(&self) -> Vec<[Cell; 2]> {
        let now = self.controller.now;
        let restarts = self.agents.iter().filter_map(|agent| Some((&agent.agent, agent.restarted_at?)));
        let restart = |(agent, at)| ["Restarted:".into(), format!("agent {agent}, {}", when(at, now)).into()];
        let mut facts: Vec<[Cell; 2]> = restarts.map(restart).collect();
        if let Some(NodeRepair { current, error, .. }) = &self.repair {
            facts.extend(current.iter().map(|step| ["Repair:".into(), warn(progress(step, now))]));
            facts.extend(error.iter().map(|why| ["Last error:".into(), bad(describe::refusal(why))]));
        }
        facts
    }

    pub(super) fn past_steps(&self, page: &mut Page) {
        let row = |PastStep { agent, step, at, result }: &PastStep| {
            let result = match (*result)? {
                StepResult::Healed => good("healed"),
                StepResult::TimedOut => bad("timed out"),
                StepResult::Failed => bad("its repairer reported a failure"),
                StepResult::Abandoned => warn("abandoned"),
            };
            Some([step.into(), agent.into(), when(*at, self.controller.now).into(), result])
        };
        let tried = self.repair.iter().flat_map(|repair| &repair.tried);
        page.table(["STEP TRIED", "AGENT", "ENDED", "RESULT"], tried.filter_map(row));
    }

    pub(super) fn advise_on_repair(&self, advice: &mut Advice) {
        for agent in &self.agents {
            if describe::needs_person(agent) {
                advice.fleetwarden("To try the steps again from the first", format!("reset {}", word(&self.node)));
            } else if describe::blocker(agent).is_some_and(|why| why.is(RepairWait::StepHeld)) {
                advice.reset_agent(&agent.agent);
            }
        }
    }
}

fn progress(StepUnderWay { agent, step, stage, mark, times_out_at }: &StepUnderWay, now: Time) -> String {
    let state = match (stage, times_out_at) {
        (Stage::Emptying, _) => "the node is being emptied for it".into(),
        (Stage::Recorded, _) => "it is being sent".into(),
        (Stage::Running, Some(at)) if *at > now => format!("it was sent, and times out {}", when(*at, now)),
        (Stage::Running, _) => "it was sent, and its time is up".into(),
        (Stage::Ended(_), _) => "it has ended, and its marks are being removed".into(),
    };
    format!("step {step} for agent {agent} ({mark}): {state}")
}
