use super::*;
use crate::budget::{uncounted_losses, verdict};

fn share(percent: u8) -> BudgetBound {
    BudgetBound::MaxUnavailable(PodAmount::Percent(percent))
}

#[test]
fn the_numbers_are_those_of_openkruise() {
    for subject in [everything(), target("Deployment", "web"), target("ReplicaSet", "web-abc")] {
        assert_eq!(World::new(10, 12, subject.clone(), share(30)).numbers(), (7, 12, 5));
        assert_eq!(World::new(10, 9, subject.clone(), share(30)).numbers(), (7, 9, 2));
        assert_eq!(World::new(10, 10, subject.clone(), share(0)).numbers(), (10, 10, 0));

        let mut world = World::new(100, 100, subject, share(30));
        for index in 0..10 {
            world.ask(PodOperation::Evict, &web(index)).unwrap();
            world.ask(PodOperation::Update, &web(10 + index)).unwrap();
        }
        world.store(&world.main().name.clone(), BudgetStatus { unavailable_allowed: 0, ..world.main().status.clone() });
        world.run(1);
        assert_eq!(world.numbers(), (70, 80, 10));
    }
}

#[test]
fn shares_round_up_and_nothing_goes_below_zero() {
    assert_eq!(World::new(7, 7, everything(), share(10)).numbers(), (6, 7, 1));
    assert_eq!(World::new(7, 7, everything(), BudgetBound::MinAvailable(PodAmount::Percent(50))).numbers(), (4, 7, 3));
    assert_eq!(World::new(3, 3, everything(), at_most(i32::MAX)).numbers(), (0, 3, 3));
    assert_eq!(World::new(9, 2, everything(), at_most(1)).numbers(), (8, 2, 0));
}

#[test]
fn a_scale_down_below_min_available_can_finish() {
    let mut world = World::new(6, 6, everything(), BudgetBound::MinAvailable(PodAmount::Count(5)));
    assert_eq!(world.numbers(), (5, 6, 1));
    world.put(workload(owner("Deployment", "web"), None, 2));
    world.run(0);
    assert_eq!(world.numbers(), (2, 6, 4));
}

#[test]
fn a_selector_sums_distinct_workloads_and_a_stray_pod_changes_nothing() {
    let mut world = World::new(4, 3, everything(), at_most(2));
    world.put(workload(owner("ReplicaSet", "web-def"), Some(owner("Deployment", "web")), 1));
    world.put(Object::Pod(pod_of(Some(owner("ReplicaSet", "web-def")), "web-new")));
    world.put(workload(owner("StatefulSet", "db"), None, 1));
    world.show(pod_of(Some(owner("StatefulSet", "db")), "db-0"));
    assert_eq!(world.numbers(), (3, 5, 2));
    world.show(pod_of(None, "debug"));
    assert_eq!(world.numbers(), (4, 6, 2));
}

#[test]
fn a_workload_stays_in_the_total_while_its_only_pod_is_replaced() {
    let mut world = World::new(0, 0, everything(), at_most(1));
    let shard = |name| pod_of(Some(owner("StatefulSet", name)), name);
    for name in ["a", "b", "c"] {
        world.put(workload(owner("StatefulSet", name), None, 1));
        world.put(Object::Pod(shard(name)));
    }
    world.run(1);
    let deletion = Some(Deletion { deadline: world.now, grace_seconds: 30 });
    world.show(Pod { deletion, ..shard("a") });
    assert_eq!(world.numbers(), (2, 2, 0));
    world.apply(Change::Delete(Object::Pod(shard("a"))));
    world.run(60);
    assert_eq!(world.numbers(), (2, 2, 0));
    world.apply(Change::Delete(workload(owner("StatefulSet", "a"), None, 1)));
    world.run(1);
    assert_eq!(world.numbers(), (1, 2, 1));
}

#[test]
fn a_replica_set_that_is_adopted_counts_once() {
    let mut world = World::new(3, 3, everything(), at_most(1));
    for above in [None, Some(owner("Deployment", "web"))] {
        world.put(workload(owner("ReplicaSet", "web-abc"), above, 3));
        world.run(1);
    }
    assert_eq!(world.numbers(), (2, 3, 1));
}

