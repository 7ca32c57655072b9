//! The request that creates or deletes a placeholder pod.

use std::{sync::Arc, time::Duration};

use smart_default::SmartDefault;

use crate::model::{Name, ObjectName, Pod, Uid};

#[derive(Clone, Debug, PartialEq)]
pub struct WritePlaceholder {
    pub name: ObjectName,
    pub op: PlaceholderOp,
    pub settings: Arc<PlaceholderSettings>,
}

impl WritePlaceholder {
    /// Once a placeholder has a node, the kubelet enforces this too, in case no controller is running.
    pub const LIFETIME: Duration = Duration::from_mins(30);
}

#[derive(Clone, Debug, PartialEq)]
pub enum PlaceholderOp {
    /// With the size and placement of this pod, on any node but its own.
    Create(Arc<Pod>),
    /// At once, if it still has this UID.
    Delete(Uid),
}

#[derive(Clone, Debug, PartialEq, SmartDefault)]
pub struct PlaceholderSettings {
    /// Our own namespace. A pod elsewhere is never taken for a placeholder.
    #[default("fleetwarden".into())]
    pub namespace: Name,
    pub image: String,
    pub pull_secrets: Vec<String>,
}
