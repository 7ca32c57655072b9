//! What triggers a recount, and how much one pass does.

use super::*;
use crate::budget::scan::MAX_STEPS;

#[test]
fn a_relist_recounts_a_budget_for_a_changed_pod_and_at_its_end() {
    let mut world = World::new(3, 3, everything(), at_most(1));
    world.apply(Change::Listing(Kind::Pod));
    world.put(Object::Pod(web(0)));
    assert_eq!(world.budgets.next_sync(), None);
    world.show(Pod { ready: false, ..web(1) });
    assert_eq!(world.numbers(), (2, 2, 0));
    world.apply(Change::Listed(Kind::Pod));
    world.run(1);
    assert_eq!(world.numbers(), (2, 1, 0));
}

#[test]
fn the_first_list_recounts_budgets_only_at_its_end() {
    let mut world = World::new(3, 0, everything(), at_most(1));
    world.apply(Change::Listing(Kind::Pod));
    (0..3).for_each(|index| world.put(Object::Pod(web(index))));
    assert_eq!(world.budgets.next_sync(), None);
    world.apply(Change::Listed(Kind::Pod));
    world.run(1);
    assert_eq!(world.numbers(), (2, 3, 1));
    world.apply(Change::Delete(Object::Pod(web(0))));
    world.run(1);
    assert_eq!(world.numbers(), (2, 2, 0));
}

fn labelled(name: &str) -> BudgetSubject {
    BudgetSubject::Selector(format!("app={name}").parse().unwrap())
}

fn pod_labelled(app: &str, owner: Owner, name: &str) -> Pod {
    Pod { labels: [("app", app)].into_iter().collect(), ..pod_of(Some(owner), name) }
}

#[test]
fn a_workload_recounts_only_the_budgets_that_count_it() {
    for subject in [labelled("db"), target("StatefulSet", "db")] {
        let mut world = World::new(3, 3, subject, at_most(1));
        world.put(workload(owner("StatefulSet", "db"), None, 1));
        world.show(pod_labelled("db", owner("StatefulSet", "db"), "db-0"));
        world.put(workload(owner("Deployment", "web"), None, 4));
        world.put(workload(owner("ReplicaSet", "web-abc"), Some(owner("Deployment", "web")), 4));
        assert_eq!((world.budgets.next_sync(), world.numbers()), (None, (0, 1, 1)));
        world.put(workload(owner("StatefulSet", "db"), None, 2));
        world.run(0);
        assert_eq!(world.numbers(), (1, 1, 0));
    }
}

#[test]
fn a_replica_set_that_changes_owner_recounts_the_budgets_of_both_owners() {
    let mut world = World::new(3, 3, everything(), at_most(1));
    world.put(workload(owner("Deployment", "api"), None, 5));
    world.put(Object::UnavailableBudget(budget("second", target("Deployment", "api"), at_most(1))));
    world.run(1);
    world.put(workload(owner("ReplicaSet", "web-abc"), Some(owner("Deployment", "api")), 3));
    world.apply(Change::Delete(workload(owner("Deployment", "web"), None, 3)));
    world.run(1);
    let available: Vec<_> = world.fleet.unavailable_budgets().map(|it| it.status.current_available).collect();
    assert_eq!((world.numbers(), available), ((4, 3, 0), vec![3, 3]));
}

#[test]
fn a_workload_that_left_the_total_at_zero_returns_when_it_is_scaled_up() {
    let mut world = World::new(3, 3, everything(), at_most(1));
    let deletion = Some(Deletion { deadline: world.now, grace_seconds: 30 });
    world.put(workload(owner("StatefulSet", "db"), None, 0));
    world.show(Pod { deletion, ..pod_of(Some(owner("StatefulSet", "db")), "db-0") });
    assert_eq!(world.numbers(), (2, 3, 1));
    world.put(workload(owner("StatefulSet", "db"), None, 1));
    world.run(0);
    assert_eq!(world.numbers(), (3, 3, 0));
}

#[test]
fn a_workload_leaves_the_total_when_its_new_pods_do_not_match() {
    let mut world = World::new(0, 0, labelled("db"), at_most(1));
    let pod = |app, name| Object::Pod(pod_labelled(app, owner("StatefulSet", name), name));
    for name in ["a", "b"] {
        world.put(workload(owner("StatefulSet", name), None, 1));
        world.put(pod("db", name));
    }
    world.run(1);
    world.apply(Change::Delete(pod("db", "a")));
    world.run(1);
    assert_eq!(world.numbers(), (1, 1, 0));
    world.put(pod("cache", "a"));
    world.run(1);
    assert_eq!(world.numbers(), (0, 1, 1));
}

