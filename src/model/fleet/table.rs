//! An ordered map that can find what a relist no longer mentions.

use std::{borrow::Borrow, collections::BTreeMap};

use crate::model::{Name, ObjectName};

#[derive(Clone, Copy)]
pub enum Relist {
    Begin,
    End,
}

struct Row<V> {
    /// A tree that is filled in order stays half empty, which would waste much room on large values.
    value: Box<V>,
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
        self.0.get(key).map(|row| &*row.value)
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.0.values().map(|row| &*row.value)
    }

    pub fn set(&mut self, key: K, value: Option<V>) {
        match value {
            Some(value) => self.0.insert(key, Row { value: Box::new(value), listed: true }),
            None => self.0.remove(&key),
        };
    }

    /// `covers` picks the rows that this list is about.
    pub fn relist(&mut self, step: Relist, covers: impl Fn(&V) -> bool) {
        match step {
            Relist::Begin => self.0.values_mut().filter(|row| covers(&row.value)).for_each(|row| row.listed = false),
            Relist::End => self.0.retain(|_, row| row.listed || !covers(&row.value)),
        }
    }
}

impl<V> Table<ObjectName, V> {
    pub fn within<'a>(&'a self, namespace: &Name) -> impl Iterator<Item = &'a V> + use<'a, V> {
        let (first, namespace) = (ObjectName::new(namespace.clone(), Name::default()), namespace.clone());
        self.0.range(first..).take_while(move |(name, _)| name.namespace == namespace).map(|(_, row)| &*row.value)
    }
}
