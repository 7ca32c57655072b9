//! Shows fleetwarden tainting, draining, repairing, braking and recovering on a throwaway control plane.

mod narrator;
mod scene;

use std::{path::Path, process::ExitCode};

use anyhow::{Result, ensure};
use clap::Parser;
use narrator::Narrator;
use scene::{AGENT, BROKEN_LABEL, NODES, REBOOT_LABEL, Scene};
use testbed::Object;
use tokio::signal::unix::{SignalKind, signal};

/// Plays an outage on a real Kubernetes control plane on loopback. Your own clusters are not touched.
#[derive(Parser)]
struct Args {
    /// Keep the cluster up afterwards, to explore with kubectl and fleetwarden
    #[arg(long)]
    stay: bool,
}

fn main() -> ExitCode {
    // Under the product's name, this program is the product, so the demo needs no second build.
    if std::env::args_os().next().is_some_and(|name| Path::new(&name).ends_with("fleetwarden")) {
        return fleetwarden::main();
    }
    play_until_interrupted(Args::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

#[tokio::main(flavor = "current_thread")]
async fn play_until_interrupted(args: Args) -> Result<ExitCode> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    // Dropping the story ends its processes and removes its files.
    tokio::select! {
        outcome = play(args) => outcome?,
        _ = interrupt.recv() => {}
    }
    println!("\nThe cluster is stopped and its files are removed.");
    Ok(ExitCode::SUCCESS)
}

async fn play(args: Args) -> Result<()> {
    println!("Starting etcd, kube-apiserver, kube-controller-manager and kube-scheduler on loopback...");
    let scene = Scene::set_up().await?;
    let mut narrator = Narrator::new(&scene).await?;
    narrator.follow_until("the first cooldown ends", |view| view.is_acting()).await?;

    let sick = narrator.view().busiest_node()?;
    narrator
        .act(&format!("1. The {AGENT} agent breaks on {sick}. Its kubelet is fine, so Kubernetes sees nothing wrong."));
    scene.kubelet.break_agent(&sick, AGENT);
    narrator
        .follow_until("the reboot is asked for", |view| view.is_drained(&sick) && view.rebooting.contains(&sick))
        .await?;
    narrator.act(
        "2. A new agent pod did not help, and the node is empty. The demo's cloud sees the label, and reboots it.",
    );
    scene.reboot(&sick).await?;
    narrator
        .follow_until("the node is back in service", |view| view.tainted.is_empty() && view.cordoned.is_empty())
        .await?;

    let before = scene.actions()?;
    let wave: Vec<_> = (0..NODES).map(|index| format!("node-{index}")).take(24).collect();
    narrator.act(&format!(
        "3. It breaks on {} nodes at once. That is an outage, and moving pods would make it worse.",
        wave.len()
    ));
    wave.iter().for_each(|node| scene.kubelet.break_agent(node, AGENT));
    narrator.follow_until("every due node is held", |view| view.held_nodes == wave.len()).await?;
    scene.show(&["status"]).await?;
    ensure!(scene.actions()? == before, "fleetwarden acted during the outage");
    narrator.say("the API server's audit log has no taint and no eviction since the outage began");

    narrator.act("4. The agent recovers everywhere.");
    scene.kubelet.heal_all();
    narrator.follow_until("all is well", |view| view.tainted.is_empty() && view.is_acting()).await?;
    let (patches, evictions) = scene.actions()?;
    narrator
        .act(&format!("In all, the audit log has {patches} node patches and {evictions} evictions by fleetwarden."));

    if args.stay {
        explore(&scene, narrator).await?;
    } else {
        println!("To explore the cluster yourself: cargo run --example demo -- --stay");
    }
    Ok(())
}

/// Breaks the agent wherever the user sets a label, and goes on narrating.
async fn explore(scene: &Scene, mut narrator: Narrator<'_>) -> Result<()> {
    println!(
        "\nThe cluster stays up until Ctrl-C. In another terminal:\n
  export KUBECONFIG='{}' PATH='{}':\"$PATH\"
  kubectl label node node-5 {BROKEN_LABEL}=true   # breaks its agent
  fleetwarden explain node-5
  kubectl label node node-5 {BROKEN_LABEL}-       # heals it
  kubectl -n fleetwarden edit configmap fleetwarden
  curl http://{}/metrics\n",
        scene.cluster.admin.kubeconfig.display(),
        scene.bin.display(),
        scene.controller.address,
    );
    loop {
        for node in scene.cluster.list("/api/v1/nodes").await? {
            if node["metadata"]["labels"][REBOOT_LABEL] == "true" {
                scene.reboot(node.name()).await?;
            } else if node["metadata"]["labels"][BROKEN_LABEL] == "true" {
                scene.kubelet.break_agent(node.name(), AGENT);
            } else {
                scene.kubelet.heal_agent(node.name(), AGENT);
            }
        }
        narrator.look().await?;
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    }
}
