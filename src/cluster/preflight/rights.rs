//! The rights that drivers' handlers, restarts and repair steps need beyond the chart's defaults.

use k8s_openapi::api::{
    authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
    core::v1::ServiceAccount,
};
use kube::{Api, api::PostParams};

use crate::{
    cluster::{Cluster, Failure, api, execute::repair::object::discover},
    config::{Agent, Config, Handler, StepAction},
    model::{Kind, repair::ObjectRef},
    pass::REPLY_DEADLINE,
    preflight::{Check, Finding, Severity},
};

/// The chart and the plain manifest both give it this name.
const SERVICE_ACCOUNT: &str = "fleetwarden";

/// Rights on one resource, and the chart's value that grants them.
#[derive(PartialEq)]
struct Need {
    verbs: &'static [&'static str],
    group: String,
    /// With any subresource, as in `nodes/status`.
    resource: String,
    namespace: String,
    value: String,
    /// The right comes with the next `helm upgrade`, unless the configuration is in a ConfigMap of the user's own.
    is_automatic: bool,
}

fn need(verbs: &'static [&'static str], group: &str, resource: &str, namespace: &str, value: &str) -> Need {
    let [group, resource, namespace, value] = [group, resource, namespace, value].map(String::from);
    Need { verbs, group, resource, namespace, value, is_automatic: false }
}

pub async fn findings(cluster: &Cluster, config: &Config) -> Vec<Finding> {
    missing_rights(cluster, config).await.unwrap_or_else(|failure| {
        let message = format!("the controller's rights were not checked: {failure}");
        vec![Check::NotChecked.warning(message, "run the check again as a user who may create SubjectAccessReviews")]
    })
}

async fn missing_rights(cluster: &Cluster, config: &Config) -> Result<Vec<Finding>, Failure> {
    let (mut checked, mut findings) = (Vec::new(), Vec::new());
    for agent in &config.agents {
        for need in api::within(REPLY_DEADLINE, needs(cluster, agent)).await? {
            if !checked.contains(&need) {
                findings.extend(check(cluster, agent, &need).await?);
                checked.push(need);
            }
        }
    }
    Ok(findings)
}

async fn check(cluster: &Cluster, agent: &Agent, need: &Need) -> Result<Option<Finding>, Failure> {
    let mut missing = Vec::new();
    for verb in need.verbs {
        if !is_allowed(cluster, verb, need).await? {
            missing.push(*verb);
        }
    }
    if missing.is_empty() {
        return Ok(None);
    }
    let accounts = Api::<ServiceAccount>::namespaced(cluster.client.clone(), &cluster.namespace);
    let (severity, lacks) = match api::call(accounts.get_opt(SERVICE_ACCOUNT)).await {
        Ok(None) if need.is_automatic => return Ok(None),
        Ok(None) => (Severity::Warning, "is not installed yet, and will need the right to"),
        _ if need.is_automatic => (Severity::Warning, "may not"),
        _ => (Severity::Problem, "may not"),
    };
    let place = if need.namespace.is_empty() { String::new() } else { format!(" in namespace {}", need.namespace) };
    let message =
        format!("agent {}: the controller {lacks} {} {}{place}", agent.name, missing.join(", "), need.resource);
    let condition = if need.is_automatic { "if you use existingConfigMap, " } else { "" };
    Ok(Some(Check::MissingRight.found(
        severity,
        message,
        format!("{condition}add to the chart's values: {}", need.value),
    )))
}

async fn is_allowed(cluster: &Cluster, verb: &str, need: &Need) -> Result<bool, Failure> {
    let (resource, subresource) = need.resource.split_once('/').unwrap_or((&need.resource, ""));
    let [verb, group, resource, subresource, namespace] =
        [verb, &need.group, resource, subresource, &need.namespace].map(|text| Some(text.to_owned()));
    let spec = SubjectAccessReviewSpec {
        user: Some(format!("system:serviceaccount:{}:{SERVICE_ACCOUNT}", cluster.namespace)),
        groups: Some(vec!["system:serviceaccounts".into(), format!("system:serviceaccounts:{}", cluster.namespace)]),
        resource_attributes: Some(ResourceAttributes {
            verb,
            group,
            resource,
            subresource,
            namespace,
            ..Default::default()
        }),
        ..Default::default()
    };
    let (reviews, review) = (Api::all(cluster.client.clone()), SubjectAccessReview { spec, ..Default::default() });
    Ok(api::call(reviews.create(&PostParams::default(), &review)).await?.status.is_some_and(|status| status.allowed))
}

/// A kind that the cluster does not serve needs no right yet. The step's dry run reports it.
async fn needs(cluster: &Cluster, agent: &Agent) -> Result<Vec<Need>, Failure> {
    let mut needs = Vec::new();
    if let (Some(_), Some(namespace)) = (&agent.restart, agent.handlers.first.pods_namespace()) {
        needs.push(need(&["delete"], "", "pods", namespace, &format!("rbac.restartIn: [{namespace}]")));
    }
    for kind in agent.handlers.iter().filter_map(Handler::kind) {
        let (group, plural, value) = match kind {
            Kind::CsiNode => ("storage.k8s.io", "csinodes", "rbac.readCsiNodes: true"),
            _ => ("resource.k8s.io", "resourceslices", "rbac.readResourceSlices: true"),
        };
        needs.push(Need { is_automatic: true, ..need(&["list", "watch"], group, plural, "", value) });
    }
    for step in agent.steps() {
        match &step.action {
            StepAction::Create(manifest) => {
                let Some(served) = discover(&cluster.client, &manifest.object).await? else { continue };
                let (group, plural, namespace) =
                    (group(&manifest.object), served.plural, &manifest.object.name.namespace);
                let place =
                    if served.is_namespaced { format!("namespace: {namespace}") } else { "clusterScoped: true".into() };
                let value = format!("rbac.repair.create: [{{apiGroup: '{group}', resource: {plural}, {place}}}]");
                needs.push(need(&["get", "create", "delete"], group, &plural, namespace, &value));
            }
            StepAction::Template { template, lease_namespace: leases } => {
                let kind = template.remediation_kind();
                let remediation = discover(&cluster.client, &ObjectRef { kind, ..template.clone() }).await?;
                let Some((made, read)) = remediation.zip(discover(&cluster.client, template).await?) else { continue };
                let (group, plural, namespace) = (group(template), made.plural, &template.name.namespace);
                let value = format!(
                    "rbac.repair.templates: [{{apiGroup: {group}, resource: {plural}, namespace: {namespace}, leaseNamespace: {leases}}}]"
                );
                let every_verb = &["get", "create", "patch", "delete"];
                needs.push(need(&["get"], group, &read.plural, namespace, &value));
                needs.push(need(every_verb, group, &plural, namespace, &value));
                needs.push(need(every_verb, "coordination.k8s.io", "leases", leases, &value));
            }
            StepAction::Condition(_) => {
                needs.push(need(&["patch"], "", "nodes/status", "", "rbac.repair.condition: true"))
            }
            StepAction::DeleteNode { .. } => {
                needs.push(need(&["delete"], "", "nodes", "", "rbac.repair.deleteNode: true"))
            }
            StepAction::Label(_) => {}
        }
    }
    Ok(needs)
}

fn group(object: &ObjectRef) -> &str {
    object.api_version.split_once('/').map_or("", |(group, _)| group)
}
