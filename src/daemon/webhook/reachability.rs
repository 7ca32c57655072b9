//! Probes the registered namespaces, so that a budget says `Enforced` only after a real call reached the webhook.

use std::{collections::BTreeSet, pin::pin, time::Duration};

use futures::{StreamExt, stream};
use kube::Client;
use tokio::time::{Instant, timeout};

use crate::{
    budget::Enforcement,
    cluster::budget::probe::{self, Outcome},
    controller::Controller,
    daemon::handle::Handle,
    model::Name,
    pass::REPLY_DEADLINE,
};

const PROBES_AT_ONCE: usize = 8;
/// A Service needs a moment to learn of a replica that has just started or stopped.
const TOLERATED_FAILURE: Duration = Duration::from_secs(15);
/// How long a reported cause is kept. The text may name a different port on each call, and each new cause rewrites
/// every budget's status.
const CAUSE_KEPT: Duration = Duration::from_mins(5);

pub struct ReachabilityCheck {
    pub client: Client,
    pub driver: Handle,
    /// The port that a firewall must leave open.
    pub port: u16,
    pub results: ProbeResults,
}

impl ReachabilityCheck {
    /// Sends the probes that are due. `None` if they leave open whether the webhook can be reached.
    pub async fn check(&mut self, registered: &BTreeSet<Name>, exempt: &BTreeSet<Name>) -> Option<Enforcement> {
        let due = self.results.due(registered);
        let one_budget_of_each = move |controller: &Controller, _| -> Vec<_> {
            let budgets =
                due.iter().filter_map(|namespace| controller.fleet().unavailable_budgets_in(namespace).next());
            budgets.map(|budget| budget.name.clone()).collect()
        };
        let budgets = timeout(REPLY_DEADLINE, self.driver.query(one_budget_of_each)).await.ok()??;
        let client = &self.client;
        let probes = stream::iter(budgets).map(|budget| async move { (probe::send(client, &budget).await, budget) });
        let mut probes = pin!(probes.buffer_unordered(PROBES_AT_ONCE));
        let mut is_complete = true;
        while is_complete && let Some((outcome, budget)) = probes.next().await {
            // The remaining probes would fail in the same way, and each might take its whole time-out.
            is_complete = !matches!(outcome, Outcome::Unreachable(_) | Outcome::Unknown(_));
            self.results.record(budget.namespace, outcome, Instant::now());
        }
        match self.results.unreachable() {
            Some(cause) => Some(Enforcement::Unreachable(self.explain(cause))),
            None if is_complete => {
                Some(Enforcement::Registered { namespaces: self.results.reached.clone(), never: exempt.clone() })
            }
            None => None,
        }
    }

    fn explain(&self, cause: &str) -> Name {
        let remedy = if cause.contains("x509") {
            "Give the webhook a certificate for that name, with its authority in ca.crt".to_owned()
        } else {
            format!(
                "Check that a replica is Ready, and that firewalls and NetworkPolicies let the control plane reach \
                 TCP port {} of the replicas; or set the chart's budgets.port or budgets.hostNetwork",
                self.port
            )
        };
        format!("the API server cannot call the webhook: {cause}. {remedy}").into()
    }
}

#[derive(Default)]
pub struct ProbeResults {
    /// The namespaces whose last probe reached the webhook.
    pub reached: BTreeSet<Name>,
    /// The reached namespaces take turns to be probed again, and this one had the last turn.
    last_repeated: Option<Name>,
    failing_since: Option<Instant>,
    /// Set once probes have failed for [`TOLERATED_FAILURE`].
    cause: Option<(Instant, String)>,
}

impl ProbeResults {
    /// Returns the namespaces to probe now: all that have not been reached, and one that has.
    pub fn due(&mut self, registered: &BTreeSet<Name>) -> Vec<Name> {
        if registered.is_empty() {
            *self = Self::default();
        }
        self.reached.retain(|namespace| registered.contains(namespace));
        let next = self.reached.iter().find(|namespace| Some(*namespace) > self.last_repeated.as_ref());
        self.last_repeated = next.or(self.reached.first()).cloned();
        registered.difference(&self.reached).chain(&self.last_repeated).cloned().collect()
    }

    pub fn record(&mut self, namespace: Name, outcome: Outcome, now: Instant) {
        match outcome {
            Outcome::Reached => {
                (self.failing_since, self.cause) = (None, None);
                self.reached.insert(namespace);
            }
            Outcome::NotCalled => drop(self.reached.remove(&namespace)),
            Outcome::Unreachable(cause) => {
                let has_lasted = now - *self.failing_since.get_or_insert(now) >= TOLERATED_FAILURE;
                if has_lasted && self.cause.as_ref().is_none_or(|(noted, _)| now - *noted >= CAUSE_KEPT) {
                    self.cause = Some((now, cause));
                }
            }
            Outcome::Refused(why) => tracing::warn!(%namespace, "a probe of the webhook was refused: {why}"),
            Outcome::Unknown(why) => tracing::debug!(%namespace, "cannot probe the webhook: {why}"),
        }
    }

    pub fn is_failing(&self) -> bool {
        self.failing_since.is_some()
    }

    /// Returns why the API server cannot call the webhook, once the failure has lasted.
    pub fn unreachable(&self) -> Option<&str> {
        self.cause.as_ref().map(|(_, cause)| &**cause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names<const N: usize>(names: [&str; N]) -> BTreeSet<Name> {
        names.map(Name::from).into()
    }

    #[test]
    fn a_new_namespace_is_probed_at_once_and_reached_ones_take_turns() {
        let (mut results, now, all) = (ProbeResults::default(), Instant::now(), names(["a", "b", "c"]));
        assert_eq!(results.due(&all).len(), 3);
        results.record("a".into(), Outcome::Reached, now);
        results.record("b".into(), Outcome::Reached, now);
        results.record("c".into(), Outcome::Unknown("throttled".into()), now);
        let turns = [(); 3].map(|()| results.due(&all).iter().map(|name| &**name).collect::<String>());
        assert_eq!(turns, ["ca", "cb", "ca"]);
        results.record("a".into(), Outcome::NotCalled, now);
        results.record("b".into(), Outcome::Unknown("throttled".into()), now);
        assert_eq!(results.reached, names(["b"]));
        results.due(&names(["a"]));
        assert!(results.reached.is_empty());
    }

    #[test]
    fn only_failures_that_last_are_reported_and_one_answer_ends_them() {
        let (mut results, start) = (ProbeResults::default(), Instant::now());
        let mut after = |seconds, cause: Option<&str>| {
            let outcome = cause.map_or(Outcome::Reached, |cause| Outcome::Unreachable(cause.into()));
            results.record("a".into(), outcome, start + Duration::from_secs(seconds));
            results.unreachable().map(String::from)
        };
        assert_eq!([after(0, Some("refused")), after(14, Some("refused")), after(15, None)], [None, None, None]);
        assert_eq!(after(20, Some("refused")), None);
        assert_eq!(after(35, Some("reset, port 1")).as_deref(), Some("reset, port 1"));
        assert_eq!(after(40, Some("reset, port 2")).as_deref(), Some("reset, port 1"));
        assert_eq!(after(335, Some("timed out")).as_deref(), Some("timed out"));
        assert_eq!(after(340, None), None);
    }
}
