//! PodDisruptionBudgets, as far as the Eviction API reads them.

use super::{Name, ObjectName, Pod, Selector, Uid};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DisruptionBudget {
    pub name: ObjectName,
    pub uid: Uid,
    /// An absent selector matches no pod; an empty one matches all of the namespace.
    pub selector: Option<Selector>,
    /// `unhealthyPodEvictionPolicy: AlwaysAllow`.
    pub always_allow_unhealthy: bool,
    /// The status is of the present generation.
    pub observed: bool,
    pub allowed: i32,
    pub current_healthy: i32,
    pub desired_healthy: i32,
    pub expected_pods: i32,
    /// Pods whose eviction was granted and is not yet confirmed.
    pub disrupted: Vec<Name>,
}

impl DisruptionBudget {
    pub fn covers(&self, pod: &Pod) -> bool {
        self.name.namespace == pod.name.namespace
            && self.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
    }
}
