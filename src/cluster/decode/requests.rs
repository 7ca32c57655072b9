//! A pod's requests, added up as the scheduler does.

use std::collections::BTreeMap;

use prost::Message;
use serde::Deserialize;

use super::quantity::Quantity;
use crate::model::{Milli, Requests, milli};

pub type ResourceList = BTreeMap<String, Quantity>;

#[derive(Message, Deserialize)]
#[prost(prost_path = "super::lossy")]
#[serde(default)]
pub struct Resources {
    #[prost(btree_map = "string, message", tag = "1")]
    pub limits: BTreeMap<String, Quantity>,
    #[prost(btree_map = "string, message", tag = "2")]
    pub requests: BTreeMap<String, Quantity>,
}

#[derive(Clone, Default)]
pub struct Amounts<'a>(BTreeMap<&'a str, Milli>);

impl<'a> From<&'a ResourceList> for Amounts<'a> {
    fn from(list: &'a ResourceList) -> Self {
        let amounts = list.iter().map(|(name, quantity)| (&**name, milli(quantity.amount())));
        Self(amounts.filter(|(_, amount)| *amount > 0).collect())
    }
}

impl<'a> From<&'a Resources> for Amounts<'a> {
    /// A resource that is only limited is listed with zero.
    fn from(resources: &'a Resources) -> Self {
        Amounts::from(&resources.requests).merge(Amounts::from(&resources.limits), |requested, _| requested)
    }
}

impl<'a> Amounts<'a> {
    fn merge(mut self, other: Self, combine: fn(Milli, Milli) -> Milli) -> Self {
        for (name, amount) in other.0 {
            let own = self.0.entry(name).or_default();
            *own = combine(*own, amount);
        }
        self
    }

    fn plus(self, other: Self) -> Self {
        self.merge(other, Milli::saturating_add)
    }

    pub fn or_more(self, other: Self) -> Self {
        self.merge(other, Milli::max)
    }
}

/// `init` has each init container in order, with whether it is a sidecar.
pub fn of_pod<'a>(
    containers: impl Iterator<Item = Amounts<'a>>,
    init: impl Iterator<Item = (Amounts<'a>, bool)>,
    pod_level: &'a ResourceList,
    overhead: &'a ResourceList,
) -> Requests {
    let (mut sidecars, mut while_starting) = (Amounts::default(), Amounts::default());
    for (amounts, is_sidecar) in init {
        if is_sidecar {
            sidecars = sidecars.plus(amounts);
        } else {
            while_starting = while_starting.or_more(amounts.plus(sidecars.clone()));
        }
    }
    let of_containers = containers.fold(sidecars, Amounts::plus).or_more(while_starting);
    // The API server refuses a request of the whole pod that is below its containers'.
    let total = of_containers.or_more(pod_level.into()).plus(overhead.into());
    let whole = |amount: Milli| amount.saturating_add(999) / 1000 * 1000;
    total.0.into_iter().map(|(name, amount)| (name, if name == "cpu" { amount } else { whole(amount) })).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::cluster::decode::pod;

    fn asking(name: &str, cpu: &str) -> Value {
        json!({"name": name, "resources": {"requests": {"cpu": cpu}}})
    }

    #[test]
    fn requests_add_up_as_for_the_scheduler() {
        let mut sidecar = asking("side", "200m");
        sidecar["restartPolicy"] = "Always".into();
        let app = [asking("a", "1"), asking("b", "500m")];
        let resized =
            json!([{"name": "a", "allocatedResources": {"cpu": "2"}, "resources": {"requests": {"cpu": "3"}}}]);
        for (json, millicores) in [
            (json!({"spec": {"containers": app}}), 1500),
            (json!({"spec": {"containers": app, "initContainers": [asking("i", "1"), sidecar]}}), 1700),
            (json!({"spec": {"containers": app, "initContainers": [asking("i", "2"), sidecar]}}), 2000),
            (json!({"spec": {"containers": app, "initContainers": [sidecar, asking("i", "2")]}}), 2200),
            (
                json!({"spec": {"containers": app, "resources": {"requests": {"cpu": "4"}}, "overhead": {"cpu": "10m"}}}),
                4010,
            ),
            (json!({"spec": {"containers": app}, "status": {"containerStatuses": resized}}), 3500),
        ] {
            assert_eq!(pod(json.to_string().as_bytes()).unwrap().spec.requests.need_of("cpu"), millicores, "{json}");
        }
    }

    #[test]
    fn a_resource_that_is_only_limited_is_used_and_takes_no_room() {
        let resources = json!({"requests": {"cpu": "0", "memory": "1500m"}, "limits": {"cpu": "1", "a.io/gpu": "0"}});
        let json = json!({"spec": {"containers": [{"resources": resources}]}});
        let spec = pod(json.to_string().as_bytes()).unwrap().spec;
        assert_eq!(Vec::from_iter(spec.requests.iter()), [("cpu", 0), ("memory", 2000)]);
    }
}
