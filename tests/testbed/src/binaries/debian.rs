//! Unpacks the Debian packages that real nodes are made of. Nothing is installed on the host.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use super::{cache, install_once, run_to_end};

/// These run on the host, with their own libraries.
const TOOLS: &[&str] = &["qemu-system-x86", "e2fsprogs"];
const KERNEL: &[&str] = &["linux-image-cloud-amd64"];
const GUEST: &[&str] = &[
    "busybox-static",
    "conntrack",
    "containerd",
    "containernetworking-plugins",
    "crun",
    "iptables",
    "mount",
    "netbase",
];

/// Three folders, each with some packages and everything that they depend on.
pub struct Packages {
    pub tools: PathBuf,
    pub kernel: PathBuf,
    pub guest: PathBuf,
}

impl Packages {
    /// The first call on a machine downloads them, from the host's APT sources.
    pub async fn fetch() -> Result<Self> {
        let fetch = || {
            // A change to the lists must not find an older download in the cache.
            let lists = format!("{:x}", Sha256::digest([TOOLS, KERNEL, GUEST].concat().join(" ")));
            let prefix = cache()?.join(format!("real-nodes-{}", &lists[..8]));
            let packages =
                Self { tools: prefix.join("tools"), kernel: prefix.join("kernel"), guest: prefix.join("guest") };
            install_once(&prefix, |_| packages.unpack())?;
            anyhow::Ok(packages)
        };
        tokio::task::spawn_blocking(fetch).await?.context("real nodes need APT with Debian 12's sources, on x86-64")
    }

    /// A command for one of the tools. It uses none of the host's libraries, not even the loader.
    pub fn tool(&self, path: &str, home: &Path) -> Command {
        let libraries = ["lib", "usr/lib"].map(|folder| self.tools.join(folder).join("x86_64-linux-gnu"));
        let mut command = crate::command(libraries[0].join("ld-linux-x86-64.so.2"), home);
        command.arg("--library-path").arg(format!("{}:{}", libraries[0].display(), libraries[1].display()));
        command.arg(self.tools.join(path)).env("QEMU_MODULE_DIR", libraries[1].join("qemu"));
        command
    }

    fn unpack(&self) -> Result<()> {
        eprintln!("Downloading QEMU, Linux and containerd");
        let state = tempfile::tempdir()?;
        fs::create_dir_all(state.path().join("lists/partial"))?;
        run_to_end(apt_get(state.path(), &state.path().join("index"))?.arg("update"))?;
        for (names, folder) in [(TOOLS, &self.tools), (KERNEL, &self.kernel), (GUEST, &self.guest)] {
            let downloads = tempfile::tempdir()?;
            let download = ["install", "--yes", "--download-only", "--no-install-recommends"];
            run_to_end(apt_get(state.path(), downloads.path())?.args(download).args(names))?;
            fs::create_dir_all(folder)?;
            for entry in fs::read_dir(downloads.path().join("archives"))? {
                let file = entry?.path();
                if file.extension().is_some_and(|extension| extension == "deb") {
                    run_to_end(Command::new("dpkg-deb").arg("--extract").arg(file).arg(folder))?;
                }
            }
        }
        Ok(())
    }
}

/// APT with lists and a cache of its own, so that it needs no root rights. It takes no package to be installed.
fn apt_get(state: &Path, cache: &Path) -> Result<Command> {
    fs::create_dir_all(cache.join("archives/partial"))?;
    // The host's hooks would refresh the host's own caches.
    let settings = state.join("apt.conf");
    fs::write(&settings, "#clear APT::Update::Post-Invoke;\n#clear APT::Update::Post-Invoke-Success;\n")?;
    let mut command = Command::new("apt-get");
    command.arg("--config-file").arg(settings);
    command.arg(format!("--option=Dir::State={}", state.display()));
    command.arg(format!("--option=Dir::Cache={}", cache.display()));
    command.args(["--option=Dir::State::status=/dev/null", "--option=Debug::NoLocking=true"]);
    Ok(command)
}