#[test]
fn an_unwatched_workload_is_sized_through_its_scale() {
    let mut world = World::new(0, 0, target("CloneSet", "api"), at_most(1));
    world.scale = Some(Ok(Some(3)));
    for name in ["a", "b", "c"] {
        world.put(Object::Pod(pod_of(Some(owner("CloneSet", "api")), name)));
    }
    let before = world.writes;
    world.run(1);
    assert_eq!((world.numbers(), world.writes - before), ((2, 3, 1), 1));
    world.scale = Some(Ok(Some(1)));
    world.run(6);
    assert_eq!(world.numbers(), (0, 3, 3));
}

#[test]
fn pods_of_unknown_number_can_be_bounded_only_by_a_minimum_count() {
    for owner in [None, Some(owner("DaemonSet", "cni"))] {
        for (bound, allowed) in [(at_most(1), 0), (BudgetBound::MinAvailable(PodAmount::Count(1)), 1)] {
            let mut world = World::new(0, 0, everything(), bound);
            world.put(Object::Pod(pod_of(owner.clone(), "a")));
            world.show(pod_of(owner.clone(), "b"));
            assert_eq!(world.numbers().2, allowed);
            assert_eq!(world.events.contains(&"CalculateExpectedPodCountFailed"), allowed == 0);
            let denial = world.ask(PodOperation::Delete, &pod_of(owner.clone(), "a")).err();
            assert_eq!(denial.is_some_and(|denial| denial.to_string().contains("minAvailable")), allowed == 0);
        }
    }
}

#[test]
fn the_condition_says_why_a_budget_does_not_protect() {
    let empty = World::new(3, 0, target("Deployment", "web"), at_most(1));
    assert_eq!(
        (empty.condition_reason(), empty.main().status.total_replicas, &*empty.events),
        ("NoPods", 3, &["NoPods"][..])
    );
    assert_eq!(World::new(3, 3, target("Deployment", "wbe"), at_most(1)).condition_reason(), "UnknownWorkload");

    let mut world = World::new(3, 3, everything(), at_most(1));
    assert_eq!(world.condition_reason(), "Enforced");
    let second = Object::UnavailableBudget(budget("second", target("Deployment", "web"), at_most(1)));
    world.put(second.clone());
    world.run(1);
    assert_eq!(world.condition_reason(), "Overlap");
    world.apply(Change::Delete(second));
    for (enforcement, reason) in [
        (Enforcement::Unchecked, "Enforced"),
        (Enforcement::Unreachable("timed out".into()), "WebhookUnreachable"),
        (Enforcement::Unchecked, "WebhookUnreachable"),
        (Enforcement::default(), "WebhookOff"),
        (Enforcement::Unchecked, "WebhookOff"),
        (Enforcement::Registered { namespaces: [].into(), never: [NAMESPACE.into()].into() }, "WebhookOff"),
    ] {
        world.enforce(enforcement);
        world.run(1);
        assert_eq!(world.condition_reason(), reason);
    }
}

#[test]
fn nothing_is_counted_or_written_until_something_changes() {
    let mut world = World::new(3, 3, target("Deployment", "web"), at_most(1));
    world.put(Object::Pod(pod_of(None, "stranger")));
    world.put(Object::Pod(Pod { name: ObjectName::new("elsewhere", "web-0"), ..web(0) }));
    assert_eq!(world.budgets.next_sync(), None);
    world.put(Object::Pod(Pod { deletion_cost: 1, ..web(0) }));
    world.run(600);
    assert_eq!(world.writes, 1);
    world.put(Object::Pod(Pod { ready: false, ..web(0) }));
    world.run(0);
    assert_eq!((world.numbers(), world.writes), ((2, 2, 0), 2));
}

#[test]
fn a_status_that_cannot_be_written_is_reported_once_and_retried_slowly() {
    let mut world = World::new(3, 3, everything(), at_most(1));
    world.refusal = Some(Outcome::Refused { refusal: RequestError::Forbidden.into(), retry_after: None });
    for _ in 0..10 {
        world.show(Pod { ready: false, ..web(0) });
    }
    assert_eq!((world.writes, &*world.events), (7, &["BudgetUnwritable"][..]));
    world.refusal = None;
    world.run(2);
    assert_eq!(world.numbers(), (2, 2, 0));
}

#[test]
fn a_pod_is_covered_before_its_replica_set_is_seen() {
    let world = World::new(1, 1, target("Deployment", "web"), at_most(1));
    let covers = |set| world.main().covers(&pod_of(Some(owner("ReplicaSet", set)), "new"), &world.fleet);
    assert!(covers("web-def"));
    assert!(!covers("web-admin-def"));
}

