//! One virtual machine, and what a test can do to it.

use std::{net::SocketAddr, path::Path};

use anyhow::{Context, Result, ensure};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use crate::{PATIENCE, Port, Process, binaries::debian::Packages};

/// The guest's inittab serves a shell on this port.
const SHELL_PORT: u16 = 2323;
/// Emulation is slow, so the guests do without hardening and self-tests. Without `norandmaps`, QEMU
/// translates the same libraries again for every process.
const KERNEL_ARGUMENTS: &str = "console=ttyS0 quiet mitigations=off apparmor=0 audit=0 init_on_alloc=0 nokaslr \
    norandmaps no_timer_check cryptomgr.notests tsc=reliable";

/// Dropping it stops the machine, and so does the death of this process.
pub struct Guest {
    /// The name of its Node.
    pub name: String,
    qemu: Process,
    shell_port: Port,
}

impl Guest {
    /// The guests' shared network is a pair of UDP ports on loopback: `link` is this one's, and `peer` the other's.
    pub(super) fn boot(number: u8, packages: &Packages, folder: &Path, link: &Port, peer: &Port) -> Result<Self> {
        let (name, shell_port) = (format!("node-{number}"), Port::reserve()?);
        let mut qemu = packages.tool("usr/bin/qemu-system-x86_64", folder);
        for firmware in ["usr/share/qemu", "usr/share/seabios"] {
            qemu.arg("-L").arg(packages.tools.join(firmware));
        }
        for (option, value) in [
            ("-accel", "tcg,tb-size=512"),
            ("-cpu", "qemu64"),
            ("-m", "1536"),
            ("-display", "none"),
            ("-serial", "stdio"),
            ("-kernel", "vmlinuz"),
            ("-initrd", "initrd"),
            ("-append", &format!("{KERNEL_ARGUMENTS} NODE_NUMBER={number}")),
            // A snapshot keeps this guest's writes apart from the other's, and lasts through a reboot.
            ("-drive", "file=disk.ext4,format=raw,if=virtio,snapshot=on"),
            ("-device", "virtio-rng-pci"),
            ("-netdev", &format!("user,id=host,ipv6=off,hostfwd=tcp:{}-:{SHELL_PORT}", shell_port.address)),
            ("-device", "virtio-net-pci,netdev=host,romfile="),
            ("-netdev", &format!("socket,id=peer,localaddr={},udp={}", link.address, peer.address)),
            ("-device", &format!("virtio-net-pci,netdev=peer,romfile=,mac=52:54:00:00:77:{number:02x}")),
        ] {
            qemu.args([option, value]);
        }
        qemu.args(["-nodefaults", "-no-user-config"]).current_dir(folder).env("TMPDIR", folder);
        let qemu = Process::spawn(&mut qemu, folder.join(format!("{name}.log")))?;
        Ok(Self { name, qemu, shell_port })
    }

    pub(super) fn shell(&self) -> SocketAddr {
        self.shell_port.address
    }

    /// Runs one line of shell as root, and returns what it printed. It fails if the command does.
    pub async fn run(&self, command: &str) -> Result<String> {
        let exchange = async {
            let mut stream = start(self.shell(), &format!("({command}) </dev/null 2>&1; echo \"exit $?\"")).await?;
            let mut output = Vec::new();
            stream.read_to_end(&mut output).await?;
            anyhow::Ok(String::from_utf8_lossy(&output).into_owned())
        };
        let failure = || format!("on {}: {command}", self.name);
        let output = timeout(PATIENCE, exchange).await.with_context(failure)?.with_context(failure)?;
        output.strip_suffix("exit 0\n").map(String::from).with_context(|| format!("{}\n{output}", failure()))
    }

    /// Stops the kubelet. The guest's init starts it again.
    pub async fn restart_kubelet(&self) -> Result<()> {
        self.run("kill $(cat /run/kubelet.pid)").await.map(drop)
    }

    /// Returns as the guest goes down, with no pod stopped first.
    pub async fn reboot(&self) -> Result<()> {
        self.run("sync; (sleep 1; reboot -f) >/dev/null 2>&1 &").await.map(drop)
    }

    /// Pods on this node can then neither send nor receive, except that the kubelet still probes them.
    pub async fn cut_pod_network(&self) -> Result<()> {
        self.run("/etc/pod-network.sh cut").await.map(drop)
    }

    pub async fn restore_pod_network(&self) -> Result<()> {
        self.run("/etc/pod-network.sh restore").await.map(drop)
    }

    /// The ends of its console's and its services' logs, for a failed test to print.
    pub async fn logs(&self) -> String {
        let services = self.run("tail -n 15 /var/log/*.log | cut -c -300").await;
        let services = services.unwrap_or_else(|error| format!("{error:#}"));
        format!("--- {}\n{}\n{services}", self.name, self.qemu.log_tail())
    }
}

/// Starts a command in a guest. The stream is the command's standard input and output.
pub(super) async fn start(shell: SocketAddr, command: &str) -> Result<TcpStream> {
    ensure!(!command.contains('\n'), "the guest's shell reads one line only");
    let mut stream = TcpStream::connect(shell).await?;
    stream.set_nodelay(true)?;
    stream.write_all(format!("{command}\n").as_bytes()).await?;
    Ok(stream)
}
