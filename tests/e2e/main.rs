//! The real binary against a real control plane. One test binary, so that it is linked once.

mod benefit;
mod budget;
mod check;
mod commands;
mod control_plane;
mod draining;
mod drivers;
mod enforcement;
mod faults;
mod fleet;
mod gitops;
mod ha;
mod history;
mod init;
mod install;
mod katalyst;
mod kubeconfig;
mod kubelet;
mod migration_jobs;
mod monitoring;
mod operator;
mod outage;
mod preflight;
mod repair;
mod replica;
mod reservations;
mod restore;
mod simulate;
mod small_fleet;
mod taints;

/// For [`testbed::Fleetwarden::new`].
const BINARY: &str = env!("CARGO_BIN_EXE_fleetwarden");
