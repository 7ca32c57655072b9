//! Builds what the guests boot from.

use std::{fs, path::PathBuf};

use anyhow::Result;
use image_builder::Image;
use serde_json::json;

use super::HOST;
use crate::{Cluster, Identity, binaries::debian::Packages, binary, command, repository, run};

/// An image for the tests' own pods. Its entry point is a shell, so a pod gives only `args: [SCRIPT]`.
pub const BUSYBOX_IMAGE: &str = "localhost/busybox:1";
/// The guests' containerd configuration names this image.
const PAUSE_IMAGE: &str = "localhost/pause:1";

/// Returns a folder with `vmlinuz`, `initrd` and `disk.ext4`.
pub async fn build(cluster: &Cluster, packages: &Packages, image: Image) -> Result<PathBuf> {
    let folder = cluster.dir().join("guest");
    let (images, credentials) = (folder.join("root/images"), folder.join("root/etc/kubernetes"));
    fs::create_dir_all(&images)?;
    fs::create_dir_all(&credentials)?;

    image.write(&images.join("under-test.tar"))?;
    let programs = ["busybox", "sh", "nsenter", "sleep", "sync"];
    let busybox = || programs.map(|name| (format!("bin/{name}").into(), packages.guest.join("bin/busybox"))).into();
    Image::new(BUSYBOX_IMAGE, busybox(), json!({"Entrypoint": ["/bin/sh", "-c"], "Env": ["PATH=/bin"]}))?
        .write(&images.join("busybox.tar"))?;
    Image::new(PAUSE_IMAGE, busybox(), json!({"Entrypoint": ["/bin/busybox", "sleep", "365d"]}))?
        .write(&images.join("pause.tar"))?;

    let server = format!("https://{HOST}:{}", cluster.api_port.address.port());
    for Identity { user, token, ca_bundle, .. } in &cluster.node_users {
        let from_guest = Identity::new(user, token, &server, ca_bundle, &folder)?;
        let short_name = user.rsplit(':').next().unwrap_or(user);
        fs::rename(from_guest.kubeconfig, credentials.join(format!("{short_name}.kubeconfig")))?;
    }

    let mut assemble = command(repository("tests/testbed/guest/assemble.sh"), &folder);
    assemble.current_dir(&folder).args([&packages.guest, &packages.kernel]);
    assemble.args([binary("kubelet").await?, binary("kube-proxy").await?]);
    run(assemble, "").await?.success()?;

    let mut format = packages.tool("sbin/mke2fs", &folder);
    format.current_dir(&folder).env("MKE2FS_CONFIG", packages.tools.join("etc/mke2fs.conf"));
    format.args(["-q", "-t", "ext4", "-d", "root", "disk.ext4", "4G"]);
    run(format, "").await?.success()?;
    Ok(folder)
}
