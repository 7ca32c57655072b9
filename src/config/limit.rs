//! Shares and limits, in integers: 3 nodes of 15 must not exceed 20% by a rounding error.

use std::{fmt, str::FromStr};

use serde::{Serialize, Serializer};

use crate::model::selector::SyntaxError;

/// Decimal places that a share keeps, which is more than a printed `f64` has.
const PLACES: usize = 18;
const WHOLE: u128 = 10_u128.pow(PLACES as u32);
const PERCENT: u128 = WHOLE / 100;

/// A fraction from 0 to 1000%, so its product with any `usize` fits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Share(u128);

impl Share {
    pub const fn percent(percent: u8) -> Self {
        Self(percent as u128 * PERCENT)
    }

    pub fn is_exceeded_by(self, part: usize, whole: usize) -> bool {
        part as u128 * WHOLE > self.0 * whole as u128
    }

    pub fn as_f64(self) -> f64 {
        self.0 as f64 / WHOLE as f64
    }

    fn rounded_up(self, total: usize) -> usize {
        usize::try_from((self.0 * total as u128).div_ceil(WHOLE)).unwrap_or(usize::MAX)
    }

    fn rounded_down(self, total: usize) -> usize {
        usize::try_from(self.0 * total as u128 / WHOLE).unwrap_or(usize::MAX)
    }
}

/// Reads unsigned decimal digits as a count of 10^-`places`; further digits are dropped.
fn decimal(text: &str, places: usize) -> Option<u128> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let digits = format!("{whole}{fraction}");
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    format!("{whole}{fraction:0<places$.places$}").parse().ok()
}

fn percentage(text: &str) -> Option<Share> {
    decimal(text.strip_suffix('%')?.trim_end(), PLACES - 2).map(Share)
}

/// A threshold: `20%` or `0.2`, up to the whole.
impl FromStr for Share {
    type Err = SyntaxError;

    fn from_str(text: &str) -> Result<Self, SyntaxError> {
        let rule = match percentage(text).or_else(|| decimal(text, PLACES).map(Share)) {
            Some(Share(WHOLE)) if !text.contains(['.', '%']) => "is ambiguous: write 1% or 100%",
            Some(share) if share.0 <= WHOLE => return Ok(share),
            _ => "is not a share from 0% to 100%, such as 20% or 0.2",
        };
        Err(SyntaxError::new(text, rule))
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let places = PLACES - 2;
        let digits = format!("{}.{:0places$}", self.0 / PERCENT, self.0 % PERCENT);
        write!(f, "{}%", digits.trim_end_matches('0').trim_end_matches('.'))
    }
}

impl Serialize for Share {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_str(self)
    }
}

/// How many of something. In every method, `None` is unlimited and 0 is none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Limit {
    #[strum(transparent)]
    Count(usize),
    #[strum(transparent)]
    Share(Share),
    /// 1 below 4, else the larger of 2 and a tenth.
    Auto,
    Unlimited,
}

impl Limit {
    const MAX_COUNT: u128 = 1_000_000_000;

    /// A share rounds up.
    pub fn of_nodes(self, total: usize) -> Option<usize> {
        match self {
            Self::Share(share) => Some(share.rounded_up(total)),
            _ => self.of_pods(total),
        }
    }

    /// A share rounds down, but to no less than 1 unless it is 0%.
    pub fn of_pods(self, total: usize) -> Option<usize> {
        match self {
            Self::Count(count) => Some(count),
            Self::Share(Share(0)) => Some(0),
            Self::Share(share) => Some(share.rounded_down(total).max(1)),
            Self::Auto if total < 4 => Some(1),
            Self::Auto => Some((total / 10).max(2)),
            Self::Unlimited => None,
        }
    }

    /// As [`Self::of_pods`], and never more than the workload has.
    pub fn of_replicas(self, replicas: usize) -> Option<usize> {
        self.of_pods(replicas).map(|limit| limit.min(replicas.max(1)))
    }
}

impl FromStr for Limit {
    type Err = SyntaxError;

    fn from_str(text: &str) -> Result<Self, SyntaxError> {
        let refuse = |rule| Err(SyntaxError::new(text, rule));
        match (percentage(text), decimal(text, PLACES)) {
            _ if text.eq_ignore_ascii_case("unlimited") => Ok(Self::Unlimited),
            _ if text.eq_ignore_ascii_case("auto") => Ok(Self::Auto),
            (Some(share), _) if share.0 <= 10 * WHOLE => Ok(Self::Share(share)),
            (Some(_), _) => refuse("is over 1000%: write unlimited"),
            (_, Some(WHOLE)) if text.contains('.') => refuse("is ambiguous: write 1 or 100%"),
            (_, Some(units)) if units / WHOLE > Self::MAX_COUNT => refuse("is over a billion: write unlimited"),
            (_, Some(units)) if units % WHOLE == 0 => Ok(Self::Count((units / WHOLE) as usize)),
            (_, Some(units)) if units < WHOLE => Ok(Self::Share(Share(units))),
            _ => refuse("is not a count such as 5, a share such as 10%, or unlimited"),
        }
    }
}

impl Serialize for Limit {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_str(self)
    }
}

#[cfg(test)]
mod tests;
