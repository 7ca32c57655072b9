//! The stages of the upgrade, in order. Each begins where the last one ended.
//!
//! | node | what happens there |
//! |---|---|
//! | `node-0` | The three pods of `web` are drained across the upgrade. |
//! | `node-1` | The pod of `api` waits for an hourly cap throughout. |
//! | `node-2` | The node is healthy. Jobs move `early`, `middle` and `late`, and a budget protects `db`. |
//! | `node-3` | This release evicts the pod of `log`, and begins a repair. |
//! | `node-4` | The evidence is doubtful, so only the first release would evict the pod of `cache`. |

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use testbed::{Object, Pods, eventually, objects, throughout, until};

use crate::{
    fleet::{AGENT, draining_agent, node_names, node_path, quick_agent, quick_config},
    installation::{
        Installation,
        Release::{First, This},
    },
};

const API_VERSION: &str = "fleetwarden.io/v1alpha1";
const DISK: &str = "disk";
const REBOOT_LABEL: &str = "example.com/reboot";
const HISTORY: &str = "/api/v1/namespaces/fleetwarden/configmaps?labelSelector=fleetwarden.io/history-day";

fn disk_agent() -> Value {
    quick_agent(DISK).with(json!({"condition": {"type": DISK, "healthy": "False"}, "evict": {"after": "0s"}}))
}

/// Both releases accept it.
fn common_config(drains_per_hour: usize) -> Value {
    let limits = json!({"evict": {"maxNodesPerHour": drains_per_hour}, "arbiter": {"maxMigratingPerNode": 1}});
    quick_config([draining_agent(), disk_agent()]).with(limits)
}

fn config_with_pool_and_repair() -> Value {
    let steps = json!([{"name": "reboot", "label": {REBOOT_LABEL: "true"}, "timeout": "1h"}]);
    common_config(2).with(json!({
        "agents": [draining_agent(), disk_agent().with(json!({"repair": {"steps": steps}}))],
        "pools": [{"name": "shop", "nodeSelector": "pool=shop", "evict": {"maxNodesPerHour": 1}}],
        "repair": {"nodesPerSecond": 20, "disruptionThreshold": "100%", "maxNodes": 2, "maxNodesPerHour": 1},
    }))
}

impl Installation {
    async fn create_job(&self, app: &str) -> Result<()> {
        let pod = self.await_ready_pods("default", app, 1).await?.remove(0);
        let job = objects::object(API_VERSION, "PodMigrationJob", "default", app);
        self.create(job.with(json!({"spec": {"podRef": {"name": pod.name()}}}))).await.map(drop)
    }

    async fn pause_reasons(&self) -> Result<Vec<String>> {
        let status = self.operator(This).json("status", 0).await?;
        Ok(status.items("/pauses").iter().map(|pause| pause.text("/reason").to_owned()).collect())
    }

    pub async fn the_first_release_is_paused_in_a_drain(&mut self) -> Result<()> {
        for node in node_names(0..10) {
            self.set_condition(&node, DISK, "False").await?;
        }
        for node in node_names([0, 1, 5, 6, 7]) {
            self.patch(&node_path(&node), json!({"metadata": {"labels": {"pool": "shop"}}})).await?;
        }
        let others = [("api", 1), ("early", 2), ("middle", 2), ("late", 2), ("db", 2), ("log", 3), ("cache", 4)];
        for (app, node) in [("web", 0)].into_iter().chain(others) {
            let deployment = objects::deployment("default", app, if app == "web" { 3 } else { 1 });
            self.place(deployment, &node_names([node]), &["node-9"]).await?;
        }
        self.apply_crds(First).await?;
        self.run(First, &common_config(1)).await?;
        let budget = json!({"spec": {"selector": {"matchLabels": {"app": "db"}}, "minAvailable": 1}});
        self.create(objects::object(API_VERSION, "PodUnavailableBudget", "default", "db").with(budget)).await?;
        self.await_protected("db").await?;
        self.create_job("early").await?;
        self.await_job("early", "Succeeded", "PodGone").await?;

        for pod in self.pods("default", "web").await? {
            self.kubelet.keep_terminating(Pods::Named(pod.name().into()));
        }
        self.kubelet.break_agent("node-0", AGENT);
        until("a pod of web is evicted", async || Ok(self.evicted()? == ["early", "web"])).await?;
        self.kubelet.break_agent("node-1", AGENT);
        self.await_blocked("node-1", "HourlyCap").await?;

        let operator = self.operator(First);
        operator.expect("release domain/zone-1 --for 1h --reason 'rack retired'", 0, &[]).await?;
        operator.expect("pause --reason upgrade", 0, &[]).await?;
        self.create_job("middle").await?;
        self.await_job("middle", "Pending", "Paused").await?;
        self.await_blocked("node-0", "Paused").await?;
        operator.expect("status", 0, &["upgrade"]).await?;
        self.dump("first-release").await
    }

