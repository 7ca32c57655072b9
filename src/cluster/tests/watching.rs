use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use testbed::{Fault, PATIENCE, Proxy};
use tokio::{
    sync::{mpsc, watch},
    time::timeout,
};

use super::*;
use crate::{
    cluster::{
        CUSTOM_NODES, NODES, Source, api, list,
        source::PODS,
        watch::{Event, events::Events, follow},
    },
    controller::WatchPlan,
};

const STALE_AFTER: Duration = Duration::from_secs(2);

/// A watch's events as text, such as `put node-0`.
struct Watched {
    events: mpsc::Receiver<String>,
    plan: watch::Sender<WatchPlan>,
}

impl Watched {
    fn start<T: Clone + Send + Sync + 'static>(
        client: &Client,
        source: Source<T>,
        limit: Duration,
        name: fn(T) -> String,
    ) -> Self {
        let (sender, events) = mpsc::channel(64);
        let plan = watch::Sender::new(WatchPlan::new(limit));
        tokio::spawn(follow(client.clone(), source, plan.subscribe(), sender, move |event| match event {
            Event::Listing => "listing".into(),
            Event::Put(object) => format!("put {}", name(object)),
            Event::Delete(object) => format!("delete {}", name(object)),
            Event::Listed => "listed".into(),
            Event::Rewound => "rewound".into(),
            Event::Heard => "heard".to_owned(),
        }));
        Self { events, plan }
    }

    async fn next(&mut self) -> Result<String> {
        timeout(PATIENCE, self.events.recv()).await?.context("the watch ended")
    }

    /// `Heard` events may come at any time, and are skipped.
    async fn expect(&mut self, expected: &[&str]) -> Result<()> {
        let mut changes = Vec::new();
        let gather = async {
            while changes.len() < expected.len() {
                changes.extend(Some(self.next().await?).filter(|event| event != "heard"));
            }
            anyhow::Ok(())
        };
        timeout(PATIENCE, gather).await.with_context(|| format!("waiting for {expected:?}"))??;
        assert_eq!(changes, expected);
        Ok(())
    }

    fn drain(&mut self) -> Vec<String> {
        std::iter::from_fn(|| self.events.try_recv().ok()).collect()
    }
}

fn name_of(object: Object) -> String {
    match object {
        Object::Node(node) => node.name.to_string(),
        Object::Pod(pod) => pod.name.name.to_string(),
        Object::CustomNodeResource(custom) => custom.name.to_string(),
        other => format!("{other:?}"),
    }
}

#[tokio::test]
async fn watches_follow_the_cluster_through_faults() -> Result<()> {
    let mut cluster = Cluster::start().await?;
    let proxy = Proxy::start(&cluster, &cluster.controller).await?;
    let client = client_of(&proxy.identity).await?;
    tokio::try_join!(
        nodes_are_followed(&cluster, &proxy, &client),
        pods_are_followed_in_protobuf(&cluster, &client),
        a_custom_resource_may_come_and_go(&cluster, &client),
        one_config_map_is_followed_alone(&cluster, &client),
    )?;
    a_watch_that_is_behind_is_not_heard(&cluster, &proxy, &client).await?;
    a_consistent_list_is_read_to_its_last_page(&cluster, &client).await?;
    an_expired_watch_says_so_in_protobuf(&mut cluster).await
}

async fn nodes_are_followed(cluster: &Cluster, proxy: &Proxy, client: &Client) -> Result<()> {
    let mut nodes = Watched::start(client, NODES.everywhere(), Duration::from_hours(1), name_of);
    nodes.expect(&["listing", "listed"]).await?;
    nodes.plan.send(WatchPlan::new(STALE_AFTER))?;
    assert_eq!(nodes.next().await?, "heard", "a quiet watch is renewed as the new setting asks");
    cluster.create(objects::node("node-0", "zone-0")).await?;
    nodes.expect(&["put node-0"]).await?;

    let silence = proxy.inject(Fault::Silence, |call| call.touches("nodes"));
    testbed::until("a new attempt", async || Ok(silence.hits() >= 1)).await?;
    nodes.drain();
    let second = cluster.create(objects::node("node-1", "zone-0")).await?;
    testbed::until("another attempt", async || Ok(silence.hits() >= 2)).await?;
    assert_eq!(nodes.drain(), [""; 0], "a silent connection is no sign of life");
    silence.lift();
    nodes.expect(&["put node-1"]).await?;

    proxy.inject_times(1, Fault::Expired, |call| call.touches("nodes") && call.is_watch());
    nodes.expect(&["listing", "put node-0", "put node-1", "listed"]).await?;
    proxy.inject_times(1, Fault::Status(504), |call| call.touches("nodes") && call.query.contains("NotOlderThan"));
    proxy.inject_times(1, Fault::Expired, |call| call.touches("nodes") && call.is_watch());
    nodes.expect(&["listing", "put node-0", "put node-1", "listed"]).await?;
    cluster.delete(&second.path()).await?;
    nodes.expect(&["delete node-1"]).await?;

    let mut lists = cluster.audit_of(&cluster.controller)?;
    lists.retain(|entry| entry.is("list", "nodes") && !entry.uri.contains("fieldSelector"));
    let [.., relist, fallback] = &lists[..] else { anyhow::bail!("{lists:?}") };
    let (_, from) = relist.uri.split_once("resourceVersion=").context("no version")?;
    let from = from.strip_suffix("&resourceVersionMatch=NotOlderThan").context("no lower bound")?;
    assert!(from.parse::<u64>()? >= second.text("/metadata/resourceVersion").parse()?, "a relist never goes back");
    assert!(!fallback.uri.contains("resourceVersion"), "a cache that lags is passed by: {}", fallback.uri);
    Ok(())
}

