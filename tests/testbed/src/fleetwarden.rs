//! Runs a fleetwarden binary against a test cluster.

use std::{
    fs,
    net::SocketAddr,
    ops::{Deref, DerefMut},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use crate::{Identity, Metrics, Output, Process, chart, eventually, http_get, run};

/// How to run the binary. Clone it to start the same controller again, or a second replica.
#[derive(Clone)]
pub struct Fleetwarden {
    binary: PathBuf,
    identity: Identity,
    config: Option<String>,
    run_args: Vec<String>,
    env: Vec<(String, String)>,
    quiet: bool,
}

impl Fleetwarden {
    pub fn new(binary: impl Into<PathBuf>, identity: &Identity) -> Self {
        Self {
            binary: binary.into(),
            identity: identity.clone(),
            config: None,
            run_args: Vec::new(),
            env: Vec::new(),
            quiet: false,
        }
    }

    /// Gives `run` this configuration as a file.
    pub fn config(mut self, yaml: &str) -> Self {
        self.config = Some(yaml.into());
        self
    }

    /// Further arguments for `run`. Each replaces the chart's argument of that name.
    pub fn args(mut self, args: &[&str]) -> Self {
        self.run_args.extend(args.iter().map(ToString::to_string));
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Does not print the end of the controller's log when it is dropped.
    pub fn quiet(mut self) -> Self {
        self.quiet = true;
        self
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.identity.command(&self.binary);
        command.args(args).envs(self.env.iter().cloned());
        command
    }

    /// Runs a command such as `status` to its end.
    pub async fn cli(&self, args: &[&str]) -> Result<Output> {
        run(self.command(args), "").await
    }

    /// Starts `run` and waits until it is ready.
    pub async fn start(&self) -> Result<Controller> {
        let mut controller = self.spawn().await?;
        let address = controller.address;
        let is_ready = async |_: &Process| {
            let (code, body) = http_get(address, "/readyz").await?;
            ensure!(code == 200, "/readyz says {code} {body}");
            Ok(())
        };
        controller.wait_for("the controller to be ready", is_ready).await?;
        Ok(controller)
    }

    /// Starts `run` and waits only until it listens.
    pub async fn spawn(&self) -> Result<Controller> {
        let dir = tempfile::TempDir::with_prefix_in("controller-", &self.identity.home)?.keep();
        let config_path = dir.join("config.yaml");
        let mut command = self.command(&["run"]);
        command.args(chart::kept_args(&self.identity.args, &self.run_args, self.config.is_some()));
        command.args(&self.run_args);
        if !self.run_args.iter().any(|arg| arg.starts_with("--listen")) {
            command.args(["--listen", "127.0.0.1:0"]);
        }
        if let Some(config) = &self.config {
            fs::write(&config_path, config)?;
            command.arg("--config").arg(&config_path);
        }
        let mut process = Process::spawn(&mut command, dir.join("fleetwarden.log"))?;
        let listens = async |process: &Process| listening_address(&process.logs()).context("no address is logged");
        let address = process.wait_for("the controller to listen", listens).await?;
        Ok(Controller { process, address, config_path, quiet: self.quiet })
    }
}

/// Works on text and JSON logs alike.
fn listening_address(logs: &str) -> Option<SocketAddr> {
    let lines = logs.lines().filter(|line| line.contains("listening") && !line.contains("webhook"));
    lines.flat_map(|line| line.split([' ', '=', '"'])).find_map(|word| word.parse().ok())
}

/// A running `fleetwarden run`. Dereferences to its [`Process`], for logs and signals.
pub struct Controller {
    pub address: SocketAddr,
    process: Process,
    config_path: PathBuf,
    quiet: bool,
}

impl Controller {
    pub fn config_path(&self) -> &Path {
        &self.config_path
    }

    /// Replaces the configuration file in one step.
    pub fn rewrite_config(&self, yaml: &str) -> Result<()> {
        let draft = self.config_path.with_extension("new");
        fs::write(&draft, yaml)?;
        Ok(fs::rename(draft, &self.config_path)?)
    }

    pub async fn get(&self, path: &str) -> Result<(u16, String)> {
        http_get(self.address, path).await
    }

    pub async fn metrics(&self) -> Result<Metrics> {
        let (code, body) = self.get("/metrics").await?;
        ensure!(code == 200, "/metrics says {code} {body}");
        Ok(Metrics(body))
    }

    /// Waits until the matching series exist and add up to `value`.
    pub async fn await_metric(&self, name: &str, labels: &[(&str, &str)], value: f64) -> Result<()> {
        eventually(&format!("{name}{labels:?} = {value}"), async || {
            let metrics = self.metrics().await?;
            let series = || metrics.0.lines().filter(|line| line.starts_with(name)).collect::<Vec<_>>().join("\n");
            ensure!(metrics.get(name, labels) == Some(value), "there are:\n{}", series());
            Ok(())
        })
        .await
    }

    /// Waits for a log line that holds all of `words`, and returns it.
    pub async fn await_log(&self, words: &[&str]) -> Result<String> {
        eventually(&format!("a log line with {words:?}"), async || {
            let logs = self.logs();
            let found = logs.lines().find(|line| words.iter().all(|word| line.contains(word)));
            found.map(String::from).context("there is none")
        })
        .await
    }
}

impl Deref for Controller {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Controller {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        // The test harness shows this only if the test fails.
        if !self.quiet {
            eprintln!("--- the log of controller {} ends:\n{}", self.pid(), self.log_tail());
        }
    }
}
