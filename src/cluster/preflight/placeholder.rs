//! Whether the API server would accept a placeholder pod.

use std::sync::Arc;

use k8s_openapi::api::{apps::v1::Deployment, scheduling::v1::PriorityClass};
use kube::Api;

use super::{is_inconclusive, rights::is_installed};
use crate::{
    cluster::{
        Cluster, Failure, PODS, api,
        execute::{
            claims,
            placeholder::{PRIORITY_CLASS, manifest},
            repair::object,
        },
    },
    model::{ObjectName, Pod},
    pass::{PlaceholderOp, PlaceholderSettings, REPLY_DEADLINE, WritePlaceholder},
    preflight::{Check, Finding, Severity},
};

/// The chart and the plain manifest both give it this name.
const DEPLOYMENT: &str = "fleetwarden";

/// Tries a placeholder for `pod`, or for a pod that asks for nothing.
pub async fn finding(cluster: &Cluster, pod: Option<&Pod>) -> Option<Finding> {
    let classes = Api::<PriorityClass>::all(cluster.client.clone());
    // For a user who may not read the class, the dry run shows whether it exists.
    if let Ok(None) = api::call(classes.get_opt(PRIORITY_CLASS)).await {
        let severity = if is_installed(cluster).await { Severity::Problem } else { Severity::Warning };
        let message =
            format!("arbiter.room: PriorityClass {PRIORITY_CLASS} does not exist, so no room can be reserved");
        return Some(Check::PlaceholderRefused.found(
            severity,
            message,
            "add to the chart's values: rbac.placeholders: true",
        ));
    }
    let plain = Pod { node: Some("any".into()), ..Pod::default() };
    let failure = dry_run(cluster, pod.unwrap_or(&plain)).await.err()?;
    Some(if is_inconclusive(&failure) {
        let remedy = format!("run the check again as a user who may create pods in namespace {}", cluster.namespace);
        Check::NotChecked.warning(format!("arbiter.room: no placeholder was validated: {failure}"), remedy)
    } else {
        let whose = pod.map(|pod| format!(" for {}", pod.name)).unwrap_or_default();
        Check::PlaceholderRefused.problem(
            format!("arbiter.room: a placeholder{whose} would be refused: {failure}"),
            format!("let namespace {} admit pods as large as those that move, or use room: check", cluster.namespace),
        )
    })
}

async fn dry_run(cluster: &Cluster, pod: &Pod) -> Result<(), Failure> {
    let Cluster { client, namespace, .. } = cluster;
    // A pod that has gone since the snapshot still gives the placeholder its size.
    let original = api::within(REPLY_DEADLINE, claims::read_pod(client, &pod.name, &pod.uid)).await.unwrap_or_default();
    let request = WritePlaceholder {
        name: ObjectName::new(&**namespace, format!("{}preflight", Pod::PLACEHOLDER_PREFIX)),
        op: PlaceholderOp::Create(Arc::new(pod.clone())),
        settings: Arc::new(PlaceholderSettings { image: image(cluster).await, ..PlaceholderSettings::default() }),
    };
    let placeholder = manifest(&request, pod, &original["spec"], &[])?;
    api::within(REPLY_DEADLINE, object::post(client, &PODS.within(namespace).path, &placeholder, true)).await
}

/// The controller's own image, since an admission policy may allow only some registries.
async fn image(cluster: &Cluster) -> String {
    let deployments = Api::<Deployment>::namespaced(cluster.client.clone(), &cluster.namespace);
    let deployment = api::call(deployments.get(DEPLOYMENT)).await.ok();
    let image = deployment.and_then(|it| it.spec?.template.spec?.containers.into_iter().next()?.image);
    image.unwrap_or_else(|| "localhost/fleetwarden".into())
}
