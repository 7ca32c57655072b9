//! The operator's commands, used as in an incident.

mod cleanup;
mod controls;
mod drain;
mod truth;

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{Call, Fault, Object, Proxy, Signal, objects, throughout, until};

use crate::{
    BINARY,
    fleet::{AGENT, Fleet, draining_agent, node_names, node_path, quick_config},
    operator::Operator,
};

#[tokio::test]
async fn an_incident_is_explained_paused_and_released() -> Result<()> {
    let fleet = Fleet::start(10).await?;
    let identity = fleet.new_user("operator").await?;
    let operator = Operator::new(&identity);
    operator.expect("status", 1, &["NO LEADER: no controller has reported"]).await?;
    operator.expect("explain node-0", 1, &["node-0 cannot be judged"]).await?;
    operator.expect("resume", 1, &["no controller has run in this namespace"]).await?;

    fleet.place(objects::deployment("default", "web", 2), &["node-1"], &["node-9"]).await?;
    fleet.protect("web", "web", 0).await?;
    fleet.create(objects::pod("default", "debug", "debug", "node-1")).await?;
    let threshold = json!({"disruptionThreshold": "30%"});
    let config = quick_config([draining_agent()]).with(json!({"taint": threshold, "evict": threshold}));
    let mut controller = fleet.fleetwarden(&config).start().await?;

    a_healthy_fleet_is_described(&fleet, &operator).await?;
    a_blocked_drain_names_its_budget(&fleet, &operator).await?;
    a_pause_holds_until_it_is_resumed(&fleet, &operator).await?;
    a_release_says_which_brakes_still_hold(&fleet, &operator).await?;

    controller.signal(Signal::STOP)?;
    operator.expect("pause --timeout 500ms", 1, &["has NOT acknowledged"]).await?;
    controller.signal(Signal::CONT)?;
    controller.terminate().await?;
    operator.expect("status", 1, &["NO LEADER: nothing is being", "may no longer be true"]).await?;
    let phrases = ["agent cni is failing", "No leader is running", "no live report", "fleetwarden cleanup"];
    operator.expect("explain node-1", 0, &phrases).await?;
    operator.expect("pause", 0, &["no leader is running in namespace fleetwarden"]).await?;
    operator.expect("pause -n misspelt", 1, &["NOT paused", "\"misspelt\" not found"]).await?;

    // The commands stay quick on any fleet only if they keep to these requests.
    let audit = fleet.audit_of(&identity)?;
    let lists: Vec<_> = audit.iter().filter(|entry| entry.is("list", "nodes") || entry.is("list", "pods")).collect();
    assert!(!lists.is_empty());
    assert!(lists.iter().all(|list| list.uri.contains("resourceVersion=0") && list.uri.contains("spec.nodeName")));

    let proxy = Proxy::start(&fleet, &identity).await?;
    let throttling =
        proxy.inject_times(4, Fault::Throttle, |call: &Call| call.is_write() && call.touches("configmaps"));
    Operator::new(&proxy.identity).expect("pause --reason throttled", 0, &["Paused"]).await?;
    assert_eq!(throttling.hits(), 4);
    Ok(())
}

async fn a_healthy_fleet_is_described(fleet: &Fleet, operator: &Operator) -> Result<()> {
    operator.await_words("status --all", &["OK: no agent is failing on 10 nodes", "cni 10 0 0 0 0"]).await?;
    let brief = operator.expect("status", 0, &["OK:"]).await?;
    assert!(["QUEUE", "BRAKE", "AGENT"].iter().all(|header| !brief.contains(header)), "{brief}");
    let phrases = ["node-1 is healthy", "worked out here", "would wait DisruptionBudget", "debug stays BarePod"];
    operator.expect("explain node-1", 0, &phrases).await?;
    operator.expect("explain node-99", 1, &["there is no node named \"node-99\""]).await?;

    let exempt = |value: Value| json!({"metadata": {"labels": {"fleetwarden.io/exempt": value}}});
    fleet.patch(&node_path("node-8"), exempt("true".into())).await?;
    operator.expect("explain node-8", 0, &["out of scope", "kubectl label node node-8 fleetwarden.io/exempt-"]).await?;
    fleet.patch(&node_path("node-8"), exempt(Value::Null)).await.map(drop)
}

