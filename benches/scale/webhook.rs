//! What the webhook adds to a request about a pod that has no budget.
//!
//! Namespaces without a budget never reach it, so they are the baseline. The pod under test has a
//! neighbour with a budget. Both are timed through the API server, in turns.

use std::time::Instant;

use anyhow::{Result, ensure};
use http::Method;
use testbed::{Cluster, Controller, objects};

use crate::{fleet, report};

pub async fn measure(cluster: &Cluster, controller: &Controller, requests: usize) -> Result<()> {
    let pods = [1, fleet::WORKLOADS_PER_TEAM + 1].map(fleet::first_pod);
    let reviews = async || anyhow::Ok(controller.metrics().await?.sum("fleetwarden_webhook_reviews_total", &[]));
    for (what, method, subresource) in [("an eviction", Method::POST, "/eviction"), ("a delete", Method::DELETE, "")] {
        let reviews_before = reviews().await?;
        let mut millis = [Vec::new(), Vec::new()];
        for _ in 0..requests {
            for ((namespace, name), millis) in pods.iter().zip(&mut millis) {
                let path = format!("/api/v1/namespaces/{namespace}/pods/{name}{subresource}?dryRun=All");
                let body = (method == Method::POST).then(|| objects::object("policy/v1", "Eviction", namespace, name));
                let began = Instant::now();
                let reply = cluster.request(method.clone(), &path, body.as_ref()).await?;
                millis.push(began.elapsed().as_secs_f64() * 1000.0);
                ensure!(reply.code < 300, "{path}: {reply:?}");
            }
        }
        ensure!(reviews().await? - reviews_before >= requests as f64, "the webhook was not consulted");
        let [reviewed, baseline] = &millis;
        let added = |share| report::quantile(reviewed, share) - report::quantile(baseline, share);
        let (median, tail, base) = (added(0.5), added(0.99), report::quantile(baseline, 0.99));
        let measured = format!("{median:.2} ms at the median, {tail:.2} ms to a 99th percentile of {base:.2} ms");
        report::target(&format!("the webhook adds to {what}"), measured, "2 ms", tail < 2.0);
    }
    let metrics = controller.metrics().await?;
    let part = |part, labels: &[_]| metrics.sum(&format!("fleetwarden_webhook_duration_seconds_{part}"), labels);
    let (mean, quick) =
        (part("sum", &[]) / part("count", &[]), part("bucket", &[("le", "0.0005")]) / part("count", &[]));
    report::figure("inside the webhook", format!("mean {:.2} ms, {:.1}% under 0.5 ms", mean * 1000.0, quick * 100.0));
    Ok(())
}