async fn pods_are_followed_in_protobuf(cluster: &Cluster, client: &Client) -> Result<()> {
    let mut pods = Watched::start(client, PODS.everywhere(), STALE_AFTER, name_of);
    pods.expect(&["listing", "listed"]).await?;
    let pod = cluster.create(objects::pod(NAMESPACE, "web", "web", "")).await?;
    pods.expect(&["put web"]).await?;
    assert_eq!(pods.next().await?, "heard");
    cluster.delete(&pod.path()).await?;
    // The API server marks the pod as deleted before it removes it.
    pods.expect(&["put web", "delete web"]).await
}

/// A restarted API server knows no earlier resourceVersion.
async fn an_expired_watch_says_so_in_protobuf(cluster: &mut Cluster) -> Result<()> {
    cluster.stop_api_server();
    cluster.start_api_server().await?;
    let client = &client_of(&cluster.admin).await?;
    let (pods, query) = (PODS.everywhere(), [("watch", "true"), ("resourceVersion", "1")]);
    // The API server refuses watches until it has filled its cache.
    testbed::until("a watch to be accepted", async || Ok(pods.open(client, &query).await.is_ok())).await?;
    let mut expired = pods.open(client, &query).await?;
    assert!(expired.is_protobuf);
    let mut events = Events::new(true);
    while let Some(chunk) = api::within(PATIENCE, api::next_chunk(&mut expired.body)).await? {
        events.extend(&chunk);
    }
    assert_eq!(events.next().err().and_then(|failure| failure.code()), Some(410));
    Ok(())
}

async fn a_watch_that_is_behind_is_not_heard(cluster: &Cluster, proxy: &Proxy, client: &Client) -> Result<()> {
    const BACKLOG: usize = 8;
    let mut nodes = Watched::start(client, NODES.everywhere(), Duration::from_secs(6), name_of);
    nodes.expect(&["listing", "put node-0", "listed"]).await?;
    let cut = proxy.inject(Fault::Cut, |call| call.touches("nodes"));
    testbed::until("the watch to be cut", async || Ok(cut.hits() > 0)).await?;
    let cut_at = tokio::time::Instant::now();
    for count in 0..BACKLOG {
        cluster.patch("/api/v1/nodes/node-0", json!({"metadata": {"labels": {"count": count.to_string()}}})).await?;
    }
    testbed::until("the events to be old", async || Ok(cut_at.elapsed() > Duration::from_secs(3))).await?;
    nodes.drain();
    proxy.inject(Fault::FirstEventOnly, |call| call.touches("nodes") && call.is_watch());
    cut.lift();
    for _ in 0..BACKLOG {
        assert_eq!(nodes.next().await?, "put node-0", "an old event is no sign of being current");
    }
    assert_eq!(nodes.next().await?, "heard");
    proxy.lift_all();
    Ok(())
}

async fn a_custom_resource_may_come_and_go(cluster: &Cluster, client: &Client) -> Result<()> {
    let mut watched = Watched::start(client, CUSTOM_NODES.everywhere(), STALE_AFTER, name_of);
    watched.expect(&["listing", "listed"]).await?;
    assert_eq!(watched.next().await?, "heard", "an absent definition does not make the view stale");
    cluster.install_crd(custom_node_crd()).await?;
    watched.expect(&["listing", "listed"]).await?;

    let unreadable = json!([{"key": "a", "effect": "NoSuchEffect"}]);
    let first = cluster.create(custom_node("first", json!([]))).await?;
    cluster.patch(&first.path(), json!({"spec": {"taints": unreadable}})).await?;
    cluster.create(custom_node("second", json!([]))).await?;
    watched.expect(&["put first", "delete first", "put second"]).await?;
    let listed = list::collect(client, &CUSTOM_NODES.everywhere().consistent(true)).await?;
    assert_eq!(listed.into_iter().map(name_of).collect::<Vec<_>>(), ["second"]);

    cluster.delete(&first.path()).await?;
    cluster.delete(&custom_node_crd().path()).await?;
    watched.expect(&["delete first", "delete second", "listing", "listed"]).await
}

async fn one_config_map_is_followed_alone(cluster: &Cluster, client: &Client) -> Result<()> {
    let text = |map: ConfigMap| map.data.unwrap_or_default().into_values().collect();
    cluster.create(objects::config_map(testbed::NAMESPACE, "fleetwarden", "first")).await?;
    let mut watched = Watched::start(client, Source::named(testbed::NAMESPACE, "fleetwarden"), STALE_AFTER, text);
    watched.expect(&["listing", "put first", "listed"]).await?;
    cluster.create(objects::config_map(testbed::NAMESPACE, "another", "other")).await?;
    let large = "x".repeat(900_000);
    let ours = cluster.apply(objects::config_map(testbed::NAMESPACE, "fleetwarden", &large)).await?;
    cluster.delete(&ours.path()).await?;
    watched.expect(&[&format!("put {large}"), &format!("delete {large}")]).await
}

async fn a_consistent_list_is_read_to_its_last_page(cluster: &Cluster, client: &Client) -> Result<()> {
    let count = list::PAGE_SIZE.parse::<usize>()? + 1;
    cluster.create_all((0..count).map(|index| objects::pod(NAMESPACE, &format!("pod-{index}"), "web", ""))).await?;
    let source = PODS.everywhere().consistent(true);
    assert_eq!(list::collect(client, &source).await?.len(), count);
    Ok(())
}
