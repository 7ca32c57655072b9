//! The questions that most tests ask of a cluster.

use anyhow::{Result, ensure};
use http::Method;
use serde_json::{Value, json};

use crate::{Api, Object, Reply, eventually, until};

impl Api {
    pub async fn node(&self, name: &str) -> Result<Value> {
        self.get(&format!("/api/v1/nodes/{name}")).await
    }

    /// The names, in order, of the nodes that carry a taint of fleetwarden's.
    pub async fn tainted_nodes(&self) -> Result<Vec<String>> {
        let nodes = self.list("/api/v1/nodes").await?;
        let tainted = nodes.iter().filter(|node| !node.our_taints().is_empty());
        Ok(tainted.map(|node| node.name().to_owned()).collect())
    }

    /// Waits until exactly these nodes carry a taint of fleetwarden's.
    pub async fn await_tainted(&self, names: &[&str]) -> Result<()> {
        let mut names = names.to_vec();
        names.sort_unstable();
        eventually(&format!("taints on exactly {names:?}"), async || {
            let tainted = self.tainted_nodes().await?;
            ensure!(tainted == names, "tainted: {tainted:?}");
            Ok(())
        })
        .await
    }

    /// The pods with label `app`.
    pub async fn pods(&self, namespace: &str, app: &str) -> Result<Vec<Value>> {
        self.list(&format!("/api/v1/namespaces/{namespace}/pods?labelSelector=app%3D{app}")).await
    }

    pub async fn pods_on(&self, namespace: &str, node: &str) -> Result<Vec<Value>> {
        self.list(&format!("/api/v1/namespaces/{namespace}/pods?fieldSelector=spec.nodeName%3D{node}")).await
    }

    /// Waits until no pod of namespace `default` is left on the node.
    pub async fn await_drained(&self, node: &str) -> Result<()> {
        until(&format!("{node} is drained"), async || Ok(self.pods_on("default", node).await?.is_empty())).await
    }

    /// Waits until exactly `count` pods with label `app` are Ready and not terminating, and returns them.
    pub async fn await_ready_pods(&self, namespace: &str, app: &str, count: usize) -> Result<Vec<Value>> {
        eventually(&format!("{count} ready pods of {namespace}/{app}"), async || {
            let mut pods = self.pods(namespace, app).await?;
            let total = pods.len();
            pods.retain(Object::is_available);
            ensure!(pods.len() == count, "{} of {total} are ready", pods.len());
            Ok(pods)
        })
        .await
    }

    pub async fn evict(&self, namespace: &str, pod: &str) -> Result<Reply> {
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
        let path = format!("/api/v1/namespaces/{namespace}/pods/{pod}/eviction");
        self.request(Method::POST, &path, Some(&eviction)).await
    }

    /// The Events about objects of this name, in any namespace, each as `Reason: message`.
    pub async fn events(&self, object_name: &str) -> Result<Vec<String>> {
        let events = self.list(&format!("/api/v1/events?fieldSelector=involvedObject.name%3D{object_name}")).await?;
        Ok(events.iter().map(|event| format!("{}: {}", event.text("/reason"), event.text("/message"))).collect())
    }

    /// Waits for an Event about the object that holds all of `words`, and returns it.
    pub async fn await_event(&self, object_name: &str, words: &[&str]) -> Result<String> {
        eventually(&format!("an Event on {object_name} with {words:?}"), async || {
            let events = self.events(object_name).await?;
            let found = events.iter().find(|event| words.iter().all(|word| event.contains(word)));
            found.cloned().ok_or_else(|| anyhow::anyhow!("there are {events:#?}"))
        })
        .await
    }
}
