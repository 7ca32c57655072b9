//! Object and list metadata.

use std::collections::BTreeMap;

use prost::Message;
use serde::Deserialize;

use crate::model::{ObjectName, Owner, Time};

#[derive(Message, Deserialize)]
#[prost(prost_path = "super::lossy")]
#[serde(default, rename_all = "camelCase")]
pub struct ListMeta {
    #[prost(string, tag = "2")]
    pub resource_version: String,
    #[prost(string, tag = "3")]
    #[serde(rename = "continue")]
    pub next_page: String,
}

#[derive(Message, Deserialize)]
#[prost(prost_path = "super::lossy")]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "3")]
    pub namespace: String,
    #[prost(string, tag = "5")]
    pub uid: String,
    #[prost(string, tag = "6")]
    pub resource_version: String,
    #[prost(int64, tag = "7")]
    pub generation: i64,
    #[prost(message, required, tag = "8")]
    pub creation_timestamp: Stamp,
    #[prost(message, required, tag = "9")]
    pub deletion_timestamp: Stamp,
    #[prost(int64, tag = "10")]
    pub deletion_grace_period_seconds: i64,
    #[prost(btree_map = "string, string", tag = "11")]
    pub labels: BTreeMap<String, String>,
    #[prost(btree_map = "string, string", tag = "12")]
    pub annotations: BTreeMap<String, String>,
    #[prost(message, repeated, tag = "13")]
    owner_references: Vec<OwnerReference>,
    #[prost(string, repeated, tag = "14")]
    pub finalizers: Vec<String>,
}

impl Meta {
    pub fn object_name(&self) -> ObjectName {
        ObjectName::new(&*self.namespace, &*self.name)
    }

    pub fn created(&self) -> Time {
        self.creation_timestamp.time().unwrap_or_default()
    }

    pub fn is_deleting(&self) -> bool {
        self.deletion_timestamp.time().is_some()
    }

    pub fn controller(&self) -> Option<Owner> {
        self.owner_references.iter().find(|owner| owner.controller).map(|owner| Owner {
            api_version: owner.api_version.as_str().into(),
            kind: owner.kind.as_str().into(),
            name: owner.name.as_str().into(),
            uid: owner.uid.as_str().into(),
        })
    }
}

#[derive(Message, Deserialize)]
#[prost(prost_path = "super::lossy")]
#[serde(default, rename_all = "camelCase")]
struct OwnerReference {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(string, tag = "3")]
    name: String,
    #[prost(string, tag = "4")]
    uid: String,
    #[prost(string, tag = "5")]
    api_version: String,
    #[prost(bool, tag = "6")]
    controller: bool,
}

/// A timestamp that may be unset: null in JSON, empty in protobuf.
#[derive(Message, Deserialize)]
#[prost(prost_path = "super::lossy")]
#[serde(from = "Option<Time>")]
pub struct Stamp {
    #[prost(int64, optional, tag = "1")]
    seconds: Option<i64>,
}

impl Stamp {
    pub fn time(&self) -> Option<Time> {
        self.seconds.map(Time::from_secs)
    }
}

impl From<Option<Time>> for Stamp {
    fn from(time: Option<Time>) -> Self {
        Self { seconds: time.map(|time| time.timestamp().as_second()) }
    }
}

/// A condition of a pod.
#[derive(Message, Deserialize)]
#[prost(prost_path = "super::lossy")]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[prost(string, tag = "1")]
    #[serde(rename = "type")]
    pub kind: String,
    #[prost(string, tag = "2")]
    pub status: String,
    #[prost(message, required, tag = "4")]
    pub last_transition_time: Stamp,
}

/// A field of which it only matters that it is there.
#[derive(Message, Deserialize)]
#[prost(prost_path = "super::lossy")]
pub struct Present {}

/// Reads only the metadata of an object or a list.
#[derive(Deserialize)]
pub struct MetadataOnly<M> {
    pub metadata: M,
}

/// The shape of every kind but the pod, whose fields need tags.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Wire<Spec: Default, Status: Default = serde::de::IgnoredAny> {
    pub metadata: Meta,
    pub spec: Spec,
    pub status: Status,
}
