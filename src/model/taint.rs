//! Taints and tolerations.

use std::{cmp::Ordering, collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use super::{Name, Time};

/// A taint as the API spells it. Writes replace the whole list, so another writer's must survive
/// the round trip, fields that we do not know included.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Taint {
    pub key: Name,
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub value: Name,
    pub effect: TaintEffect,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_added: Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub qos_level: Option<QosLevel>,
    #[serde(flatten)]
    pub other: BTreeMap<String, serde_json::Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display, EnumString)]
pub enum TaintEffect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

/// The object that carries a taint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display)]
pub enum TaintTarget {
    Node,
    CustomNodeResource,
}

impl TaintTarget {
    pub const ALL: [Self; 2] = [Self::Node, Self::CustomNodeResource];
}

/// Katalyst's classes of pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display, EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[expect(clippy::enum_variant_names, reason = "Katalyst's own names")]
pub enum QosLevel {
    ReclaimedCores,
    SharedCores,
    DedicatedCores,
    SystemCores,
}

impl Taint {
    /// The value of every taint that we write.
    pub const OUR_VALUE: &str = "fleetwarden";

    pub fn new(key: impl Into<Name>, value: impl Into<Name>, effect: TaintEffect) -> Self {
        let (key, value) = (key.into(), value.into());
        Self { key, value, effect, time_added: None, qos_level: None, other: BTreeMap::new() }
    }

    /// Whether this taint is ours, as far as that can be told without the configuration. The value alone is not enough:
    /// `dedicated=fleetwarden:NoSchedule` is somebody else's. A kubelet that registers with our
    /// taint cannot set `timeAdded`, so our key prefix stands in for it.
    pub fn is_ours(&self) -> bool {
        self.has_our_value() && (self.time_added.is_some() || self.key.starts_with("fleetwarden.io/"))
    }

    /// Whether the two are one taint, whenever each was added.
    pub fn is_same(&self, other: &Taint) -> bool {
        (&self.key, &self.value, self.effect, self.qos_level)
            == (&other.key, &other.value, other.effect, other.qos_level)
    }

    pub fn has_our_value(&self) -> bool {
        &*self.value == Self::OUR_VALUE && self.effect != TaintEffect::NoExecute
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}:{}", self.key, self.value, self.effect)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Toleration {
    /// Empty matches every key.
    pub key: Name,
    /// `None` is the operator `Exists`.
    pub value: Option<Name>,
    /// The operators `Gt` and `Lt`: how the taint's value must compare with `value`, both as integers.
    pub comparison: Option<Ordering>,
    /// `None` matches every effect.
    pub effect: Option<TaintEffect>,
}

impl Toleration {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        let accepts = |value: &Name| match self.comparison {
            None => *value == taint.value,
            Some(wanted) => integer(&taint.value).zip(integer(value)).is_some_and(|(a, b)| a.cmp(&b) == wanted),
        };
        (self.key.is_empty() || self.key == taint.key)
            && self.value.as_ref().is_none_or(accepts)
            && self.effect.is_none_or(|effect| effect == taint.effect)
    }
}

/// Kubernetes accepts neither a plus sign nor leading zeros here.
fn integer(text: &str) -> Option<i64> {
    text.parse().ok().filter(|number: &i64| number.to_string() == text)
}
