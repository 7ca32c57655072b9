use std::time::Duration;

use http_body_util::BodyExt;
use testbed::{Fault, Proxy};
use tokio::net::TcpListener;

use super::*;
use crate::{
    cluster::{CUSTOM_NODES, execute},
    model::{Fleet, Owner, PodWait, Reason, RequestError, Taint, TaintEffect, TaintTarget, Time, WriteError},
    pass::{Outcome, PodSearch, ReadScale, Recheck, Reply, Request, SetTaints},
};

struct Edge {
    cluster: Cluster,
    proxy: Proxy,
    client: Client,
}

impl Edge {
    async fn write(&self, request: Request) -> Outcome {
        match execute(&self.client, request).await {
            Reply::RemovePod(_, outcome) | Reply::SetTaints(_, outcome) => outcome,
            other => panic!("{other:?}"),
        }
    }

    async fn evict(&self, pod: &Value) -> Outcome {
        self.write(Request::RemovePod(remove_pod(pod, Method::Evict))).await
    }

    /// Serves and registers a webhook, and returns its registration.
    async fn webhook(&self, kind: &str, rule: Value, respond: fn(&Value) -> Result<Value>) -> Result<Value> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("https://{}", listener.local_addr()?);
        tokio::spawn(self.cluster.certificate.serve(listener, move |request| async move {
            let review: Value = serde_json::from_slice(&request.into_body().collect().await?.to_bytes())?;
            let response = respond(&review)?.with(json!({"uid": review["request"]["uid"]}));
            let review = review.with(json!({"request": null, "response": response}));
            Ok(http::Response::builder().header("content-type", "application/json").body(review.to_string().into())?)
        })?);
        let webhooks = json!({"webhooks": [{
            "name": "policy.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"url": url, "caBundle": self.cluster.certificate.ca_bundle()},
            "rules": [rule.with(json!({"apiGroups": [""], "apiVersions": ["v1"]}))],
        }]});
        self.cluster.create(objects::object("admissionregistration.k8s.io/v1", kind, "", "policy").with(webhooks)).await
    }

    async fn ready_pod(&self, name: &str) -> Result<Value> {
        create_with_status(&self.cluster, objects::pod(NAMESPACE, name, name, "node-0"), running("True")).await
    }

    async fn is_terminating(&self, pod: &Value) -> Result<bool> {
        Ok(self.cluster.get(&pod.path()).await?.is_terminating())
    }
}

fn our_taint() -> Taint {
    let taint = Taint::new("fleetwarden.io/cni", Taint::OUR_VALUE, TaintEffect::NoSchedule);
    Taint { time_added: Some(Time::from_secs(60)), ..taint }
}

#[track_caller]
fn assert_refused(outcome: Outcome, reason: Reason, words: &str, seconds: Option<u64>) {
    let Outcome::Refused { refusal, retry_after } = outcome else { panic!("{outcome:?} is not {reason}") };
    assert_eq!((refusal.reason, retry_after), (reason, seconds.map(Duration::from_secs)), "{refusal}");
    assert!(refusal.to_string().contains(words), "{refusal}");
}

#[tokio::test]
async fn each_answer_of_the_server_has_its_own_outcome() -> Result<()> {
    let cluster = Cluster::start().await?;
    let proxy = Proxy::start(&cluster, &cluster.controller).await?;
    let edge = Edge { client: client_of(&proxy.identity).await?, cluster, proxy };
    only_the_pod_that_was_meant_is_removed(&edge).await?;
    each_budget_refusal_has_its_own_reason(&edge).await?;
    each_webhook_refusal_has_its_own_reason(&edge).await?;
    faults_are_not_retried(&edge).await?;
    taints_are_written_only_over_the_version_seen(&edge).await?;
    a_taint_that_a_policy_alters_is_not_taken_for_stored(&edge).await?;
    a_recheck_reports_what_exists(&edge).await?;
    any_owner_is_sized_through_its_scale(&edge).await?;
    missing_rights_are_named(&edge).await
}