#[test]
fn more_unwatched_workloads_than_can_be_read_at_once_are_all_counted_promptly() {
    let mut world = World::new(3, 3, target("Deployment", "web"), at_most(1));
    world.scale = Some(Ok(Some(1)));
    for name in (0..40).map(|index| format!("api{index:02}")) {
        world.put(Object::Pod(pod_of(Some(owner("CloneSet", &name)), &name)));
        world.put(Object::UnavailableBudget(budget(&name, target("CloneSet", &name), at_most(1))));
    }
    world.run(2);
    assert!(world.fleet.unavailable_budgets().all(|budget| budget.status.unavailable_allowed == 1));
}

/// Budgets `b000`... over pods that are all alike, or all different.
fn many_budgets(budgets: usize, pods: usize, alike: bool) -> World {
    let mut world = World::new(0, 0, labelled("none"), at_most(1));
    for index in 0..pods {
        let app = if alike { "web".into() } else { index.to_string() };
        world.put(Object::Pod(pod_labelled(&app, owner("ReplicaSet", "web-abc"), &format!("web-{index}"))));
    }
    for name in (0..budgets).map(|index| format!("b{index:03}")) {
        world.put(Object::UnavailableBudget(budget(&name, labelled(&name), at_most(1))));
    }
    world.run(10);
    world
}

impl World {
    /// Wakes every budget, makes one pass, and names those that it left.
    fn left_by_a_pass(&mut self) -> Vec<String> {
        self.now = self.now + Duration::from_millis(100);
        self.apply(Change::Listed(Kind::Job));
        self.run(0);
        let left = self.fleet.unavailable_budgets().filter(|budget| self.budgets.check_current(budget).is_err());
        left.map(|budget| budget.name.name.to_string()).collect()
    }
}

#[test]
fn a_pass_stops_at_its_limit_and_the_next_begins_with_what_it_left() {
    let mut world = many_budgets(150, MAX_STEPS / 100, false);
    let (first, second) = (world.left_by_a_pass(), world.left_by_a_pass());
    assert!((50..60).contains(&first.len()), "{first:?}");
    assert!(!second.is_empty() && second.iter().all(|name| !first.contains(name)), "{second:?}");
    world.run(1);
    assert!(world.fleet.unavailable_budgets().all(|budget| world.budgets.check_current(budget).is_ok()));
    assert_eq!(world.budgets.next_sync(), None);
}

#[test]
fn replicas_that_are_alike_are_matched_once() {
    assert_eq!(many_budgets(150, MAX_STEPS / 100, true).left_by_a_pass(), [""; 0]);
}

#[test]
fn notices_about_budgets_stay_within_the_limit_on_events() {
    let forbidden = Outcome::Refused { refusal: RequestError::Forbidden.into(), retry_after: None };
    for (refusal, reason) in [(None, "NoPods"), (Some(forbidden), "BudgetUnwritable")] {
        let mut world = World::new(3, 3, target("Deployment", "web"), at_most(1));
        (world.refusal, world.allowance) = (refusal, 5);
        for name in (0..30).map(|index| format!("b{index}")) {
            world.put(Object::UnavailableBudget(budget(&name, labelled(&name), at_most(1))));
        }
        world.run(1);
        assert_eq!(world.events, [reason; 5]);
    }
}

#[test]
fn a_count_that_was_deferred_stays_so_until_its_scale_is_read() {
    let mut world = World::new(3, 3, everything(), at_most(1));
    world.scale = Some(Ok(Some(1)));
    world.show(pod_of(Some(owner("CloneSet", "api")), "api-0"));
    world.now = world.now + Duration::from_mins(1);
    let mut outbox = Outbox::default();
    for counting in [false, true] {
        world.budgets.sync(counting, &world.fleet, &mut world.scales, world.now, &mut outbox);
        assert!(world.budgets.check_current(world.main()).is_err());
    }
    world.answer(outbox.requests.remove(0), &mut outbox);
    world.run(1);
    assert_eq!(world.budgets.check_current(world.main()), Ok(()));
}
