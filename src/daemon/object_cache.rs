//! Turns the watch of one named object into that object's value.

use crate::cluster::watch::Event;

#[derive(Default)]
pub struct ObjectCache<T> {
    /// During a list, holds the object if it has appeared. Only the end of the list proves that the object is absent.
    listing: Option<Option<T>>,
}

impl<T> ObjectCache<T> {
    /// Returns the object's new value if the event settles it. That value is `None` if the object does not exist.
    pub fn apply(&mut self, event: Event<T>) -> Option<Option<T>> {
        match (event, &mut self.listing) {
            (Event::Listing, listing) => *listing = Some(None),
            (Event::Put(object), Some(listed)) => *listed = Some(object),
            (Event::Put(object), None) => return Some(Some(object)),
            (Event::Delete(_), _) => return Some(None),
            (Event::Listed, listing) => return listing.take(),
            (Event::Heard | Event::Rewound, _) => {}
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_finished_list_says_whether_the_object_exists() {
        use Event::*;
        let events = [Listing, Put(1), Listing, Listed, Put(2), Listing, Put(3), Listed, Heard, Delete(3)];
        let mut cache = ObjectCache::default();
        let values = events.into_iter().filter_map(|event| cache.apply(event));
        assert_eq!(values.collect::<Vec<_>>(), [None, Some(2), Some(3), None]);
    }
}
