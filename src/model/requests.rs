//! The resources that a pod takes up on its node.

use std::collections::BTreeMap;

use super::Name;

/// An amount of a resource in thousandths of its unit, which is as fine as Kubernetes counts.
pub type Milli = i64;

/// By resource name. A resource that the pod limits, and requests none of, is listed with zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Requests(Box<[(Name, Milli)]>);

impl Requests {
    /// The resource by which a node limits its number of pods.
    pub const PODS: &str = "pods";

    pub fn has(&self, resource: &str) -> bool {
        self.iter().any(|(name, _)| name == resource)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Milli)> + Clone {
        self.0.iter().map(|(name, amount)| (&**name, *amount))
    }

    pub(super) fn names_mut(&mut self) -> impl Iterator<Item = &mut Name> {
        self.0.iter_mut().map(|(name, _)| name)
    }

    /// All that a node must have free: the requests, and a place for one more pod.
    pub fn needs(&self) -> impl Iterator<Item = (&str, Milli)> + Clone {
        self.iter().filter(|(_, amount)| *amount > 0).chain([(Self::PODS, milli(1.0))])
    }

    /// The sum of several pods' needs, with their places among the node's pods.
    pub fn total<'a>(all: impl Iterator<Item = &'a Self>) -> Self {
        let mut sums = BTreeMap::<&str, Milli>::new();
        for (resource, amount) in all.flat_map(Self::needs) {
            let sum = sums.entry(resource).or_default();
            *sum = sum.saturating_add(amount);
        }
        sums.into_iter().collect()
    }

    pub fn need_of(&self, resource: &str) -> Milli {
        self.needs().find(|(name, _)| *name == resource).map_or(0, |(_, amount)| amount)
    }
}

impl<'a> FromIterator<(&'a str, Milli)> for Requests {
    fn from_iter<I: IntoIterator<Item = (&'a str, Milli)>>(amounts: I) -> Self {
        Self(amounts.into_iter().map(|(name, amount)| (name.into(), amount)).collect())
    }
}

pub fn milli(units: f64) -> Milli {
    (units * 1000.0).round() as Milli
}

/// An amount as Kubernetes would write it, such as `8`, `500m` or `4Gi`.
pub fn quantity(amount: Milli) -> String {
    let units = amount / 1000;
    let suffixes = [(1 << 40, "Ti"), (1 << 30, "Gi"), (1 << 20, "Mi"), (1 << 10, "Ki")];
    match suffixes.into_iter().find(|(size, _)| units >= 1 << 20 && units % size == 0) {
        _ if amount % 1000 != 0 => format!("{amount}m"),
        Some((size, suffix)) => format!("{}{suffix}", units / size),
        None => units.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_amount_is_written_exactly_and_in_its_largest_unit() {
        let written =
            [0.0, 8.0, 0.57, 1024.0, 1536.0 * 1024.0, 4.0 * 1024_f64.powi(3), 1e9 + 1.0].map(milli).map(quantity);
        assert_eq!(written, ["0", "8", "570m", "1024", "1536Ki", "4Gi", "1000000001"]);
    }
}
