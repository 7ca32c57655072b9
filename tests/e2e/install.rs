//! Installs, upgrades and uninstalls the chart with real Helm, and applies the plain manifest.
//!
//! No container runs here, so the test plays that part of the kubelet: it runs the binary with the
//! ServiceAccount and arguments of each pod that the chart makes.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use testbed::{
    Chart, Cluster, Controller, Fleetwarden, Identity, Kubelet, NAMESPACE, Object, eventually, objects, repository,
    until,
};

use crate::BINARY;

const PODS: &str = "/api/v1/namespaces/fleetwarden/pods";
const REGISTRATION: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/fleetwarden";
const SICK: [&str; 3] = ["node-0", "node-1", "node-2"];

fn values() -> Value {
    json!({"tolerations": [{"operator": "Exists", "effect": "NoSchedule"}], "config": {
        "syncPeriod": "200ms",
        "cooldown": "1s",
        "failureDomains": [],
        "taint": {"nodesPerSecond": 10, "disruptionThreshold": "50%"},
        "evict": {"nodesPerSecond": 10, "disruptionThreshold": "50%", "maxNodesPerHour": "unlimited"},
        "agents": [{
            "name": "cni",
            "daemonSet": "kube-system/cni",
            "taint": {"after": "1s", "key": "example.com/any-key"},
            "evict": {"after": "1s"},
        }],
    }})
}

#[tokio::test]
async fn the_chart_installs_in_dry_run_goes_live_and_takes_its_marks_with_it() -> Result<()> {
    let cluster = Cluster::options().with_workloads().without_chart().start().await?;
    let kubelet = Kubelet::start(&cluster);
    let restricted = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    cluster.patch("/api/v1/namespaces/fleetwarden", restricted).await?;
    let careless = cluster.create(objects::pod(NAMESPACE, "careless", "careless", "node-0")).await;
    assert!(careless.is_err_and(|error| error.to_string().contains("violates PodSecurity")));

    // Every node has a taint, so the values opt in to tolerating taints.
    let foreign = json!([{"key": "example.com/foreign", "value": "theirs", "effect": "NoSchedule"}]);
    cluster.create_all(objects::nodes(8, 2).map(|node| node.with(json!({"spec": {"taints": foreign}})))).await?;
    cluster.create(objects::daemon_set("kube-system", "cni")).await?;
    cluster.patch(&format!("/api/v1/nodes/{}", SICK[0]), json!({"metadata": {"labels": {"pool": "web"}}})).await?;
    let web = json!({"spec": {
        "nodeSelector": {"pool": "web"},
        "tolerations": [{"key": "example.com/foreign", "operator": "Exists"}],
    }});
    cluster.create(objects::deployment("default", "web", 1).with_pod(web)).await?;

    let notes = Chart::install(&cluster, &["--wait"], &values()).await?;
    assert!(notes.contains("DRY RUN") && notes.contains("To go live") && !notes.contains("PAUSED"), "{notes}");
    let replicas = cluster.list(PODS).await?;
    assert_eq!(replicas.iter().map(Object::node_name).collect::<BTreeSet<_>>().len(), 2);
    let identity = Chart::controller(&cluster).await?;
    the_default_rights_end_where_they_should(&identity).await?;

    cluster.await_ready_pods("kube-system", "cni", 8).await?;
    let victim = cluster.await_ready_pods("default", "web", 1).await?.remove(0);
    let controller = Fleetwarden::new(BINARY, &identity).start().await?;
    the_probes_pass(&replicas[0], &controller).await?;
    controller.await_metric("fleetwarden_agent_nodes", &[("status", "healthy")], 8.0).await?;
    SICK.iter().for_each(|node| kubelet.break_agent(node, "cni"));
    controller.await_metric("fleetwarden_taints_total", &[("op", "add"), ("result", "dry_run")], 3.0).await?;
    assert!(!cluster.audit_of(&identity)?.iter().any(|entry| entry.writes_node_or_pod()));

    let notes = Chart::install(&cluster, &[], &values().with(json!({"config": {"dryRun": false}}))).await?;
    assert!(notes.contains("LIVE"), "{notes}");
    cluster.await_tainted(&SICK).await?;
    until("the pod is evicted", async || {
        Ok(cluster
            .audit_of(&identity)?
            .iter()
            .any(|entry| entry.is("create", "pods/eviction") && entry.name == victim.name() && entry.succeeded()))
    })
    .await?;
    let mut denied = cluster.audit_of(&identity)?;
    denied.retain(|entry| entry.code == 403 && !entry.resource.is_empty());
    assert!(denied.is_empty(), "{denied:#?}");

    // The hook keeps off tainted nodes.
    cluster.create_all(objects::nodes(9, 2).skip(8)).await?;
    let uninstall = async { cluster.admin.helm(&["uninstall", "fleetwarden", "-n", NAMESPACE]).await?.success() };
    tokio::try_join!(uninstall, play_the_hook(&cluster, controller))?;
    for node in cluster.list("/api/v1/nodes").await?.iter().filter(|node| node.name() != "node-8") {
        assert_eq!(node["spec"]["taints"], foreign, "{}", node.name());
    }
    let roles = cluster.admin.kubectl(&["get", "clusterroles,clusterrolebindings", "-o", "name"]).await?.success()?;
    assert!(!roles.contains("fleetwarden"), "{roles}");

    let notes = Chart::install(&cluster, &[], &values()).await?;
    assert!(notes.contains("PAUSED") && notes.contains("resume"), "{notes}");
    Ok(())
}

