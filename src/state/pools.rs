//! How a pool is known again under a new name, so that a rename refills no cap and ends no hold.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    config::{Config, Pool},
    model::{Fingerprint, Fingerprints, Name},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedPool {
    pub name: Name,
    /// Of its `nodeSelector`, which can be long.
    pub selector: Fingerprint,
    /// The UIDs of the nodes whose open failure began in the pool.
    pub failing: Fingerprints,
}

impl SavedPool {
    pub fn new(pool: &Pool, failing: Fingerprints) -> Self {
        Self { name: pool.name.clone(), selector: fingerprint(pool), failing }
    }
}

fn fingerprint(pool: &Pool) -> Fingerprint {
    Fingerprint::of(&[&pool.node_selector.to_string()])
}

/// The new name of each earlier pool whose selector now belongs to a pool of another name.
pub struct PoolRenames(BTreeMap<Name, Name>);

impl PoolRenames {
    pub fn since(earlier: &[SavedPool], config: &Config) -> Self {
        let selectors: Vec<_> = config.pools.iter().map(|pool| (fingerprint(pool), &pool.name)).collect();
        let renamed = |saved: &SavedPool| {
            let (_, name) = selectors.iter().find(|(selector, _)| *selector == saved.selector)?;
            (**name != saved.name).then(|| (saved.name.clone(), Name::clone(name)))
        };
        Self(earlier.iter().filter_map(renamed).collect())
    }

    pub fn between(old: &Config, new: &Config) -> Self {
        let earlier: Vec<_> = old.pools.iter().map(|pool| SavedPool::new(pool, Fingerprints::default())).collect();
        Self::since(&earlier, new)
    }

    pub fn new_name(&self, old: &Name) -> Name {
        self.0.get(old).unwrap_or(old).clone()
    }
}
