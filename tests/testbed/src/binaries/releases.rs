//! The projects' own releases, each checked against its published SHA-256 sum.

use std::{
    env::consts::{ARCH, OS},
    fs::{self, File, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};

use super::{HELM_VERSION, KUBERNETES_VERSION, run_to_end};

const ETCD_VERSION: &str = "3.6.5";
const KUBERNETES_PROGRAMS: [&str; 6] =
    ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl", "kubelet", "kube-proxy"];

pub struct Sites {
    kubernetes: String,
    etcd: String,
    helm: String,
}

impl Sites {
    pub fn official() -> Self {
        Self {
            kubernetes: "https://dl.k8s.io/release".into(),
            etcd: "https://github.com/etcd-io/etcd/releases/download".into(),
            helm: "https://get.helm.sh".into(),
        }
    }
}

fn architecture() -> Result<&'static str> {
    match (OS, ARCH) {
        ("linux", "x86_64") => Ok("amd64"),
        ("linux", "aarch64") => Ok("arm64"),
        _ => bail!("Kubernetes publishes no servers for {OS} on {ARCH}; install micromamba to use conda-forge's"),
    }
}

pub fn install(sites: &Sites, bin: &Path) -> Result<()> {
    let arch = architecture()?;
    fs::create_dir_all(bin)?;
    let staging = tempfile::tempdir_in(bin)?;
    let staging = staging.path();

    let site = format!("{}/v{KUBERNETES_VERSION}/bin/linux/{arch}", sites.kubernetes);
    for name in KUBERNETES_PROGRAMS {
        let file = download_verified(&site, name, &format!("{name}.sha256"), staging)?;
        fs::set_permissions(&file, Permissions::from_mode(0o755))?;
        fs::rename(file, bin.join(name))?;
    }

    let site = format!("{}/v{ETCD_VERSION}", sites.etcd);
    let etcd = format!("etcd-v{ETCD_VERSION}-linux-{arch}");
    let archive = download_verified(&site, &format!("{etcd}.tar.gz"), "SHA256SUMS", staging)?;
    unpack(&archive, &[format!("{etcd}/etcd"), format!("{etcd}/etcdctl")], bin)?;

    let helm = format!("helm-v{HELM_VERSION}-linux-{arch}.tar.gz");
    let archive = download_verified(&sites.helm, &helm, &format!("{helm}.sha256sum"), staging)?;
    unpack(&archive, &[format!("linux-{arch}/helm")], bin)
}

fn download_verified(site: &str, name: &str, sums_name: &str, folder: &Path) -> Result<PathBuf> {
    let sums = fs::read_to_string(download(site, sums_name, folder)?)?;
    // Kubernetes publishes a bare sum; the others, lines of a sum and a name.
    let published = sums.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        words.next().filter(|_| words.next().is_none_or(|file| file == name))
    });
    let published = published.with_context(|| format!("{site}/{sums_name} has no checksum for {name}"))?;
    let file = download(site, name, folder)?;
    let mut hasher = Sha256::new();
    std::io::copy(&mut File::open(&file)?, &mut hasher)?;
    let actual = format!("{:x}", hasher.finalize());
    ensure!(actual == published, "{site}/{name} has checksum {actual}, not the published {published}");
    Ok(file)
}

fn download(site: &str, name: &str, folder: &Path) -> Result<PathBuf> {
    let file = folder.join(name);
    run_to_end(
        Command::new("curl")
            .args(["--fail", "--silent", "--show-error", "--location", "--max-time", "900", "--output"])
            .arg(&file)
            .arg(format!("{site}/{name}"))
            .env("no_proxy", bypassing_loopback()),
    )?;
    Ok(file)
}

/// The user's proxy exceptions, plus loopback, which a proxy could not reach.
fn bypassing_loopback() -> String {
    let own = std::env::var("no_proxy").or_else(|_| std::env::var("NO_PROXY"));
    format!("127.0.0.1,{}", own.unwrap_or_default())
}