async fn the_probes_pass(pod: &Value, controller: &Controller) -> Result<()> {
    for probe in ["livenessProbe", "readinessProbe"] {
        let path = pod.text(&format!("/spec/containers/0/{probe}/httpGet/path"));
        assert_eq!(controller.get(path).await?.0, 200, "{probe}");
    }
    Ok(())
}

/// The old controller outlives its Deployment for a moment, as a terminating pod does.
async fn play_the_hook(cluster: &Cluster, mut controller: Controller) -> Result<()> {
    let pod = eventually("the hook's pod to run", async || {
        let pods = cluster.list(&format!("{PODS}?labelSelector=job-name%3Dfleetwarden-cleanup")).await?;
        pods.into_iter().find(Object::is_available).context("there is none")
    })
    .await?;
    let hook = Chart::identity(cluster, "/apis/batch/v1/namespaces/fleetwarden/jobs/fleetwarden-cleanup").await?;
    assert!(!may(&hook, "default", "create", "pods/eviction", "").await?);
    let args: Vec<_> = hook.args.iter().map(String::as_str).collect();
    let binary = Fleetwarden::new(BINARY, &hook);
    let (output, _) = tokio::try_join!(binary.cli(&args), controller.terminate())?;
    let report = output.success()?;
    assert!(report.contains("Removed 3 taints") && !report.contains("warning"), "{report}");
    let done = json!({"status": {"phase": "Succeeded"}});
    cluster.patch(&format!("{PODS}/{}/status", pod.name()), done).await.map(drop)
}

/// `resource` is as in `pods/eviction` or `deployments.apps`.
async fn may(user: &Identity, namespace: &str, verb: &str, resource: &str, name: &str) -> Result<bool> {
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
    let review = json!({"spec": {"resourceAttributes": {
        "namespace": namespace, "verb": verb, "group": group, "resource": resource, "subresource": subresource, "name": name,
    }}});
    let answer = user.api().await?.post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review).await?;
    Ok(answer["status"]["allowed"] == true)
}

const WEBHOOKS: &str = "validatingwebhookconfigurations.admissionregistration.k8s.io";

