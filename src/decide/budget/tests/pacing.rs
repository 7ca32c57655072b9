//! What wakes a budget, and how much one pass does.

use super::*;
use crate::model::Kind;

#[test]
fn a_relist_wakes_a_budget_for_a_changed_pod_and_at_its_end() {
    let mut world = World::new(3, 3, everything(), at_most(1));
    world.apply(Change::Listing(Kind::Pod));
    world.put(Object::Pod(web(0)));
    assert_eq!(world.budgets.next_sync(), None);
    world.put(Object::Pod(Pod { ready: false, ..web(1) }));
    world.run(1);
    assert_eq!(world.numbers(), (2, 2, 0));
    world.apply(Change::Listed(Kind::Pod));
    world.run(1);
    assert_eq!(world.numbers(), (2, 1, 0));
}

#[test]
fn the_first_list_wakes_budgets_only_at_its_end() {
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
