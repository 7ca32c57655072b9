//! Keeps the registration pointed at us, for exactly the namespaces that hold a budget.
//!
//! A pause must not switch protection off, yet `cleanup`, which pauses and then deletes the
//! registration, must not be undone. So the registration exists even with nothing to guard, and
//! under a pause it is updated but never created.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use tokio::{
    sync::{mpsc, watch},
    time::{sleep, timeout},
};

use super::certificate::Serving;
use crate::{
    cluster::{
        budget::registration::{Address, FailurePolicy, NAME, Registration},
        state::StateStore,
    },
    daemon::driver::Observed,
    decide::{budget::Enforcement, io::REPLY_DEADLINE},
    model::Name,
};

/// How soon somebody else's edit is undone.
const POLL: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(3);

/// The namespaces that hold a budget; `None` on a replica that does not lead, or cannot tell.
pub type Guarded = Option<BTreeSet<Name>>;

pub struct Registrar {
    pub api: Api<ValidatingWebhookConfiguration>,
    pub store: StateStore,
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
        let mut failures = 0_u32;
        loop {
            let namespaces = guarded.borrow_and_update().clone();
            let authority = serving.borrow_and_update().as_ref().map(|serving| serving.authority.clone());
            let found = match (namespaces, authority) {
                (None, _) => Ok(Enforcement::Unchecked),
                (Some(_), None) => Err(anyhow::anyhow!("it has no certificate; see the controller's log")),
                (Some(namespaces), Some(authority)) => {
                    let registered = timeout(REPLY_DEADLINE, self.register(namespaces, authority)).await;
                    registered.unwrap_or_else(|late| Err(late.into()))
                }
            };
            failures = if found.is_ok() { 0 } else { failures.saturating_add(1) };
            let enforcement = match found {
                Ok(enforcement) => enforcement,
                // One failure says nothing of a registration that is already in place.
                Err(_) if failures == 1 => reported.clone(),
                Err(error) => Enforcement::Off(format!("the webhook cannot be registered: {}", cause(&error)).into()),
            };
            let is_off = matches!(enforcement, Enforcement::Off(_));
            if enforcement != reported {
                if let Enforcement::Off(why) = &enforcement {
                    tracing::warn!("{why}");
                }
                reported = enforcement.clone();
                driver.send(Observed::Enforcement(enforcement)).await.ok();
            }
            tokio::select! {
                Ok(()) = guarded.changed() => {}
                Ok(()) = serving.changed() => {}
                () = sleep(if is_off || failures > 0 { RETRY } else { POLL }) => {}
            }
        }
    }

    async fn register(&mut self, namespaces: BTreeSet<Name>, authority: Option<String>) -> Result<Enforcement> {
        let existing = self.api.get_opt(NAME).await?;
        let injected = || {
            let bundle = existing.as_ref()?.webhooks.as_ref()?.first()?.client_config.ca_bundle.as_ref()?;
            String::from_utf8(bundle.0.clone()).ok()
        };
        let wanted = Registration {
            address: self.address.clone(),
            failure_policy: self.failure_policy,
            authority: authority.or_else(injected),
            namespaces: &namespaces - &self.never,
        };
        let registered = Enforcement::Registered { namespaces: wanted.namespaces.clone(), never: self.never.clone() };
        let mut manifest = wanted.manifest();
        let written = match existing.map(|existing| existing.metadata.resource_version) {
            Some(version) if self.written == Some((wanted.clone(), version.clone())) => return Ok(registered),
            Some(version) => {
                manifest["metadata"]["resourceVersion"] = version.into();
                self.api.patch(NAME, &PatchParams::default(), &Patch::Merge(manifest)).await?
            }
            // Read live, and after the registration: `cleanup` writes them in the other order.
            None if is_paused(&self.store).await? => {
                let why = "the webhook is not registered, and will not be until `fleetwarden resume`";
                return Ok(Enforcement::Off(why.into()));
            }
            // Unlike a POST, an apply can be limited by RBAC to this one name.
            None => self.api.patch(NAME, &PatchParams::apply(NAME).force(), &Patch::Apply(manifest)).await?,
        };
        tracing::info!(namespaces = wanted.namespaces.len(), "registered the webhook");
        self.written = Some((wanted, written.metadata.resource_version));
        Ok(registered)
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