async fn the_default_rights_end_where_they_should(controller: &Identity) -> Result<()> {
    for (allowed, namespace, verb, resource, name) in [
        (true, "default", "create", "pods/eviction", "web"),
        (true, "default", "get", "rollouts.argoproj.io/scale", "web"),
        (true, NAMESPACE, "get", "configmaps", "fleetwarden"),
        (false, "default", "delete", "pods", "web"),
        (false, "default", "patch", "pods/status", "web"),
        (false, "default", "create", "pods", ""),
        (false, "default", "patch", "deployments.apps/scale", "web"),
        (false, "default", "get", "configmaps", "fleetwarden"),
        (false, "default", "get", "secrets", "fleetwarden-webhook-ca"),
        (false, "", "list", "secrets", ""),
        (false, "", "delete", "nodes", "node-0"),
        (false, "", "patch", WEBHOOKS, "fleetwarden"),
        (false, NAMESPACE, "get", "secrets", "fleetwarden-webhook-ca"),
        (false, NAMESPACE, "list", "configmaps", ""),
        (false, NAMESPACE, "patch", "configmaps", "fleetwarden"),
    ] {
        assert_eq!(
            may(controller, namespace, verb, resource, name).await?,
            allowed,
            "{verb} {resource} in {namespace:?}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn switching_budgets_on_grants_little_and_switching_them_off_removes_the_registration() -> Result<()> {
    let cluster = Cluster::options().without_chart().start().await?;
    let budgets = |enabled| json!({"budgets": {"enabled": enabled, "failurePolicy": "Fail"}});
    Chart::install(&cluster, &[], &budgets(true)).await?;
    let identity = Chart::controller(&cluster).await?;
    assert!(!may(&identity, "", "patch", WEBHOOKS, "another").await?);
    assert!(!may(&identity, "", "create", WEBHOOKS, "").await?);
    assert!(!may(&identity, NAMESPACE, "get", "secrets", "another").await?);
    assert!(!may(&identity, "default", "get", "secrets", "fleetwarden-webhook-ca").await?);

    let budget = json!({"spec": {"selector": {"matchLabels": {"app": "web"}}, "maxUnavailable": 1}});
    cluster
        .create(objects::object("fleetwarden.io/v1alpha1", "PodUnavailableBudget", "default", "web").with(budget))
        .await?;

    // No pod exists, so the API server never calls the Service, which leads nowhere here.
    let args = ["--webhook-listen=127.0.0.1:0", "--webhook-service=fleetwarden-webhook"];
    assert!(identity.args.contains(&args[1].into()));
    let _controller = Fleetwarden::new(BINARY, &identity).args(&args).start().await?;
    let webhooks = eventually("the controller to fill in the registration", async || {
        cluster.get(REGISTRATION).await?.get("webhooks").cloned().context("it is empty")
    })
    .await?;
    assert_eq!(webhooks[0]["failurePolicy"], "Fail");
    let service = &webhooks[0]["clientConfig"]["service"];
    let path = format!("/api/v1/namespaces/{}/services/{}", service.text("/namespace"), service.text("/name"));
    assert_eq!(cluster.get(&path).await?["spec"]["ports"][0]["port"], service["port"]);

    Chart::install(&cluster, &[], &budgets(true)).await?;
    assert_eq!(cluster.get(REGISTRATION).await?["webhooks"], webhooks);
    Chart::install(&cluster, &[], &budgets(false)).await?;
    assert!(!cluster.exists(REGISTRATION).await?);
    helm_refuses_a_second_release_and_to_undo_an_edit(&cluster, &budgets(false)).await
}

async fn helm_refuses_a_second_release_and_to_undo_an_edit(cluster: &Cluster, values: &Value) -> Result<()> {
    let chart = repository("deploy/chart").display().to_string();
    let second = cluster.admin.helm(&["install", "second", &chart, "-n", "default", "--skip-crds"]).await?;
    assert!(second.code == Some(1) && second.stderr.contains("invalid ownership"), "{second}");

    let (path, edit) = ("/api/v1/namespaces/fleetwarden/configmaps/fleetwarden", "# an edit made in a hurry");
    cluster.patch(path, json!({"data": {"config.yaml": edit}})).await?;
    let refused = Chart::install(cluster, &[], values).await;
    assert!(refused.is_err_and(|error| error.to_string().contains("conflict")));
    Chart::install(cluster, &["--force-conflicts"], values).await?;
    assert!(cluster.get(path).await?.text("/data/config.yaml").contains("dryRun: true"));
    Ok(())
}

#[tokio::test]
async fn the_plain_manifest_applies_with_kubectl_and_its_controller_leads_in_dry_run() -> Result<()> {
    let cluster = Cluster::options().without_chart().start().await?;
    let folder = repository("deploy/plain").display().to_string();
    let applied = cluster.admin.kubectl(&["apply", "--server-side", "--warnings-as-errors", "-k", &folder]).await?;
    assert_eq!(applied.success()?.matches("customresourcedefinition").count(), 2);
    cluster.create_all(objects::nodes(2, 1)).await?;
    let controller = Fleetwarden::new(BINARY, &Chart::controller(&cluster).await?).start().await?;
    controller.await_metric("fleetwarden_dry_run", &[], 1.0).await?;
    controller.await_metric("fleetwarden_agent_nodes", &[("status", "healthy")], 2.0).await
}

#[tokio::test]
async fn by_default_both_replicas_keep_off_tainted_and_cordoned_nodes() -> Result<()> {
    let cluster = Cluster::options().with_workloads().without_chart().start().await?;
    let _kubelet = Kubelet::start(&cluster);
    let ours = json!([{"key": "fleetwarden.io/cni", "value": "fleetwarden", "effect": "NoSchedule"}]);
    // The node lifecycle controller, which does not run here, gives a cordoned node this taint.
    let cordon = json!([{"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}]);
    let specs = [json!({"taints": ours}), json!({"unschedulable": true, "taints": cordon}), json!({})];
    cluster.create_all(objects::nodes(3, 1).zip(specs).map(|(node, spec)| node.with(json!({"spec": spec})))).await?;
    Chart::install(&cluster, &["--wait"], &json!({"budgets": {"enabled": true}})).await?;
    assert_eq!(cluster.list(PODS).await?.iter().map(Object::node_name).collect::<Vec<_>>(), ["node-2"; 2]);
    Ok(())
}