async fn only_the_pod_that_was_meant_is_removed(edge: &Edge) -> Result<()> {
    for (method, grace_seconds, granted) in [(Method::Evict, None, 30), (Method::Delete, Some(7), 7)] {
        let pod = edge.ready_pod(&method.to_string()).await?;
        let meant = RemovePod { grace_seconds, ..remove_pod(&pod, method) };
        let namesake = RemovePod { uid: "another".into(), ..meant.clone() };
        assert_eq!(edge.write(Request::RemovePod(namesake)).await, Outcome::Conflict);
        assert_eq!(edge.cluster.get(&pod.path()).await?, pod, "{method} touched a namesake");

        assert_eq!(edge.write(Request::RemovePod(meant.clone())).await, Outcome::Done);
        let after = edge.cluster.get(&pod.path()).await?;
        assert_eq!(after["metadata"]["deletionGracePeriodSeconds"], granted);
        assert!(after.has_condition("DisruptionTarget") && after.has_condition("Ready"), "{after}");

        let at_once = RemovePod { grace_seconds: Some(0), ..meant.clone() };
        assert_eq!(edge.write(Request::RemovePod(at_once)).await, Outcome::Done);
        assert_eq!(edge.write(Request::RemovePod(meant)).await, Outcome::Gone);
    }
    Ok(())
}

async fn each_budget_refusal_has_its_own_reason(edge: &Edge) -> Result<()> {
    let pod = edge.ready_pod("guarded").await?;
    let budget = edge.cluster.create(objects::pdb(NAMESPACE, "first-budget", "guarded", 0)).await?;
    assert_refused(edge.evict(&pod).await, PodWait::BudgetNotObserved.into(), "first-budget", Some(10));
    let counted = json!({"status": {"observedGeneration": 1, "currentHealthy": 1, "desiredHealthy": 1}});
    edge.cluster.patch(&format!("{}/status", budget.path()), counted).await?;
    assert_refused(edge.evict(&pod).await, PodWait::DisruptionBudget.into(), "first-budget", None);
    edge.cluster.create(objects::pdb(NAMESPACE, "second-budget", "guarded", 1)).await?;
    assert_refused(edge.evict(&pod).await, PodWait::OverlappingBudgets.into(), "more than one", None);
    assert!(!edge.is_terminating(&pod).await?);
    Ok(())
}

/// The webhook answers as the pod's name says.
async fn each_webhook_refusal_has_its_own_reason(edge: &Edge) -> Result<()> {
    let rule = json!({"operations": ["CREATE"], "resources": ["pods/eviction"]});
    let registration = edge.webhook("ValidatingWebhookConfiguration", rule, |review| {
        let (code, message) = match review.text("/request/name") {
            "ours" => (429, "PodUnavailableBudget web allows no disruption"),
            "theirs" => (429, "not during the freeze"),
            "misleading" => (404, "no approval found"),
            _ => anyhow::bail!("the webhook is down"),
        };
        Ok(json!({"allowed": false, "status": {"code": code, "message": message}}))
    });
    let registration = registration.await?;
    let absent = objects::pod(NAMESPACE, "theirs", "", "");
    testbed::until("the webhook", async || Ok(edge.evict(&absent).await != Outcome::Gone)).await?;
    let cases = [
        ("ours", PodWait::UnavailableBudget.into(), "PodUnavailableBudget web"),
        ("theirs", RequestError::WebhookDenied.into(), "not during the freeze"),
        ("misleading", RequestError::WebhookDenied.into(), "no approval found"),
        ("down", RequestError::ApiError.into(), "failed calling webhook"),
    ];
    for (name, reason, words) in cases {
        assert_refused(edge.evict(&edge.ready_pod(name).await?).await, reason, words, None);
    }
    edge.cluster.delete(&registration.path()).await?;
    let absent = objects::pod(NAMESPACE, "absent", "", "");
    testbed::until("the webhook to go", async || Ok(edge.evict(&absent).await == Outcome::Gone)).await
}

