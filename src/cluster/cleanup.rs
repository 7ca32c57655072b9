//! The calls behind `fleetwarden cleanup`, which removes fleetwarden's marks and webhook without the controller.

pub mod placeholders;
pub mod repairs;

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

pub use super::budget::registration::{CA_SECRET as WEBHOOK_SECRET, NAME as WEBHOOK};
use super::{
    Cluster, Failure, Served,
    api::{call, existed},
    decode::Wire,
    retry::retry_idempotent,
};
use crate::{
    config::Config,
    model::{Taint, TaintTarget},
};

const PAGE_SIZE: u32 = 500;

/// The spec of a Node or a CustomNodeResource. Taints stay JSON, so that an unreadable one is written back unchanged.
#[derive(Default, Deserialize)]
struct Spec {
    taints: Option<Vec<Value>>,
}

#[derive(Deserialize)]
struct Page {
    metadata: ListMeta,
    items: Vec<Wire<Spec>>,
}

/// An object that carries at least one of fleetwarden's taints.
pub struct Tainted {
    pub target: TaintTarget,
    pub name: String,
    pub ours: Vec<Taint>,
    others: Vec<Value>,
    version: String,
}

pub struct TaintRemover<'a> {
    pub client: &'a Client,
    /// The configuration identifies our taints that have a custom key, such as those that a kubelet registered.
    pub config: &'a Config,
}

impl TaintRemover<'_> {
    /// Lists consistently, because the API server's cache may not show the leader's last write.
    pub async fn find(&self, target: TaintTarget) -> Result<Vec<Tainted>, Failure> {
        let (mut tainted, mut params) = (Vec::new(), ListParams::default().limit(PAGE_SIZE));
        loop {
            let page = retry_idempotent(async || {
                let request = collection(target).list(&params).map_err(kube::Error::BuildRequest)?;
                self.client.request::<Page>(request).await
            });
            let page = match page.await {
                Err(failure) if failure.is_not_found() && target != TaintTarget::Node => return Ok(tainted),
                page => page?,
            };
            let objects = page.items.into_iter().map(|object| self.split(target, object));
            tainted.extend(objects.filter(|object| !object.ours.is_empty()));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(tainted);
            }
        }
    }

    /// Each write is conditional on the version read, so another writer's taint is never lost.
    pub async fn remove(&self, tainted: &Tainted) -> Result<(), Failure> {
        let objects = collection(tainted.target);
        let mut listed = Some((tainted.version.clone(), tainted.others.clone()));
        let attempt = async || {
            let (version, others) = match listed.take() {
                Some(listed) => listed,
                None => {
                    let request =
                        objects.get(&tainted.name, &GetParams::default()).map_err(kube::Error::BuildRequest)?;
                    let current = self.split(tainted.target, self.client.request(request).await?);
                    (current.version, current.others)
                }
            };
            let patch = Patch::Merge(json!({"metadata": {"resourceVersion": version}, "spec": {"taints": others}}));
            let request = objects.patch(&tainted.name, &PatchParams::default(), &patch);
            self.client.request(request.map_err(kube::Error::BuildRequest)?).await
        };
        let stored = match retry_idempotent(attempt).await {
            Err(failure) if failure.is_not_found() => return Ok(()),
            stored => self.split(tainted.target, stored?),
        };
        stored.ours.first().map_or(Ok(()), |kept| Err(Failure::NotStored(format!("the server kept taint {kept}"))))
    }

    fn split(&self, target: TaintTarget, object: Wire<Spec>) -> Tainted {
        let (name, version) = (object.metadata.name, object.metadata.resource_version);
        let mut tainted = Tainted { target, name, version, ours: Vec::new(), others: Vec::new() };
        for json in object.spec.taints.unwrap_or_default() {
            match Taint::deserialize(&json) {
                Ok(taint) if self.config.owns_taint(&taint) => tainted.ours.push(taint),
                _ => tainted.others.push(json),
            }
        }
        tainted
    }
}

fn collection(target: TaintTarget) -> Request {
    Request::new(Served::of(target).everywhere().path)
}

/// Whether the webhook is registered.
pub async fn has_webhook(cluster: &Cluster) -> Result<bool, Failure> {
    existed(call(Api::<ValidatingWebhookConfiguration>::all(cluster.client.clone()).get(WEBHOOK)).await)
}

pub async fn delete_webhook(cluster: &Cluster) -> Result<bool, Failure> {
    let api = Api::<ValidatingWebhookConfiguration>::all(cluster.client.clone());
    existed(retry_idempotent(async || api.delete(WEBHOOK, &DeleteParams::default()).await).await)
}

/// Returns whether the Secret existed.
pub async fn delete_webhook_secret(cluster: &Cluster) -> Result<bool, Failure> {
    let api = Api::<Secret>::namespaced(cluster.client.clone(), &cluster.namespace);
    existed(retry_idempotent(async || api.delete(WEBHOOK_SECRET, &DeleteParams::default()).await).await)
}

/// Whether fleetwarden's namespace is known to be deleted or terminating.
pub async fn is_namespace_gone(cluster: &Cluster) -> bool {
    let found = call(Api::<Namespace>::all(cluster.client.clone()).get_opt(&cluster.namespace)).await;
    found.is_ok_and(|found| found.is_none_or(|namespace| namespace.metadata.deletion_timestamp.is_some()))
}
