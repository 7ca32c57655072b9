//! The API server's own record of who did what.

use std::path::Path;

use anyhow::Result;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::Object;

/// One request. Those of Kubernetes' own components and of the kubelet stand-in are not recorded.
#[derive(Clone, Debug)]
pub struct AuditEntry {
    /// When the API server received it.
    pub at: Timestamp,
    pub user: String,
    pub verb: String,
    /// With any subresource, as in `pods/eviction`.
    pub resource: String,
    pub namespace: String,
    pub name: String,
    pub uri: String,
    pub code: u16,
    /// The request's body, for writes.
    pub body: Value,
}

impl AuditEntry {
    pub fn is(&self, verb: &str, resource: &str) -> bool {
        self.verb == verb && self.resource == resource
    }

    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch")
    }

    pub fn succeeded(&self) -> bool {
        self.code < 300
    }

    /// Whether this is a write to a node or a pod, or to a subresource of either.
    pub fn writes_node_or_pod(&self) -> bool {
        self.is_write() && matches!(self.resource.split('/').next(), Some("nodes" | "pods"))
    }

    fn from_event(mut event: Value) -> Result<Self> {
        let resource = ["/objectRef/resource", "/objectRef/subresource"].map(|part| event.text(part)).join("/");
        Ok(Self {
            at: serde_json::from_value::<MicroTime>(event["requestReceivedTimestamp"].take())?.0,
            user: event.text("/user/username").into(),
            verb: event.text("/verb").into(),
            resource: resource.trim_end_matches('/').into(),
            namespace: event.text("/objectRef/namespace").into(),
            name: event.text("/objectRef/name").into(),
            uri: event.text("/requestURI").into(),
            code: serde_json::from_value(event["responseStatus"]["code"].take()).unwrap_or_default(),
            body: event["requestObject"].take(),
        })
    }
}

pub(crate) fn policy(unrecorded_users: &[&str]) -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "omitManagedFields": true,
        "rules": [
            {"level": "None", "users": unrecorded_users},
            // Tests poll as the administrator.
            {"level": "None", "users": ["admin"], "verbs": ["get", "list", "watch"]},
            {"level": "Metadata", "verbs": ["watch"], "omitStages": ["ResponseComplete"]},
            {"level": "Metadata", "verbs": ["get", "list"]},
            {"level": "Request"},
        ],
    })
}

pub(crate) fn read(log: &Path) -> Result<Vec<AuditEntry>> {
    let bytes = std::fs::read(log)?;
    // The last line may be half written.
    let lines = bytes.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n"));
    let entries = lines.map(|line| AuditEntry::from_event(serde_json::from_slice(line)?));
    let mut entries = entries.collect::<Result<Vec<_>>>()?;
    entries.sort_by_key(|entry| entry.at);
    Ok(entries)
}
