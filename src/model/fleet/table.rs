//! An ordered map that can find what a relist no longer mentions.

use std::{borrow::Borrow, collections::BTreeMap, ops::Bound};

use crate::model::{Name, ObjectName};

#[derive(Clone, Copy)]
pub enum Relist {
    Begin,
    End,
}

struct Row<V> {
    value: V,
    listed: bool,
}

pub struct Table<K, V>(BTreeMap<K, Row<V>>);

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord, V> Table<K, V> {
    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.0.get(key).map(|row| &row.value)
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.0.values().map(|row| &row.value)
    }

    /// The keys from this one on.
    pub fn keys_from<'a, Q: Ord>(&'a self, first: &Q) -> impl Iterator<Item = &'a K> + use<'a, K, V, Q>
    where
        K: Borrow<Q>,
    {
        self.0.range((Bound::Included(first), Bound::Unbounded)).map(|(key, _)| key)
    }

    pub fn set(&mut self, key: K, value: Option<V>) {
        match value {
            Some(value) => self.0.insert(key, Row { value, listed: true }),
            None => self.0.remove(&key),
        };
    }

    /// `covers` picks the rows that this list is about, and `dropped` takes the keys that it no longer has.
    pub fn relist(&mut self, step: Relist, covers: impl Fn(&V) -> bool, dropped: impl FnMut(K)) {
        match step {
            Relist::Begin => self.0.values_mut().filter(|row| covers(&row.value)).for_each(|row| row.listed = false),
            Relist::End => {
                let unlisted = self.0.extract_if(.., |_, row| !row.listed && covers(&row.value));
                unlisted.map(|(key, _)| key).for_each(dropped);
            }
        }
    }
}

impl<V> Table<ObjectName, V> {
    pub fn within<'a>(&'a self, namespace: &Name) -> impl Iterator<Item = &'a V> + use<'a, V> {
        let (first, namespace) = (ObjectName::new(namespace.clone(), Name::default()), namespace.clone());
        self.0.range(first..).take_while(move |(name, _)| name.namespace == namespace).map(|(_, row)| &row.value)
    }
}
