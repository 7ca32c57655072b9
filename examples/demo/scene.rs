//! The cluster, its workloads and the controller.

use std::{os::unix::fs::symlink, path::PathBuf, time::Duration};

use anyhow::Result;
use serde_json::json;
use testbed::{Cluster, Controller, Fleetwarden, Kubelet, NAMESPACE, objects};

pub const NODES: usize = 30;
pub const AGENT: &str = "cni";
pub const BROKEN_LABEL: &str = "demo/broken";
pub const REBOOT_LABEL: &str = "demo/reboot";
const ZONES: usize = 3;
const DAEMON_SETS: [&str; 2] = [AGENT, "csi"];
const DEPLOYMENTS: [(&str, usize); 3] = [("web", 45), ("api", 30), ("worker", 15)];

pub struct Scene {
    pub controller: Controller,
    pub kubelet: Kubelet,
    /// Holds `kubectl` and `fleetwarden`.
    pub bin: PathBuf,
    pub cluster: Cluster,
}

impl Scene {
    pub async fn set_up() -> Result<Self> {
        let cluster = Cluster::options().with_workloads().start().await?;
        let kubelet = Kubelet::start(&cluster);
        let bin = cluster.dir().join("bin");
        std::fs::create_dir(&bin)?;
        symlink(std::env::current_exe()?, bin.join("fleetwarden"))?;
        symlink(testbed::binary("kubectl").await?, bin.join("kubectl"))?;

        println!(
            "Creating {NODES} nodes in {ZONES} zones, DaemonSets {}, and Deployments under PDBs...",
            DAEMON_SETS.join(" and ")
        );
        cluster.create_all(objects::nodes(NODES, ZONES)).await?;
        for name in DAEMON_SETS {
            cluster.create(objects::daemon_set("kube-system", name)).await?;
            cluster.await_ready_pods("kube-system", name, NODES).await?;
        }
        for (name, replicas) in DEPLOYMENTS {
            cluster.create(objects::deployment("default", name, replicas)).await?;
            cluster.await_ready_pods("default", name, replicas).await?;
            cluster.create(objects::pdb("default", name, name, 1)).await?;
        }
        kubelet.set_start_delay(Duration::from_secs(2));

        println!("Starting fleetwarden with examples/demo/config.yaml...\n");
        let fleetwarden = Fleetwarden::new(bin.join("fleetwarden"), &cluster.controller).quiet();
        let crds = fleetwarden.cli(&["crds"]).await?.success()?;
        cluster.admin.tool("kubectl", &["create", "--filename=-"], &crds).await?.success()?;
        cluster.create(objects::config_map(NAMESPACE, "fleetwarden", include_str!("config.yaml"))).await?;
        let controller = fleetwarden.start().await?;
        Ok(Self { controller, kubelet, bin, cluster })
    }

    /// Does what a cloud does for a node with [`REBOOT_LABEL`]. The reboot cures the agent.
    pub async fn reboot(&self, node: &str) -> Result<()> {
        let labels = json!({"metadata": {"labels": {REBOOT_LABEL: null, BROKEN_LABEL: null}}});
        self.cluster.patch(&format!("/api/v1/nodes/{node}"), labels).await?;
        self.kubelet.heal_agent(node, AGENT);
        self.kubelet.boot(node).await
    }

    /// The controller's node patches and evictions so far, by the API server's own record.
    pub fn actions(&self) -> Result<(usize, usize)> {
        let entries = self.cluster.audit_of(&self.cluster.controller)?;
        let count =
            |verb, resource| entries.iter().filter(|entry| entry.is(verb, resource) && entry.succeeded()).count();
        Ok((count("patch", "nodes"), count("create", "pods/eviction")))
    }

    /// Runs a fleetwarden command and prints it with its output.
    pub async fn show(&self, args: &[&str]) -> Result<()> {
        let output = Fleetwarden::new(self.bin.join("fleetwarden"), &self.cluster.admin).cli(args).await?;
        println!("\n        $ fleetwarden {}", args.join(" "));
        output.stdout.lines().chain(output.stderr.lines()).for_each(|line| println!("        {line}"));
        println!();
        Ok(())
    }
}
