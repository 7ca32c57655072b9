//! Narrow pauses and releases, followed through a zone outage and a bad revision.

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use testbed::{Call, Controller, Fault, Identity, NAMESPACE, Object, Pods, Proxy, objects, throughout, until};

use crate::{
    fleet::{AGENT, Fleet, draining_agent, node_names, node_path, quick_agent, quick_config},
    operator::{Operator, arguments},
};

const STATE: &str = "fleetwarden-state";
const PAUSED: &str = "fleetwarden.io/paused";
const ZONE_1: &str = "topology.kubernetes.io/zone=zone-1";

struct Incident {
    fleet: Fleet,
    controller: Controller,
    /// An administrator.
    alice: Operator,
    /// Has only the rights that the manual lists for `pause`.
    bob: Identity,
    config: Value,
}

#[tokio::test]
async fn pauses_and_releases_reach_no_further_than_they_were_meant_to() -> Result<()> {
    // The even nodes are in zone-0 and the odd ones in zone-1.
    let fleet = Fleet::start(12).await?;
    for node in node_names(8..12) {
        fleet.patch(&node_path(&node), json!({"metadata": {"labels": {"pool": "gpu"}}})).await?;
    }
    let place = async |app, node| fleet.place(objects::deployment("default", app, 1), &[node], &["node-2"]).await;
    tokio::try_join!(place("web", "node-1"), place("api", "node-4"))?;
    let threshold = json!({"disruptionThreshold": "30%"});
    let pools = json!([{"name": "gpu", "nodeSelector": "pool=gpu"}]);
    let config = quick_config([draining_agent()]).with(json!({"taint": threshold, "evict": threshold, "pools": pools}));
    let (alice, bob) = (Operator::new(&fleet.new_user("alice").await?), user_who_may_pause(&fleet, "bob").await?);
    let controller = fleet.fleetwarden(&config).start().await?;
    let incident = Incident { fleet, controller, alice, bob, config };
    incident.alice.await_words("status", &["OK: no agent is failing on 12 nodes"]).await?;

    incident.two_first_pauses_at_the_same_moment_both_stand().await?;
    incident.a_scripts_pause_and_a_persons_do_not_end_each_other().await?;
    incident.a_timed_pause_ends_by_itself_and_one_of_evictions_lets_taints_through().await?;
    incident.a_zone_outage_is_released_for_that_zone_only().await?;
    incident.a_bad_revision_is_rolled_back().await?;
    incident.a_closed_window_and_a_narrow_dry_run_are_stated().await
}

impl Incident {
    async fn two_first_pauses_at_the_same_moment_both_stand(&self) -> Result<()> {
        let Self { fleet, controller, alice, bob, .. } = self;
        assert_eq!(self.annotations().await?, Value::Null);
        // Bob has read that there is no pause, and Alice's arrives before his.
        let proxy = Proxy::start(fleet, bob).await?;
        let late = proxy.inject(Fault::Withhold, |call: &Call| call.is_write() && call.touches("configmaps"));
        let (slow_bob, both) =
            (Operator::new(&proxy.identity), ["has acknowledged", "INC-42", "To end every unnamed pause"]);
        tokio::try_join!(slow_bob.expect("pause --reason 'replacing a switch'", 0, &both), async {
            until("Bob's write is on its way", async || Ok(late.hits() > 0)).await?;
            alice.expect("pause --reason INC-42", 0, &["has acknowledged"]).await?;
            late.lift();
            Ok(())
        })?;
        let writes = fleet.audit_where(|entry| entry.user == bob.user && entry.is("patch", "configmaps"))?;
        assert_eq!(writes.first().map(|write| write.code), Some(422), "the stale write is refused");

        let by_bob = format!("by {}: replacing a switch", bob.user);
        alice.expect("status", 0, &["PAUSED: no new taint or eviction", "alice: INC-42", &by_bob]).await?;
        fleet.await_event(STATE, &["Paused: ", &by_bob]).await?;
        controller.await_log(&["Paused", &by_bob]).await?;
        Operator::new(bob).expect("resume", 0, &["Resumed", "INC-42", &by_bob]).await?;
        fleet.await_event(STATE, &["HoldEnded: ", &by_bob]).await?;
        assert_eq!(self.annotations().await?, Value::Null);
        Ok(())
    }

    async fn a_scripts_pause_and_a_persons_do_not_end_each_other(&self) -> Result<()> {
        let (alice, script) = (&self.alice, Operator::new(&self.bob));
        let pause = "pause --id upgrade --reason 'kubelet upgrade'";
        script.expect(pause, 0, &["fleetwarden resume --id upgrade"]).await?;
        self.assert_the_first_release_sees("kubelet upgrade").await?;
        alice.expect("pause --reason INC-43", 0, &["Another pause is in force (id upgrade"]).await?;
        script.expect("resume --id upgrade", 0, &["Still paused", "INC-43"]).await?;
        assert_eq!(self.pause_reasons().await?, ["INC-43"]);

        script.expect(pause, 0, &[]).await?;
        alice.expect("resume", 0, &["Still paused", "still in force (id upgrade"]).await?;
        alice.expect("resume --id upgarde", 0, &["No pause is named upgarde"]).await?;
        assert_eq!(self.pause_reasons().await?, ["kubelet upgrade"]);
        alice.expect("pause --reason INC-44", 0, &[]).await?;
        alice.expect("resume --all", 0, &["Resumed", "kubelet upgrade", "INC-44", "Nothing is held"]).await?;
        assert_eq!(self.annotations().await?, Value::Null);
        Ok(())
    }

