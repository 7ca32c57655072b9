//! The API server's own record of who did what.

use std::{
    fs::File,
    io::{Read, Seek, SeekFrom},
    path::Path,
};

use anyhow::{Context, Result};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp};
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
            // Their bodies are large, and no test reads them.
            {"level": "Metadata", "resources": [{"resources": ["secrets"]}, {"group": "apiextensions.k8s.io"}]},
            {"level": "Request"},
        ],
    })
}

/// Parses each line once. Tests poll it on the thread that also runs their proxy and kubelet.
#[derive(Default)]
pub(crate) struct AuditLog {
    parsed_bytes: usize,
    entries: Vec<AuditEntry>,
}

impl AuditLog {
    /// The entries that `wanted` picks, oldest first.
    pub fn read(&mut self, path: &Path, wanted: impl Fn(&AuditEntry) -> bool) -> Result<Vec<AuditEntry>> {
        let mut file = File::open(path).context("cannot read the audit log")?;
        file.seek(SeekFrom::Start(self.parsed_bytes as u64))?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        // The last line may be half written.
        for line in bytes.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n")) {
            self.entries.push(AuditEntry::from_event(serde_json::from_slice(line)?)?);
            self.parsed_bytes += line.len();
        }
        self.entries.sort_by_key(|entry| entry.at);
        Ok(self.entries.iter().filter(|entry| wanted(entry)).cloned().collect())
    }
}
