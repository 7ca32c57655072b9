//! The ValidatingWebhookConfiguration. The API server does the filtering, so what must never be
//! blocked passes even when no replica is alive.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use serde_json::{Value, json};

use super::probe;
use crate::{budget::admit::NO_PROTECT, model::Name};

pub const NAME: &str = "fleetwarden";
/// The Secret that holds the webhook's certificate authority.
pub const CA_SECRET: &str = "fleetwarden-webhook-ca";
pub const PATH: &str = "/validate";
pub const TIMEOUT_SECONDS: u64 = 10;

const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";
/// Asks AKS not to edit the registration. AKS edits webhooks to exclude kube-system, which this one already does.
const AKS_OPT_OUT: &str = "admissions.enforcer/disabled";

/// Kubernetes' controllers delete pods to scale, roll out, collect garbage and empty namespaces.
const CONTROLLER_ACCOUNTS: [&str; 14] = [
    "replicaset-controller",
    "replication-controller",
    "statefulset-controller",
    "daemon-set-controller",
    "job-controller",
    "cronjob-controller",
    "persistent-volume-binder",
    "generic-garbage-collector",
    "namespace-controller",
    "pod-garbage-collector",
    "node-controller",
    "taint-eviction-controller",
    "device-taint-eviction-controller",
    "kube-scheduler",
];

#[derive(Clone, Debug, PartialEq)]
pub enum Address {
    Url(String),
    Service { namespace: String, name: String },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum, serde::Serialize)]
#[value(rename_all = "verbatim")]
pub enum FailurePolicy {
    #[default]
    Ignore,
    Fail,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Registration {
    pub address: Address,
    pub failure_policy: FailurePolicy,
    /// The CA certificate in PEM. With `None`, the field is left to an injector such as cert-manager.
    pub ca_bundle: Option<String>,
    pub namespaces: BTreeSet<Name>,
}

impl Registration {
    /// With no namespaces, the configuration is still created, but lists no webhooks. `additions` come from
    /// [`selector_additions`].
    pub fn manifest(&self, additions: &[Value]) -> Value {
        let ours = json!({"key": NAMESPACE_NAME, "operator": "In", "values": self.namespaces});
        let selector = json!({"matchExpressions": ([&[ours], additions].concat())});
        let webhooks = if self.namespaces.is_empty() {
            vec![]
        } else {
            vec![self.webhook(&selector), self.probe_webhook(&selector)]
        };
        json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": NAME, "annotations": {AKS_OPT_OUT: "true"}},
            "webhooks": webhooks,
        })
    }

    fn client_config(&self) -> Value {
        let mut client = match &self.address {
            Address::Url(url) => json!({"url": url}),
            Address::Service { namespace, name } => {
                json!({"service": {"namespace": namespace, "name": name, "port": 443, "path": PATH}})
            }
        };
        if let Some(ca_bundle) = &self.ca_bundle {
            client["caBundle"] = BASE64_STANDARD.encode(ca_bundle).into();
        }
        client
    }

    fn webhook(&self, selector: &Value) -> Value {
        let rule = |operation: &str, resources: &[&str]| json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation], "resources": resources});
        json!({
            "name": "budgets.fleetwarden.io",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "NoneOnDryRun",
            "timeoutSeconds": TIMEOUT_SECONDS,
            "failurePolicy": self.failure_policy,
            "clientConfig": self.client_config(),
            "rules": [
                rule("CREATE", &["pods/eviction"]),
                rule("DELETE", &["pods"]),
                rule("UPDATE", &["pods", "pods/resize"]),
            ],
            "namespaceSelector": selector,
            "matchConditions": match_conditions(),
        })
    }

    /// This webhook matches only probes, so its failure policy can never block a real request.
    fn probe_webhook(&self, selector: &Value) -> Value {
        let is_probe = format!(
            "has(request.dryRun) && request.dryRun \
             && has(request.options.fieldManager) && request.options.fieldManager == '{}'",
            probe::FIELD_MANAGER
        );
        json!({
            "name": probe::WEBHOOK,
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": probe::TIMEOUT_SECONDS,
            "failurePolicy": FailurePolicy::Fail,
            "clientConfig": self.client_config(),
            "rules": [{
                "apiGroups": ["fleetwarden.io"],
                "apiVersions": ["v1alpha1"],
                "operations": ["UPDATE"],
                "resources": ["podunavailablebudgets/status"],
            }],
            "namespaceSelector": selector,
            "matchConditions": [{"name": "is-a-probe", "expression": is_probe}],
        })
    }
}

/// Returns the expressions that another writer added to the namespace selector. They are kept, because a managed
/// control plane adds them again whenever they are removed.
pub fn selector_additions(stored: &ValidatingWebhookConfiguration) -> Vec<Value> {
    let selector = stored.webhooks.iter().flatten().next().and_then(|webhook| webhook.namespace_selector.as_ref());
    let expressions = selector.into_iter().flat_map(|selector| selector.match_expressions.iter().flatten());
    let (ours, others): (Vec<_>, Vec<_>) = expressions.partition(|it| it.key == NAMESPACE_NAME && it.operator == "In");
    // A selector that has lost our expression was replaced, not added to.
    if ours.is_empty() { Vec::new() } else { others.into_iter().map(|expression| json!(expression)).collect() }
}

fn match_conditions() -> Value {
    let accounts = CONTROLLER_ACCOUNTS.iter().map(|account| format!("system:serviceaccount:kube-system:{account}"));
    let users: Value =
        accounts.chain(["system:kube-controller-manager".into(), "system:kube-scheduler".into()]).collect();
    let not_from_kubernetes = format!(
        "request.operation != 'DELETE' || \
         !(request.userInfo.username in {users} || request.userInfo.username.startsWith('system:node:'))"
    );
    // An eviction carries no pod, so the webhook itself has to look the pod up.
    let pod_is_protected = format!(
        "request.operation == 'CREATE' || (!has(oldObject.metadata.deletionTimestamp) \
         && has(oldObject.status.conditions) \
         && oldObject.status.conditions.exists(c, c.type == 'Ready' && c.status == 'True') \
         && !(has(oldObject.metadata.annotations) && '{NO_PROTECT}' in oldObject.metadata.annotations \
         && oldObject.metadata.annotations['{NO_PROTECT}'] == 'true'))"
    );
    let may_restart = "request.operation != 'UPDATE' \
        || object.spec.containers != oldObject.spec.containers \
        || (has(object.spec.initContainers) && object.spec.initContainers != oldObject.spec.initContainers) \
        || (has(object.spec.activeDeadlineSeconds) && (!has(oldObject.spec.activeDeadlineSeconds) \
        || object.spec.activeDeadlineSeconds != oldObject.spec.activeDeadlineSeconds))";
    json!([
        {"name": "not-from-kubernetes", "expression": not_from_kubernetes},
        {"name": "pod-is-protected", "expression": pod_is_protected},
        {"name": "may-restart-a-container", "expression": may_restart},
    ])
}
