//! Prints each figure as soon as it is known.

use std::fmt::Display;

pub fn figure(what: &str, measured: impl Display) {
    println!("        {what}: {measured}");
}

pub fn target(what: &str, measured: impl Display, target: &str, met: bool) {
    println!("{:7} {what}: {measured} (target: {target})", if met { "met" } else { "MISSED" });
}

pub fn quantile(samples: &[f64], share: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() as f64 * share).ceil() as usize).saturating_sub(1)]
}
