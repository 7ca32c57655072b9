//! Plain JSON calls to the API server.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use http::{HeaderMap, Method, Request, header::CONTENT_TYPE};
use kube::core::WatchEvent;
use serde_json::Value;

use crate::{
    eventually,
    objects::{Object, collection_path},
    until,
};

const DEADLINE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Api {
    client: kube::Client,
}

#[derive(Debug)]
pub struct Reply {
    pub code: u16,
    pub headers: HeaderMap,
    /// A body that is not JSON comes as a string.
    pub body: Value,
}

impl Api {
    pub(crate) fn new(client: kube::Client) -> Self {
        Self { client }
    }

    pub fn client(&self) -> kube::Client {
        self.client.clone()
    }

    /// Any status is a reply, not an error. A PATCH is a JSON merge patch.
    pub async fn request(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Reply> {
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        self.send(method, path, content_type, body).await
    }

    async fn send(&self, method: Method, path: &str, content_type: &str, body: Option<&Value>) -> Result<Reply> {
        let bytes = body.map(Value::to_string).unwrap_or_default().into_bytes();
        let request = Request::builder().method(method).uri(path).header(CONTENT_TYPE, content_type);
        let exchange = async {
            let (head, body) = self.client.send(request.body(bytes.into())?).await?.into_parts();
            let bytes = body.collect_bytes().await?;
            let body = serde_json::from_slice(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
            anyhow::Ok(Reply { code: head.status.as_u16(), headers: head.headers, body })
        };
        tokio::time::timeout(DEADLINE, exchange).await?.with_context(|| format!("calling {path}"))
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        self.request(Method::GET, path, None).await?.accepted(path)
    }

    pub async fn exists(&self, path: &str) -> Result<bool> {
        let reply = self.request(Method::GET, path, None).await?;
        Ok(reply.code != 404 && reply.accepted(path).map(|_| true)?)
    }

    pub async fn list(&self, path: &str) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.get(path).await?["items"].take())?)
    }

    /// The objects now, and every change after that. `path` may carry a query.
    pub async fn watch(
        &self,
        path: &str,
    ) -> Result<(Vec<Value>, impl Stream<Item = Result<WatchEvent<Value>>> + use<>)> {
        let mut list = self.get(path).await?;
        let joint = if path.contains('?') { '&' } else { '?' };
        let from = list.text("/metadata/resourceVersion");
        let request = Request::get(format!("{path}{joint}watch=true&resourceVersion={from}")).body(Vec::new())?;
        let changes = self.client.request_events(request).await?.map(|change| Ok(change?));
        Ok((serde_json::from_value(list["items"].take())?, changes.boxed()))
    }

    pub async fn post(&self, path: &str, body: Value) -> Result<Value> {
        self.request(Method::POST, path, Some(&body)).await?.accepted(path)
    }

    pub async fn create(&self, object: Value) -> Result<Value> {
        self.post(&collection_path(&object), object).await
    }

    pub async fn create_all(&self, objects: impl IntoIterator<Item = Value>) -> Result<Vec<Value>> {
        stream::iter(objects).map(|object| self.create(object)).buffered(8).try_collect().await
    }

    /// Creates or updates, by server-side apply.
    pub async fn apply(&self, object: Value) -> Result<Value> {
        let path = format!("{}?fieldManager=testbed&force=true", object.path());
        self.send(Method::PATCH, &path, "application/apply-patch+yaml", Some(&object)).await?.accepted(&path)
    }

    /// A JSON merge patch: lists are replaced whole.
    pub async fn patch(&self, path: &str, patch: Value) -> Result<Value> {
        self.request(Method::PATCH, path, Some(&patch)).await?.accepted(path)
    }

    /// A strategic merge patch: conditions and containers are merged by their key.
    pub async fn patch_strategic(&self, path: &str, patch: Value) -> Result<Value> {
        let content_type = "application/strategic-merge-patch+json";
        self.send(Method::PATCH, path, content_type, Some(&patch)).await?.accepted(path)
    }

    pub async fn delete(&self, path: &str) -> Result<Value> {
        self.request(Method::DELETE, path, None).await?.accepted(path)
    }

    /// Applies a CustomResourceDefinition and waits until its objects are served.
    pub async fn install_crd(&self, crd: Value) -> Result<()> {
        let crd = self.apply(crd).await?;
        until("the CRD to be established", async || Ok(self.get(&crd.path()).await?.has_condition("Established")))
            .await?;
        let parts = ["/spec/group", "/spec/versions/0/name", "/spec/names/plural"].map(|part| crd.text(part));
        let path = format!("/apis/{}", parts.join("/"));
        eventually(&path, async || self.list(&path).await.map(drop)).await
    }
}

impl Reply {
    fn accepted(self, path: &str) -> Result<Value> {
        ensure!(self.code < 300, "{path}: {} {}", self.code, self.body.get("message").unwrap_or(&self.body));
        Ok(self.body)
    }
}
