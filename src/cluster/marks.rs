//! Finds and removes what fleetwarden has left on a cluster, with no help from the controller.

use k8s_openapi::api::{
    admissionregistration::v1::ValidatingWebhookConfiguration,
    core::v1::{Namespace, Secret},
};
use kube::{
    Api, Client,
    api::{DeleteParams, GetParams, ListParams, Patch, PatchParams},
    core::{ListMeta, Request},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Cluster,
    api::Failure,
    call::{ask, existed, persist},
    source::{CUSTOM_NODES, NODES},
};
use crate::{
    config::Config,
    model::{Taint, TaintTarget},
};

pub const WEBHOOK: &str = super::budget::registration::NAME;
pub const WEBHOOK_SECRET: &str = "fleetwarden-webhook-ca";

const PAGE: u32 = 500;

/// A Node or a CustomNodeResource. Its taints stay JSON, so that one we cannot read is kept as it is.
#[derive(Deserialize)]
struct Carrier {
    metadata: Metadata,
    #[serde(default)]
    spec: Spec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: String,
    resource_version: String,
}

#[derive(Default, Deserialize)]
struct Spec {
    taints: Option<Vec<Value>>,
}

#[derive(Deserialize)]
struct Carriers {
    metadata: ListMeta,
    items: Vec<Carrier>,
}

/// An object that carries marks of ours.
pub struct Marked {
    pub target: TaintTarget,
    pub name: String,
    pub ours: Vec<Taint>,
    others: Vec<Value>,
    version: String,
}

pub struct Marks<'a> {
    pub client: &'a Client,
    /// It tells our taint under a key of the user's choice, as a kubelet registered it, from another's.
    pub config: &'a Config,
}

impl Marks<'_> {
    /// A consistent list: the API server's cache may not show the leader's last write.
    pub async fn find(&self, target: TaintTarget) -> Result<Vec<Marked>, Failure> {
        let (mut marked, mut params) = (Vec::new(), ListParams::default().limit(PAGE));
        loop {
            let page = persist(async || {
                ask(async {
                    let request = collection(target).list(&params).map_err(kube::Error::BuildRequest)?;
                    self.client.request::<Carriers>(request).await
                })
                .await
            });
            let page = match page.await {
                Err(failure) if failure.is_not_found() && target != TaintTarget::Node => return Ok(marked),
                page => page?,
            };
            let carriers = page.items.into_iter().map(|carrier| self.split(target, carrier));
            marked.extend(carriers.filter(|carrier| !carrier.ours.is_empty()));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(marked);
            }
        }
    }

    /// Each write is conditional on the version read, so another writer's taint is never lost.
    pub async fn remove(&self, marked: &Marked) -> Result<(), Failure> {
        let objects = collection(marked.target);
        let mut listed = Some((marked.version.clone(), marked.others.clone()));
        let mut attempt = async || {
            let (version, others) = match listed.take() {
                Some(listed) => listed,
                None => {
                    let request =
                        objects.get(&marked.name, &GetParams::default()).map_err(kube::Error::BuildRequest)?;
                    let current = self.split(marked.target, self.client.request(request).await?);
                    (current.version, current.others)
                }
            };
            let patch = Patch::Merge(json!({"metadata": {"resourceVersion": version}, "spec": {"taints": others}}));
            let request = objects.patch(&marked.name, &PatchParams::default(), &patch);
            self.client.request::<Carrier>(request.map_err(kube::Error::BuildRequest)?).await
        };
        let stored = match persist(async || ask(attempt()).await).await {
            Err(failure) if failure.is_not_found() => return Ok(()),
            stored => self.split(marked.target, stored?),
        };
        stored.ours.first().map_or(Ok(()), |kept| Err(Failure::NotStored(format!("the server kept taint {kept}"))))
    }

    fn split(&self, target: TaintTarget, carrier: Carrier) -> Marked {
        let Metadata { name, resource_version: version } = carrier.metadata;
        let mut marked = Marked { target, name, version, ours: Vec::new(), others: Vec::new() };
        for json in carrier.spec.taints.unwrap_or_default() {
            match Taint::deserialize(&json) {
                Ok(taint) if self.config.owns_taint(&taint) => marked.ours.push(taint),
                _ => marked.others.push(json),
            }
        }
        marked
    }
}

fn collection(target: TaintTarget) -> Request {
    let served = if target == TaintTarget::Node { NODES } else { CUSTOM_NODES };
    Request::new(served.everywhere().path)
}

/// Whether the webhook is registered.
pub async fn has_webhook(cluster: &Cluster) -> Result<bool, Failure> {
    existed(ask(Api::<ValidatingWebhookConfiguration>::all(cluster.client.clone()).get(WEBHOOK)).await)
}

pub async fn delete_webhook(cluster: &Cluster) -> Result<bool, Failure> {
    let api = Api::<ValidatingWebhookConfiguration>::all(cluster.client.clone());
    existed(persist(async || ask(api.delete(WEBHOOK, &DeleteParams::default())).await).await)
}

/// Returns whether there was one.
pub async fn delete_webhook_secret(cluster: &Cluster) -> Result<bool, Failure> {
    let api = Api::<Secret>::namespaced(cluster.client.clone(), &cluster.namespace);
    existed(persist(async || ask(api.delete(WEBHOOK_SECRET, &DeleteParams::default())).await).await)
}

/// Whether our namespace is known to be deleted, or on its way.
pub async fn is_namespace_gone(cluster: &Cluster) -> bool {
    let found = ask(Api::<Namespace>::all(cluster.client.clone()).get_opt(&cluster.namespace)).await;
    found.is_ok_and(|found| found.is_none_or(|namespace| namespace.metadata.deletion_timestamp.is_some()))
}
