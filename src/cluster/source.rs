//! Where a collection of objects is served, and how to read one of them.

use http::header::CONTENT_TYPE;
use kube::{Client, Resource, client::Body};
use serde::de::DeserializeOwned;

use super::{
    Failure,
    api::{self, Decoder},
    decode::{self, ListMeta, MetadataOnly},
};
use crate::model::{Gap, Kind, Object, TaintTarget};

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

pub struct Source<T> {
    pub(super) path: String,
    /// A list of a single name. It costs etcd one key, however large the collection is.
    revision_url: String,
    field_selector: Option<String>,
    pub(super) from_json: Decoder<T>,
    /// Lists and watches are asked for in protobuf if this is set.
    pub(super) from_protobuf: Option<Decoder<T>>,
    /// A kind that a cluster may lack, such as a custom resource. While it does, the collection is empty.
    pub(super) optional: bool,
    /// What stands in for the objects of an optional collection that is not served.
    pub(super) when_absent: Option<T>,
    pub(super) consistent: bool,
    /// A 403 is a fault only if the collection is needed.
    pub(super) needed: bool,
}

/// A list or a watch that has begun to arrive.
pub(super) struct Answer<T> {
    pub body: Body,
    pub is_protobuf: bool,
    pub decode: Decoder<T>,
}

impl<T> Source<T> {
    fn new(path: String, revision_url: String, from_json: Decoder<T>) -> Self {
        Self {
            path,
            revision_url,
            field_selector: None,
            from_json,
            from_protobuf: None,
            optional: false,
            when_absent: None,
            consistent: false,
            needed: true,
        }
    }

    /// Lists never come from the API server's cache.
    pub(super) fn consistent(self, consistent: bool) -> Self {
        Self { consistent, ..self }
    }

    pub(super) fn needed(self, needed: bool) -> Self {
        Self { needed, ..self }
    }

    pub(super) fn with_field(self, field: &str, value: &str) -> Self {
        let value = value.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
        Self { field_selector: Some(format!("{field}={value}")), ..self }
    }

    pub(super) fn url(&self, query: &[(&str, &str)]) -> String {
        let selector = self.field_selector.as_deref().map(|selector| ("fieldSelector", selector));
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).extend_pairs(selector).finish();
        format!("{}?{query}", self.path)
    }

    pub(super) async fn open(&self, client: &Client, query: &[(&str, &str)]) -> Result<Answer<T>, Failure> {
        let accept = if self.from_protobuf.is_some() { &format!("{PROTOBUF}, {}", api::JSON) } else { api::JSON };
        let response = api::open(client, &self.url(query), accept).await?;
        // A watch's content type goes on with `;stream=watch`.
        let content_type = response.headers().get(CONTENT_TYPE);
        let is_protobuf = content_type.is_some_and(|kind| kind.as_bytes().starts_with(PROTOBUF.as_bytes()));
        let decode = self.from_protobuf.filter(|_| is_protobuf).unwrap_or(self.from_json);
        Ok(Answer { body: response.into_body(), is_protobuf, decode })
    }

    pub(super) fn url_of(&self, name: &str) -> String {
        format!("{}/{}", self.path, api::escape(name))
    }

    /// The revision that the store has now, which no resourceVersion of this collection exceeds.
    pub(super) async fn revision(&self, client: &Client) -> Result<u64, Failure> {
        let response = match api::open(client, &self.revision_url, METADATA_ONLY).await {
            // On a watch these codes ask for a new list. Here they only say that the server is slow.
            Err(failure) if matches!(failure.code(), Some(410 | 504)) => return Err(Failure::unanswered(failure)),
            response => response?,
        };
        let body = api::whole(response).await?;
        let list: MetadataOnly<ListMeta> = serde_json::from_slice(&body).map_err(Failure::unanswered)?;
        api::parse_version(&list.metadata.resource_version)
    }

    /// A live read by name.
    pub(super) async fn get(&self, client: &Client, name: &str) -> Result<Option<T>, Failure> {
        if !api::is_name(name) {
            return Ok(None);
        }
        let body = api::get(client, &self.url_of(name)).await?;
        body.map(|body| (self.from_json)(&body).map_err(Failure::unanswered)).transpose()
    }
}

impl<T: Resource<DynamicType = ()> + DeserializeOwned> Source<T> {
    /// One object, which need not exist.
    pub fn named(namespace: &str, name: &str) -> Self {
        let path = T::url_path(&(), Some(&api::escape(namespace)));
        let source = Self::new(path, String::new(), |json| Ok(serde_json::from_slice(json)?));
        let source = source.with_field("metadata.name", name).consistent(true);
        // Our role may list this name and no other.
        Self { revision_url: source.url(&[]), ..source }
    }
}