fn unpack(archive: &Path, members: &[String], bin: &Path) -> Result<()> {
    run_to_end(
        Command::new("tar").arg("-xzf").arg(archive).arg("-C").arg(bin).arg("--strip-components=1").args(members),
    )
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use http::{StatusCode, Uri};

    use super::*;

    type Files = HashMap<String, Vec<u8>>;

    fn script(name: &str) -> String {
        format!("#!/bin/sh\necho {name}\n")
    }

    fn archive(top: &str, programs: &[&str]) -> Result<Vec<u8>> {
        let root = tempfile::tempdir()?;
        fs::create_dir(root.path().join(top))?;
        for name in programs {
            fs::write(root.path().join(top).join(name), script(name))?;
        }
        Ok(Command::new("tar").args(["-czf", "-", top]).current_dir(&root).output()?.stdout)
    }

    /// The three sites' layouts, with scripts for programs.
    fn published() -> Result<Files> {
        let arch = architecture()?;
        let sum = |bytes: &[u8]| format!("{:x}", Sha256::digest(bytes));
        let mut files = Files::new();
        for name in KUBERNETES_PROGRAMS {
            let path = format!("/v{KUBERNETES_VERSION}/bin/linux/{arch}/{name}");
            files.insert(format!("{path}.sha256"), sum(script(name).as_bytes()).into());
            files.insert(path, script(name).into());
        }
        let top = format!("etcd-v{ETCD_VERSION}-linux-{arch}");
        let etcd = archive(&top, &["etcd", "etcdctl"])?;
        let sums = format!("{}  etcd-darwin.zip\n{}  {top}.tar.gz\n", sum(b"other"), sum(&etcd));
        files.insert(format!("/v{ETCD_VERSION}/SHA256SUMS"), sums.into());
        files.insert(format!("/v{ETCD_VERSION}/{top}.tar.gz"), etcd);
        let name = format!("helm-v{HELM_VERSION}-linux-{arch}.tar.gz");
        let helm = archive(&format!("linux-{arch}"), &["helm"])?;
        files.insert(format!("/{name}.sha256sum"), format!("{}  {name}\n", sum(&helm)).into());
        files.insert(format!("/{name}"), helm);
        Ok(files)
    }

    async fn install_from(files: Files, bin: &Path) -> Result<()> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let site = format!("http://{}", listener.local_addr()?);
        let app = axum::Router::new()
            .fallback(async move |uri: Uri| files.get(uri.path()).cloned().ok_or(StatusCode::NOT_FOUND));
        tokio::spawn(axum::serve(listener, app).into_future());
        let sites = Sites { kubernetes: site.clone(), etcd: site.clone(), helm: site };
        let bin = bin.to_owned();
        tokio::task::spawn_blocking(move || install(&sites, &bin)).await?
    }

    #[tokio::test]
    async fn every_program_is_installed() -> Result<()> {
        let bin = tempfile::tempdir()?;
        install_from(published()?, bin.path()).await?;
        for name in KUBERNETES_PROGRAMS.into_iter().chain(["etcd", "etcdctl", "helm"]) {
            assert_eq!(fs::read_to_string(bin.path().join(name))?, script(name));
        }
        assert_eq!(fs::metadata(bin.path().join("kubectl"))?.permissions().mode() & 0o777, 0o755);
        Ok(())
    }

    #[tokio::test]
    async fn a_damaged_download_is_refused_and_not_installed() -> Result<()> {
        for program in ["kube-scheduler", "etcd", "helm"] {
            let mut files = published()?;
            for (path, bytes) in &mut files {
                if path.contains(program) && !path.contains(".sha256") {
                    bytes.pop();
                }
            }
            let bin = tempfile::tempdir()?;
            let error = install_from(files, bin.path()).await.unwrap_err().to_string();
            assert!(error.contains(program) && error.contains("not the published"), "{error}");
            assert!(!bin.path().join(program).exists());
        }
        Ok(())
    }
}
