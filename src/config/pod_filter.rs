//! `evict.pods`: which of a node's pods a drain moves.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};

use super::{changes, handler, values};
use crate::model::{ClaimKind, Name, Selector, selector::SyntaxError};

/// A pod must pass every key.
#[derive(Clone, Debug, PartialEq, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodFilter {
    #[serde(deserialize_with = "values::selector", serialize_with = "changes::quoted")]
    pub selector: Selector,
    #[serde(deserialize_with = "values::annotations", serialize_with = "changes::debugged")]
    pub annotations: BTreeMap<String, String>,
    /// Empty means every namespace.
    #[serde(deserialize_with = "values::namespaces")]
    pub namespaces: Vec<Name>,
    #[serde(deserialize_with = "values::namespaces")]
    pub exclude_namespaces: Vec<Name>,
    #[serde(deserialize_with = "values::key")]
    pub using_resource: Option<Name>,
    #[serde(deserialize_with = "handler::driver")]
    pub using_csi_driver: Option<Name>,
    #[serde(deserialize_with = "handler::driver")]
    pub using_device_driver: Option<Name>,
    pub using_pod_network: bool,
    pub only_unready: bool,
    pub include_local_storage: IncludeLocalStorage,
    pub include_bare_pods: bool,
    pub include_last_attempt: bool,
}

impl PodFilter {
    /// The claims that must be read to apply this filter.
    pub fn claim_kinds(&self) -> impl Iterator<Item = ClaimKind> {
        let drivers = [(ClaimKind::Volume, &self.using_csi_driver), (ClaimKind::Device, &self.using_device_driver)];
        drivers.into_iter().filter_map(|(kind, driver)| driver.as_ref().map(|_| kind))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum IncludeLocalStorage {
    #[default]
    False,
    /// Only the pods that the autoscaler's annotations mark as safe to evict.
    Annotated,
    True,
}

impl From<bool> for IncludeLocalStorage {
    fn from(include: bool) -> Self {
        if include { Self::True } else { Self::False }
    }
}

impl<'de> Deserialize<'de> for IncludeLocalStorage {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        values::parsed(input, "true, false or annotated", |text| match values::parse_bool(text) {
            Some(include) => Ok(include.into()),
            None if text.eq_ignore_ascii_case("annotated") => Ok(Self::Annotated),
            None => Err(SyntaxError::new(text, "is not true, false or annotated")),
        })
    }
}
