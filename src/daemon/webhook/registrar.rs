//! Keeps the registration pointed at us, for exactly the namespaces that hold a budget.
//!
//! A pause must not switch protection off, yet `cleanup`, which pauses and then deletes the
//! registration, must not be undone. So the registration exists even with nothing to guard, and
//! under a pause it is updated but never created.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result};
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use tokio::{
    sync::{mpsc, watch},
    time::{sleep, timeout},
};

use super::{certificate::Serving, prober::Prober, proof::Proof};
use crate::{
    budget::Enforcement,
    cluster::{
        budget::registration::{Address, FailurePolicy, NAME, Registration, selector_additions},
        state::StateStore,
    },
    daemon::driver::Observed,
    model::Name,
    pass::REPLY_DEADLINE,
};

/// How soon somebody else's edit is undone, and how often a webhook that works is probed again.
const POLL: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(3);
/// The API server loads a registration a moment after it is written. The pause doubles up to [`POLL`].
const FIRST_PROBE_PAUSE: Duration = Duration::from_millis(100);

/// The namespaces that hold a budget; `None` on a replica that does not lead, or cannot tell.
pub type Guarded = Option<BTreeSet<Name>>;

pub struct Registrar {
    pub api: Api<ValidatingWebhookConfiguration>,
    pub store: StateStore,
    pub prober: Prober,
    pub address: Address,
    pub failure_policy: FailurePolicy,
    /// What runs in these must be repairable whatever state we are in.
    pub never: BTreeSet<Name>,
    /// What we last wrote, and the resourceVersion that it got.
    pub written: Option<(Registration, Option<String>)>,
}

impl Registrar {
    pub async fn run(
        mut self,
        mut guarded: watch::Receiver<Guarded>,
        mut serving: watch::Receiver<Option<Serving>>,
        driver: mpsc::Sender<Observed>,
    ) {
        let mut reported = Enforcement::default();
        let (mut failures, mut probe_pause) = (0_u32, FIRST_PROBE_PAUSE);
        loop {
            let namespaces = guarded.borrow_and_update().clone().map(|namespaces| &namespaces - &self.never);
            let authority = serving.borrow_and_update().as_ref().map(|serving| serving.authority.clone());
            let found = self.enforce(namespaces.as_ref(), authority).await;
            failures = if found.is_ok() { 0 } else { failures.saturating_add(1) };
            let enforcement = match found {
                Ok(enforcement) => enforcement.unwrap_or_else(|| reported.clone()),
                // One failure says nothing of a registration that is already in place.
                Err(_) if failures == 1 => reported.clone(),
                Err(error) => Enforcement::Off(format!("the webhook cannot be registered: {}", cause(&error)).into()),
            };
            let proof = &self.prober.proof;
            let pause = if matches!(enforcement, Enforcement::Off(_)) || failures > 0 || proof.is_failing() {
                RETRY
            } else if namespaces.is_some_and(|namespaces| namespaces != *proof.proved()) {
                probe_pause = POLL.min(probe_pause * 2);
                probe_pause
            } else {
                probe_pause = FIRST_PROBE_PAUSE;
                POLL
            };
            if enforcement != reported {
                if let Enforcement::Off(why) | Enforcement::Unreachable(why) = &enforcement {
                    tracing::warn!("{why}");
                }
                reported = enforcement.clone();
                driver.send(Observed::Enforcement(enforcement)).await.ok();
            }
            tokio::select! {
                Ok(()) = guarded.changed() => probe_pause = FIRST_PROBE_PAUSE,
                Ok(()) = serving.changed() => {}
                () = sleep(pause) => {}
            }
        }
    }

    /// Registers the webhook and probes it. `None` if that taught nothing new.
    async fn enforce(
        &mut self,
        namespaces: Option<&BTreeSet<Name>>,
        authority: Option<Option<String>>,
    ) -> Result<Option<Enforcement>> {
        let Some(namespaces) = namespaces else {
            self.prober.proof = Proof::default();
            return Ok(Some(Enforcement::Unchecked));
        };
        let authority = authority.context("it has no certificate; see the controller's log")?;
        if let Some(why) = timeout(REPLY_DEADLINE, self.register(namespaces, authority)).await?? {
            self.prober.proof = Proof::default();
            return Ok(Some(Enforcement::Off(why.into())));
        }
        Ok(self.prober.check(namespaces, &self.never).await)
    }

    /// Returns the reason if the registration is missing and was not created.
    async fn register(
        &mut self,
        namespaces: &BTreeSet<Name>,
        authority: Option<String>,
    ) -> Result<Option<&'static str>> {
        let existing = self.api.get_opt(NAME).await?;
        let injected = || {
            let bundle = existing.as_ref()?.webhooks.as_ref()?.first()?.client_config.ca_bundle.as_ref()?;
            String::from_utf8(bundle.0.clone()).ok()
        };
        let wanted = Registration {
            address: self.address.clone(),
            failure_policy: self.failure_policy,
            authority: authority.or_else(injected),
            namespaces: namespaces.clone(),
        };
        let mut manifest = wanted.manifest(&existing.as_ref().map(selector_additions).unwrap_or_default());
        let written = match existing.map(|existing| existing.metadata.resource_version) {
            Some(version) if self.written == Some((wanted.clone(), version.clone())) => return Ok(None),
            Some(version) => {
                manifest["metadata"]["resourceVersion"] = version.into();
                self.api.patch(NAME, &PatchParams::default(), &Patch::Merge(manifest)).await?
            }
            // Read live, and after the registration: `cleanup` writes them in the other order.
            None if is_paused(&self.store).await? => {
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

pub async fn is_paused(store: &StateStore) -> Result<bool> {
    Ok(store.read().await?.is_some_and(|state| state.stored.controls.paused.is_some()))
}

/// kube's own text for a refusal repeats the whole status.
pub fn cause(error: &anyhow::Error) -> String {
    match error.downcast_ref() {
        Some(kube::Error::Api(status)) => status.message.clone(),
        _ => error.root_cause().to_string(),
    }
}