    pub async fn the_upgrade_keeps_everything_and_evicts_nothing(&mut self) -> Result<()> {
        let before = self.lasting().await?;
        assert_eq!((before.items("/drains").len(), before.items("/flights").len()), (1, 1), "{before}");
        assert_ne!(before.text("/nodes/0/0/taints/0/timeAdded"), "");
        self.operator(This).expect("status", 0, &["PAUSED", "upgrade"]).await?;

        self.apply_crds(This).await?;
        self.run(This, &common_config(1)).await?;
        self.await_blocked("node-0", "Paused").await?;
        self.await_protected("db").await?;
        self.operator(This).await_words("status", &["PAUSED", "upgrade", "rack retired"]).await?;
        let report = self.stored("report.json").await?;
        assert_eq!([&report["evict"]["capUsed"], &report["podsInFlight"]], [1, 1], "{report}");
        assert_eq!(self.lasting().await?, before);

        // Once the pod in flight has gone, only the pause keeps the next one in its place.
        self.kubelet.finish_terminating();
        self.await_only_the_pause_holds().await?;
        assert_eq!(self.evicted()?, ["early", "web"]);
        Ok(())
    }

    /// A new leader holds everything for one cooldown, which would hide a pause that it had missed.
    async fn await_only_the_pause_holds(&self) -> Result<()> {
        eventually("the pause to be the only hold", async || {
            let report = self.stored("report.json").await?;
            let holds: Vec<&str> = report.items("/evict/holds").iter().map(|hold| hold.text("/reason")).collect();
            ensure!(holds == ["Paused"] && report["podsInFlight"] == 0, "{report}");
            Ok(())
        })
        .await?;
        let evicted = self.evicted()?;
        let ten_cooldowns = Duration::from_secs(3);
        throughout(ten_cooldowns, "nothing is evicted", async || Ok(self.evicted()? == evicted)).await
    }

    pub async fn the_drain_ends_and_the_cap_stays_spent(&mut self) -> Result<()> {
        self.operator(This).expect("resume", 0, &["Resumed", "upgrade"]).await?;
        self.await_drained("node-0").await?;
        self.await_job("middle", "Succeeded", "PodGone").await?;
        self.await_blocked("node-1", "HourlyCap").await?;
        assert_eq!(self.evicted()?, ["early", "middle", "web", "web", "web"]);
        Ok(())
    }

    pub async fn this_release_stores_what_only_it_knows(&mut self) -> Result<()> {
        until("no pod is in flight", async || Ok(self.stored("ledger.json").await?["flights"] == json!([]))).await?;
        // The fleet's cap now has room for a second drain, and the pool's cap keeps it from node-1.
        self.run(This, &config_with_pool_and_repair()).await?;
        self.await_blocked("node-1", "HourlyCap").await?;
        self.set_boot_id("node-3", "before").await?;
        self.set_condition("node-3", DISK, "True").await?;
        until("the repair step runs", async || {
            Ok(self.node("node-3").await?.text("/metadata/annotations/fleetwarden.io~1repair").contains("running"))
        })
        .await?;
        self.set_condition("node-4", DISK, "Unknown").await?;
        self.await_blocked("node-4", "DoubtfulEvidence").await?;

        let operator = self.operator(This);
        for line in [
            "reset node-8",
            "release --nodes pool=shop --action taint --for 1h --reason 'power is out'",
            "pause --id rollback --reason named",
            "pause --for 1h --reason timed",
            "pause --action evict --reason 'one action'",
        ] {
            operator.expect(line, 0, &[]).await?;
        }
        self.create_job("late").await?;
        self.await_job("late", "Pending", "Paused").await?;
        operator.await_words("history node-3", &["reboot"]).await?;
        self.dump("second-release").await
    }

