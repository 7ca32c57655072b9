//! What the webhook adds to a request about a pod that has no budget.
//!
//! Namespaces without a budget never reach it, so they are the baseline. The pod under test has a
//! neighbour with a budget. The floors are webhooks that admit everything at once. All are timed
//! through the API server, in turns.

use std::time::Instant;

use anyhow::{Result, ensure};
use http::Method;
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::{Value, json};
use testbed::{Cluster, Controller, Object, objects};
use tokio::net::TcpListener;

use crate::{fleet, report};

const REGISTRATIONS: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";

struct Floor {
    what: &'static str,
    /// One without budgets. A fleet too small to have it goes without this floor.
    team: usize,
    has_our_conditions: bool,
}

const FLOORS: [Floor; 2] = [
    Floor { what: "a bare call", team: 3, has_our_conditions: false },
    Floor { what: "a call with our conditions", team: 5, has_our_conditions: true },
];

fn pod_of(team: usize) -> (String, String) {
    fleet::first_pod(team * fleet::WORKLOADS_PER_TEAM + 1)
}

pub async fn measure(cluster: &Cluster, controller: &Controller, nodes: usize) -> Result<()> {
    let floors: Vec<_> = FLOORS.iter().filter(|floor| floor.team < nodes / fleet::WORKLOADS_PER_TEAM).collect();
    let registration = register(cluster, &floors).await?;
    let pods: Vec<_> = [0, 1].into_iter().chain(floors.iter().map(|floor| floor.team)).map(pod_of).collect();
    let reviews = async || anyhow::Ok(controller.metrics().await?.sum("fleetwarden_webhook_reviews_total", &[]));
    for (what, method, subresource) in [("an eviction", Method::POST, "/eviction"), ("a delete", Method::DELETE, "")] {
        let reviews_before = reviews().await?;
        let millis = time_in_turns(cluster, &pods, method, subresource, nodes).await?;
        ensure!(reviews().await? - reviews_before >= nodes as f64, "the webhook was not consulted");
        let (ours, baseline) = (&millis[0], &millis[1]);
        let added = |millis, share| report::quantile(millis, share) - report::quantile(baseline, share);
        report::figure(&format!("{what} with no webhook"), percentiles(|share| report::quantile(baseline, share)));
        for (floor, millis) in floors.iter().zip(&millis[2..]) {
            report::figure(&format!("{} adds to {what}", floor.what), percentiles(|share| added(millis, share)));
        }
        report::figure(&format!("the webhook adds to {what}"), percentiles(|share| added(ours, share)));
        for (floor, millis) in floors.iter().zip(&millis[2..]) {
            let more = added(ours, 0.5) - added(millis, 0.5);
            let what = format!("the webhook's median for {what}, beside {}", floor.what);
            report::target(&what, format!("{more:+.2} ms"), "0.5 ms", more <= 0.5);
        }
    }
    cluster.delete(&registration.path()).await?;
    let metrics = controller.metrics().await?;
    let part = |part, labels: &[_]| metrics.sum(&format!("fleetwarden_webhook_duration_seconds_{part}"), labels);
    let (mean, quick) =
        (part("sum", &[]) / part("count", &[]), part("bucket", &[("le", "0.0005")]) / part("count", &[]));
    report::figure("inside the webhook", format!("mean {:.2} ms, {:.1}% under 0.5 ms", mean * 1000.0, quick * 100.0));
    Ok(())
}

fn percentiles(millis: impl Fn(f64) -> f64) -> String {
    [50, 90, 99].map(|percent| format!("{:.2} ms at {percent}%", millis(f64::from(percent) / 100.0))).join(", ")
}

/// The milliseconds of each request, for each pod.
async fn time_in_turns(
    cluster: &Cluster,
    pods: &[(String, String)],
    method: Method,
    subresource: &str,
    rounds: usize,
) -> Result<Vec<Vec<f64>>> {
    let (mut millis, mut random) = (vec![Vec::new(); pods.len()], fastrand::Rng::with_seed(1));
    for _ in 0..rounds {
        // So that no pod always inherits the same neighbour's leftover work.
        let mut turns: Vec<_> = pods.iter().zip(&mut millis).collect();
        random.shuffle(&mut turns);
        for ((namespace, name), millis) in turns {
            let path = format!("/api/v1/namespaces/{namespace}/pods/{name}{subresource}?dryRun=All");
            let body = (method == Method::POST).then(|| objects::object("policy/v1", "Eviction", namespace, name));
            let began = Instant::now();
            let reply = cluster.request(method.clone(), &path, body.as_ref()).await?;
            millis.push(began.elapsed().as_secs_f64() * 1000.0);
            ensure!(reply.code < 300, "{path}: {reply:?}");
        }
    }
    Ok(millis)
}

/// Each floor is our own registration, turned to its team and to a server that reads only the UID.
async fn register(cluster: &Cluster, floors: &[&Floor]) -> Result<Value> {
    #[derive(Deserialize)]
    struct Review {
        request: Request,
    }
    #[derive(Deserialize)]
    struct Request {
        uid: String,
    }

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("https://{}", listener.local_addr()?);
    tokio::spawn(cluster.certificate.serve(listener, async |request| {
        let Review { request } = serde_json::from_slice(&request.into_body().collect().await?.to_bytes())?;
        let response = json!({"uid": request.uid, "allowed": true});
        let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
        Ok(http::Response::builder().header("content-type", "application/json").body(review.to_string().into())?)
    })?);
    let ours = cluster.get(&format!("{REGISTRATIONS}/fleetwarden")).await?["webhooks"][0].take();
    let webhook = |floor: &&Floor| {
        let (mut webhook, (namespace, _)) = (ours.clone(), pod_of(floor.team));
        webhook["name"] = format!("{namespace}.example.com").into();
        webhook["clientConfig"] = json!({"url": url, "caBundle": cluster.certificate.ca_bundle()});
        webhook["namespaceSelector"] = json!({"matchLabels": {"kubernetes.io/metadata.name": namespace}});
        webhook["failurePolicy"] = "Fail".into();
        if !floor.has_our_conditions {
            webhook["matchConditions"].take();
        }
        webhook
    };
    let webhooks: Value = floors.iter().map(webhook).collect();
    let empty = objects::object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "", "floors");
    cluster.create(empty.with(json!({"webhooks": webhooks}))).await
}