async fn faults_are_not_retried(edge: &Edge) -> Result<()> {
    let pod = edge.ready_pod("unlucky").await?;
    edge.proxy.inject_times(1, Fault::Throttle, |_| true);
    assert_refused(edge.evict(&pod).await, RequestError::Throttled.into(), "Too many requests", Some(1));
    for fault in [Fault::Status(500), Fault::Status(503), Fault::Status(504), Fault::LostReply] {
        assert!(!edge.is_terminating(&pod).await?);
        edge.proxy.inject_times(1, fault, |_| true);
        assert!(matches!(edge.evict(&pod).await, Outcome::Unknown(_)), "{fault:?}");
    }
    assert!(edge.is_terminating(&pod).await?, "the lost reply followed a write");
    Ok(())
}

async fn taints_are_written_only_over_the_version_seen(edge: &Edge) -> Result<()> {
    let ours = our_taint();
    let foreign = json!({"key": "a", "effect": "NoSchedule", "qosLevel": "shared_cores", "future": {"field": 1}});
    edge.cluster.install_crd(custom_node_crd()).await?;
    let node = edge.cluster.create(objects::node("node-0", "zone-0")).await?;
    let custom = edge.cluster.create(custom_node("node-0", json!([foreign]))).await?;
    let Some(Object::CustomNodeResource(seen)) = CUSTOM_NODES.everywhere().get(&edge.client, "node-0").await? else {
        anyhow::bail!("no CustomNodeResource");
    };
    let cases = [
        (TaintTarget::Node, node, vec![ours.clone()], json!([ours])),
        (TaintTarget::CustomNodeResource, custom, [seen.taints, vec![ours.clone()]].concat(), json!([foreign, ours])),
    ];
    for (target, object, taints, expected) in cases {
        let set = async |seen: &Value, taints| {
            let version = seen.text("/metadata/resourceVersion").into();
            edge.write(Request::SetTaints(SetTaints { target, node: "node-0".into(), version, taints })).await
        };
        assert_eq!(set(&object, taints).await, Outcome::Done);
        assert_eq!(set(&object, Vec::new()).await, Outcome::Conflict);
        let tainted = edge.cluster.get(&object.path()).await?;
        assert_eq!(tainted["spec"]["taints"], expected);
        assert_eq!(set(&tainted, Vec::new()).await, Outcome::Done);
        assert!(edge.cluster.get(&object.path()).await?.items("/spec/taints").is_empty());
    }
    Ok(())
}

async fn a_taint_that_a_policy_alters_is_not_taken_for_stored(edge: &Edge) -> Result<()> {
    // [{"op":"remove","path":"/spec/taints/0/timeAdded"}]
    const PATCH: &str = "W3sib3AiOiJyZW1vdmUiLCJwYXRoIjoiL3NwZWMvdGFpbnRzLzAvdGltZUFkZGVkIn1d";
    let rule = json!({"operations": ["UPDATE"], "resources": ["nodes"]});
    let mutate = |_: &Value| Ok(json!({"allowed": true, "patchType": "JSONPatch", "patch": PATCH}));
    edge.webhook("MutatingWebhookConfiguration", rule, mutate).await?;
    let outcome = testbed::eventually("the webhook", async || {
        let version = edge.cluster.node("node-0").await?.text("/metadata/resourceVersion").into();
        let write = SetTaints { target: TaintTarget::Node, node: "node-0".into(), version, taints: vec![our_taint()] };
        Some(edge.write(Request::SetTaints(write)).await).filter(|it| *it != Outcome::Done).context("it was stored")
    });
    assert_refused(outcome.await?, WriteError::WriteNotStored.into(), "changed taint fleetwarden.io/cni", None);
    Ok(())
}

