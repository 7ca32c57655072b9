//! Restarts and every kind of repair step, with only the rights that the chart's values grant.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{Cluster, Object, eventually, objects, until};

use crate::{
    fleet::{AGENT, Fleet, node_path, quick_agent, quick_config},
    operator::Operator,
};

const GROUP: &str = "repair.example.com";
const REBOOTS: &str = "/apis/repair.example.com/v1alpha1/reboots";
const FENCE: &str = "/apis/repair.example.com/v1alpha1/namespaces/ops/fences/node-1";
const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/medik8s-leases/leases/node-node-1";

fn step(name: &str) -> Value {
    let api_version = format!("{GROUP}/v1alpha1");
    let keys = match name {
        "reboot" => json!({"create": {"apiVersion": api_version, "kind": "Reboot", "spec": {"nodeName": "$(NODE)"}}}),
        "fence" => {
            json!({"template": {"apiVersion": api_version, "kind": "FenceTemplate", "namespace": "ops", "name": "power"}})
        }
        "label" => json!({"label": {"example.com/reboot": "true"}}),
        "condition" => json!({"condition": "NeedsRepair"}),
        _ => json!({"deleteNode": {}}),
    };
    keys.with(json!({"name": name}))
}

/// Agent `name` fails where the condition of that name is true.
fn agent(name: &str, steps: impl IntoIterator<Item = Value>) -> Value {
    let (condition, steps) = (json!({"type": name, "healthy": "False"}), Value::from_iter(steps));
    quick_agent(name).with(json!({"condition": condition, "evict": {"after": "0s"}, "repair": {"steps": steps}}))
}

fn config(agents: impl IntoIterator<Item = Value>) -> Value {
    let repair = json!({"nodesPerSecond": 20, "disruptionThreshold": "100%", "maxNodes": 9, "maxNodesPerHour": 9});
    quick_config(agents).with(json!({"repair": repair}))
}

fn rights() -> Value {
    json!({"rbac": {"allowPodDelete": false, "restartIn": ["kube-system"], "repair": {
        "create": [{"apiGroup": GROUP, "resource": "reboots", "clusterScoped": true}],
        "templates": [{"apiGroup": GROUP, "resource": "fences", "namespace": "ops"}],
        "condition": true,
        "deleteNode": true,
    }}})
}

async fn set_failing(cluster: &Cluster, node: &str, agent: &str, failing: bool) -> Result<()> {
    let condition = json!({"type": agent, "status": if failing { "True" } else { "False" }});
    cluster
        .patch_strategic(&format!("{}/status", node_path(node)), json!({"status": {"conditions": [condition]}}))
        .await
        .map(drop)
}

/// Ten nodes on which these agents are healthy, the repairers' kinds, and a controller with no rights for repairs.
async fn start(agents: &[&str]) -> Result<Fleet> {
    let fleet = Fleet::start(10).await?;
    for (node, agent) in (0..10).flat_map(|index| agents.iter().map(move |agent| (format!("node-{index}"), agent))) {
        set_failing(&fleet, &node, agent, false).await?;
    }
    fleet.create_all(["ops", "medik8s-leases"].map(objects::namespace)).await?;
    for (kind, scope) in [("Reboot", "Cluster"), ("Fence", "Namespaced"), ("FenceTemplate", "Namespaced")] {
        fleet.install_crd(objects::loose_crd(GROUP, kind, scope, json!({}))).await?;
    }
    Ok(fleet)
}

async fn grant_rights(cluster: &Cluster) -> Result<()> {
    let manifest = testbed::Chart::template(&["--no-hooks"], &rights().to_string()).await?.success()?;
    for object in
        serde_saphyr::from_multiple::<Value>(&manifest)?.into_iter().filter(|it| it.name() == "fleetwarden-repair")
    {
        cluster.apply(object).await?;
    }
    let template = objects::object(&format!("{GROUP}/v1alpha1"), "FenceTemplate", "ops", "power");
    cluster.create(template.with(json!({"spec": {"template": {"spec": {"strategy": "Off"}}}}))).await.map(drop)
}

