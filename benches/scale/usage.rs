//! What a process has used, by the kernel's account.

use std::{fs::read_to_string, time::Duration};

use anyhow::{Context, Result};

const TICKS_PER_SECOND: f64 = 100.0;

pub fn peak_mib(pid: u32) -> Result<f64> {
    status_mib(pid, "VmHWM:")
}

pub fn resident_mib(pid: u32) -> Result<f64> {
    status_mib(pid, "VmRSS:")
}

fn status_mib(pid: u32, field: &str) -> Result<f64> {
    let status = read_to_string(format!("/proc/{pid}/status"))?;
    let size = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
    Ok(size.context("the process has ended")?.trim().parse::<f64>()? / 1024.0)
}

/// The percentage of one core that the process takes during the next `window`.
pub async fn cpu_percent(pid: u32, window: Duration) -> Result<f64> {
    let before = cpu_seconds(pid)?;
    tokio::time::sleep(window).await;
    Ok(100.0 * (cpu_seconds(pid)? - before) / window.as_secs_f64())
}

pub fn cpu_seconds(pid: u32) -> Result<f64> {
    let stat = read_to_string(format!("/proc/{pid}/stat"))?;
    let user_and_system = stat.split(' ').skip(13).take(2).map(str::parse::<f64>);
    Ok(user_and_system.sum::<Result<f64, _>>()? / TICKS_PER_SECOND)
}