#[test]
fn the_verdict_names_the_budget_and_spares_what_costs_nothing() {
    let mut world = World::new(3, 3, everything(), at_most(1));
    assert_eq!(verdict(&web(0), Method::Delete, &world.fleet, |_| 0), Ok(()));
    let refusal = verdict(&web(0), Method::Delete, &world.fleet, |_| 1).unwrap_err();
    assert_eq!(refusal.reason, PodWait::UnavailableBudget.into());
    assert_eq!(refusal.detail.as_deref(), Some("main allows no more: 2 of 3 pods are available and 2 must stay so"));
    let opted_out = Pod { annotations: [(admit::NO_PROTECT, "true")].into_iter().collect(), ..web(0) };
    for free in [Pod { ready: false, ..web(0) }, opted_out] {
        assert_eq!(verdict(&free, Method::Evict, &world.fleet, |_| 1), Ok(()));
    }

    let rule = BudgetRule { subject: everything(), bound: at_most(3), protects: vec![PodOperation::Delete] };
    world.put(Object::UnavailableBudget(UnavailableBudget { generation: 2, rule: Ok(rule), ..world.main().clone() }));
    assert_eq!(verdict(&web(0), Method::Evict, &world.fleet, |_| 9), Ok(()));
    let uncounted = verdict(&web(0), Method::Delete, &world.fleet, |_| 0).unwrap_err();
    assert!(uncounted.to_string().contains("has not been counted"), "{uncounted}");
}

#[test]
fn without_the_webhook_a_removal_counts_before_the_status_shows_it() {
    let unproved = Enforcement::Registered { namespaces: [].into(), never: [].into() };
    for enforcement in [Enforcement::default(), Enforcement::Unreachable("timed out".into()), unproved] {
        let mut world = World::new(3, 3, everything(), at_most(1));
        world.enforce(enforcement);
        world.run(1);
        assert_eq!(uncounted_losses(world.main(), &world.fleet), 0);
        world.apply(Change::Delete(Object::Pod(web(0))));
        assert_eq!((world.numbers(), uncounted_losses(world.main(), &world.fleet)), ((2, 3, 1), 1));
    }
}

#[test]
fn a_removal_by_a_method_that_the_budget_does_not_guard_counts_before_the_status_shows_it() {
    for guarded in [PodOperation::Evict, PodOperation::Delete] {
        let mut world = World::new(4, 4, everything(), at_most(2));
        let rule = Ok(BudgetRule { subject: everything(), bound: at_most(2), protects: vec![guarded] });
        world.put(Object::UnavailableBudget(UnavailableBudget { generation: 2, rule, ..world.main().clone() }));
        world.run(1);
        // A pod that is reserved, and still looks available, must not make up for the one that is lost.
        world.ask(guarded, &web(1)).unwrap();
        assert_eq!(uncounted_losses(world.main(), &world.fleet), 0);
        world.apply(Change::Delete(Object::Pod(web(0))));
        assert_eq!((world.numbers(), uncounted_losses(world.main(), &world.fleet)), ((2, 3, 1), 1));
    }
}

#[test]
fn a_workload_with_no_pod_leaves_the_total_only_on_a_definite_answer() {
    let throttled = Outcome::Refused { refusal: RequestError::Throttled.into(), retry_after: None };
    for (answer, allowed) in [
        (Err(throttled), 0),
        (Err(Outcome::Unknown("timed out".into())), 0),
        (Ok(Some(1)), 0),
        (Ok(Some(0)), 1),
        (Ok(None), 1),
        (Err(Outcome::Gone), 1),
    ] {
        let mut world = World::new(2, 2, everything(), at_most(1));
        let only = Object::Pod(pod_of(Some(owner("CloneSet", "api")), "api-0"));
        world.scale = Some(Ok(Some(1)));
        world.put(only.clone());
        world.run(1);
        world.apply(Change::Delete(only));
        world.scale = Some(answer.clone());
        world.run(30);
        assert_eq!(world.numbers().2, allowed, "{answer:?}");
        world.scale = Some(Ok(Some(1)));
        world.run(30);
        assert_eq!(world.numbers(), (2 - allowed, 2, allowed), "after {answer:?}");
    }
}
