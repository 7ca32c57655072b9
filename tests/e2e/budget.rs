//! PodUnavailableBudgets, with two replicas behind one address as a Service would have them.

mod env;

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use http::Method;
use serde_json::{Value, json};
use testbed::{Cluster, Fault, Fleetwarden, Object, Pods, Proxy, eventually, objects, throughout, until};

use self::env::{BudgetEnv, REGISTRATION, budget, is_denial, pod_path};
use crate::{
    BINARY,
    fleet::{Fleet, draining_agent, quick_config},
};

#[tokio::test]
async fn sixty_racing_disruptions_admit_exactly_five_twenty_times_running() -> Result<()> {
    let cluster = Cluster::options().with_controllers("deployment,replicaset").without_audit().start().await?;
    let env = BudgetEnv::start(Fleet::on(cluster, 1).await?, "Ignore").await?;
    env.protect("race", 60, 5).await?;
    for round in 0..20 {
        let pods = env.await_ready_pods("race", "race", 60).await?;
        env.await_allowed("race", 5).await?;
        // Nothing that is disrupted comes back during the race.
        env.kubelet.set_start_delay(Duration::from_hours(1));
        let disrupt = async |(index, pod): (usize, &Value)| match (index + round) % 3 {
            0 => env.evict("race", pod.name()).await,
            1 => env.request(Method::DELETE, &pod_path(pod), None).await,
            _ => env.change_image(pod).await,
        };
        let replies = try_join_all(pods.iter().enumerate().map(disrupt)).await?;
        let (admitted, refused): (Vec<_>, Vec<_>) = pods.iter().zip(&replies).partition(|(_, reply)| reply.code < 300);
        let reasons: BTreeSet<_> = refused.iter().map(|(_, reply)| reply.body.text("/message")).collect();
        assert_eq!(admitted.len(), 5, "round {round}: {reasons:#?}, {:#?}", env.failed_calls()?);
        assert!(refused.iter().all(|(_, reply)| is_denial(reply)), "round {round}: {reasons:#?}");
        // Replacing the updated pods spares the wait for their reservations to expire.
        for (pod, _) in admitted {
            let reply = env.request(Method::DELETE, &pod_path(pod), None).await?;
            assert!(matches!(reply.code, 200 | 404), "{reply:?}");
        }
        env.kubelet.set_start_delay(Duration::ZERO);
    }
    for replica in &env.replicas {
        let spent = replica.metrics().await?.get("fleetwarden_webhook_reviews_total", &[("result", "spent")]);
        assert!(spent > Some(0.0), "only one replica took part");
    }
    Ok(())
}

#[tokio::test]
async fn a_budget_holds_people_back_but_never_kubernetes() -> Result<()> {
    let env = BudgetEnv::start(Fleet::on(Cluster::options().with_workloads().start().await?, 3).await?, "Fail").await?;
    tokio::try_join!(
        kubectl_drain_waits_for_the_budget(&env),
        what_disrupts_nothing_spends_nothing(&env),
        the_reservation_of_an_eviction_that_a_pdb_refuses_expires(&env),
        workloads_scale_roll_and_go_under_a_spent_budget(&env),
        the_schema_refuses_an_ambiguous_budget(&env),
    )?;
    a_migration_job_waits_for_the_budget(&env).await
}

