//! Turns the watch of one named object into that object's value.

use crate::cluster::watch::Event;

pub enum Update<T> {
    /// `None` if the object does not exist.
    Is(Option<T>),
    Heard,
    Rewound,
}

pub struct ObjectCache<T> {
    /// During a list, holds the object if it has appeared. Only the end of the list proves that the object is absent.
    listing: Option<Option<T>>,
}

impl<T> ObjectCache<T> {
    pub fn new() -> Self {
        Self { listing: None }
    }

    pub fn apply(&mut self, event: Event<T>) -> Option<Update<T>> {
        match (event, &mut self.listing) {
            (Event::Listing, listing) => *listing = Some(None),
            (Event::Put(object), Some(listed)) => *listed = Some(object),
            (Event::Put(object), None) => return Some(Update::Is(Some(object))),
            (Event::Delete(_), _) => return Some(Update::Is(None)),
            (Event::Listed, listing) => return listing.take().map(Update::Is),
            (Event::Heard, _) => return Some(Update::Heard),
            (Event::Rewound, _) => return Some(Update::Rewound),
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
        let mut cache = ObjectCache::new();
        let values = events.into_iter().filter_map(|event| match cache.apply(event)? {
            Update::Is(value) => Some(value),
            Update::Heard | Update::Rewound => None,
        });
        assert_eq!(values.collect::<Vec<_>>(), [None, Some(2), Some(3), None]);
    }
}