async fn await_no_marks(cluster: &Cluster, node: &str) -> Result<()> {
    eventually(&format!("{node} to lose every mark"), async || {
        let node = cluster.node(node).await?;
        let parts = json!([
            node["spec"],
            node["metadata"]["annotations"],
            node["metadata"]["labels"],
            node["status"]["conditions"]
        ]);
        let marks = ["fleetwarden", "unschedulable", "example.com/reboot", "NeedsRepair"];
        anyhow::ensure!(marks.iter().all(|mark| !parts.to_string().contains(mark)), "{parts}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn every_kind_of_step_is_sent_followed_and_removed() -> Result<()> {
    let fleet = start(&["disk", "kernel", "machine"]).await?;
    grant_rights(&fleet).await?;
    let restarting = quick_agent(AGENT).with(json!({"daemonSet": "kube-system/cni", "restart": {"after": "0s"}}));
    let agents = [
        restarting,
        agent(
            "disk",
            ["reboot", "label", "condition"].map(step).map(|step| match step.text("/name") {
                "label" => step.with(json!({"timeout": "2s"})),
                _ => step,
            }),
        ),
        agent("kernel", [step("fence").with(json!({"timeout": "4s"}))]),
        agent("machine", [step("replace")]),
    ];
    let controller = fleet.fleetwarden(&config(agents)).start().await?;
    let operator = Operator::new(&fleet.admin);
    tokio::try_join!(
        steps_follow_each_other(&fleet, &operator),
        a_medik8s_remediation_gets_its_lease_and_its_timeout(&fleet),
        a_node_is_deleted_under_its_finalizer(&fleet),
        an_agent_is_restarted_once(&fleet),
    )?;
    controller
        .await_metric("fleetwarden_repair_results_total", &[("step", "reboot"), ("result", "failed")], 1.0)
        .await?;
    let denied = fleet.audit_where(|entry| entry.user == fleet.controller.user && entry.code == 403)?;
    assert!(denied.is_empty(), "{denied:#?}");

    // The last two nodes are still in repair, and `cleanup` takes all their marks.
    operator.expect("cleanup", 0, &["node-0 condition NeedsRepair, our cordon", "node-1 Fence ops/node-1"]).await?;
    assert!(!fleet.exists(FENCE).await? && !fleet.exists(LEASE).await?);
    await_no_marks(&fleet, "node-0").await?;
    await_no_marks(&fleet, "node-1").await
}

async fn steps_follow_each_other(fleet: &Fleet, operator: &Operator) -> Result<()> {
    let web = fleet.place(objects::deployment("default", "web", 1), &["node-0"], &["node-9"]).await?;
    set_failing(fleet, "node-0", "disk", true).await?;
    let reboot =
        eventually("the object", async || fleet.list(REBOOTS).await?.pop().ok_or(anyhow::anyhow!("none"))).await?;
    assert_eq!((reboot.text("/spec/nodeName"), reboot.text("/metadata/ownerReferences/0/kind")), ("node-0", "Node"));
    assert_eq!(fleet.evictions(web[0].name())?.len(), 1);
    let words = ["Now repairing by step reboot, times out in", "Cordoned: yes, by the controller for a repair"];
    operator.await_words("explain node-0", &words).await?;

    let failure = json!({"type": "Succeeded", "status": "False", "reason": "NoPower"});
    fleet.patch(&format!("{REBOOTS}/{}", reboot.name()), json!({"status": {"conditions": [failure]}})).await?;
    fleet.await_event("node-0", &["RepairStepFailed", "NoPower"]).await?;
    fleet.await_event("node-0", &["RepairStepSent", "label example.com/reboot=true"]).await?;
    until("the condition is set", async || Ok(fleet.node("node-0").await?.has_condition("NeedsRepair"))).await?;
    assert!(fleet.list(REBOOTS).await?.is_empty());
    assert_eq!(fleet.node("node-0").await?["metadata"]["labels"]["example.com/reboot"], Value::Null);
    operator.await_words("explain node-0", &["its repairer reported a failure", "timed out"]).await.map(drop)
}

async fn a_medik8s_remediation_gets_its_lease_and_its_timeout(fleet: &Fleet) -> Result<()> {
    let now = jiff::Timestamp::now().strftime("%FT%T%.6fZ").to_string();
    let held = json!({"spec": {"holderIdentity": "nhc", "renewTime": now, "leaseDurationSeconds": 3600}});
    fleet
        .create(objects::object("coordination.k8s.io/v1", "Lease", "medik8s-leases", "node-node-1").with(held))
        .await?;
    set_failing(fleet, "node-1", "kernel", true).await?;
    fleet.await_event("node-1", &["StepNotSent", "nhc holds Lease"]).await?;
    fleet.delete(LEASE).await?;

    until("the remediation has timed out", async || {
        let annotations = fleet.get(FENCE).await?["metadata"]["annotations"].take();
        Ok(annotations["remediation.medik8s.io/nhc-timed-out"].is_string())
    })
    .await?;
    assert_eq!(fleet.get(FENCE).await?["spec"], json!({"strategy": "Off"}));
    assert_eq!(fleet.get(LEASE).await?["spec"]["holderIdentity"], "fleetwarden");
    Ok(())
}

async fn a_node_is_deleted_under_its_finalizer(fleet: &Fleet) -> Result<()> {
    let path = node_path("node-2");
    set_failing(fleet, "node-2", "machine", true).await?;
    fleet.await_event("node-2", &["NoFinalizer"]).await?;
    fleet.patch(&path, json!({"metadata": {"finalizers": ["karpenter.sh/termination"]}})).await?;
    fleet.await_event("node-2", &["RepairStepSent", "deletion of the Node"]).await?;
    assert!(fleet.get(&path).await?["metadata"]["deletionTimestamp"].is_string());
    fleet.patch(&path, json!({"metadata": {"finalizers": null}})).await.map(drop)
}

async fn an_agent_is_restarted_once(fleet: &Fleet) -> Result<()> {
    let pod = fleet.pods_on("kube-system", "node-3").await?.remove(0);
    fleet.kubelet.break_agent("node-3", AGENT);
    fleet.await_event("node-3", &["Restarted", pod.name()]).await?;
    until("the pod is replaced", async || {
        Ok(fleet.pods_on("kube-system", "node-3").await?.iter().any(|new| new.uid() != pod.uid()))
    })
    .await?;
    fleet.kubelet.heal_agent("node-3", AGENT);
    await_no_marks(fleet, "node-3").await?;
    let deletes = fleet.requests("delete", "pods")?;
    assert_eq!(deletes.iter().map(|it| it.body.text("/preconditions/uid")).collect::<Vec<_>>(), [pod.uid()]);
    Ok(())
}

#[tokio::test]
async fn the_preflight_finds_what_a_step_lacks_and_the_commands_steer_a_repair() -> Result<()> {
    let fleet = start(&["disk"]).await?;
    let operator = Operator::new(&fleet.admin);
    the_preflight_finds_what_a_step_lacks(&fleet, &operator).await?;

    let reboot = step("reboot").with(json!({"timeout": "1s"}));
    let controller = fleet.fleetwarden(&config([agent("disk", [reboot])])).start().await?;
    set_failing(&fleet, "node-0", "disk", true).await?;
    operator
        .await_words("explain node-0", &["In the way: StepNotSent", "cannot get resource", "check FILE --cluster"])
        .await?;
    assert_eq!(fleet.node("node-0").await?["spec"]["unschedulable"], Value::Null);

    grant_rights(&fleet).await?;
    operator.await_words("status", &["NEEDS A PERSON: no repair step is left for 1 node"]).await?;
    operator.expect("explain node-0", 0, &["needs a person", "reset node-0"]).await?;
    operator.expect("reset node-0", 0, &["Reset node-0."]).await?;
    controller.await_metric("fleetwarden_repair_results_total", &[("result", "timed_out")], 2.0).await?;

    for node in ["node-1", "node-2"] {
        set_failing(&fleet, node, "disk", true).await?;
    }
    operator.await_words("status", &["step reboot of agent disk is held", "reset --agent disk"]).await?;
    operator.expect("reset --agent dsik", 2, &["there is no agent dsik", "disk"]).await?;
    operator.expect("reset --agent disk", 0, &["None of its steps is held"]).await?;
    operator.expect("reset node-99", 1, &["there is no node named"]).await?;

    // `drain` takes the cordon over, so it outlasts the repair.
    controller.rewrite_config(&config([agent("disk", [step("reboot")])]).to_string())?;
    controller.await_log(&["repair.steps"]).await?;
    set_failing(&fleet, "node-3", "disk", true).await?;
    fleet.await_event("node-3", &["RepairStepSent"]).await?;
    crate::fleet::apply_manifest(&fleet, &operator.0.cli(&["crds"]).await?.success()?).await?;
    operator.await_words("drain node-3", &[]).await?;
    set_failing(&fleet, "node-3", "disk", false).await?;
    fleet.kubelet.boot("node-3").await?;
    until("the repair has ended", async || Ok(!fleet.node("node-3").await?.to_string().contains("fleetwarden.io/")))
        .await?;
    assert_eq!(fleet.node("node-3").await?["spec"]["unschedulable"], true);
    Ok(())
}

async fn the_preflight_finds_what_a_step_lacks(fleet: &Fleet, operator: &Operator) -> Result<()> {
    let restricted = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "baseline"}}});
    fleet.create(objects::namespace("fleetwarden-repair").with(restricted)).await?;
    fleet.create(objects::object("v1", "ServiceAccount", "fleetwarden-repair", "default")).await.ok();
    fleet.kubelet.boot("node-5").await?;
    let example: Value = serde_saphyr::from_str(include_str!("../../config/reboot.yaml"))?;
    let job = example["agents"][0]["repair"]["steps"][0].clone();
    let misspelt = job.clone().with(json!({"name": "misspelt", "create": {"spec": {"backofLimit": 1}}}));
    let unknown = step("reboot").with(json!({"name": "unknown", "create": {"kind": "Rebot"}}));
    let file = fleet.dir().join("steps.yaml");
    std::fs::write(
        &file,
        config([agent("disk", [job, misspelt, unknown, step("fence"), step("replace")])]).to_string(),
    )?;
    let words = [
        "step reboot: pods",
        "violates PodSecurity",
        "unknown field \"spec.backofLimit\"",
        "serves no kind Rebot",
        "FenceTemplate ops/power does not exist",
        "step replace cannot be sent to node-0",
        "may not get, create, delete jobs in namespace fleetwarden-repair",
        "rbac.repair.deleteNode: true",
        "NODES REPAIRED",
    ];
    operator.expect(&format!("check {} --cluster", file.display()), 1, &words).await?;
    assert!(fleet.list("/apis/batch/v1/jobs").await?.is_empty());
    Ok(())
}
