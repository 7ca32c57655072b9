//! Finds or installs Prometheus, and Python packages, without root.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use super::{cache, install_once, is_on_path, run_to_end};

/// `prometheus` or `promtool`: from `PATH`, else unpacked from Debian's package.
pub async fn prometheus_binary(name: &'static str) -> Result<PathBuf> {
    if is_on_path(name) {
        return Ok(name.into());
    }
    let install = move || {
        let prefix = cache()?.join("prometheus");
        install_once(&prefix, unpack_prometheus)?;
        let path = prefix.join("usr/bin").join(name);
        ensure!(path.is_file(), "this system's prometheus package has no {name}");
        Ok(path)
    };
    tokio::task::spawn_blocking(install).await?.with_context(|| {
        format!("cannot install {name}; put it on PATH, or on Debian or Ubuntu run `apt-get update` and try again")
    })
}

/// Installing the package would also start a server.
fn unpack_prometheus(prefix: &Path) -> Result<()> {
    let download = tempfile::tempdir()?;
    run_to_end(Command::new("apt-get").args(["download", "prometheus"]).current_dir(&download))?;
    let package = fs::read_dir(&download)?.next().context("apt-get downloaded nothing")??;
    run_to_end(Command::new("dpkg-deb").arg("--extract").arg(package.path()).arg(prefix))
}

/// The interpreter of a cached virtual environment that has the one pinned package in `requirements`.
pub async fn python_with(requirements: PathBuf) -> Result<PathBuf> {
    let install = move || {
        let prefix = cache()?.join(fs::read_to_string(&requirements)?.trim().replace("==", "-"));
        let python = prefix.join("bin/python");
        install_once(&prefix, |prefix| {
            run_to_end(Command::new("python3").args(["-m", "venv"]).arg(prefix))?;
            run_to_end(Command::new(&python).args(["-m", "pip", "install", "--requirement"]).arg(&requirements))
        })?;
        anyhow::Ok(python)
    };
    let python = tokio::task::spawn_blocking(install).await?;
    python.context("this needs python3, 3.11 or later, with its venv module (Debian: python3-venv), and PyPI")
}