#[tokio::test]
async fn two_tags_and_kubectl_debug_cost_nothing_and_an_update_is_named_across_a_restart() -> Result<()> {
    let cluster = Cluster::options().with_controllers("deployment,replicaset").start().await?;
    let mut env = BudgetEnv::start(Fleet::on(cluster, 1).await?, "Ignore").await?;
    env.kubelet.tag_image("tags:stable", "tags:1");
    env.kubelet.tag_image("changed:stable", "changed:2");
    let pods = env.protect("tags", 3, 1).await?;
    env.kubelet.debug("tags", pods[0].name()).await?;

    // With its kubelet away, the updated pod stays Ready on the old image for as long as the test needs.
    env.kubelet.power_off("node-0");
    assert_eq!(env.change_image(&pods[1]).await?.code, 200);
    env.respawn("Ignore").await?;
    let updating = json!([{"name": pods[1].name(), "uid": pods[1].uid(), "reason": "Updating"}]);
    let status = eventually("the reservation to expire", async || {
        let status = env.budget("tags").await?["status"].take();
        ensure!(status["unavailablePods"] == json!({}), "{status}");
        Ok(status)
    })
    .await?;
    assert_eq!((&status["currentAvailable"], &status["notAvailable"]), (&json!(2), &updating));

    env.kubelet.boot("node-0").await?;
    env.await_allowed("tags", 1).await?;
    assert_eq!(env.budget("tags").await?["status"]["notAvailable"], Value::Null);
    Ok(())
}

async fn kubectl_drain_waits_for_the_budget(env: &BudgetEnv) -> Result<()> {
    env.create(objects::namespace("drain")).await?;
    let on = |node: &str| json!({"spec": {"nodeName": node}});
    let set = env.create(objects::stateful_set("drain", "drain", 2).with_pod(on("node-1"))).await?;
    env.await_ready_pods("drain", "drain", 2).await?;
    let on_delete = json!({"type": "OnDelete", "rollingUpdate": null});
    env.patch(&set.path(), json!({"spec": {"updateStrategy": on_delete, "template": on("node-2")}})).await?;
    env.create(budget("drain", json!({"selector": {"matchLabels": {"app": "drain"}}, "minAvailable": 1}))).await?;
    env.await_enforced("drain", 1).await?;

    let replacements = Pods::OnNode("node-2".into());
    env.kubelet.fail(replacements.clone());
    let free_the_budget = async {
        until("kubectl has been refused twice", async || {
            let mut entries = env.audit_of(&env.admin)?;
            entries.retain(|entry| entry.namespace == "drain" && entry.is("create", "pods/eviction"));
            Ok(entries.iter().filter(|entry| entry.code == 429).count() >= 2)
        })
        .await?;
        assert_eq!(env.pods_on("drain", "node-1").await?.len(), 1);
        env.kubelet.heal(&replacements);
        Ok(())
    };
    let (drain, ()) = tokio::try_join!(env.admin.kubectl(&["drain", "node-1", "--timeout=100s"]), free_the_budget)?;
    assert!(drain.stderr.contains("PodUnavailableBudget drain allows no more: 1 of 2 pods"), "{}", drain.stderr);
    drain.success()?;
    assert!(env.pods_on("drain", "node-1").await?.is_empty());
    Ok(())
}

async fn what_disrupts_nothing_spends_nothing(env: &BudgetEnv) -> Result<()> {
    let pods = env.protect("free", 3, 1).await?;
    let before = env.budget("free").await?;
    let (pod, eviction) = (pod_path(&pods[0]), pod_path(&pods[0]) + "/eviction");
    let evict = async |query: &str, options: Value| {
        let body = objects::object("policy/v1", "Eviction", "free", pods[0].name());
        let body = body.with(json!({"deleteOptions": options}));
        anyhow::Ok(env.request(Method::POST, &format!("{eviction}{query}"), Some(&body)).await?.code)
    };
    assert_eq!(evict("?dryRun=All", json!({})).await?, 201);
    assert_eq!(evict("", json!({"dryRun": ["All"]})).await?, 201);
    assert_eq!(evict("", json!({"preconditions": {"uid": "a-namesake"}})).await?, 409);
    assert_eq!(env.evict("free", "no-such-pod").await?.code, 404);
    env.delete(&format!("{pod}?dryRun=All")).await?;
    env.patch(&pod, json!({"metadata": {"labels": {"team": "shop"}}})).await?;
    for (body, code, cause) in [
        (b"{\"kind\": ".to_vec(), 400, "cannot read the review"),
        (b"{}".to_vec(), 400, "missing field"),
        (Vec::new(), 413, "larger than 7 MiB"),
    ] {
        let length = if code == 413 { 8 << 20 } else { body.len() };
        let answer = env.post_review(&body, length).await?;
        assert!(answer.starts_with(&format!("HTTP/1.1 {code}")) && answer.contains(cause), "{answer}");
    }
    throughout(Duration::from_secs(1), "the budget is not written", async || Ok(env.budget("free").await? == before))
        .await?;

    env.kubelet.fail(Pods::Named(pods[0].name().into()));
    env.await_allowed("free", 0).await?;
    let dry_run = env.request(Method::DELETE, &format!("{}?dryRun=All", pod_path(&pods[1])), None).await?;
    assert!(is_denial(&dry_run), "{dry_run:?}");
    let collection = env.request(Method::DELETE, "/api/v1/namespaces/free/pods?dryRun=All", None).await?;
    assert!(is_denial(&collection), "{collection:?}");
    assert_eq!(env.evict("free", pods[0].name()).await?.code, 201, "an unready pod was held");
    env.patch(&pod_path(&pods[1]), json!({"metadata": {"annotations": {"fleetwarden.io/no-protect": "true"}}})).await?;
    assert_eq!(env.evict("free", pods[1].name()).await?.code, 201);
    assert_eq!(env.budget("free").await?["status"]["disruptedPods"], json!({}));
    Ok(())
}