    async fn a_timed_pause_ends_by_itself_and_one_of_evictions_lets_taints_through(&self) -> Result<()> {
        let Self { fleet, alice, .. } = self;
        alice.expect("pause --action evict --reason 'no spare capacity'", 0, &["no eviction is in flight"]).await?;
        self.assert_the_first_release_sees("no spare capacity").await?;
        let end = Timestamp::now() + SignedDuration::from_secs(3);
        alice.expect("pause --for 3s --reason 'etcd defrag'", 0, &["ends by itself"]).await?;
        self.assert_the_first_release_sees("etcd defrag").await?;
        fleet.kubelet.break_agent("node-4", AGENT);
        fleet.await_tainted(&["node-4"]).await?;
        assert!(fleet.requests("patch", "nodes")?.iter().all(|patch| patch.at >= end));
        until("the annotations are tidied", async || Ok(!self.annotations().await?.to_string().contains("defrag")))
            .await?;

        alice.await_words("status", &["PAUSED: no new eviction.", "evict only", "to drain for cni Paused"]).await?;
        assert_eq!(fleet.evictions("")?.len(), 0);
        alice.expect("resume", 0, &["Resumed"]).await?;
        fleet.await_drained("node-4").await?;
        fleet.kubelet.heal_all();
        fleet.await_tainted(&[]).await
    }

    async fn a_zone_outage_is_released_for_that_zone_only(&self) -> Result<()> {
        let Self { fleet, controller, alice, .. } = self;
        // The pause keeps the first nodes from being tainted before the others trip the brake.
        alice.expect("pause", 0, &[]).await?;
        node_names([0, 1, 3, 5, 7, 9]).iter().for_each(|node| fleet.kubelet.break_agent(node, AGENT));
        alice.await_words("status", &["cni on 6 nodes"]).await?;
        alice.expect("resume", 0, &["These still hold"]).await?;
        let phrases = ["HELD", "in domain/zone-1: 5 of 6 nodes", "node-0 zone-0 - cni", "node-9 zone-1 gpu cni"];
        let status = alice.expect("status", 0, &phrases).await?;
        assert_eq!(suggestions(&status)[0], format!("kubectl get nodes -o wide -l {ZONE_1}"));
        let mut releases = suggestions(&status).into_iter().filter(|command| command.contains(" release "));
        let release = releases.next().and_then(|it| it.strip_prefix("fleetwarden ")).context("no release")?;
        assert_eq!(releases.next(), None);
        alice.expect("explain node-9", 0, &["Pool: gpu", "release --nodes kubernetes.io/hostname=node-9"]).await?;
        alice.expect("release --nodes pool=cpu --for 5m --reason typo", 2, &["no node matches pool=cpu"]).await?;

        let zone = ["node-1", "node-3", "node-5", "node-7", "node-9"];
        let taints = format!("release --nodes {ZONE_1} --action taint --for 10m --reason 'power is out'");
        alice.expect(&taints, 0, &["Released every taint brake", "6 nodes", release]).await?;
        fleet.await_tainted(&zone).await?;
        let span = Duration::from_millis(400);
        throughout(span, "no pod is evicted", async || Ok(fleet.evictions("web")?.is_empty())).await?;
        let published = ["Released", ZONE_1, "taint only", "alice", "power is out"];
        fleet.await_event(STATE, &published).await?;
        controller.await_log(&published).await?;

        alice.expect(release, 0, &["Released every brake", ZONE_1]).await?;
        fleet.await_drained("node-1").await?;
        let released = format!("Released: nodes {ZONE_1}");
        alice.expect("status", 0, &["except on released nodes", &released, "power is out", "release --end"]).await?;
        alice.expect("explain node-0", 0, &["In the way: FleetDisrupted"]).await?;
        assert_eq!(fleet.tainted_nodes().await?, zone);

        alice.expect("release --end", 0, &["Ended the release of every taint brake", "of every brake"]).await?;
        fleet.await_event(STATE, &["ReleaseEnded", "power is out"]).await?;
        fleet.kubelet.break_agent("node-11", AGENT);
        alice.await_words("explain node-11", &["Source: the leader's report", "In the way: FleetDisrupted"]).await?;
        assert_eq!(fleet.tainted_nodes().await?, zone);
        fleet.kubelet.heal_all();
        fleet.await_tainted(&[]).await
    }

