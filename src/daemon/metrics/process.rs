//! The two standard process metrics, from Linux's `/proc`. They are written out here because the
//! `metrics` crate has no counter of fractional seconds.

use std::fs::read_to_string;

/// `USER_HZ`, which is part of the kernel's interface.
const TICKS_PER_SECOND: f64 = 100.0;

/// `None` where there is no `/proc`.
pub fn render() -> Option<String> {
    let cpu = cpu_seconds(&read_to_string("/proc/self/stat").ok()?)?;
    let resident = resident_bytes(&read_to_string("/proc/self/status").ok()?)?;
    Some(format!(
        "# HELP process_cpu_seconds_total User and system CPU time spent.\n\
         # TYPE process_cpu_seconds_total counter\n\
         process_cpu_seconds_total {cpu}\n\
         # HELP process_resident_memory_bytes Resident memory.\n\
         # TYPE process_resident_memory_bytes gauge\n\
         process_resident_memory_bytes {resident}\n"
    ))
}

fn cpu_seconds(stat: &str) -> Option<f64> {
    // The program's name comes in parentheses, and may hold spaces.
    let (_, fields) = stat.rsplit_once(')')?;
    let user_and_system = fields.split_whitespace().skip(11).take(2);
    Some(user_and_system.map(|ticks| ticks.parse::<f64>().ok()).sum::<Option<f64>>()? / TICKS_PER_SECOND)
}

fn resident_bytes(status: &str) -> Option<u64> {
    let size = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(size.strip_suffix("kB")?.trim().parse::<u64>().ok()? * 1024)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_time_and_memory_are_read_in_base_units() {
        assert_eq!(cpu_seconds("7 (a b) c) S 1 7 7 0 -1 4194304 90 0 3 0 150 25 9 9 20 0"), Some(1.75));
        assert_eq!(resident_bytes("VmHWM:\t  900 kB\nVmRSS:\t  800 kB\n"), Some(819_200));
    }
}
