//! What a process has used, by the kernel's account.

use std::{
    fs::read_to_string,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use nix::{
    time::{ClockId, clock_getcpuclockid},
    unistd::Pid,
};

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
    cpu_percent_during(pid, async {
        tokio::time::sleep(window).await;
        Ok(())
    })
    .await
}

pub async fn cpu_percent_during(pid: u32, work: impl Future<Output = Result<()>>) -> Result<f64> {
    let (before, began) = (cpu_seconds(pid)?, Instant::now());
    work.await?;
    Ok(100.0 * (cpu_seconds(pid)? - before) / began.elapsed().as_secs_f64())
}

/// The ticks of `/proc/PID/stat` are too coarse for an idle process, so this reads its CPU clock.
pub fn cpu_seconds(pid: u32) -> Result<f64> {
    let clock = clock_getcpuclockid(Pid::from_raw(pid.try_into()?))?;
    Ok(Duration::from(clock.now()?).as_secs_f64())
}

pub fn thread_cpu_seconds() -> Result<f64> {
    Ok(Duration::from(ClockId::CLOCK_THREAD_CPUTIME_ID.now()?).as_secs_f64())
}

/// How long the process's main thread has been ready to run while others held every core.
pub fn waiting_seconds(pid: u32) -> Result<f64> {
    let statistics = read_to_string(format!("/proc/{pid}/schedstat"))?;
    Ok(statistics.split(' ').nth(1).context("no waiting time")?.parse::<f64>()? / 1e9)
}