/// The kinds that the fleet holds.
#[derive(Clone, Copy)]
pub struct Served {
    pub kind: Kind,
    pub api_version: &'static str,
    plural: &'static str,
    pub decode: Decoder<Object>,
}

pub const NODES: Served = Served::new(Kind::Node, "v1", "nodes", decode::node);
pub const PODS: Served = Served::new(Kind::Pod, "v1", "pods", |json| decode::pod(json).map(Object::Pod));
pub const DAEMON_SETS: Served = Served::new(Kind::DaemonSet, "apps/v1", "daemonsets", decode::daemon_set);
pub const BATCH_JOBS: Served = Served::new(Kind::Job, "batch/v1", "jobs", decode::batch_job);
pub const DISRUPTION_BUDGETS: Served =
    Served::new(Kind::PodDisruptionBudget, "policy/v1", "poddisruptionbudgets", decode::disruption_budget);
pub const CUSTOM_NODES: Served = Served::new(
    Kind::CustomNodeResource,
    "node.katalyst.kubewharf.io/v1alpha1",
    "customnoderesources",
    decode::custom_node,
);
pub const MIGRATION_JOBS: Served =
    Served::new(Kind::PodMigrationJob, "fleetwarden.io/v1alpha1", "podmigrationjobs", decode::migration_job);
pub const UNAVAILABLE_BUDGETS: Served = Served::new(
    Kind::PodUnavailableBudget,
    "fleetwarden.io/v1alpha1",
    "podunavailablebudgets",
    decode::unavailable_budget,
);

pub const CSI_NODES: Served = Served::new(Kind::CsiNode, "storage.k8s.io/v1", "csinodes", decode::csi_node);
pub const RESOURCE_SLICES: Served =
    Served::new(Kind::ResourceSlice, "resource.k8s.io/v1", "resourceslices", decode::resource_slice);

pub const FLEET: &[Served] = &[
    NODES,
    PODS,
    DAEMON_SETS,
    Served::new(Kind::Deployment, "apps/v1", "deployments", |json| decode::replicated(Kind::Deployment, json)),
    Served::new(Kind::ReplicaSet, "apps/v1", "replicasets", |json| decode::replicated(Kind::ReplicaSet, json)),
    Served::new(Kind::StatefulSet, "apps/v1", "statefulsets", |json| decode::replicated(Kind::StatefulSet, json)),
    BATCH_JOBS,
    DISRUPTION_BUDGETS,
    CUSTOM_NODES,
    MIGRATION_JOBS,
    UNAVAILABLE_BUDGETS,
    CSI_NODES,
    RESOURCE_SLICES,
];

/// The objects of this kind by which one node shows its drivers.
pub fn drivers_on(kind: Kind, node: &str) -> Source<Object> {
    match kind {
        Kind::CsiNode => CSI_NODES.everywhere().with_field("metadata.name", node),
        _ => RESOURCE_SLICES.everywhere().with_field("spec.nodeName", node),
    }
}

impl Served {
    const fn new(kind: Kind, api_version: &'static str, plural: &'static str, decode: Decoder<Object>) -> Self {
        Self { kind, api_version, plural, decode }
    }

    pub fn of(target: TaintTarget) -> Self {
        if target == TaintTarget::Node { NODES } else { CUSTOM_NODES }
    }

    pub fn everywhere(self) -> Source<Object> {
        self.at(format!("{}/{}", group_path(self.api_version), self.plural))
    }

    pub fn within(self, namespace: &str) -> Source<Object> {
        self.at(format!("{}/namespaces/{}/{}", group_path(self.api_version), api::escape(namespace), self.plural))
    }

    fn at(self, path: String) -> Source<Object> {
        // Without a namespace, the server would look for the name in all of them. Neither needs to exist.
        let namespace =
            if self.kind == Kind::Node || Kind::OPTIONAL.contains(&self.kind) { "" } else { "/namespaces/default" };
        let (group, plural) = (group_path(self.api_version), self.plural);
        let revision_url = format!("{group}{namespace}/{plural}?fieldSelector=metadata.name%3Dfleetwarden-revision");
        Source {
            // Pods are nine tenths of the bytes, and protobuf halves the time to list them.
            from_protobuf: (self.kind == Kind::Pod).then_some(|bytes| decode::protobuf_pod(bytes).map(Object::Pod)),
            when_absent: self.kind.is_of_drivers().then_some(Object::Gap(self.kind, Gap::NotServed)),
            // The groups that every cluster serves have names without dots.
            optional: self.api_version.contains('.'),
            ..Source::new(path, revision_url, self.decode)
        }
    }
}

pub fn group_path(api_version: &str) -> String {
    match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", api::escape(group), api::escape(version)),
        None => format!("/api/{}", api::escape(api_version)),
    }
}
