//! Probes the registered namespaces, so that a budget says `Enforced` only after a real call.

use std::{collections::BTreeSet, pin::pin};

use futures::{StreamExt, stream};
use kube::Client;
use tokio::time::{Instant, timeout};

use super::proof::Proof;
use crate::{
    budget::Enforcement,
    cluster::budget::{probe, probe::Outcome},
    controller::Controller,
    daemon::Handle,
    model::Name,
    pass::REPLY_DEADLINE,
};

const PROBES_AT_ONCE: usize = 8;

pub struct Prober {
    pub client: Client,
    pub driver: Handle,
    /// The port that a firewall must leave open.
    pub port: u16,
    pub proof: Proof,
}

impl Prober {
    /// Sends the probes that are due. `None` if they leave open whether the webhook can be reached.
    pub async fn check(&mut self, registered: &BTreeSet<Name>, never: &BTreeSet<Name>) -> Option<Enforcement> {
        let due = self.proof.due(registered);
        let one_budget_of_each = move |controller: &Controller, _| -> Vec<_> {
            let budgets =
                due.iter().filter_map(|namespace| controller.fleet().unavailable_budgets_in(namespace).next());
            budgets.map(|budget| budget.name.clone()).collect()
        };
        let budgets = timeout(REPLY_DEADLINE, self.driver.ask(one_budget_of_each)).await.ok()??;
        let client = &self.client;
        let probes = stream::iter(budgets).map(|budget| async move { (probe::send(client, &budget).await, budget) });
        let mut probes = pin!(probes.buffer_unordered(PROBES_AT_ONCE));
        let mut is_complete = true;
        while is_complete && let Some((outcome, budget)) = probes.next().await {
            // The remaining probes would fail in the same way, and each might take its whole time-out.
            is_complete = !matches!(outcome, Outcome::Unreachable(_) | Outcome::Unknown(_));
            self.proof.record(budget.namespace, outcome, Instant::now());
        }
        match self.proof.unreachable() {
            Some(cause) => Some(Enforcement::Unreachable(self.explain(cause))),
            None if is_complete => {
                Some(Enforcement::Registered { namespaces: self.proof.proved().clone(), never: never.clone() })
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