async fn a_recheck_reports_what_exists(edge: &Edge) -> Result<()> {
    let agent = edge.cluster.create(objects::daemon_set("kube-system", "cni")).await?;
    let placed = [("cni-known", "node-0"), ("cni-new", "node-0"), ("cni-elsewhere", "node-1")];
    edge.cluster.create_all(placed.map(|(name, node)| objects::pod("kube-system", name, "cni", node))).await?;
    let recheck = Recheck {
        id: 1,
        node: Some("node-0".into()),
        custom_node: Some("node-0".into()),
        daemon_sets: vec![name_of(&agent), ObjectName::new("kube-system", "gone")],
        pods: ["cni-known", "gone"].map(|name| ObjectName::new("kube-system", name)).into(),
        jobs: Vec::new(),
        batch_jobs: Vec::new(),
        drivers: Vec::new(),
        searches: vec![PodSearch { namespace: "kube-system".into(), consistent: true }],
    };
    let Reply::Recheck(_, Ok(objects)) = execute(&edge.client, Request::Recheck(recheck.clone())).await else {
        anyhow::bail!("the recheck failed");
    };
    assert_eq!(pods(&objects).map(|pod| &*pod.name.name).collect::<Vec<_>>(), ["cni-new", "cni-known"]);
    let fleet = Fleet::from_iter(objects);
    assert!(fleet.node("node-0").is_some() && fleet.custom_node("node-0").is_some());
    assert_eq!(fleet.daemon_sets().count(), 1);

    edge.proxy.inject_times(1, Fault::Status(500), |call| call.touches("cni-known"));
    let reply = execute(&edge.client, Request::Recheck(recheck)).await;
    assert!(matches!(reply, Reply::Recheck(_, Err(_))), "a pod that could not be read is not missing: {reply:?}");
    Ok(())
}

async fn any_owner_is_sized_through_its_scale(edge: &Edge) -> Result<()> {
    let scale = json!({"scale": {"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size"}});
    edge.cluster.install_crd(objects::loose_crd("example.com", "Herd", "Namespaced", scale)).await?;
    let herd = objects::object("example.com/v1alpha1", "Herd", NAMESPACE, "cows").with(json!({"spec": {"size": 7}}));
    let herd = edge.cluster.create(herd).await?;
    let size = async |api_version: &str, kind: &str, name: &str, uid: &str| {
        let owner = Owner { api_version: api_version.into(), kind: kind.into(), name: name.into(), uid: uid.into() };
        match execute(&edge.client, Request::ReadScale(ReadScale { namespace: NAMESPACE.into(), owner })).await {
            Reply::ReadScale(_, size) => size,
            other => panic!("{other:?}"),
        }
    };
    let (group, uid) = ("example.com/v1alpha1", herd.uid());
    testbed::until("discovery", async || Ok(size(group, "Herd", "cows", uid).await == Ok(Some(7)))).await?;
    assert_eq!(size("batch/v1", "CronJob", "nightly", uid).await, Ok(None));
    assert_eq!(size(group, "Herd", "cows", "another").await, Err(Outcome::Gone));
    assert_eq!(size(group, "Herd", "sheep", uid).await, Err(Outcome::Gone));
    assert_eq!(size(group, "Herd", "cows/status", uid).await, Err(Outcome::Gone));
    assert_eq!(size(group, "Flock", "cows", uid).await, Err(Outcome::Gone));
    assert_eq!(size("example.org/v1", "Herd", "cows", uid).await, Err(Outcome::Gone));
    Ok(())
}

async fn missing_rights_are_named(edge: &Edge) -> Result<()> {
    edge.cluster.delete("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/fleetwarden").await?;
    let absent = objects::pod(NAMESPACE, "absent", "", "");
    testbed::until("the rights to go", async || Ok(edge.evict(&absent).await != Outcome::Gone)).await?;
    assert_refused(edge.evict(&absent).await, RequestError::Forbidden.into(), "pods/eviction", None);
    Ok(())
}
