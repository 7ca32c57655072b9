//! Finds the cluster as kubectl would.

mod oidc;

use std::path::PathBuf;

use anyhow::{Context, Result};
use http::{HeaderValue, header::USER_AGENT};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

use self::oidc::Oidc;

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
    /// This client never retries and has no deadline, so each call needs its own.
    pub client: Client,
    /// The namespace of the Lease, the state ConfigMap and fleetwarden's other objects.
    pub namespace: String,
}

/// Builds the client without sending a request. A kubeconfig's namespace is ignored, because it says where the user
/// works, not where fleetwarden runs.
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
    let oidc = config.auth_info.auth_provider.take_if(|provider| provider.name == "oidc");
    let mut client = Client::try_from(config).context("cannot set up the Kubernetes client")?;
    if let Some(provider) = oidc {
        client = Oidc { settings: provider.config, files: kubeconfig_files(target) }.authorize(client);
    }
    Ok(Cluster { client, namespace: target.namespace.clone().unwrap_or(own_namespace) })
}

/// Returns `None` only if no kubeconfig exists and none was asked for. A broken kubeconfig is an error, because falling
/// back could reach another cluster.
fn read_kubeconfig(target: &Target) -> Result<Option<Kubeconfig>> {
    let asked_for = target.context.is_some() || std::env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty());
    let read = target.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from);
    match read {
        Ok(kubeconfig) => Ok(Some(kubeconfig)),
        Err(error) if target.kubeconfig.is_none() && !asked_for && is_absent(&error) => Ok(None),
        Err(error) => Err(anyhow::Error::msg(error)),
    }
}

/// The files that [`read_kubeconfig`] merges.
fn kubeconfig_files(target: &Target) -> Vec<PathBuf> {
    match (&target.kubeconfig, std::env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty())) {
        (Some(path), _) => vec![path.clone()],
        (None, Some(paths)) => std::env::split_paths(&paths).collect(),
        (None, None) => std::env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
    }
}

fn is_absent(error: &KubeconfigError) -> bool {
    match error {
        KubeconfigError::FindPath => true,
        KubeconfigError::ReadConfig(error, _) => error.kind() == std::io::ErrorKind::NotFound,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KUBECONFIG: &str = "\
current-context: first
clusters: [{name: local, cluster: {server: 'http://127.0.0.1:1'}}]
users: [{name: me, user: {}}]
contexts:
  - {name: first, context: {cluster: local, user: me, namespace: of-first}}
  - {name: second, context: {cluster: local, user: me, namespace: of-second}}
";

    async fn connect_with(text: &str, context: Option<&str>, namespace: Option<&str>) -> Result<Cluster> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, text)?;
        let (context, namespace) = (context.map(Into::into), namespace.map(Into::into));
        connect(&Target { kubeconfig: Some(file.path().into()), context, namespace }).await
    }

    #[tokio::test]
    async fn the_context_picks_the_cluster_and_only_the_flag_picks_our_namespace() -> Result<()> {
        let current = connect_with(KUBECONFIG, None, None).await?;
        assert_eq!((current.client.default_namespace(), &*current.namespace), ("of-first", "fleetwarden"));
        let chosen = connect_with(KUBECONFIG, Some("second"), Some("ops")).await?;
        assert_eq!((chosen.client.default_namespace(), &*chosen.namespace), ("of-second", "ops"));
        Ok(())
    }

    #[tokio::test]
    async fn a_kubeconfig_saved_on_windows_reads_the_same() -> Result<()> {
        let saved = format!("\u{feff}{}", KUBECONFIG.replace('\n', "\r\n"));
        assert_eq!(connect_with(&saved, None, None).await?.client.default_namespace(), "of-first");
        Ok(())
    }

    #[tokio::test]
    async fn what_was_asked_for_and_is_missing_is_named_and_never_replaced() -> Result<()> {
        let no_context = connect_with(KUBECONFIG, Some("third"), None).await.err().context("it connected")?;
        assert!(format!("{no_context:#}").contains("third"), "{no_context:#}");
        let target = Target { kubeconfig: Some(tempfile::tempdir()?.path().join("absent")), ..Target::default() };
        let no_file = connect(&target).await.err().context("it connected")?;
        assert!(format!("{no_file:#}").contains("absent"), "{no_file:#}");
        Ok(())
    }
}
