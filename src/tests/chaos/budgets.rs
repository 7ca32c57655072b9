//! Random PodUnavailableBudgets, with and without their webhook. Every fifth seed has them.

use fastrand::Rng;

use super::setup::{NAMESPACE, pick, plain_spec};
use crate::{sim::generate::workload, tests::prelude::*};

const WORKLOAD: &str = "guarded";
const REPLICAS: usize = 5;

/// A workload on these nodes, and one or two budgets for it. Each budget can spare a pod, so every drain can finish.
pub fn objects(random: &mut Rng, nodes: &[Name]) -> Vec<Object> {
    let (kind, labels) = (pick(random, ["Deployment", "StatefulSet"]), label("workload", WORKLOAD));
    let template = Pod { name: ObjectName::new(NAMESPACE, ""), labels, spec: Arc::new(plain_spec()), ..Pod::default() };
    let hosts: Vec<&Name> = (0..REPLICAS).map(|_| &nodes[random.usize(..nodes.len())]).collect();
    let budgets = (0..random.usize(1..=2)).map(|index| {
        let target = Owner { api_version: "apps/v1".into(), kind: kind.into(), name: WORKLOAD.into(), uid: "".into() };
        let selector = Selector::one_of("workload", [WORKLOAD]);
        let bounds = [
            BudgetBound::MaxUnavailable(PodAmount::Count(1)),
            BudgetBound::MaxUnavailable(PodAmount::Percent(25)),
            BudgetBound::MinAvailable(PodAmount::Count(4)),
            BudgetBound::MinAvailable(PodAmount::Percent(70)),
        ];
        let all = &PodOperation::ALL[..];
        let rule = BudgetRule {
            subject: pick(random, [BudgetSubject::Target(target), BudgetSubject::Selector(selector)]),
            bound: pick(random, bounds),
            protects: pick(random, [all, all, all, &[PodOperation::Evict], &[PodOperation::Delete]]).to_vec(),
        };
        Object::UnavailableBudget(UnavailableBudget {
            name: ObjectName::new(NAMESPACE, format!("{WORKLOAD}-{index}")),
            uid: format!("budget-{index}").into(),
            version: "first".into(),
            generation: 1,
            rule: Ok(rule),
            status: BudgetStatus::default(),
        })
    });
    budgets.chain(workload(kind, WORKLOAD, &template, &hosts)).collect()
}
