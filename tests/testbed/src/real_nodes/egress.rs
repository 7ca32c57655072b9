//! Carries the API server's calls to webhooks and kubelets into the guests, as Konnectivity does in a cloud.

use std::{
    net::{SocketAddr, SocketAddrV4},
    path::Path,
};

use anyhow::{Context, Result};
use http::{Request, Response};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{io::copy_bidirectional, net::UnixListener, task::JoinSet};

use super::guest;

/// With this, the API server never dials a Service's or a node's address from the host.
pub const CONFIGURATION: &str = "\
apiVersion: apiserver.k8s.io/v1beta1
kind: EgressSelectorConfiguration
egressSelections:
  - name: cluster
    connection: {proxyProtocol: HTTPConnect, transport: {uds: {udsName: egress.sock}}}
";

/// Serves HTTP CONNECT in the API server's folder, through the guest whose shell is at `shell`.
pub fn serve(folder: &Path, shell: SocketAddr) -> Result<impl Future<Output = ()> + use<>> {
    let listener = UnixListener::bind(folder.join("egress.sock"))?;
    Ok(async move {
        let mut connections = JoinSet::new();
        while let Ok((stream, _)) = listener.accept().await {
            while connections.try_join_next().is_some() {}
            let service = service_fn(move |request| tunnel(request, shell));
            connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service).with_upgrades());
        }
    })
}

async fn tunnel(request: Request<Incoming>, shell: SocketAddr) -> Result<Response<String>> {
    let target: SocketAddrV4 = request.uri().authority().context("no target")?.as_str().parse()?;
    let mut inside = guest::start(shell, &format!("exec nc {} {}", target.ip(), target.port())).await?;
    // The task ends when either side hangs up, which the guest does at the latest when it is stopped.
    tokio::spawn(async move {
        let mut outside = TokioIo::new(hyper::upgrade::on(request).await?);
        anyhow::Ok(copy_bidirectional(&mut outside, &mut inside).await?)
    });
    Ok(Response::default())
}