    async fn a_bad_revision_is_rolled_back(&self) -> Result<()> {
        let Self { fleet, alice, .. } = self;
        fleet.kubelet.fail(Pods::Image("cni:2".into()));
        let rollout = json!({"spec": {"updateStrategy": {"rollingUpdate": {"maxUnavailable": 5}}}})
            .with_pod(json!({"spec": {"containers": [{"name": "main", "image": "cni:2"}]}}));
        fleet.patch(&objects::daemon_set("kube-system", AGENT).path(), rollout).await?;
        let status = alice.await_words("status", &["HELD", "(image cni:2): 5 of 5 nodes"]).await?;
        assert!(status.lines().next().is_some_and(|headline| headline.contains("revision/cni/")), "{status}");
        let rollback = suggestions(&status)[0];
        assert_eq!(rollback, "kubectl -n kube-system rollout undo daemonset/cni");
        fleet.admin.kubectl(&arguments(rollback)[1..]).await?.success()?;
        alice.await_words("status", &["OK:"]).await?;
        fleet.await_tainted(&[]).await
    }

    async fn a_closed_window_and_a_narrow_dry_run_are_stated(&self) -> Result<()> {
        let Self { fleet, controller, alice, config, .. } = self;
        let hour = |hours| (Timestamp::now() + SignedDuration::from_hours(hours)).strftime("%H:00").to_string();
        let (from, to) = (hour(6), hour(8));
        let pool = json!({"name": "gpu", "nodeSelector": "pool=gpu", "evict": {"windows": [{"from": from, "to": to}]}});
        let kernel = json!({"condition": {"type": "KernelDeadlock", "healthy": "False"}, "evict": {"dryRun": true}});
        let agents = [draining_agent(), quick_agent("kernel").with(kernel)];
        controller.rewrite_config(&config.clone().with(json!({"pools": [pool], "agents": agents})).to_string())?;
        fleet.place(objects::deployment("default", "train", 1), &["node-10"], &["node-2"]).await?;
        let opening = format!("T{from}:00Z");
        let window = ["Window: closed in pool gpu; the next opens in", &opening];
        alice.await_words("status", &[&window[..], &["Dry run: evictions for agent kernel"]].concat()).await?;

        fleet.kubelet.break_agent("node-10", AGENT);
        fleet.await_tainted(&["node-10"]).await?;
        alice.await_words("status", &["WAITING: 1 node held up by OutsideWindow"]).await?;
        alice.expect("explain node-10", 0, &[&window[..], &["In the way: OutsideWindow"]].concat()).await?;
        assert_eq!(fleet.evictions("train")?.len(), 0);
        let outside_the_pool = alice.expect("explain node-0", 0, &["node-0 is healthy"]).await?;
        assert!(!outside_the_pool.contains("Window"), "{outside_the_pool}");
        alice.expect("status --all", 0, &["pool/gpu evict closed"]).await.map(drop)
    }

    async fn annotations(&self) -> Result<Value> {
        let mut state = self.fleet.get(&format!("/api/v1/namespaces/{NAMESPACE}/configmaps/{STATE}")).await?;
        Ok(state["metadata"]["annotations"].take())
    }

    /// A replica of the first release reads only this annotation.
    async fn assert_the_first_release_sees(&self, reason: &str) -> Result<()> {
        let annotations = self.annotations().await?;
        assert!(annotations[PAUSED].text("").ends_with(reason), "{annotations:#}");
        Ok(())
    }

    async fn pause_reasons(&self) -> Result<Vec<String>> {
        let status = self.alice.json("status", 0).await?;
        Ok(status.items("/pauses").iter().map(|pause| pause.text("/reason").to_owned()).collect())
    }
}

/// The commands that a page suggests, in its order.
fn suggestions(page: &str) -> Vec<&str> {
    let indented = page.lines().filter_map(|line| line.strip_prefix("  "));
    indented.filter(|line| line.starts_with("kubectl ") || line.starts_with("fleetwarden ")).collect()
}

async fn user_who_may_pause(fleet: &Fleet, name: &str) -> Result<Identity> {
    let rbac = |kind| objects::object("rbac.authorization.k8s.io/v1", kind, NAMESPACE, name);
    let rules = json!([
        {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "resourceNames": ["fleetwarden"], "verbs": ["get"]},
        {"apiGroups": [""], "resources": ["configmaps"], "resourceNames": [STATE], "verbs": ["get", "patch"]},
    ]);
    let subject = json!({"kind": "ServiceAccount", "namespace": NAMESPACE, "name": name});
    fleet.create(objects::object("v1", "ServiceAccount", NAMESPACE, name)).await?;
    fleet.create(rbac("Role").with(json!({"rules": rules}))).await?;
    let grant = json!({"roleRef": {"kind": "Role", "name": name}, "subjects": [subject]});
    fleet.create(rbac("RoleBinding").with(grant)).await?;
    fleet.service_account(NAMESPACE, name).await
}
