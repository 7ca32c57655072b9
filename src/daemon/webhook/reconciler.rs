//! Keeps the ValidatingWebhookConfiguration current, for exactly the namespaces that hold a budget.
//!
//! A pause must not switch protection off. But `cleanup` pauses and then deletes the registration, and must not be
//! undone. So the registration exists even when there are no budgets, and during a pause it is updated but never
//! created.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result};
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use kube::api::{Api, Patch, PatchParams};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{
    reachability::{ProbeResults, ReachabilityCheck},
    tls::ServingCert,
};
use crate::{
    budget::Enforcement,
    cluster::{
        StateStore,
        api::root_cause,
        budget::registration::{Address, FailurePolicy, NAME, Registration, selector_additions},
        retry::backoff,
    },
    controller::Input,
    model::Name,
    pass::REPLY_DEADLINE,
};

/// How soon somebody else's edit is undone, and how often a webhook that works is probed again.
const POLL: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(3);
/// The API server loads a registration a moment after it is written. This wait doubles up to [`POLL`].
const FIRST_PROBE_WAIT: Duration = Duration::from_millis(200);

/// The namespaces that hold a budget; `None` on a replica that does not lead, or cannot tell.
pub type BudgetNamespaces = Option<BTreeSet<Name>>;

pub struct RegistrationReconciler {
    pub api: Api<ValidatingWebhookConfiguration>,
    pub store: StateStore,
    pub reachability: ReachabilityCheck,
    pub address: Address,
    pub failure_policy: FailurePolicy,
    /// The webhook never covers these namespaces, so that their pods can be repaired even when it is broken.
    pub exempt: BTreeSet<Name>,
    /// The registration last written, and its resourceVersion.
    pub written: Option<(Registration, Option<String>)>,
}

impl RegistrationReconciler {
    pub async fn run(
        mut self,
        mut budget_namespaces: watch::Receiver<BudgetNamespaces>,
        mut serving: watch::Receiver<Option<ServingCert>>,
    ) {
        let mut reported = Enforcement::default();
        let (mut failures, mut missed_probes) = (0_u32, 0_u32);
        loop {
            let namespaces = budget_namespaces.borrow_and_update().clone().map(|namespaces| &namespaces - &self.exempt);
            let ca_bundle = serving.borrow_and_update().as_ref().map(|serving| serving.ca_bundle.clone());
            let found = self.enforce(namespaces.as_ref(), ca_bundle).await;
            failures = if found.is_ok() { 0 } else { failures.saturating_add(1) };
            let enforcement = match found {
                Ok(enforcement) => enforcement.unwrap_or_else(|| reported.clone()),
                // A single failure does not mean that an existing registration has stopped working.
                Err(_) if failures == 1 => reported.clone(),
                Err(error) => {
                    Enforcement::Off(format!("the webhook cannot be registered: {}", root_cause(&error)).into())
                }
            };
            let results = &self.reachability.results;
            let wait = if matches!(enforcement, Enforcement::Off(_)) || failures > 0 || results.is_failing() {
                RETRY
            } else if namespaces.is_some_and(|namespaces| namespaces != results.reached) {
                missed_probes = missed_probes.saturating_add(1);
                backoff(FIRST_PROBE_WAIT, POLL, missed_probes)
            } else {
                missed_probes = 0;
                POLL
            };
            if enforcement != reported {
                if let Enforcement::Off(why) | Enforcement::Unreachable(why) = &enforcement {
                    tracing::warn!("{why}");
                }
                reported = enforcement.clone();
                self.reachability.driver.send(Input::Enforcement(enforcement)).await;
            }
            tokio::select! {
                Ok(()) = budget_namespaces.changed() => missed_probes = 0,
                Ok(()) = serving.changed() => {}
                () = sleep(wait) => {}
            }
        }
    }

    /// Registers the webhook and probes it. Returns `None` if the probes were inconclusive.
    async fn enforce(
        &mut self,
        namespaces: Option<&BTreeSet<Name>>,
        ca_bundle: Option<Option<String>>,
    ) -> Result<Option<Enforcement>> {
        let Some(namespaces) = namespaces else {
            self.reachability.results = ProbeResults::default();
            return Ok(Some(Enforcement::Unchecked));
        };
        let ca_bundle = ca_bundle.context("it has no certificate; see the controller's log")?;
        if let Some(why) = timeout(REPLY_DEADLINE, self.register(namespaces, ca_bundle)).await?? {
            self.reachability.results = ProbeResults::default();
            return Ok(Some(Enforcement::Off(why.into())));
        }
        Ok(self.reachability.check(namespaces, &self.exempt).await)
    }

    /// Returns the reason if the registration is missing and was not created.
    async fn register(
        &mut self,
        namespaces: &BTreeSet<Name>,
        ca_bundle: Option<String>,
    ) -> Result<Option<&'static str>> {
        let existing = self.api.get_opt(NAME).await?;
        let injected = || {
            let bundle = existing.as_ref()?.webhooks.as_ref()?.first()?.client_config.ca_bundle.as_ref()?;
            String::from_utf8(bundle.0.clone()).ok()
        };
        let wanted = Registration {
            address: self.address.clone(),
            failure_policy: self.failure_policy,
            ca_bundle: ca_bundle.or_else(injected),
            namespaces: namespaces.clone(),
        };
        let mut manifest = wanted.manifest(&existing.as_ref().map(selector_additions).unwrap_or_default());
        let written = match existing.map(|existing| existing.metadata.resource_version) {
            Some(version) if self.written == Some((wanted.clone(), version.clone())) => return Ok(None),
            Some(version) => {
                manifest["metadata"]["resourceVersion"] = version.into();
                self.api.patch(NAME, &PatchParams::default(), &Patch::Merge(manifest)).await?
            }
            // The pause is read live and after the registration, because `cleanup` writes the two in the opposite
            // order.
            None if self.store.is_paused().await? => {
                return Ok(Some("the webhook is not registered, and will not be until `fleetwarden resume`"));
            }
            // An uninstall may delete the registration a moment before it deletes our rights. Created
            // again in that moment, the registration would outlive every replica.
            None if self.written.take().is_some() => {
                return Ok(Some("the webhook's registration was deleted, and is about to be created again"));
            }
            // Unlike a POST, an apply can be limited by RBAC to this one name.
            None => self.api.patch(NAME, &PatchParams::apply(NAME).force(), &Patch::Apply(manifest)).await?,
        };
        tracing::info!(namespaces = wanted.namespaces.len(), "registered the webhook");
        self.written = Some((wanted, written.metadata.resource_version));
        Ok(None)
    }
}