async fn a_blocked_drain_names_its_budget(fleet: &Fleet, operator: &Operator) -> Result<()> {
    fleet.kubelet.break_agent("node-1", AGENT);
    let phrases = [
        "Source: the leader's report",
        "Draining: 0 pods leaving, 2 waiting",
        "default/web needs 2 healthy pods",
        "kubectl -n default get poddisruptionbudgets",
    ];
    operator.await_words("explain node-1", &phrases).await?;
    operator.expect("status", 0, &["WAITING: 2 pods", "fleetwarden explain node-1"]).await?;

    let explained = operator.json("explain node-1", 0).await?;
    assert_eq!(explained["taints"], json!(["fleetwarden.io/cni=fleetwarden:NoSchedule"]));
    assert_eq!([&explained["pods"][0]["verdict"], &explained["pods"][0]["reason"]], ["waits", "DisruptionBudget"]);
    let status = operator.json("status", 0).await?;
    assert_eq!((&status["live"], &status["report"]["agents"][0]["tainted"]), (&json!(true), &json!(1)));
    Ok(())
}

async fn a_pause_holds_until_it_is_resumed(fleet: &Fleet, operator: &Operator) -> Result<()> {
    operator.expect("pause --reason INC-42\u{1b}[2J", 0, &["has acknowledged"]).await?;
    until("the pause's Event spells the escape out", async || {
        let events = fleet.list("/api/v1/events").await?;
        Ok(events.iter().any(|event| event.text("/message").contains(r"INC-42\u{1b}[2J")))
    })
    .await?;
    fleet.kubelet.break_agent("node-2", AGENT);
    operator.await_words("explain node-2", &["Source: the leader's report", "In the way: Paused"]).await?;
    operator
        .expect("status", 0, &["PAUSED", r"operator: INC-42\u{1b}[2J (", "ago, acknowledged)", "fleetwarden resume"])
        .await?;
    assert_eq!(fleet.tainted_nodes().await?, ["node-1"]);
    operator.expect("resume", 0, &["Resumed", "INC-42", "Nothing is held"]).await?;
    fleet.await_tainted(&["node-1", "node-2"]).await?;
    operator.expect("resume", 0, &["It was not paused"]).await.map(drop)
}

async fn a_release_says_which_brakes_still_hold(fleet: &Fleet, operator: &Operator) -> Result<()> {
    // The pause keeps the first of the two from being tainted before the second trips the brake.
    operator.expect("pause", 0, &[]).await?;
    node_names([3, 4]).iter().for_each(|node| fleet.kubelet.break_agent(node, AGENT));
    operator.await_words("status", &["fleet both 4 of 10 (40%) 30% PartialDisruption holds"]).await?;
    operator.expect("resume", 0, &["These still hold", "FleetDisrupted"]).await?;
    operator.expect("status", 0, &["HELD: no taints or evictions", "fleetwarden release --nodes"]).await?;
    operator.expect("explain node-3", 0, &["In the way: FleetDisrupted", "domain/zone-1 both 2 of 5"]).await?;

    operator
        .expect("release agent/csi --for 5m --reason typo", 2, &["no brake agent/csi", "agent/cni (holds)"])
        .await?;
    let phrases =
        ["Released the brake on fleet for 5m", "These still hold", "agent/cni both", "fleetwarden release --nodes"];
    operator.expect("release fleet --for 5m --reason bad-rack", 0, &phrases).await?;
    let span = std::time::Duration::from_millis(500);
    throughout(span, "the agent's brake holds", async || Ok(fleet.tainted_nodes().await?.len() == 2)).await?;
    operator.expect("release agent/cni --for 5m --reason bad-rack", 0, &["Nothing is held"]).await?;
    fleet.await_tainted(&["node-1", "node-2", "node-3", "node-4"]).await?;
    operator.expect("status", 0, &["Released: fleet, by system:", "bad-rack (ends in 4m"]).await?;
    operator.expect("release fleet --for 0s --reason done", 0, &["Ended the release", "FleetDisrupted"]).await.map(drop)
}

#[tokio::test]
async fn completions_and_crds_need_no_cluster() -> Result<()> {
    let home = tempfile::tempdir()?;
    let print = async |args: &[&str]| {
        let mut command = testbed::command(BINARY, home.path());
        command.args(args);
        testbed::run(command, "").await?.success()
    };
    let script = print(&["completions", "bash"]).await?;
    let ask = "COMP_WORDS=(fleetwarden drain --include-b) COMP_CWORD=2; _fleetwarden fleetwarden --include-b drain";
    let bash = testbed::command("bash", home.path());
    let completed = testbed::run(bash, &format!("{script}\n{ask}; echo ${{COMPREPLY[@]}}")).await?.success()?;
    assert_eq!(completed, "--include-bare-pods\n");

    let crds = print(&["crds"]).await?;
    assert_eq!(crds.matches("\nkind: CustomResourceDefinition\n").count(), 2);
    Ok(())
}
