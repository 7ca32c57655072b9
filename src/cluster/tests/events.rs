use testbed::{eventually, until};

use super::*;
use crate::{
    cluster::EventSink,
    pass::{Notice, Subject},
};

const EVENTS: &str = "/api/v1/namespaces/default/events";

/// Starts a sink whose user has only these verbs on Events, and returns a function that publishes a message.
async fn publisher(cluster: &Cluster, user: &str, verbs: &[&str]) -> Result<impl Fn(&str) + use<>> {
    cluster.create(objects::object("v1", "ServiceAccount", NAMESPACE, user)).await?;
    let identity = cluster.service_account(NAMESPACE, user).await?;
    let rules = json!({"rules": [
        {"apiGroups": [""], "resources": ["events"], "verbs": verbs},
        {"apiGroups": [""], "resources": ["nodes"], "verbs": ["list"]},
    ]});
    cluster.create(objects::object("rbac.authorization.k8s.io/v1", "ClusterRole", "", user).with(rules)).await?;
    cluster.create(objects::cluster_role_binding(&identity.user, user)).await?;
    let api = identity.api().await?;
    eventually("the role to take effect", async || api.list("/api/v1/nodes").await).await?;
    let (sink, sending) = EventSink::new(client_of(&identity).await?, NAMESPACE.into(), user.into());
    tokio::spawn(sending);
    Ok(move |message: &str| {
        let subject = Subject::Node { name: "node-0".into(), uid: "u".into() };
        sink.publish(Notice { subject, warning: true, reason: "Tainted", message: message.into() });
    })
}

/// Waits for exactly these messages and counts, and then deletes the Events as their expiry would.
async fn take_events(cluster: &Cluster, expected: &[&str]) -> Result<()> {
    until(&format!("the Events {expected:?}"), async || {
        let events = cluster.list(&format!("{EVENTS}?fieldSelector=reason%3DTainted")).await?;
        let mut found: Vec<_> = events.iter().map(|it| format!("{} x{}", it.text("/message"), it["count"])).collect();
        found.sort();
        Ok(found == expected)
    })
    .await?;
    cluster.delete(EVENTS).await.map(drop)
}

#[tokio::test]
async fn repeats_raise_an_events_count_and_are_new_events_where_patching_is_forbidden() -> Result<()> {
    let cluster = Cluster::start().await?;
    let publish = publisher(&cluster, "patcher", &["create", "patch"]).await?;
    ["cni", "csi", "cni", "cni"].into_iter().for_each(&publish);
    take_events(&cluster, &["cni x3", "csi x1"]).await?;
    ["cni", "cni"].into_iter().for_each(&publish);
    take_events(&cluster, &["cni x2"]).await?;

    let publish = publisher(&cluster, "creator", &["create"]).await?;
    ["cni", "cni", "cni"].into_iter().for_each(&publish);
    take_events(&cluster, &["cni x1", "cni x1", "cni x1"]).await
}
