//! Our answer to "does this pod fit?" against kube-scheduler's.
//!
//! The nodes form small groups, and each round offers one pod to every group, so the cases of a round are independent.
//! The pods that were placed stay, and take up room in the later rounds.

mod cases;

use anyhow::ensure;
use fastrand::Rng;
use futures::{StreamExt, TryStreamExt, stream};

use super::*;
use crate::{
    cluster::{NODES, PODS, decode, execute::claims, list},
    eviction::Room,
    model::{ClaimKind, Claims, Fleet, Node},
    pass::ReadClaims,
};

const GROUPS: usize = 200;
const ROUNDS: usize = 6;

#[derive(Debug, Default)]
struct Counts {
    fits: usize,
    no_room: usize,
    /// The scheduler placed a pod for which we saw no room.
    too_careful: usize,
}

#[tokio::test]
async fn a_pod_that_we_say_fits_is_placed_by_the_scheduler() -> Result<()> {
    let cluster = Cluster::options().with_scheduler().without_chart().without_audit().start().await?;
    let (client, mut random) = (client_of(&cluster.admin).await?, Rng::with_seed(1));
    set_up(&cluster, &mut random).await?;
    let mut counts = Counts::default();
    for round in 0..ROUNDS {
        let mut before = list::collect(&client, &NODES.everywhere().consistent(true)).await?;
        before.extend(list::collect(&client, &PODS.everywhere().consistent(true)).await?);
        let app = format!("round-{round}");
        let offered = cluster.create_all((0..GROUPS).map(|group| cases::pod(&mut random, &app, group))).await?;
        let pods: Vec<Pod> = stream::iter(&offered).map(|pod| decoded(&client, pod)).buffered(8).try_collect().await?;

        let (fleet, is_healthy) = (Fleet::from_iter(before), |node: &Node| !node.unschedulable);
        let room = Room::new(&fleet, &is_healthy);
        let placed = await_verdicts(&cluster, &app).await?;
        for (pod, json) in pods.iter().zip(&offered) {
            match (room.check_alone(pod).is_ok(), placed.iter().any(|name| *name == json.name())) {
                (true, true) => counts.fits += 1,
                (true, false) => panic!("the scheduler finds no node for {:#}", cluster.get(&json.path()).await?),
                (false, false) => counts.no_room += 1,
                (false, true) => counts.too_careful += 1,
            }
        }
    }
    println!("{counts:?}");
    let cases = GROUPS * ROUNDS;
    assert!(counts.fits > cases / 4 && counts.no_room > cases / 4 && counts.too_careful < cases / 50, "{counts:?}");
    Ok(())
}

async fn set_up(cluster: &Cluster, random: &mut Rng) -> Result<()> {
    cluster.create(cases::runtime_class()).await?;
    cluster.create_all((0..GROUPS).flat_map(|group| cases::nodes(random, group))).await?;
    cluster.create_all((0..cases::VOLUMES).flat_map(|index| cases::volume(random, index))).await?;
    // A finished pod takes up no room, however large it is.
    for group in (0..GROUPS).step_by(10) {
        let on_node = json!({"spec": {"nodeName": cases::node_name(group, 0)}});
        create_with_status(cluster, cases::pod(random, "finished", group).with(on_node), json!({"phase": "Succeeded"}))
            .await?;
    }

    // The scheduler sees each kind in order. Once it has placed this pod, it knows all that was created before.
    cluster.create(objects::node("last", "last")).await?;
    cluster.create_all(objects::bound_volume(NAMESPACE, "last", "disk.example.com")).await?;
    let spec =
        json!({"nodeSelector": {"kubernetes.io/hostname": "last"}, "volumes": [objects::claimed_volume("last")]});
    let last = cluster.create(objects::pod(NAMESPACE, "last", "last", "").with(json!({"spec": spec}))).await?;
    testbed::until("the scheduler to catch up", async || Ok(cluster.get(&last.path()).await?.node_name() == "last"))
        .await
}

async fn decoded(client: &Client, json: &Value) -> Result<Pod> {
    let pod = decode::pod(&serde_json::to_vec(json)?)?;
    if pod.spec.volumes == Claims::None {
        return Ok(pod);
    }
    let request = ReadClaims { pod: pod.name.clone(), uid: pod.uid.clone(), kind: ClaimKind::Volume };
    Ok(pod.with_claims(ClaimKind::Volume, Claims::Read(claims::read(client, &request).await?)))
}

/// Waits until the scheduler has placed or refused each pod, and returns the names of those that it placed.
async fn await_verdicts(cluster: &Cluster, app: &str) -> Result<Vec<String>> {
    testbed::eventually("the scheduler's verdicts", async || {
        let pods = cluster.pods(NAMESPACE, app).await?;
        let (placed, pending): (Vec<_>, Vec<_>) = pods.iter().partition(|pod| !pod.node_name().is_empty());
        let open = pending.iter().find(|pod| pod.text("/status/conditions/0/reason") != "Unschedulable");
        ensure!(open.is_none(), "there is none for {open:?}");
        Ok(placed.iter().map(|pod| pod.name().to_owned()).collect())
    })
    .await
}
