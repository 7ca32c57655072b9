//! A user of one cluster, and the tools that act as that user.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::{AtomicUsize, Ordering},
};

use anyhow::Result;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::json;

use crate::{Api, Output, binary, command, run};

#[derive(Clone)]
pub struct Identity {
    /// The name in the audit log.
    pub user: String,
    pub token: String,
    pub kubeconfig: PathBuf,
    /// The arguments of the chart's container that runs as this user, if there is one.
    pub args: Vec<String>,
    pub(crate) ca_bundle: String,
    pub(crate) home: PathBuf,
}

impl Identity {
    pub(crate) fn new(user: &str, token: &str, server: &str, ca_bundle: &str, home: &Path) -> Result<Self> {
        static SERIAL: AtomicUsize = AtomicUsize::new(0);
        let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
        // A colon would split the path in KUBECONFIG.
        let kubeconfig = home.join(format!("{}-{serial}.kubeconfig", user.replace(':', "-")));
        let document = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "testbed",
            "clusters": [{"name": "testbed", "cluster": {"server": server, "certificate-authority-data": ca_bundle}}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "testbed", "context": {"cluster": "testbed", "user": user}}],
        });
        fs::write(&kubeconfig, document.to_string())?;
        Ok(Self {
            user: user.into(),
            token: token.into(),
            kubeconfig,
            args: Vec::new(),
            ca_bundle: ca_bundle.into(),
            home: home.into(),
        })
    }

    /// Without kube's retries, which would hide the very replies that tests look for.
    pub async fn client_config(&self) -> Result<kube::Config> {
        let file = Kubeconfig::read_from(&self.kubeconfig)?;
        let mut config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
        config.default_retry = false;
        config.proxy_url = None;
        config.read_timeout = None;
        Ok(config)
    }

    pub async fn api(&self) -> Result<Api> {
        Ok(Api::new(self.client_config().await?.try_into()?))
    }

    /// A command that knows this cluster and no other.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = command(program.as_ref(), &self.home);
        command.env("KUBECONFIG", &self.kubeconfig);
        command
    }

    pub async fn kubectl(&self, args: &[&str]) -> Result<Output> {
        self.tool("kubectl", args, "").await
    }

    pub async fn helm(&self, args: &[&str]) -> Result<Output> {
        self.tool("helm", args, "").await
    }

    /// Runs one of the test bed's programs with `input` on its standard input.
    pub async fn tool(&self, name: &str, args: &[&str], input: &str) -> Result<Output> {
        let mut command = self.command(binary(name).await?);
        command.args(args);
        run(command, input).await
    }
}
