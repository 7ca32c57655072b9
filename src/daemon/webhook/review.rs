//! Parses an AdmissionReview into the disruption that it asks for, and builds the response.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use kube::core::{
    DynamicResourceScope, ObjectMeta, Status,
    admission::{AdmissionRequest, AdmissionResponse, AdmissionReview, META_API_VERSION_V1, META_KIND, Operation},
};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use crate::{
    budget::admit::Denial,
    cluster::{
        Failure,
        budget::{probe, registration::TIMEOUT_SECONDS},
        decode,
    },
    model::{ObjectName, Pod, PodOperation, Uid},
};

/// How long a review may take. After its own time-out, which includes connecting, the API server applies the failure
/// policy, and `Ignore` admits the request.
pub const DEADLINE: Duration = Duration::from_secs(TIMEOUT_SECONDS - 4);

#[derive(Debug)]
pub struct Review {
    allowed: AdmissionResponse,
    pub operation: PodOperation,
    /// `None` if the request disrupts nothing.
    pub subject: Option<Subject>,
    /// The UID precondition of an eviction or a delete.
    pub only_uid: Option<Uid>,
    pub dry_run: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Subject {
    Attached(Pod),
    /// An eviction only names its pod.
    Named(ObjectName),
}

/// Why a review is rejected. Each message follows the word "PodUnavailableBudget".
#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    #[error(transparent)]
    Denied(#[from] Denial),
    #[error("cannot be checked: this replica's view of the cluster is not current; try again")]
    StaleCache,
    #[error("cannot be checked: {0}")]
    Api(#[from] Arc<Failure>),
    #[error("could not be checked in time; try again")]
    TimedOut,
}

/// An object of the review, left unparsed in the body. As a typed Pod or a `DynamicObject`, a large pod would take
/// many times its size. kube's admission types ask for a resource with metadata, but never read either.
#[derive(Deserialize)]
#[serde(transparent)]
struct RawObject<'a> {
    #[serde(borrow)]
    json: &'a RawValue,
    #[serde(skip)]
    metadata: ObjectMeta,
}

impl k8s_openapi::Resource for RawObject<'_> {
    const API_VERSION: &'static str = "";
    const GROUP: &'static str = "";
    const KIND: &'static str = "";
    const VERSION: &'static str = "";
    const URL_PATH_SEGMENT: &'static str = "";
    type Scope = DynamicResourceScope;
}

impl k8s_openapi::Metadata for RawObject<'_> {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Eviction {
    delete_options: Option<DeleteOptions>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DeleteOptions {
    dry_run: Vec<String>,
    preconditions: Option<Preconditions>,
}

#[derive(Deserialize)]
struct Preconditions {
    uid: Option<Uid>,
}

fn parse_request(body: &[u8]) -> Result<AdmissionRequest<RawObject<'_>>> {
    let review: AdmissionReview<RawObject> = serde_json::from_slice(body)?;
    let is_v1 = review.types.api_version == META_API_VERSION_V1 && review.types.kind == META_KIND;
    ensure!(is_v1, "expected an {META_KIND} of {META_API_VERSION_V1}");
    review.try_into().ok().context("missing field `request`")
}

impl Review {
    pub fn parse(body: &[u8]) -> Result<Self> {
        let request = parse_request(body)?;
        ensure!(request.resource.group.is_empty() && request.resource.resource == "pods", "only pods are reviewed");
        let object = || request.object.as_ref().map(|it| it.json.get()).context("request.object is missing");
        let old_object = || request.old_object.as_ref().map(|it| it.json.get()).context("request.oldObject is missing");
        let old_pod = || {
            let pod = decode::pod(old_object()?.as_bytes()).context("request.oldObject")?;
            ensure!(pod.uid != Uid::default() && !pod.name.name.is_empty(), "request.oldObject has no name or no UID");
            Ok(Subject::Attached(pod))
        };
        let sub_resource = request.sub_resource.as_deref().unwrap_or_default();
        let (operation, subject, options) = match (&request.operation, sub_resource) {
            (Operation::Create, "eviction") => {
                let pod = ObjectName::new(request.namespace.as_deref().unwrap_or_default(), &*request.name);
                ensure!(!pod.namespace.is_empty() && !pod.name.is_empty(), "the eviction names no pod");
                let eviction: Eviction = serde_json::from_str(object()?).context("request.object")?;
                (PodOperation::Evict, Some(Subject::Named(pod)), eviction.delete_options)
            }
            (Operation::Delete, "") => {
                let options = request.options.as_ref().map(|options| DeleteOptions::deserialize(&options.0));
                (PodOperation::Delete, Some(old_pod()?), options.transpose().context("request.options")?)
            }
            (Operation::Update, "" | "resize") => {
                let disrupts = disrupts(&serde_json::from_str(old_object()?)?, &serde_json::from_str(object()?)?);
                (PodOperation::Update, disrupts.then(old_pod).transpose()?, None)
            }
            _ => bail!("only evictions, deletes and updates of pods are reviewed"),
        };
        let options = options.unwrap_or_default();
        Ok(Self {
            allowed: AdmissionResponse::from(&request),
            operation,
            subject,
            only_uid: options.preconditions.and_then(|preconditions| preconditions.uid),
            // An eviction may ask for a dry run in its body, which the review's own flag misses.
            dry_run: request.dry_run || !options.dry_run.is_empty(),
        })
    }