async fn the_reservation_of_an_eviction_that_a_pdb_refuses_expires(env: &BudgetEnv) -> Result<()> {
    let pods = env.protect("expiry", 2, 1).await?;
    let pdb = env.create(objects::pdb("expiry", "none", "expiry", 0)).await?;
    until("the PDB is counted", async || Ok(env.get(&pdb.path()).await?["status"]["observedGeneration"] == 1)).await?;
    let refused = env.evict("expiry", pods[0].name()).await?;
    assert!(refused.code == 429 && !is_denial(&refused), "{refused:?}");
    assert_eq!(env.budget("expiry").await?["status"]["disruptedPods"][pods[0].name()]["uid"], pods[0].uid());
    env.await_event("expiry", &["NotDeleted", pods[0].name()]).await?;
    env.await_allowed("expiry", 1).await
}

async fn workloads_scale_roll_and_go_under_a_spent_budget(env: &BudgetEnv) -> Result<()> {
    const DEPLOYMENT: &str = "/apis/apps/v1/namespaces/rolling/deployments/rolling";
    let pods = env.protect("rolling", 4, 0).await?;
    assert!(is_denial(&env.change_image(&pods[0]).await?));
    env.patch(DEPLOYMENT, json!({"spec": {"replicas": 2}})).await?;
    env.await_ready_pods("rolling", "rolling", 2).await?;
    until("it is recounted", async || Ok(env.budget("rolling").await?["status"]["totalReplicas"] == 2)).await?;

    let recreate = json!({"type": "Recreate", "rollingUpdate": null});
    let template = json!({"metadata": {"labels": {"new": "yes"}}});
    env.patch(DEPLOYMENT, json!({"spec": {"strategy": recreate, "template": template}})).await?;
    env.await_ready_pods("rolling", "rolling,new%3Dyes", 2).await?;
    env.delete(DEPLOYMENT).await?;
    until("its pods are collected", async || Ok(env.pods("rolling", "rolling").await?.is_empty())).await?;
    env.await_event("rolling", &["CalculateExpectedPodCountFailed"]).await?;

    env.protect("doomed", 2, 0).await?;
    env.delete("/api/v1/namespaces/doomed").await?;
    until("the namespace is gone", async || Ok(!env.exists("/api/v1/namespaces/doomed").await?)).await?;
    until("it is no longer guarded", async || Ok(!env.get(REGISTRATION).await?.to_string().contains("doomed"))).await
}

