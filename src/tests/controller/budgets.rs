use super::*;

fn unavailable_budget(status: BudgetStatus) -> Object {
    let rule = BudgetRule {
        subject: BudgetSubject::Selector(Selector::default()),
        bound: BudgetBound::MaxUnavailable(PodAmount::Count(1)),
        protects: PodOperation::ALL.to_vec(),
    };
    let (name, uid, version) = (app("main"), "uid-main".into(), "1".into());
    Object::UnavailableBudget(UnavailableBudget { name, uid, version, generation: 1, rule: Ok(rule), status })
}

fn refuse_writes(env: &mut TestEnv, reason: Reason, secs: u64) {
    answer_writes(env, Outcome::Refused { refusal: reason.into(), retry_after: Some(seconds(secs)) });
}

fn answer_writes(env: &mut TestEnv, outcome: Outcome) {
    env.answer(outcome, |request| matches!(request, Request::WriteBudget(_)));
}

fn writes(env: &TestEnv) -> usize {
    env.requests.iter().filter(|(_, request)| matches!(request, Request::WriteBudget(_))).count()
}

#[test]
fn a_budget_is_written_again_only_after_retry_after() {
    for reason in [RequestError::Throttled.into(), RequestError::ApiError.into()] {
        let mut env = TestEnv::passive(3, json!({}));
        refuse_writes(&mut env, reason, 30);
        env.put(unavailable_budget(BudgetStatus::default()));
        env.run(seconds(29));
        assert_eq!(writes(&env), 1);
        env.run(seconds(3));
        assert_eq!(writes(&env), 2);
    }
}

#[test]
fn only_a_lower_allowance_is_written_while_another_request_has_the_client_throttled() {
    for (allowed, at_once) in [(0, 0), (1, 1)] {
        let mut env = TestEnv::passive(3, json!({}));
        refuse_writes(&mut env, RequestError::ApiError.into(), 30);
        let retry_after = Some(seconds(20));
        let throttled = Outcome::Refused { refusal: RequestError::Throttled.into(), retry_after };
        let read = ReadScale { namespace: "other".into(), owner: owner("Rollout", "api") };
        env.send(Input::Reply(Reply::ReadScale(read, Err(throttled))));
        env.put(unavailable_budget(BudgetStatus { unavailable_allowed: allowed, ..BudgetStatus::default() }));
        env.run(seconds(19));
        assert_eq!(writes(&env), at_once);
        env.run(seconds(3));
        assert_eq!(writes(&env), 1);
    }
}

#[test]
fn no_pod_is_evicted_on_a_count_that_was_not_written() {
    let mut env = TestEnv::passive(20, json!({"arbiter": {"maxUnavailablePerWorkload": "unlimited"}}));
    env.deploy("web", &["n0", "n1", "n2"]);
    answer_writes(&mut env, Outcome::Unknown("timed out".into()));
    let status = BudgetStatus { observed_generation: 1, unavailable_allowed: 1, ..BudgetStatus::default() };
    env.put(unavailable_budget(status));
    env.edit_pod("web-1", |pod| pod.ready = false);
    env.fail(0..1);
    env.run(seconds(60));
    assert_eq!(env.removed_pods(), [""; 0]);
    assert_eq!(env.waits_for("web-0").unwrap().detail.as_deref(), Some("main is waiting to be counted again"));
}
