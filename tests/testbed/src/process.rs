//! Child processes and folders that cannot outlive their owner, even if it is killed.

use std::{
    ffi::OsStr,
    fmt,
    fs::{self, File},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
};

use anyhow::{Context, Result, ensure};
pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;

use crate::{PATIENCE, eventually};

/// A command that inherits nothing but `PATH`: no kubeconfig, in-cluster address or proxy.
pub fn command(program: impl AsRef<OsStr>, home: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("HOME", home);
    command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command
}

/// Runs a clean-up if this process dies without dropping it: a shell waits for our end of a pipe to close.
struct Watchdog(Child);

impl Watchdog {
    fn new(script: &str, argument: impl AsRef<OsStr>) -> Result<Self> {
        let shell = Command::new("sh")
            .args(["-c", &format!("read -r _; {script}"), "watchdog"])
            .arg(argument)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn();
        Ok(Self(shell.context("cannot start sh")?))
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub(crate) struct Scratch {
    folder: TempDir,
    _watchdog: Watchdog,
}

impl Scratch {
    pub fn new() -> Result<Self> {
        let folder = TempDir::with_prefix("fleetwarden-")?;
        let watchdog = Watchdog::new(r#"sleep 1; rm -rf "$1""#, folder.path())?;
        Ok(Self { folder, _watchdog: watchdog })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

/// A background process whose output goes to a log file. Dropping it kills it.
pub struct Process {
    child: Child,
    log: PathBuf,
    watchdog: Option<Watchdog>,
}

impl Process {
    pub fn spawn(command: &mut Command, log: PathBuf) -> Result<Self> {
        let output = File::options().create(true).append(true).open(&log)?;
        // A process group of its own shields the child from Ctrl-C, so that the owner decides the order of stopping.
        let child = command
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output)
            .process_group(0)
            .spawn()
            .with_context(|| format!("cannot start {}", command.get_program().display()))?;
        let mut process = Self { child, log, watchdog: None };
        process.watchdog = Some(Watchdog::new(r#"kill -9 "$1""#, process.pid().to_string())?);
        Ok(process)
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn logs(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn log_tail(&self) -> String {
        let logs = self.logs();
        let lines: Vec<_> = logs.lines().collect();
        lines[lines.len().saturating_sub(60)..].join("\n")
    }

    /// The exit status, or `None` while the process runs.
    pub fn exit_status(&mut self) -> Result<Option<ExitStatus>> {
        let status = self.child.try_wait()?;
        if status.is_some() {
            // The pid is free for reuse now.
            self.watchdog = None;
        }
        Ok(status)
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        ensure!(self.exit_status()?.is_none(), "it has exited:\n{}", self.log_tail());
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    pub async fn exited(&mut self) -> Result<ExitStatus> {
        eventually("the process to exit", async || self.exit_status()?.context("it still runs")).await
    }

    /// Sends SIGTERM and waits.
    pub async fn terminate(&mut self) -> Result<ExitStatus> {
        self.signal(Signal::TERM)?;
        self.exited().await
    }

    /// Sends SIGKILL and waits.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        self.watchdog = None;
        let _ = self.child.wait();
    }

    /// Like [`eventually`], but gives up at once, with the log, if the process exits.
    pub async fn wait_for<T>(&mut self, what: &str, mut check: impl AsyncFnMut(&Self) -> Result<T>) -> Result<T> {
        let outcome = eventually(what, async || match self.exit_status()? {
            Some(status) => Ok(Err(anyhow::anyhow!("{status} while waiting for: {what}"))),
            None => check(self).await.map(Ok),
        })
        .await;
        outcome.flatten().with_context(|| format!("{} ends:\n{}", self.log.display(), self.log_tail()))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// What a finished command left.
#[derive(Debug)]
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Standard output, if the exit status was 0.
    pub fn success(self) -> Result<String> {
        ensure!(self.code == Some(0), "{self}");
        Ok(self.stdout)
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "exit status {:?}\n{}{}", self.code, self.stdout, self.stderr)
    }
}

/// Runs a command to its end, with `input` on its standard input.
pub async fn run(command: Command, input: &str) -> Result<Output> {
    let program = command.get_program().display().to_string();
    let mut child = tokio::process::Command::from(command)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .with_context(|| format!("cannot start {program}"))?;
    let mut stdin = child.stdin.take().context("no standard input")?;
    // A command may rightly exit without reading its input.
    let feed = async move { stdin.write_all(input.as_bytes()).await.ok() };
    let both = async { tokio::join!(feed, child.wait_with_output()).1 };
    let output = tokio::time::timeout(PATIENCE, both).await.with_context(|| format!("{program} hung"))??;
    Ok(Output {
        code: output.status.code(),
        stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
        stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
    })
}
