use std::time::Duration;

use serde_json::json;

use super::{objects::*, rig::*};
use crate::{model::*, pass::*};

fn budget(status: BudgetStatus) -> Object {
    let rule = BudgetRule {
        subject: BudgetSubject::Selector(Selector::default()),
        bound: BudgetBound::MaxUnavailable(PodAmount::Count(1)),
        protects: PodOperation::ALL.to_vec(),
    };
    let (uid, version) = ("uid-main".into(), "1".into());
    Object::UnavailableBudget(UnavailableBudget {
        name: app("main"),
        uid,
        version,
        generation: 1,
        rule: Ok(rule),
        status,
    })
}

fn refuse_writes(rig: &mut Rig, reason: Reason, seconds: u64) {
    answer_writes(rig, Outcome::Refused { refusal: reason.into(), retry_after: Some(Duration::from_secs(seconds)) });
}

fn answer_writes(rig: &mut Rig, outcome: Outcome) {
    rig.intercept = Box::new(move |request| match request {
        Request::WriteBudget(write) => Some(Reply::WriteBudget(write.clone(), outcome.clone())),
        _ => None,
    });
}

fn writes(rig: &Rig) -> usize {
    rig.requests.iter().filter(|(_, request)| matches!(request, Request::WriteBudget(_))).count()
}

#[test]
fn a_budget_is_written_again_only_after_retry_after() {
    for reason in [RequestError::Throttled.into(), RequestError::ApiError.into()] {
        let mut rig = Rig::new(3, json!({}));
        refuse_writes(&mut rig, reason, 30);
        rig.put(budget(BudgetStatus::default()));
        rig.run(29);
        assert_eq!(writes(&rig), 1);
        rig.run(3);
        assert_eq!(writes(&rig), 2);
    }
}

#[test]
fn only_a_lower_allowance_is_written_while_another_request_has_the_client_throttled() {
    for (allowed, at_once) in [(0, 0), (1, 1)] {
        let mut rig = Rig::new(3, json!({}));
        refuse_writes(&mut rig, RequestError::ApiError.into(), 30);
        let retry_after = Some(Duration::from_secs(20));
        let throttled = Outcome::Refused { refusal: RequestError::Throttled.into(), retry_after };
        let read = ReadScale { namespace: "other".into(), owner: owner("Rollout", "api") };
        rig.send(crate::controller::Input::Reply(Reply::ReadScale(read, Err(throttled))));
        rig.put(budget(BudgetStatus { unavailable_allowed: allowed, ..BudgetStatus::default() }));
        rig.run(19);
        assert_eq!(writes(&rig), at_once);
        rig.run(3);
        assert_eq!(writes(&rig), 1);
    }
}

#[test]
fn no_pod_is_evicted_on_a_count_that_was_not_written() {
    let mut rig = Rig::new(20, json!({"arbiter": {"maxUnavailablePerWorkload": "unlimited"}}));
    rig.deploy("web", &["n0", "n1", "n2"]);
    answer_writes(&mut rig, Outcome::Unknown("timed out".into()));
    rig.put(budget(BudgetStatus { observed_generation: 1, unavailable_allowed: 1, ..BudgetStatus::default() }));
    rig.edit_pod("web-1", |pod| pod.ready = false);
    rig.fail(0..1);
    rig.run(60);
    assert_eq!(rig.killed(), [""; 0]);
    assert_eq!(rig.waits_for("web-0").unwrap().detail.as_deref(), Some("main is waiting to be counted again"));
}
