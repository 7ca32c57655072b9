//! Finds or installs etcd, the Kubernetes servers, kubectl and Helm.

pub mod debian;
pub mod monitoring;
mod releases;

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

const FOLDER_VARIABLE: &str = "FLEETWARDEN_TEST_BIN";
const KUBERNETES_VERSION: &str = "1.34.3";
const HELM_VERSION: &str = "4.2.0";

/// The path of one program. The first call on a machine installs them all.
pub async fn binary(name: &str) -> Result<PathBuf> {
    let folder = match env::var_os(FOLDER_VARIABLE).filter(|folder| !folder.is_empty()) {
        Some(folder) => std::path::absolute(folder)?,
        None => tokio::task::spawn_blocking(cached).await?.with_context(|| {
            format!(
                "cannot install the control plane; to supply it yourself, set {FOLDER_VARIABLE} to a folder \
                 with etcd, kube-apiserver, kube-controller-manager, kube-scheduler, kubectl and helm"
            )
        })?,
    };
    let path = folder.join(name);
    ensure!(
        path.is_file(),
        "{name} is not in {}; put it there, or point {FOLDER_VARIABLE} at a folder that has it",
        folder.display()
    );
    Ok(path)
}

fn cache() -> Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|cache| cache.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("there is no home folder to cache in")?;
    Ok(cache.join("fleetwarden-testbed"))
}

fn cached() -> Result<PathBuf> {
    let prefix = cache()?.join(format!("kubernetes-{KUBERNETES_VERSION}-helm-{HELM_VERSION}"));
    install_once(&prefix, |prefix| {
        eprintln!("Installing Kubernetes {KUBERNETES_VERSION}, etcd and Helm in {}", prefix.display());
        match ["micromamba", "mamba", "conda"].into_iter().find(|name| is_on_path(name)) {
            Some(manager) => install_from_conda_forge(manager, prefix),
            None => releases::install(&releases::Sites::official(), &prefix.join("bin")),
        }
    })?;
    Ok(prefix.join("bin"))
}

/// Safe against other processes doing the same, and against an earlier attempt that was cut short.
fn install_once(prefix: &Path, install: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    fs::create_dir_all(prefix.parent().context("the cache has no parent")?)?;
    let lock = File::create(prefix.with_added_extension("lock"))?;
    lock.lock()?;
    let marker = prefix.join("complete");
    if !marker.exists() {
        if prefix.exists() {
            fs::remove_dir_all(prefix)?;
        }
        install(prefix)?;
        fs::write(marker, "")?;
    }
    Ok(())
}

fn is_on_path(name: &str) -> bool {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|folder| folder.join(name).is_file())
}

fn install_from_conda_forge(manager: &str, prefix: &Path) -> Result<()> {
    run_to_end(
        Command::new(manager)
            .args(["create", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"])
            .arg(prefix)
            .arg(format!("kubernetes-server={KUBERNETES_VERSION}"))
            .arg(format!("kubernetes-client={KUBERNETES_VERSION}"))
            .arg(format!("kubernetes-helm={HELM_VERSION}"))
            .arg("etcd"),
    )
}

fn run_to_end(command: &mut Command) -> Result<()> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_install_that_was_cut_short_is_redone_and_a_finished_one_is_kept() -> Result<()> {
        let cache = tempfile::tempdir()?;
        let prefix = cache.path().join("v1.2");
        let cut_short = install_once(&prefix, |prefix| {
            fs::create_dir_all(prefix.join("half"))?;
            anyhow::bail!("cut short")
        });
        assert!(cut_short.is_err());
        install_once(&prefix, |prefix| Ok(fs::create_dir_all(prefix.join("whole"))?))?;
        install_once(&prefix, |_| anyhow::bail!("installed twice"))?;
        assert!(prefix.join("whole").exists() && !prefix.join("half").exists());
        Ok(())
    }
}
