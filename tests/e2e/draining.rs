//! Drains against Kubernetes' own disruption, workload and scheduling controllers.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use futures::TryStreamExt;
use http_body_util::BodyExt;
use kube::core::WatchEvent;
use serde_json::{Value, json};
use testbed::{Controller, Fault, Fleetwarden, Object, Pods, Proxy, eventually, objects, until};
use tokio::{net::TcpListener, task::JoinSet};

use crate::{
    BINARY,
    fleet::{AGENT, Fleet, draining_agent, node_names, quick_agent, quick_config},
};

struct Workload {
    name: &'static str,
    replicas: usize,
    /// The tighter of its PDB and the arbiter's `auto`.
    may_lose: usize,
    pdb: Option<usize>,
    build: fn(&str, &str, usize) -> Value,
}

const WORKLOADS: [Workload; 4] = [
    Workload { name: "web", replicas: 14, may_lose: 1, pdb: Some(1), build: objects::deployment },
    Workload { name: "api", replicas: 14, may_lose: 2, pdb: Some(5), build: objects::deployment },
    Workload { name: "cache", replicas: 7, may_lose: 2, pdb: None, build: objects::deployment },
    Workload { name: "db", replicas: 3, may_lose: 1, pdb: Some(2), build: objects::stateful_set },
];

#[tokio::test]
async fn five_sick_nodes_of_forty_drain_and_no_workload_ever_drops_below_its_limits() -> Result<()> {
    let fleet = Fleet::start(40).await?;
    let sick = node_names(0..5);
    let mut to_move = Vec::new();
    for Workload { name, replicas, pdb, build, .. } in WORKLOADS {
        let pods = fleet.place(build("default", name, replicas), &node_names(0..7), &node_names(7..20)).await?;
        to_move.extend(pods.into_iter().filter(|pod| sick.iter().any(|node| node == pod.node_name())));
        if let Some(max_unavailable) = pdb {
            fleet.protect(name, name, max_unavailable).await?;
        }
    }
    // Replacements that take a while are what make the limits bind.
    fleet.kubelet.set_start_delay(Duration::from_millis(400));
    let evict_after = json!({"evict": {"after": "2s"}});
    let config = quick_config([draining_agent().with(evict_after)]).with(
        json!({"failureDomains": [], "taint": {"disruptionThreshold": "20%"}, "evict": {"disruptionThreshold": "20%"}}),
    );
    let _controller = fleet.fleetwarden(&config).start().await?;

    let (pods, mut changes) = fleet.watch("/api/v1/namespaces/default/pods").await?;
    let mut by_uid: HashMap<_, _> = pods.into_iter().map(|pod| (pod.uid().to_owned(), pod)).collect();
    sick.iter().for_each(|node| fleet.kubelet.break_agent(node, AGENT));
    let watcher = async {
        while !is_drained_within_limits(&by_uid, &sick)? {
            match changes.try_next().await?.context("the watch ended")? {
                WatchEvent::Added(pod) | WatchEvent::Modified(pod) => by_uid.insert(pod.uid().into(), pod),
                WatchEvent::Deleted(pod) => by_uid.remove(pod.uid()),
                other => bail!("{other:?}"),
            };
        }
        Ok(())
    };
    tokio::time::timeout(testbed::PATIENCE, watcher).await.context("the drain did not finish")??;

    let mut evicted = fleet.evictions("")?;
    evicted.retain(|eviction| eviction.succeeded());
    for pod in &to_move {
        let sent = evicted.iter().filter(|each| each.body["deleteOptions"]["preconditions"]["uid"] == pod.uid());
        assert_eq!(sent.count(), 1, "evictions of {}", pod.name());
    }
    assert!(to_move.len() >= 20, "the scheduler put only {} pods on the sick nodes", to_move.len());
    Ok(())
}

/// Fails if a limit is broken; true once the sick nodes are empty and every workload is whole.
fn is_drained_within_limits(by_uid: &HashMap<String, Value>, sick: &[String]) -> Result<bool> {
    let mut whole = true;
    for Workload { name, replicas, may_lose, .. } in WORKLOADS {
        let available = by_uid.values().filter(|pod| pod["metadata"]["labels"]["app"] == name && pod.is_available());
        let available = available.count();
        ensure!(available + may_lose >= replicas, "{name} is down to {available} of {replicas}");
        whole &= available == replicas;
    }
    let mut leaving = BTreeMap::<_, usize>::new();
    for pod in by_uid.values().filter(|pod| pod.is_terminating()) {
        *leaving.entry(pod.node_name()).or_default() += 1;
    }
    ensure!(leaving.values().all(|count| *count <= 2), "too many pods leave one node at once: {leaving:?}");
    Ok(whole && by_uid.values().all(|pod| !sick.iter().any(|node| node == pod.node_name())))
}