    /// Every rejection is a 429, which makes `kubectl drain` wait and try again.
    pub fn response(self, rejection: Option<&Rejection>) -> AdmissionResponse {
        let mut response = self.allowed;
        if let Some(why) = rejection {
            response.allowed = false;
            response.result = Status::failure(&format!("PodUnavailableBudget {why}"), "TooManyRequests").with_code(429);
        }
        response
    }
}

/// Answers the leader's probe, if the body is one. No other review is about a budget.
pub fn probe_response(body: &[u8]) -> Option<AdmissionResponse> {
    let request = parse_request(body).ok()?;
    let mut response = AdmissionResponse::from(&request);
    response.warnings = Some(vec![probe::ANSWER.into()]);
    (request.dry_run && request.resource.resource == "podunavailablebudgets").then_some(response)
}

/// Only the fields that [`disrupts`] compares. A whole pod as a `Value` can take twenty times its size.
#[derive(Default, Deserialize)]
#[serde(default)]
struct UpdatedPod {
    spec: UpdatedSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct UpdatedSpec {
    active_deadline_seconds: Option<i64>,
    containers: Option<Vec<Container>>,
    init_containers: Option<Vec<Container>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    image: Value,
    restart_policy: Value,
    resources: Value,
    resize_policy: Value,
}

/// Whether the update restarts a running container, or sets a time for the pod to be killed.
fn disrupts(old: &UpdatedPod, new: &UpdatedPod) -> bool {
    let (old, new) = (&old.spec, &new.spec);
    let containers = old.containers.iter().flatten().zip(new.containers.iter().flatten());
    let init_containers = old.init_containers.iter().flatten().zip(new.init_containers.iter().flatten());
    let sidecars = init_containers.filter(|(_, new)| new.restart_policy == "Always");
    old.active_deadline_seconds != new.active_deadline_seconds
        || containers.chain(sidecars).any(|(old, new)| restarts(old, new))
}

fn restarts(old: &Container, new: &Container) -> bool {
    let is_resized = |resource: &str| {
        ["requests", "limits"].iter().any(|side| old.resources[side][resource] != new.resources[side][resource])
    };
    let policies = new.resize_policy.as_array().into_iter().flatten();
    let restarting = policies.filter(|policy| policy["restartPolicy"] == "RestartContainer");
    old.image != new.image || restarting.filter_map(|policy| policy["resourceName"].as_str()).any(is_resized)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::daemon::webhook::tests::pod_review;

    fn parse(request: Value) -> Result<Review> {
        Review::parse(pod_review(request).to_string().as_bytes())
    }

    #[test]
    fn only_an_update_that_restarts_or_kills_is_a_disruption() {
        let sized = |memory, cpu| {
            json!({"containers": [{
                "resources": {"limits": {"memory": memory, "cpu": cpu}},
                "resizePolicy": [{"resourceName": "memory", "restartPolicy": "RestartContainer"}],
            }]})
        };
        let init = |image, policy| json!({"initContainers": [{"image": image, "restartPolicy": policy}]});
        for (old, new, expected) in [
            (json!({"containers": [{"image": "a"}]}), json!({"containers": [{"image": "b"}]}), true),
            (json!({}), json!({"tolerations": [{"operator": "Exists"}]}), false),
            (json!({}), json!({"activeDeadlineSeconds": 1}), true),
            (init("a", Some("Always")), init("b", Some("Always")), true),
            (init("a", None), init("b", None), false),
            (sized("1Gi", "1"), sized("2Gi", "1"), true),
            (sized("1Gi", "1"), sized("1Gi", "2"), false),
        ] {
            let pod = |spec| serde_json::from_value(json!({"spec": spec})).unwrap();
            assert_eq!(disrupts(&pod(&old), &pod(&new)), expected, "{old} to {new}");
        }
    }

    #[test]
    fn a_dry_run_and_a_precondition_in_an_evictions_body_are_seen() {
        let object = json!({"deleteOptions": {"dryRun": ["All"], "preconditions": {"uid": "u"}}});
        let review = parse(json!({"operation": "CREATE", "subResource": "eviction", "object": object})).unwrap();
        assert!(review.dry_run);
        assert_eq!(review.only_uid, Some("u".into()));
    }

    #[test]
    fn a_malformed_review_is_refused_with_its_cause() {
        for (request, cause) in [
            (json!({}), "missing field `operation`"),
            (json!({"operation": "DELETE"}), "oldObject is missing"),
            (json!({"operation": "DELETE", "oldObject": {}}), "no name or no UID"),
            (json!({"operation": "DELETE", "oldObject": 7}), "invalid type"),
            (json!({"operation": "CREATE"}), "only evictions, deletes and updates"),
            (json!({"operation": "DELETE", "resource": {"resource": "nodes"}}), "only pods"),
            (json!({"operation": "CREATE", "subResource": "eviction", "name": ""}), "names no pod"),
        ] {
            let error = format!("{:#}", parse(request).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
    }
}
