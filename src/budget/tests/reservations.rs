use super::*;

/// Three pods, one of which may go, and `web-0` has just been admitted.
fn spent(operation: PodOperation) -> World {
    let mut world = World::new(3, 3, everything(), at_most(1));
    world.ask(operation, &web(0)).unwrap();
    world
}

fn terminating(pod: Pod) -> Pod {
    Pod { deletion: Some(Deletion { deadline: Time::from_secs(2000), grace_seconds: 30 }), ..pod }
}

fn recreated(pod: Pod, created: i64) -> Pod {
    Pod { uid: format!("uid-{created}").into(), created: Time::from_secs(created), ..pod }
}

#[test]
fn a_removal_that_never_happens_expires_with_an_event() {
    let mut world = spent(PodOperation::Evict);
    world.run(19);
    assert_eq!(world.numbers(), (2, 2, 0));
    world.run(2);
    assert_eq!((world.numbers(), &*world.events), ((2, 3, 1), &["NotDeleted"][..]));
    assert_eq!(world.budgets.next_sync(), None);
}

#[test]
fn an_update_that_never_happens_expires_sooner_and_quietly() {
    let mut world = spent(PodOperation::Update);
    world.run(9);
    assert_eq!(world.numbers(), (2, 2, 0));
    world.run(2);
    assert_eq!((world.numbers(), world.events.len()), ((2, 3, 1), 0));
}

#[test]
fn no_reservation_expires_while_the_cache_is_behind() {
    for (operation, live) in [
        (PodOperation::Delete, Ok(None)),
        (PodOperation::Delete, Ok(Some(terminating(web(0))))),
        (PodOperation::Delete, Ok(Some(recreated(web(0), 1001)))),
        (PodOperation::Evict, Err(Outcome::Unknown("no answer".into()))),
        (PodOperation::Update, Ok(Some(mismatched(1, &[1])))),
        (PodOperation::Update, Ok(Some(Pod { ready: false, ..web(0) }))),
    ] {
        let mut world = spent(operation);
        world.live.push((web(0).name, live.clone()));
        world.run(900);
        assert_eq!((world.numbers(), world.events.len()), ((2, 2, 0), 0), "{live:?}");
    }
}

#[test]
fn once_the_cache_shows_the_disruption_the_reservation_goes_and_frees_nothing() {
    for (operation, after) in [
        (PodOperation::Delete, terminating(web(0))),
        (PodOperation::Update, mismatched(1, &[1])),
        (PodOperation::Delete, Pod { ready: false, ..recreated(web(0), 1001) }),
    ] {
        let mut world = spent(operation);
        world.put(Object::Pod(after));
        world.run(21);
        assert_eq!(world.main().status.reservations_named(&web(0)).count(), 0);
        assert_eq!((world.numbers(), world.events.len()), ((2, 2, 0), 0));
    }
}

#[test]
fn a_new_leader_with_an_older_cache_frees_nothing() {
    let mut world = spent(PodOperation::Delete);
    world.apply(Change::Delete(Object::Pod(web(0))));
    world.run(5);
    world.budgets = Budgets::default();
    world.live.push((web(0).name, Ok(None)));
    world.put(Object::Pod(web(0)));
    world.run(60);
    assert_eq!(world.numbers(), (2, 2, 0));
}

#[test]
fn a_pod_that_the_cache_has_yet_to_show_stays_reserved() {
    let mut world = World::new(3, 3, everything(), at_most(1));
    let late = recreated(web(3), 1000);
    world.ask(PodOperation::Delete, &late).unwrap();
    world.live.push((late.name.clone(), Ok(None)));
    world.run(40);
    world.show(late);
    assert_eq!(world.numbers(), (2, 3, 1));
}

#[test]
fn a_new_pod_of_the_same_name_is_neither_held_back_nor_free() {
    let mut world = spent(PodOperation::Delete);
    let successor = recreated(web(0), 1001);
    assert!(world.ask(PodOperation::Delete, &successor).is_err());
    world.show(successor.clone());
    assert_eq!(world.numbers(), (2, 3, 1));

    world.ask(PodOperation::Delete, &successor).unwrap();
    world.show(web(0));
    assert_eq!(world.numbers(), (2, 2, 0), "a lagging cache showed the predecessor again");
}

#[test]
fn asking_again_is_free_and_restarts_the_ttl() {
    let mut world = spent(PodOperation::Evict);
    world.run(19);
    world.ask(PodOperation::Evict, &web(0)).unwrap();
    assert!(world.ask(PodOperation::Evict, &web(1)).is_err());
    world.run(19);
    assert_eq!(world.numbers(), (2, 2, 0));
}

#[test]
fn a_slow_clock_on_another_replica_does_not_shorten_a_ttl() {
    let mut world = World::new(3, 3, everything(), at_most(1));
    let status = admit::spend(world.main(), &web(0), PodOperation::Evict, Time::from_secs(1)).unwrap();
    world.store(&world.main().name.clone(), status);
    world.run(19);
    assert_eq!(world.numbers(), (2, 2, 0));
}

#[test]
fn a_budget_holds_at_most_two_thousand_reservations() {
    let mut full = World::new(2001, 2001, everything(), at_most(2001)).main().clone();
    for index in 0..admit::MAX_RESERVATIONS {
        full.status = admit::spend(&full, &web(index), PodOperation::Evict, Time::default()).unwrap();
    }
    assert_eq!(admit::check(&full, &web(2000), 0), Err(admit::Denial::Full { budget: "main".into() }));
}
