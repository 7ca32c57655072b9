//! A real Kubernetes control plane on loopback, with a stand-in for the kubelets or with [`RealNodes`].
//!
//! Nothing here reads the user's kubeconfig, and every process ends with the value that owns it.
//! Helm installs the shipped chart in each cluster, and `cluster.controller` is its ServiceAccount: it may read
//! no configuration ConfigMap but `fleetwarden`, and operators' commands belong to `cluster.admin`.
//! Objects are plain JSON; [`Api::client`] gives a typed client where that is handier.
//!
//! ```text
//! let cluster = Cluster::options().with_workloads().start().await?;
//! let kubelet = Kubelet::start(&cluster);
//! cluster.create_all(objects::nodes(10, 2)).await?;
//! cluster.create(objects::daemon_set("kube-system", "cni")).await?;
//! cluster.await_ready_pods("kube-system", "cni", 10).await?;
//! let controller = Fleetwarden::new(BINARY, &cluster.controller).config(YAML).start().await?;
//! kubelet.break_agent("node-3", "cni");
//! until("node-3 is tainted", async || Ok(cluster.tainted_nodes().await? == ["node-3"])).await?;
//! ```

mod api;
mod audit;
mod binaries;
mod chart;
mod cluster;
mod fleetwarden;
mod identity;
mod kubelet;
mod metrics;
pub mod objects;
mod port;
mod process;
mod proxy;
mod queries;
mod real_nodes;
mod tls;
mod wait;

pub use api::{Api, Reply};
pub use audit::AuditEntry;
pub use binaries::{
    binary,
    monitoring::{prometheus_binary, python_with},
};
pub use chart::{Chart, repository};
pub use cluster::{Cluster, NAMESPACE, Options};
pub use fleetwarden::{Controller, Fleetwarden};
pub use identity::Identity;
pub use kubelet::{Kubelet, Pods};
pub use metrics::{Metrics, http_get};
pub use objects::Object;
pub use port::Port;
pub use process::{Output, Process, Signal, command, run};
pub use proxy::{Call, Fault, Injected, Proxy};
pub use real_nodes::{BOOT_PATIENCE, BUSYBOX_IMAGE, Guest, RealNodes};
pub use tls::{Certificate, tls_client};
pub use wait::{PATIENCE, eventually, eventually_within, throughout, until};

/// A failed test poisons nothing that another needs, so poisoning is ignored.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
