//! When a replica belongs in the webhook's Service, and how it leaves.

use std::time::Duration;

use anyhow::Result;
use testbed::{Cluster, Controller, Fault, Fleetwarden, Proxy, Signal, throughout, until};

use crate::{
    BINARY,
    fleet::{draining_agent, quick_config},
};

/// With no Lease to renew, the replica hears from the API server only through its own checks.
const ALONE: &str = "--leader-elect=false";
const WEBHOOK: [&str; 2] = ["--webhook-listen=127.0.0.1:0", "--webhook-service=fleetwarden-webhook"];

async fn is_ready(replica: &Controller) -> Result<bool> {
    Ok(replica.get("/readyz").await?.0 == 200)
}

#[tokio::test]
async fn a_webhook_replica_is_unready_only_while_the_api_server_gives_no_answer_at_all() -> Result<()> {
    let cluster = Cluster::start().await?;
    let config = quick_config([draining_agent()]).to_string();
    let start = async |args: &[&str]| {
        let proxy = Proxy::start(&cluster, &cluster.controller).await?;
        let replica = Fleetwarden::new(BINARY, &proxy.identity).config(&config).args(&[ALONE]).args(args);
        anyhow::Ok((replica.start().await?, proxy))
    };
    let (refused, refused_proxy) = start(&WEBHOOK).await?;
    let (plain, plain_proxy) = start(&[]).await?;
    let (cut_off, proxy) = start(&WEBHOOK).await?;
    refused_proxy.inject(Fault::Status(503), |_| true);
    plain_proxy.inject(Fault::Silence, |_| true);
    let silence = proxy.inject(Fault::Silence, |_| true);

    until("the replica is unready", async || Ok(!is_ready(&cut_off).await?)).await?;
    assert!(cut_off.get("/readyz").await?.1.contains("the API server does not answer"));
    assert_eq!(cut_off.get("/healthz").await?.0, 200);
    throughout(Duration::from_secs(4), "the others stay ready", async || {
        Ok(is_ready(&refused).await? && is_ready(&plain).await?)
    })
    .await?;

    silence.lift();
    until("the replica is ready again", async || is_ready(&cut_off).await).await
}

#[tokio::test]
async fn a_replica_goes_on_serving_through_its_shutdown_delay_and_then_stops() -> Result<()> {
    let cluster = Cluster::start().await?;
    let config = quick_config([draining_agent()]).to_string();
    let fleetwarden = Fleetwarden::new(BINARY, &cluster.controller).config(&config).args(&WEBHOOK);
    let mut lingering = fleetwarden.clone().args(&["--webhook-shutdown-delay=1h"]).start().await?;
    let mut brief = fleetwarden.args(&["--webhook-shutdown-delay=2s"]).start().await?;
    lingering.signal(Signal::TERM)?;
    lingering.await_log(&["stopping"]).await?;
    brief.terminate().await?;
    brief.await_log(&["stopped"]).await?;

    assert!(is_ready(&lingering).await?);
    let logged = lingering.await_log(&["serving the webhook"]).await?;
    tokio::net::TcpStream::connect(logged.rsplit('=').next().unwrap_or_default()).await?;
    Ok(())
}
