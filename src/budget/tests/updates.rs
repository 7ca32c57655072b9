//! In-place updates, and pods that only look like one.

use super::*;
use crate::model::{Unavailability, Unavailability::*};

impl World {
    /// A new process lists everything, and remembers nothing.
    fn restart(&mut self) {
        let pods: Vec<_> = self.fleet.pods().map(|pod| Pod::clone(pod)).collect();
        for pod in &pods {
            self.fleet.apply(Change::Delete(Object::Pod(pod.clone())));
        }
        self.budgets = Budgets::default();
        self.enforce(Enforcement::Registered { namespaces: [NAMESPACE.into()].into(), never: [].into() });
        pods.into_iter().for_each(|pod| self.put(Object::Pod(pod)));
        self.run(1);
    }

    fn named(&self) -> Vec<(&str, Unavailability)> {
        self.main().status.not_available.iter().map(|pod| (&*pod.name, pod.reason)).collect()
    }
}

fn world() -> World {
    World::new(3, 3, everything(), at_most(1))
}

#[test]
fn a_pod_whose_image_has_two_tags_is_available_also_to_a_new_leader() {
    let mut world = world();
    assert_eq!(world.show(mismatched(0, &[1])), 3);
    world.restart();
    assert_eq!((world.numbers(), world.named()), ((2, 3, 1), vec![]));
}

#[test]
fn an_update_lasts_until_its_container_is_replaced_whatever_tag_the_status_names_then() {
    let mut world = world();
    // Container 1 has two tags throughout, and container 2 is updated to an image that has two.
    assert_eq!(world.show(mismatched(0, &[1])), 3);
    assert_eq!(world.show(mismatched(1, &[1, 2])), 2);
    world.run(16);
    assert_eq!((world.numbers(), world.named()), ((2, 2, 0), vec![("web-0", Updating)]));
    assert_eq!(world.show(mismatched(1, &[1, 3])), 3);
}

#[test]
fn a_second_update_does_not_hide_the_first() {
    let mut world = world();
    assert_eq!([mismatched(1, &[1]), mismatched(2, &[1, 2]), mismatched(2, &[1])].map(|pod| world.show(pod)), [2; 3]);
}

#[test]
fn a_new_leader_learns_of_an_update_from_the_status_where_pods_have_no_generation() {
    let mut counted = world();
    counted.show(mismatched(1, &[1]));
    // Here the old leader stops before it has seen the update that the webhook admitted.
    let mut admitted = world();
    admitted.ask(PodOperation::Update, &web(0)).unwrap();
    admitted.fleet.apply(Change::Put(Object::Pod(mismatched(1, &[1]))));
    for mut world in [counted, admitted] {
        world.restart();
        world.run(30);
        assert_eq!((world.numbers(), world.named()), ((2, 2, 0), vec![("web-0", Updating)]));
    }
}

#[test]
fn an_edit_that_we_did_not_see_counts_as_an_update_for_the_grace_period_and_two_minutes() {
    let (mut world, mut pod) = (world(), mismatched(0, &[1]));
    Arc::make_mut(pod.image_mismatch.as_mut().unwrap()).spec_was_edited = true;
    assert_eq!(world.show(pod), 3, "the watch shows that the edit changed no image");
    world.restart();
    world.run(145);
    assert_eq!(world.numbers(), (2, 2, 0));
    world.run(10);
    assert_eq!(world.numbers(), (2, 3, 1));
}

#[test]
fn the_status_names_each_pod_that_is_not_available_with_why() {
    let mut world = World::new(5, 5, everything(), at_most(4));
    world.ask(PodOperation::Evict, &web(1)).unwrap();
    world.put(Object::Pod(Pod { ready: false, ..web(2) }));
    world.put(Object::Pod(Pod { deletion: Some(Deletion { deadline: world.now, grace_seconds: 0 }), ..web(3) }));
    world.show(mismatched(1, &[1]));
    assert_eq!(world.named(), [("web-0", Updating), ("web-2", NotReady), ("web-1", Reserved), ("web-3", Terminating)]);
}

#[test]
fn the_names_are_bounded_and_a_change_of_names_alone_is_written_at_a_pace() {
    let mut world = World::new(100, 3, everything(), at_most(1));
    world.writes = 0;
    for index in (3..63).rev() {
        world.show(Pod { ready: false, ..web(index) });
    }
    world.run(10);
    assert_eq!(world.named().len(), 20);
    assert!(world.named().contains(&("web-10", NotReady)) && world.writes <= 14, "{} writes", world.writes);
}

#[test]
fn an_older_crd_that_drops_the_names_causes_no_loop_of_writes() {
    let mut world = world();
    (world.drops_names, world.writes) = (true, 0);
    assert_eq!(world.show(Pod { ready: false, ..web(0) }), 2);
    world.run(600);
    assert_eq!(world.writes, 1);
}
