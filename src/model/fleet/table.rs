//! An ordered map that can find what a relist no longer mentions.

use std::{borrow::Borrow, collections::BTreeMap};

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

    pub fn set(&mut self, key: K, value: Option<V>) {
        match value {
            Some(value) => self.0.insert(key, Row { value, listed: true }),
            None => self.0.remove(&key),
        };
    }

    /// `covers` picks the rows that this list is about, and `dropped` takes those that it no longer has.
    pub fn relist(&mut self, step: Relist, covers: impl Fn(&V) -> bool, dropped: impl FnMut(V)) {
        match step {
            Relist::Begin => self.0.values_mut().filter(|row| covers(&row.value)).for_each(|row| row.listed = false),
            Relist::End => {
                let unlisted = self.0.extract_if(.., |_, row| !row.listed && covers(&row.value));
                unlisted.map(|(_, row)| row.value).for_each(dropped);
            }
        }
    }
}

impl<V> Table<ObjectName, V> {
    pub fn within<'a>(&'a self, namespace: &Name) -> impl Iterator<Item = &'a V> + use<'a, V> {
        self.starting_with(ObjectName::new(namespace.clone(), Name::default()))
    }

    pub fn starting_with(&self, prefix: ObjectName) -> impl Iterator<Item = &V> {
        let rows = self.0.range(prefix.clone()..);
        let has_prefix =
            move |name: &ObjectName| name.namespace == prefix.namespace && name.name.starts_with(&*prefix.name);
        rows.take_while(move |(name, _)| has_prefix(name)).map(|(_, row)| &row.value)
    }
}
