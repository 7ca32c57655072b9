//! `usingCsiDriver` and `usingDeviceDriver`, on real claims and volumes.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{Chart, Controller, Object, objects, until};

use super::{SICK, agent, config, in_case};
use crate::{fleet::Fleet, operator::Operator, small_fleet::await_many_passes};

const DISK: &str = "ebs.csi.aws.com";
const GPU: &str = "gpu.example.com";
const OTHER: &str = "other.example.com";

pub fn agents() -> [Value; 2] {
    [
        agent("disk", json!({"pods": {"usingCsiDriver": DISK, "includeBarePods": true}})),
        agent("device", json!({"pods": {"usingDeviceDriver": GPU, "includeBarePods": true}})),
    ]
}

async fn allocate(fleet: &Fleet, name: &str, driver: &str) -> Result<()> {
    let spec = json!({"devices": {"requests": [{"name": "one", "exactly": {"deviceClassName": "any"}}]}});
    let claim = objects::object("resource.k8s.io/v1", "ResourceClaim", "default", name).with(json!({"spec": spec}));
    let result = json!({"request": "one", "driver": driver, "pool": SICK, "device": "first"});
    let status = json!({"status": {"allocation": {"devices": {"results": [result]}}}});
    fleet.patch(&format!("{}/status", fleet.create(claim).await?.path()), status).await.map(drop)
}

pub async fn set_up(fleet: &Fleet) -> Result<()> {
    for (name, driver) in [("ours", DISK), ("theirs", OTHER)] {
        fleet.create_all(objects::bound_volume("default", name, driver)).await?;
    }
    tokio::try_join!(allocate(fleet, "ours", GPU), allocate(fleet, "theirs", OTHER))?;
    let volume = |source: Value| json!({"volumes": [source.with(json!({"name": "data"}))]});
    let device = |claim| json!({"resourceClaims": [{"name": "device", "resourceClaimName": claim}]});
    let pods = [
        ("uses-claim", "disk", volume(objects::claimed_volume("ours"))),
        ("uses-inline", "disk", volume(json!({"csi": {"driver": DISK}}))),
        ("uses-in-tree", "disk", volume(json!({"awsElasticBlockStore": {"volumeID": "a"}}))),
        ("uses-device", "device", device("ours")),
        ("spared-claim", "disk", volume(objects::claimed_volume("theirs"))),
        ("spared-inline", "disk", volume(json!({"csi": {"driver": OTHER}}))),
        ("spared-stateless", "disk", json!({})),
        ("spared-device", "device", device("theirs")),
    ];
    let pod = |(name, case, spec)| {
        objects::pod("default", name, "claims", SICK).with(in_case(case)).with(json!({"spec": spec}))
    };
    fleet.create_all(pods.map(pod)).await?;
    fleet.await_ready_pods("default", "claims", 8).await.map(drop)
}

fn evicted(fleet: &Fleet) -> Result<Vec<String>> {
    let evictions = fleet.evictions("uses-")?.into_iter().chain(fleet.evictions("spared-")?);
    let mut names: Vec<_> = evictions.map(|eviction| eviction.name).collect();
    names.sort();
    Ok(names)
}

pub async fn pods_wait_while_their_claims_may_not_be_read(fleet: &Fleet, controller: &Controller) -> Result<()> {
    fleet.await_event("uses-claim", &["ClaimsUnknown", "persistentvolumeclaims"]).await?;
    fleet.await_event("uses-device", &["ClaimsUnknown", "resourceclaims"]).await?;
    controller.await_metric("fleetwarden_blocked_pods", &[("reason", "ClaimsUnknown")], 4.0).await?;
    until("the pods that name their driver go", async || Ok(evicted(fleet)? == ["uses-in-tree", "uses-inline"]))
        .await?;
    the_preflight_asks_for_the_rights(fleet).await?;
    assert_eq!(evicted(fleet)?.len(), 2);

    let rbac = json!({"readVolumes": true, "readResourceClaims": true});
    let values = json!({"replicas": 0, "logFormat": "text", "existingConfigMap": "fleetwarden", "rbac": rbac});
    Chart::install(fleet, &["--skip-crds"], &values).await?;
    let api = fleet.controller.api().await?;
    until("the rights are in force", async || api.exists("/api/v1/persistentvolumes/ours").await).await
}

pub async fn only_the_drivers_pods_go(fleet: &Fleet, controller: &Controller) -> Result<()> {
    until("the pods with claims go", async || Ok(evicted(fleet)?.len() >= 4)).await?;
    await_many_passes(controller).await?;
    assert_eq!(evicted(fleet)?, ["uses-claim", "uses-device", "uses-in-tree", "uses-inline"]);
    Ok(())
}

async fn the_preflight_asks_for_the_rights(fleet: &Fleet) -> Result<()> {
    let check = async |config: Value, words: &[&str]| {
        let file = fleet.dir().join("checked.yaml");
        std::fs::write(&file, config.to_string())?;
        Operator::new(&fleet.admin).expect(&format!("check {} --cluster", file.display()), 0, words).await
    };
    let words = ["agent disk: the controller may not get persistentvolumeclaims", "rbac.readResourceClaims: true"];
    check(config(agents()), &words).await?;
    let as_gang = config([agent("disk", json!({"pods": {"includeBarePods": true}}))]);
    let words = ["would wait with ClaimsUnknown (default/spared-claim", "rbac.readVolumes: true"];
    check(as_gang.with(json!({"arbiter": {"gangLabels": ["app"]}})), &words).await.map(drop)
}
