//! The shipped Helm chart, whose ServiceAccount, RBAC and arguments the controller runs under.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{Cluster, Identity, NAMESPACE, Object, Output, binary, command, run, until};

/// A path from the root of the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

pub struct Chart;

impl Chart {
    /// Grants the rights of every feature, and leaves pods and the configuration to the test.
    pub(crate) fn values_for_any_test() -> Value {
        json!({
            "replicas": 0,
            "logFormat": "text",
            "existingConfigMap": "fleetwarden",
            "rbac": {
                "allowPodDelete": true,
                "readCsiNodes": true,
                "readResourceSlices": true,
                "readVolumes": true,
                "readResourceClaims": true,
            },
            "budgets": {"enabled": true},
        })
    }

    /// `helm template`, with no cluster.
    pub async fn template(flags: &[&str], values: &str) -> Result<Output> {
        Self::helm(None, "template", flags, values).await
    }

    /// Installs or upgrades release `fleetwarden`, and returns what Helm printed.
    pub async fn install(cluster: &Cluster, flags: &[&str], values: &Value) -> Result<String> {
        let flags = [&["--install", "--disable-openapi-validation"], flags].concat();
        Self::helm(Some(&cluster.admin), "upgrade", &flags, &values.to_string()).await?.success()
    }

    /// The ServiceAccount of the Deployment or Job at `path`, with its container's arguments.
    pub async fn identity(cluster: &Cluster, path: &str) -> Result<Identity> {
        let workload = cluster.get(path).await?;
        let pod = &workload["spec"]["template"]["spec"];
        let args = serde_json::from_value(pod["containers"][0]["args"].clone())?;
        Self::bound_account(cluster, pod.text("/serviceAccountName"), args).await
    }

    pub(crate) async fn bound_account(cluster: &Cluster, name: &str, args: Vec<String>) -> Result<Identity> {
        let identity = Identity { args, ..cluster.service_account(NAMESPACE, name).await? };
        let api = identity.api().await?;
        let lease = format!("/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/fleetwarden");
        until("the role bindings to be in force", async || {
            api.exists(&lease).await?;
            api.exists("/api/v1/nodes?limit=1").await
        })
        .await?;
        Ok(identity)
    }

    /// The identity of the release's controller.
    pub async fn controller(cluster: &Cluster) -> Result<Identity> {
        Self::identity(cluster, &format!("/apis/apps/v1/namespaces/{NAMESPACE}/deployments/fleetwarden")).await
    }

    async fn helm(user: Option<&Identity>, verb: &str, flags: &[&str], values: &str) -> Result<Output> {
        let (program, home) = (binary("helm").await?, tempfile::tempdir()?);
        let mut helm = user.map_or_else(|| command(&program, home.path()), |user| user.command(&program));
        helm.args([verb, "fleetwarden"]).arg(repository("deploy/chart"));
        helm.args(["--namespace", NAMESPACE, "--values", "-"]).args(flags);
        run(helm, values).await.with_context(|| format!("helm {verb}"))
    }
}

/// The chart's arguments to `run`, less those that the test gives itself and those that need a pod's network.
pub(crate) fn kept_args<'a>(chart: &'a [String], own: &[String], has_config_file: bool) -> Vec<&'a String> {
    let flag = |arg: &'_ str| arg.split('=').next().unwrap_or_default().to_owned();
    let given = |name: &str| own.iter().any(|arg| flag(arg) == name);
    let is_kept = |arg: &&String| match flag(arg).as_str() {
        name if given(name) => false,
        "run" | "--listen" | "--webhook-listen" | "--webhook-service" | "--webhook-shutdown-delay" => false,
        "--config-map" => !has_config_file && !given("--config"),
        name => !name.starts_with("--webhook-") || given("--webhook-listen"),
    };
    chart.iter().filter(is_kept).collect()
}
