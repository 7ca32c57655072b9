//! The rights that drivers, claims, placeholders, restarts and repair steps need beyond the chart's defaults.

use k8s_openapi::api::{
    authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
    core::v1::ServiceAccount,
};
use kube::{Api, api::PostParams};

use crate::{
    cluster::{Cluster, Failure, api, execute::repair::object::discover},
    config::{Agent, Config, Handler, StepAction},
    model::{ClaimKind, Kind, RoomPolicy, repair::ObjectRef},
    pass::REPLY_DEADLINE,
    preflight::{Check, Finding, Severity, Trials},
};

/// The chart and the plain manifest both give it this name.
const SERVICE_ACCOUNT: &str = "fleetwarden";

/// Rights on resources of one group, and the chart's value that grants them.
#[derive(PartialEq)]
struct Need {
    verbs: &'static [&'static str],
    group: String,
    /// With any subresource, as in `nodes/status`.
    resources: Vec<String>,
    namespace: String,
    value: String,
    /// The right comes with the next `helm upgrade`, unless the configuration is in a ConfigMap of the user's own.
    is_automatic: bool,
    /// Of its lack, once the controller is installed.
    severity: Severity,
}

fn need(verbs: &'static [&'static str], group: &str, resource: &str, namespace: &str, value: &str) -> Need {
    let [group, resource, namespace, value] = [group, resource, namespace, value].map(String::from);
    Need { verbs, group, resources: vec![resource], namespace, value, is_automatic: false, severity: Severity::Problem }
}

impl Need {
    fn automatic(self) -> Self {
        Self { is_automatic: true, severity: Severity::Warning, ..self }
    }

    fn of_claims(kind: ClaimKind) -> Self {
        match kind {
            ClaimKind::Volume => {
                let mut volumes = need(&["get"], "", "persistentvolumeclaims", "", "rbac.readVolumes: true");
                volumes.resources.push("persistentvolumes".into());
                volumes
            }
            ClaimKind::Device => {
                need(&["get"], "resource.k8s.io", "resourceclaims", "", "rbac.readResourceClaims: true")
            }
        }
    }
}

pub async fn findings(cluster: &Cluster, config: &Config, trials: &Trials) -> Vec<Finding> {
    missing_rights(cluster, config, trials).await.unwrap_or_else(|failure| {
        let message = format!("the controller's rights were not checked: {failure}");
        vec![Check::NotChecked.warning(message, "run the check again as a user who may create SubjectAccessReviews")]
    })
}

async fn missing_rights(cluster: &Cluster, config: &Config, trials: &Trials) -> Result<Vec<Finding>, Failure> {
    let mut all = Vec::new();
    for agent in &config.agents {
        let needs = api::within(REPLY_DEADLINE, needs(cluster, agent)).await?;
        all.extend(needs.into_iter().map(|need| (format!("agent {}", agent.name), need)));
    }
    all.extend(needs_of_arbiter(cluster, config));
    let volumes = Need::of_claims(ClaimKind::Volume);
    // The chart cannot see the gangs, so it grants nothing for them by itself.
    if let Some(pods) = &trials.gang_members_with_volumes
        && all.iter().all(|(_, need)| need.value != volumes.value)
    {
        let subject = format!("gang members with volumes would wait with ClaimsUnknown ({pods})");
        all.push((subject, Need { severity: Severity::Warning, ..volumes }));
    }
    let (mut checked, mut findings) = (Vec::new(), Vec::new());
    for (subject, need) in all {
        if !checked.contains(&need) {
            findings.extend(check(cluster, &subject, &need).await?);
            checked.push(need);
        }
    }
    Ok(findings)
}

/// The controller counts as installed unless its ServiceAccount is known to be missing.
pub async fn is_installed(cluster: &Cluster) -> bool {
    let accounts = Api::<ServiceAccount>::namespaced(cluster.client.clone(), &cluster.namespace);
    !matches!(api::call(accounts.get_opt(SERVICE_ACCOUNT)).await, Ok(None))
}

async fn check(cluster: &Cluster, subject: &str, need: &Need) -> Result<Option<Finding>, Failure> {
    let mut missing = Vec::new();
    for resource in &need.resources {
        let mut verbs = Vec::new();
        for verb in need.verbs {
            if !is_allowed(cluster, verb, resource, need).await? {
                verbs.push(*verb);
            }
        }
        missing.extend((!verbs.is_empty()).then(|| format!("{} {resource}", verbs.join(", "))));
    }
    if missing.is_empty() {
        return Ok(None);
    }
    let (severity, lacks) = match is_installed(cluster).await {
        false if need.is_automatic => return Ok(None),
        false => (Severity::Warning, "is not installed yet, and will need the right to"),
        true => (need.severity, "may not"),
    };
    let place = if need.namespace.is_empty() { String::new() } else { format!(" in namespace {}", need.namespace) };
    let message = format!("{subject}: the controller {lacks} {}{place}", missing.join(", "));
    let condition = if need.is_automatic { "if you use existingConfigMap, " } else { "" };
    Ok(Some(Check::MissingRight.found(
        severity,
        message,
        format!("{condition}add to the chart's values: {}", need.value),
    )))
}

async fn is_allowed(cluster: &Cluster, verb: &str, resource: &str, need: &Need) -> Result<bool, Failure> {
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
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

/// Each need comes with the key that causes it.
fn needs_of_arbiter(cluster: &Cluster, config: &Config) -> impl Iterator<Item = (String, Need)> {
    let (arbiter, volumes) = (&config.arbiter, || Need::of_claims(ClaimKind::Volume).automatic());
    let placeholders = need(&["create", "delete"], "", "pods", &cluster.namespace, "rbac.placeholders: true");
    let needs = [
        (arbiter.room != RoomPolicy::Ignore, "arbiter.room", volumes()),
        (arbiter.room == RoomPolicy::Reserve, "arbiter.room", placeholders),
        (arbiter.node_fit, "arbiter.nodeFit", volumes()),
    ];
    needs.into_iter().filter_map(|(applies, key, need)| applies.then(|| (key.into(), need)))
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
        needs.push(need(&["list", "watch"], group, plural, "", value).automatic());
    }
    let claims = agent.evict.iter().flat_map(|rule| rule.pods.claim_kinds());
    needs.extend(claims.map(|kind| Need::of_claims(kind).automatic()));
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