async fn the_schema_refuses_an_ambiguous_budget(env: &BudgetEnv) -> Result<()> {
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    for (change, cause) in [
        (json!({"targetRef": target}), "exactly one of selector and targetRef"),
        (json!({"selector": null}), "exactly one of selector and targetRef"),
        (json!({"minAvailable": 1}), "exactly one of maxUnavailable and minAvailable"),
        (json!({"maxUnavailable": -1}), "must be a count"),
        (json!({"maxUnavailable": "101%"}), "must be a count"),
        (json!({"maxUnavailable": "2"}), "without quotes"),
        (json!({"protectOperations": ["Drain"]}), "supported values"),
        (json!({"protectOperations": []}), "at least 1"),
        (json!({"selector": {"matchExpressions": [{"key": "app", "operator": "In"}]}}), "need values"),
    ] {
        let spec = json!({"selector": {}, "maxUnavailable": 1}).with(change);
        let error = env.create(budget("default", spec)).await.unwrap_err().to_string();
        assert!(error.contains("422") && error.contains(cause), "{error}");
    }
    Ok(())
}

async fn a_migration_job_waits_for_the_budget(env: &BudgetEnv) -> Result<()> {
    // A job refuses a pod whose template names its node, so the scheduler places these.
    let pod = env.protect_with("job", 2, 0, json!({})).await?.remove(0);
    let job = objects::object("fleetwarden.io/v1alpha1", "PodMigrationJob", "job", "move");
    let job = env.create(job.with(json!({"spec": {"podRef": {"name": pod.name()}}}))).await?;
    let await_status = async |key: &str, wanted: &str| {
        eventually(wanted, async || {
            let status = env.get(&job.path()).await?["status"].take();
            ensure!(status.text(key).contains(wanted), "{status}");
            Ok(())
        })
        .await
    };
    await_status("/message", "job allows no more: 2 of 2 pods").await?;
    let explained = env.fleetwarden.cli(&["explain", pod.node_name()]).await?.success()?;
    assert!(explained.contains("job allows no more"), "{explained}");
    env.patch(&env.budget("job").await?.path(), json!({"spec": {"maxUnavailable": 1}})).await?;
    await_status("/phase", "Succeeded").await
}

#[tokio::test]
async fn with_every_replica_dead_the_cluster_goes_on() -> Result<()> {
    let cluster = Cluster::options().with_controllers("deployment,replicaset").start().await?;
    let mut env = BudgetEnv::start(Fleet::on(cluster, 1).await?, "Fail").await?;
    env.create(objects::namespace("open")).await?;
    env.create(budget("kube-system", json!({"selector": {}, "minAvailable": 9}))).await?;
    env.protect("shop", 4, 0).await?;
    each_controller_that_may_delete_pods_is_exempt(&env).await?;
    for (policy, replicas) in [("Fail", 3), ("Ignore", 2)] {
        if policy == "Ignore" {
            env.respawn(policy).await?;
            until("the policy is registered", async || {
                Ok(env.get(REGISTRATION).await?["webhooks"][0]["failurePolicy"] == policy)
            })
            .await?;
        }
        env.replicas.iter_mut().for_each(|replica| replica.kill());

        for namespace in ["shop", "open", "kube-system"] {
            env.create(objects::pod(namespace, &policy.to_lowercase(), policy, "node-0")).await?;
            let pod = env.await_ready_pods(namespace, policy, 1).await?.remove(0);
            env.patch(&pod_path(&pod), json!({"metadata": {"labels": {"seen": "yes"}}})).await?;
            let code = if namespace == "shop" && policy == "Fail" { 500 } else { 201 };
            eventually(&format!("an eviction in {namespace} to get {code}"), async || {
                let reply = env.evict(namespace, pod.name()).await?;
                ensure!(reply.code == code, "{reply:?}");
                Ok(())
            })
            .await?;
        }
        env.patch("/apis/apps/v1/namespaces/shop/deployments/shop", json!({"spec": {"replicas": replicas}})).await?;
        until("the scale-down ends", async || Ok(env.pods("shop", "shop").await?.len() == replicas)).await?;
    }
    Ok(())
}

