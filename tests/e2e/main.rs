//! The real binary against a real control plane. One test binary, so that it is linked once.

mod check;
mod control_plane;

/// For [`testbed::Fleetwarden::new`].
const BINARY: &str = env!("CARGO_BIN_EXE_fleetwarden");
