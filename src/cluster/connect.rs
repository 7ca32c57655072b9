//! Finds the cluster as kubectl would.

use std::path::PathBuf;

use anyhow::{Context, Result};
use http::{HeaderValue, header::USER_AGENT};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

const DEFAULT_NAMESPACE: &str = "fleetwarden";

/// The global flags of the same names.
#[derive(Clone, Debug, Default)]
pub struct Target {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub namespace: Option<String>,
}

#[derive(Clone)]
pub struct Cluster {
    /// Never retries, and has no deadline of its own: give each call one.
    pub client: Client,
    /// Where our own objects live.
    pub namespace: String,
}

/// Sends nothing yet. A kubeconfig's namespace is where its user works, so it is not used.
pub async fn connect(target: &Target) -> Result<Cluster> {
    let (mut config, own_namespace) = match read_kubeconfig(target)? {
        Some(kubeconfig) => {
            let options = KubeConfigOptions { context: target.context.clone(), ..Default::default() };
            let config = Config::from_custom_kubeconfig(kubeconfig, &options).await;
            (config.map_err(anyhow::Error::msg).context("cannot use the kubeconfig")?, DEFAULT_NAMESPACE.to_owned())
        }
        None => {
            let config = Config::incluster().ok().context(
                "no cluster to talk to: pass --kubeconfig, set KUBECONFIG, create ~/.kube/config, or run in a pod with a service account",
            )?;
            let namespace = config.default_namespace.clone();
            (config, namespace)
        }
    };
    // A retried eviction could succeed minutes later, after the brake came on.
    config.default_retry = false;
    config.headers.push((USER_AGENT, HeaderValue::from_static(concat!("fleetwarden/", env!("CARGO_PKG_VERSION")))));
    let client = Client::try_from(config).context("cannot set up the Kubernetes client")?;
    Ok(Cluster { client, namespace: target.namespace.clone().unwrap_or(own_namespace) })
}

/// `None` only if there is none and none was asked for: a broken one must not mean another cluster.
fn read_kubeconfig(target: &Target) -> Result<Option<Kubeconfig>> {
    let asked_for = target.context.is_some() || std::env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty());
    let read = target.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from);
    match read {
        Ok(kubeconfig) => Ok(Some(kubeconfig)),
        Err(error) if target.kubeconfig.is_none() && !asked_for && is_absent(&error) => Ok(None),
        Err(error) => Err(anyhow::Error::msg(error)),
    }
}

fn is_absent(error: &KubeconfigError) -> bool {
    match error {
        KubeconfigError::FindPath => true,
        KubeconfigError::ReadConfig(error, _) => error.kind() == std::io::ErrorKind::NotFound,
        _ => false,
    }
}
