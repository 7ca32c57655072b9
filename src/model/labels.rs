//! Labels and annotations, packed so that 150,000 pods stay small.

use std::{
    hash::{BuildHasher, RandomState},
    sync::LazyLock,
};

use super::Name;

/// Sorted `key=value` lines in one allocation. Kubernetes allows neither separator in a label.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Labels(pub(super) Name);

impl Labels {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.split_terminator('\n').find_map(|line| line.strip_prefix(key)?.strip_prefix('='))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.split_terminator('\n').filter_map(|line| line.split_once('='))
    }
}

impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut pairs: Vec<(K, V)> = pairs.into_iter().collect();
        pairs.sort_unstable_by(|a, b| a.0.as_ref().cmp(b.0.as_ref()));
        let mut packed = String::new();
        for (key, value) in &pairs {
            packed.extend([key.as_ref(), "=", value.as_ref(), "\n"]);
        }
        Self(packed.into())
    }
}

/// Keyed for each process, so that nobody can craft a collision.
static FINGERPRINT: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// A 64-bit fingerprint of each annotation. Annotations can be huge, we only ask whether one has
/// a given value, and a reloaded configuration may ask about any of them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Annotations(Box<[u64]>);

impl Annotations {
    pub fn has(&self, key: &str, value: &str) -> bool {
        self.0.contains(&FINGERPRINT.hash_one((key, value)))
    }
}

impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for Annotations {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let fingerprint = |(key, value): (K, V)| FINGERPRINT.hash_one((key.as_ref(), value.as_ref()));
        Self(pairs.into_iter().map(fingerprint).collect())
    }
}