/// The cases run at once, each on a node of its own, so each also shows that it blocks no other.
#[tokio::test]
async fn each_refusal_of_an_eviction_is_explained_and_holds_up_only_its_own_pod() -> Result<()> {
    let fleet = Fleet::start(9).await?;
    fleet.create(objects::daemon_set("kube-system", "gpu")).await?;
    fleet.await_ready_pods("kube-system", "gpu", 9).await?;
    let deleting =
        json!({"daemonSet": "kube-system/gpu", "evict": {"after": "0s", "method": "delete", "gracePeriod": "7s"}});
    let config = quick_config([draining_agent(), quick_agent("gpu").with(deleting)])
        .with(json!({"failureDomains": [], "arbiter": {"stuckAfter": "1s", "maxMigratingPerNode": 1}}));
    let proxy = Proxy::start(&fleet, &fleet.controller).await?;
    let controller = Fleetwarden::new(BINARY, &proxy.identity).config(&config.to_string()).start().await?;
    tokio::try_join!(
        a_spent_pdb_is_named_and_waited_for(&fleet, "node-0"),
        two_pdbs_are_reported_as_a_mistake(&fleet, &controller, "node-1"),
        a_webhook_that_denies_three_times_is_quoted_and_outlasted(&fleet, "node-2"),
        method_delete_passes_a_pdb(&fleet, "node-3"),
        a_pod_that_stays_terminating_frees_its_slot(&fleet, "node-4"),
        a_pod_that_tolerates_the_taint_stays(&fleet, "node-5"),
        a_namesake_on_a_healthy_node_is_spared(&fleet, &proxy, "node-6"),
    )?;
    let deleted = fleet.requests("delete", "pods")?;
    assert!(deleted.iter().all(|entry| entry.name.starts_with("trainer")), "a refusal became a delete: {deleted:#?}");
    assert!(fleet.evictions("tolerant")?.is_empty());
    Ok(())
}

/// A Deployment of one pod, which starts on `node`.
async fn single(fleet: &Fleet, app: &str, node: &str) -> Result<Value> {
    Ok(fleet.place(objects::deployment("default", app, 1), &[node], &["node-8"]).await?.remove(0))
}

async fn a_spent_pdb_is_named_and_waited_for(fleet: &Fleet, node: &str) -> Result<()> {
    let guarded = single(fleet, "guarded", node).await?;
    single(fleet, "neighbour", node).await?;
    let pdb = fleet.protect("keep-all", "guarded", 0).await?;
    fleet.kubelet.break_agent(node, AGENT);
    fleet.await_event(guarded.name(), &["DisruptionBudget", "keep-all"]).await?;
    until("only the guarded pod is left", async || Ok(fleet.pods_on("default", node).await?.len() == 1)).await?;
    assert!(fleet.evictions("guarded")?.len() <= 1, "calls that the PDB must refuse are skipped");
    fleet.patch(&pdb.path(), json!({"spec": {"maxUnavailable": 1}})).await?;
    fleet.await_drained(node).await
}

async fn two_pdbs_are_reported_as_a_mistake(fleet: &Fleet, controller: &Controller, node: &str) -> Result<()> {
    let pod = single(fleet, "twice", node).await?;
    fleet.protect("first", "twice", 1).await?;
    let second = fleet.protect("second", "twice", 1).await?;
    fleet.kubelet.break_agent(node, AGENT);
    fleet.await_event(pod.name(), &["OverlappingBudgets", "first", "second"]).await?;
    controller.await_metric("fleetwarden_blocked_pods", &[("reason", "OverlappingBudgets")], 1.0).await?;
    assert!(fleet.evictions("twice")?.len() <= 1);
    fleet.delete(&second.path()).await?;
    fleet.await_drained(node).await
}

async fn a_webhook_that_denies_three_times_is_quoted_and_outlasted(fleet: &Fleet, node: &str) -> Result<()> {
    let pod = single(fleet, "replica", node).await?;
    let _webhook = deny_evictions(fleet, pod.name(), 3, "the replica is still syncing").await?;
    fleet.kubelet.break_agent(node, AGENT);
    fleet.await_event(pod.name(), &["WebhookDenied", "the replica is still syncing"]).await?;
    fleet.await_drained(node).await?;
    eventually("three refusals and one success", async || {
        let codes: Vec<_> = fleet.evictions(pod.name())?.iter().map(|eviction| eviction.code).collect();
        ensure!(codes == [429, 429, 429, 201], "{codes:?}");
        Ok(())
    })
    .await
}

