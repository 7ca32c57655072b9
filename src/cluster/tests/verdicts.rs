use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use futures::{StreamExt, TryStreamExt, stream};

use super::*;
use crate::{
    cluster::{
        DISRUPTION_BUDGETS, PODS, api,
        execute::{classify, eviction},
        list,
    },
    eviction::eviction_api::verdict,
    model::{Fleet, PodWait, Reason, RequestError},
    pass::Outcome,
};

const COMBINATIONS: u64 = 500;

/// One pod and up to three budgets, alone in a namespace. No controller runs, so each status stays as set.
async fn create_combination(cluster: &Cluster, seed: u64) -> Result<Value> {
    let rng = &mut Rng::with_seed(seed);
    let namespace = format!("seed-{seed}");
    cluster.create(objects::namespace(&namespace)).await?;
    let pod = objects::pod(&namespace, "web-0", "web", "node-0");
    let pod = if rng.u8(..8) == 0 { pod.with(json!({"metadata": {"labels": null}})) } else { pod };
    let phase = pick(rng, &[&["Running"; 14][..], &["Unknown", "Unknown", "Pending", "Succeeded", "Failed"]].concat());
    let readiness = pick(rng, &[running("True"), running("True"), running("False"), running("Unknown"), json!({})]);
    let pod = create_with_status(cluster, pod, readiness.with(json!({"phase": phase}))).await?;
    if rng.u8(..16) == 0 && phase == "Running" {
        cluster.delete(&pod.path()).await?;
    }
    for index in 0..pick(rng, &[0, 1, 1, 1, 1, 1, 1, 2, 2, 3]) {
        let budget = objects::object("policy/v1", "PodDisruptionBudget", &namespace, &format!("budget-{index}"));
        create_with_status(cluster, budget.with(json!({"spec": budget_spec(rng)})), budget_status(rng)).await?;
    }
    Ok(pod)
}

fn budget_spec(rng: &mut Rng) -> Value {
    let expression = |operator, values: &[&str]| json!({"matchExpressions": [{"key": "app", "operator": operator, "values": values}]});
    let selectors = [
        json!(null),
        json!({}),
        json!({}),
        json!({"matchLabels": {"app": "web"}}),
        json!({"matchLabels": {"app": "web"}}),
        json!({"matchLabels": {"app": "web", "tier": "front"}}),
        expression("In", &["db", "web"]),
        expression("NotIn", &["db"]),
        expression("Exists", &[]),
        expression("DoesNotExist", &[]),
    ];
    json!({
        "selector": pick(rng, &selectors),
        "unhealthyPodEvictionPolicy": pick(rng, &[None, None, Some("IfHealthyBudget"), Some("AlwaysAllow")]),
    })
}

fn budget_status(rng: &mut Rng) -> Value {
    let unconfirmed = pick(rng, &[&[0; 90][..], &[1; 7], &[2000, 2001, 2001]].concat());
    let disrupted: BTreeMap<_, _> = (0..unconfirmed).map(|it| (format!("web-{it}"), "2024-01-02T03:04:05Z")).collect();
    json!({
        "observedGeneration": pick(rng, &[0, 1, 1, 1, 1, 2]),
        "disruptionsAllowed": pick(rng, &[0, 0, 1, 2]),
        "currentHealthy": rng.u8(..3),
        "desiredHealthy": rng.u8(..3),
        "expectedPods": rng.u8(..4),
        "disruptedPods": disrupted,
    })
}

async fn servers_verdict(client: &Client, pod: &Value) -> Result<Option<Reason>> {
    let url = format!("{}/eviction?dryRun=All", pod.path());
    let answer =
        api::write(client, http::Method::POST, &url, api::JSON, &eviction(&remove_pod(pod, Method::Evict))).await;
    match answer.map_err(classify) {
        Ok(()) => Ok(None),
        Err(Outcome::Refused { refusal, .. }) => Ok(Some(refusal.reason)),
        Err(other) => anyhow::bail!("{}: {other:?}", pod.path()),
    }
}

#[tokio::test]
async fn our_model_of_the_eviction_api_agrees_with_the_servers_dry_run() -> Result<()> {
    let cluster = Cluster::options().without_chart().without_audit().start().await?;
    let client = client_of(&cluster.admin).await?;
    let created = stream::iter(0..COMBINATIONS).map(|seed| create_combination(&cluster, seed));
    let pods: Vec<_> = created.buffered(16).try_collect().await?;
    let mut objects = list::collect(&client, &PODS.everywhere().consistent(true)).await?;
    objects.extend(list::collect(&client, &DISRUPTION_BUDGETS.everywhere().consistent(true)).await?);
    let fleet = Fleet::from_iter(objects);

    let asked = stream::iter(&pods).map(|pod| servers_verdict(&client, pod));
    let verdicts: Vec<_> = asked.buffered(16).try_collect().await?;
    for (pod, servers) in pods.iter().zip(&verdicts) {
        let pod = fleet.pod(&name_of(pod)).context("a pod is missing")?;
        let ours = verdict(pod, &fleet, |_| 0).err().map(|refusal| refusal.reason);
        assert_eq!(ours, *servers, "{}", pod.name);
    }
    let refusals = [
        PodWait::DisruptionBudget.into(),
        PodWait::BudgetNotObserved.into(),
        PodWait::OverlappingBudgets.into(),
        RequestError::Forbidden.into(),
    ];
    let every_verdict = BTreeSet::from_iter(refusals.map(Some).into_iter().chain([None]));
    assert_eq!(BTreeSet::from_iter(verdicts), every_verdict, "the seeds reach every verdict");
    Ok(())
}
