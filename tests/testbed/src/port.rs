//! Loopback ports for servers that cannot be given port 0.

use std::{
    fs::{self, File},
    net::{Ipv4Addr, SocketAddr, TcpListener},
    ops::Range,
};

use anyhow::{Result, bail};

/// Below the kernel's ephemeral range, so no outgoing connection takes a port while its server is down.
const CANDIDATES: Range<u16> = 21000..31000;

/// A port that no other test bed, in any process, hands out until this is dropped.
pub struct Port {
    pub address: SocketAddr,
    _lock: File,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        let user = rustix::process::getuid().as_raw();
        let locks = std::env::temp_dir().join(format!("fleetwarden-ports-{user}"));
        fs::create_dir_all(&locks)?;
        // Starting at a different place in each process keeps a port that was just freed, and that
        // a client may still be calling, from going straight to another run's server.
        let start = std::process::id() as usize * 97 % CANDIDATES.len();
        for number in CANDIDATES.cycle().skip(start).take(CANDIDATES.len()) {
            let lock = File::create(locks.join(number.to_string()))?;
            let address = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
            if lock.try_lock().is_ok() && TcpListener::bind(address).is_ok() {
                return Ok(Self { address, _lock: lock });
            }
        }
        bail!("no free loopback port in {CANDIDATES:?}")
    }
}