/// Most clusters give each controller an account of its own, named after its built-in role.
async fn each_controller_that_may_delete_pods_is_exempt(env: &BudgetEnv) -> Result<()> {
    let grants = |rule: &Value, list, item| rule.items(list).iter().any(|each| each == item || each == "*");
    let deletes_pods = |rule: &Value| grants(rule, "/resources", "pods") && grants(rule, "/verbs", "delete");
    let roles = env.list("/apis/rbac.authorization.k8s.io/v1/clusterroles").await?;
    let deleters = roles.iter().filter(|role| role.items("/rules").iter().any(deletes_pods));
    let accounts: Vec<_> = deleters.filter_map(|role| role.name().strip_prefix("system:controller:")).collect();
    assert!(accounts.contains(&"replicaset-controller"), "{accounts:?}");
    let pod = pod_path(&env.pods("shop", "shop").await?[0]);
    let mut held = Vec::new();
    for account in accounts {
        let request = http::Request::delete(format!("{pod}?dryRun=All"));
        let request = request.header("Impersonate-User", format!("system:serviceaccount:kube-system:{account}"));
        held.extend(env.client().request_text(request.body(Vec::new())?).await.err().map(|error| (account, error)));
    }
    assert!(held.is_empty(), "{held:?}");
    Ok(())
}

#[tokio::test]
async fn only_a_cleanup_switches_protection_off() -> Result<()> {
    let cluster = Cluster::options().with_controllers("deployment,replicaset").start().await?;
    let proxy = Proxy::start(&cluster, &cluster.controller).await?;
    let config = quick_config([draining_agent()]);
    let fleetwarden = Fleetwarden::new(BINARY, &proxy.identity).config(&config.to_string());
    let mut env = BudgetEnv::start_as(fleetwarden, Fleet::on(cluster, 1).await?, "Ignore").await?;
    let pod = env.protect("busy", 2, 1).await?.remove(0);
    let lost_races = proxy.inject(Fault::Status(409), |call| call.is_write() && call.touches("podunavailablebudgets"));
    // A stop must answer the review that it has begun, or `Ignore` would admit it.
    let mut replicas = std::mem::take(&mut env.replicas);
    let stop = async {
        until("the review is under way", async || Ok(lost_races.hits() > 1)).await?;
        try_join_all(replicas.iter_mut().map(|replica| replica.terminate())).await
    };
    let (late, _) = tokio::try_join!(env.evict("busy", pod.name()), stop)?;
    assert!(is_denial(&late) && late.body.text("/message").contains("in time"), "{late:?}");
    lost_races.lift();

    let unlisted = proxy.inject(Fault::Withhold, |call| call.path.ends_with("/podunavailablebudgets"));
    env.respawn("Ignore").await?;
    for replica in &env.replicas {
        replica.await_log(&["loaded the webhook's certificate"]).await?;
    }
    let blind = env.evict("busy", pod.name()).await?;
    assert!(is_denial(&blind) && blind.body.text("/message").contains("not current"), "{blind:?}");
    assert_eq!(env.budget("busy").await?["status"]["unavailableAllowed"], 1);
    unlisted.lift();

    a_pause_keeps_protecting_and_a_cleanup_is_not_undone(&env).await
}

async fn a_pause_keeps_protecting_and_a_cleanup_is_not_undone(env: &BudgetEnv) -> Result<()> {
    let operator = Fleetwarden::new(BINARY, &env.admin);
    operator.cli(&["pause"]).await?.success()?;
    let pod = env.protect("shop", 2, 0).await?.remove(0);
    assert!(is_denial(&env.evict("shop", pod.name()).await?));

    operator.cli(&["cleanup"]).await?.success()?;
    // A new namespace to guard makes the leader look at once.
    env.create(budget("default", json!({"selector": {}, "minAvailable": 1}))).await?;
    until("the budget says so", async || {
        Ok(env.budget("shop").await?.text("/status/conditions/0/message").contains("fleetwarden resume"))
    })
    .await?;
    assert!(!env.exists(REGISTRATION).await?);

    operator.cli(&["resume"]).await?.success()?;
    env.await_enforced("shop", 0).await?;
    assert!(is_denial(&env.evict("shop", pod.name()).await?));
    Ok(())
}