    pub async fn going_back_and_forward_under_pauses_changes_nothing(&mut self) -> Result<()> {
        let (before, repairs) = (self.lasting().await?, self.stored("repairs.json").await?);
        assert!(repairs.items("/repairs").len() == 1 && repairs["resetUntil"].is_string(), "{repairs}");
        self.run(First, &common_config(2)).await?;
        let history = self.list(HISTORY).await?;
        self.await_blocked("node-4", "Paused").await?;
        self.await_only_the_pause_holds().await?;
        self.await_protected("db").await?;
        self.operator(First).expect("status", 0, &["named", "timed", "one action"]).await?;
        assert_eq!(self.lasting().await?, before);
        assert!(!history.is_empty() && self.list(HISTORY).await? == history);
        self.dump("first-release-again").await?;

        self.run(This, &config_with_pool_and_repair()).await?;
        self.await_only_the_pause_holds().await?;
        assert_eq!(self.pause_reasons().await?, ["named", "timed", "one action"]);
        assert_eq!(self.lasting().await?, before);
        assert_eq!(self.stored("ledger.json").await?["drains"][0]["pools"], json!(["shop"]));
        assert_eq!(self.stored("report.json").await?["repair"]["hourlyCap"], json!({"used": 1, "limit": 1}));
        assert_eq!(self.stored("repairs.json").await?, repairs);
        let history = self.operator(This).expect("history node-3", 0, &["reboot"]).await?;
        assert_eq!(history.matches("node-8 is reset").count(), 1);
        Ok(())
    }

    pub async fn the_first_releases_resume_leaves_the_cap_and_the_named_pause(&mut self) -> Result<()> {
        self.run(First, &common_config(2)).await?;
        self.operator(First).expect("resume", 0, &[]).await?;
        self.await_job("late", "Succeeded", "PodGone").await?;
        self.await_blocked("node-1", "HourlyCap").await?;
        // The first release knows no doubt, so nothing but the cap protects this node's pod.
        self.await_blocked("node-4", "HourlyCap").await?;

        self.run(This, &config_with_pool_and_repair()).await?;
        self.await_only_the_pause_holds().await?;
        assert_eq!(self.pause_reasons().await?, ["named"]);
        self.operator(This).expect("resume --id rollback", 0, &["Resumed"]).await?;
        self.await_blocked("node-1", "HourlyCap").await?;
        self.await_blocked("node-4", "DoubtfulEvidence").await
    }

    pub async fn healed_nodes_lose_every_mark(&mut self) -> Result<()> {
        self.kubelet.heal_all();
        // The cordon stays until the reboot that the step asked for has happened.
        self.set_boot_id("node-3", "after").await?;
        for node in ["node-3", "node-4"] {
            self.set_condition(node, DISK, "False").await?;
        }
        self.await_tainted(&[]).await?;
        until("the repair's marks are gone", async || {
            let node = self.node("node-3").await?.with(json!({"metadata": {"managedFields": null}})).to_string();
            Ok(["fleetwarden.io", "unschedulable", REBOOT_LABEL].iter().all(|mark| !node.contains(mark)))
        })
        .await?;
        assert_eq!(self.evicted()?, ["early", "late", "log", "middle", "web", "web", "web"]);
        let patches = self.requests("patch", "nodes")?;
        let steps = patches.iter().filter(|patch| patch.body["metadata"]["labels"][REBOOT_LABEL] == "true");
        assert_eq!(steps.filter(|patch| patch.succeeded()).count(), 1);
        let refused = self.audit_where(|entry| entry.user == self.controller.user && entry.code == 403)?;
        assert!(refused.is_empty(), "{refused:#?}");
        Ok(())
    }
}