/// Registers somebody else's webhook, which denies the first `times` real evictions of one pod.
async fn deny_evictions(fleet: &Fleet, pod: &str, times: usize, message: &'static str) -> Result<JoinSet<()>> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("https://{}/", listener.local_addr()?);
    let seen = Arc::new(AtomicUsize::new(0));
    let review = move |request: http::Request<hyper::body::Incoming>| {
        let seen = seen.clone();
        async move {
            let review: Value = serde_json::from_slice(&request.collect().await?.to_bytes())?;
            let allowed = review["request"]["dryRun"] != true && seen.fetch_add(1, SeqCst) >= times;
            let response = json!({"uid": review["request"]["uid"], "allowed": allowed, "status": {"code": 429, "message": message}});
            let answer = review.with(json!({"request": null, "response": response}));
            Ok(http::Response::builder().header("content-type", "application/json").body(answer.to_string().into())?)
        }
    };
    let mut server = JoinSet::new();
    server.spawn(fleet.certificate.serve(listener, review)?);
    let registration =
        objects::object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "", "database");
    let webhook = json!({
        "name": "database.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "NoneOnDryRun",
        "clientConfig": {"url": url, "caBundle": fleet.certificate.ca_bundle()},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/eviction"]}],
        "matchConditions": [{"name": "one-pod", "expression": format!("request.name == '{pod}'")}],
    });
    fleet.create(registration.with(json!({"webhooks": [webhook]}))).await?;
    let probe = format!("/api/v1/namespaces/default/pods/{pod}/eviction?dryRun=All");
    until("the webhook is consulted", async || {
        let reply = fleet.post(&probe, objects::object("policy/v1", "Eviction", "default", pod)).await;
        Ok(reply.is_err_and(|error| error.to_string().contains(message)))
    })
    .await?;
    Ok(server)
}

async fn method_delete_passes_a_pdb(fleet: &Fleet, node: &str) -> Result<()> {
    let pod = single(fleet, "trainer", node).await?;
    fleet.protect("trainer", "trainer", 0).await?;
    fleet.kubelet.keep_terminating(Pods::App("trainer".into()));
    fleet.kubelet.break_agent(node, "gpu");
    let delete = eventually("the delete", async || fleet.requests("delete", "pods")?.pop().context("none")).await?;
    assert_eq!(delete.body["preconditions"]["uid"], pod.uid());
    let pod = fleet.get(&format!("/api/v1/namespaces/default/pods/{}", pod.name())).await?;
    assert!(pod.has_condition("DisruptionTarget") && pod.has_condition("Ready"), "{pod:#}");
    assert_eq!(pod["metadata"]["deletionGracePeriodSeconds"], 7);
    assert!(fleet.evictions("trainer")?.is_empty());
    Ok(())
}

async fn a_pod_that_stays_terminating_frees_its_slot(fleet: &Fleet, node: &str) -> Result<()> {
    let short_grace = json!({"spec": {"terminationGracePeriodSeconds": 1}});
    let pods =
        fleet.place(objects::deployment("default", "stuck", 2).with_pod(short_grace), &[node], &["node-8"]).await?;
    fleet.kubelet.keep_terminating(Pods::App("stuck".into()));
    fleet.kubelet.break_agent(node, AGENT);
    for pod in &pods {
        fleet.await_event(pod.name(), &["Stuck"]).await?;
    }
    let evictions = fleet.evictions("stuck")?;
    assert_eq!(evictions.len(), 2, "{evictions:#?}");
    assert!(evictions[1].at.duration_since(evictions[0].at).as_secs() >= 1, "the first pod held the node's one slot");
    Ok(())
}

async fn a_namesake_on_a_healthy_node_is_spared(fleet: &Fleet, proxy: &Proxy, node: &str) -> Result<()> {
    fleet.place(objects::stateful_set("default", "db", 1), &[node], &["node-8"]).await?;
    let eviction = proxy.inject(Fault::Withhold, |call| call.touches("db-0") && call.touches("eviction"));
    fleet.kubelet.break_agent(node, AGENT);
    until("the eviction is on its way", async || Ok(eviction.hits() > 0)).await?;
    let path = "/api/v1/namespaces/default/pods/db-0";
    fleet.delete(&format!("{path}?gracePeriodSeconds=0")).await?;
    until("a new db-0 is on the spare node", async || Ok(fleet.get(path).await?.node_name() == "node-8")).await?;
    let namesake = fleet.get(path).await?;
    eviction.lift();
    let late = eventually("the eviction to arrive", async || fleet.evictions("db-0")?.pop().context("none")).await?;
    assert_eq!(late.code, 409);
    assert_eq!(fleet.await_ready_pods("default", "db", 1).await?[0].uid(), namesake.uid());
    Ok(())
}

async fn a_pod_that_tolerates_the_taint_stays(fleet: &Fleet, node: &str) -> Result<()> {
    let tolerant = json!({"spec": {"tolerations": [{"operator": "Exists"}]}});
    let pod =
        fleet.place(objects::deployment("default", "tolerant", 1).with_pod(tolerant), &[node], &["node-8"]).await?;
    fleet.kubelet.break_agent(node, AGENT);
    let operator = Fleetwarden::new(BINARY, &fleet.admin);
    eventually("explain to say why the pod stays", async || {
        let text = operator.cli(&["explain", node]).await?.success()?;
        ensure!(text.lines().any(|line| line.contains(pod[0].name()) && line.contains("olerates")), "{text}");
        Ok(())
    })
    .await
}
