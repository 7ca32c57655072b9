//! The certificate authority that the replicas share through a Secret.
//!
//! Renewal keeps the key and the name, so the old and the new CA certificate each verify whatever either has signed.
//! Replicas therefore need not switch at the same time.

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::{Timestamp, tz::Offset};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Api, Patch, PatchParams, PostParams};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use serde_json::json;

use super::tls::Pem;
use crate::{
    cluster::{StateStore, budget::registration::CA_SECRET, retry::retry},
    model::Time,
};

const LIFETIME: Duration = Duration::from_hours(24 * 365);
const RENEW_WITHIN: Duration = Duration::from_hours(24 * 120);
/// The API server's clock may be behind ours.
const BACKDATE: Duration = Duration::from_hours(24);

#[derive(Clone, PartialEq)]
pub struct CertificateAuthority {
    certificate: String,
    key: String,
    expires: Time,
}

impl CertificateAuthority {
    fn create(key: &KeyPair, now: Time) -> Result<Self> {
        let expires = now + LIFETIME;
        let certificate = valid(own_params(), now, expires).self_signed(key)?.pem();
        Ok(Self { certificate, key: key.serialize_pem(), expires })
    }

    fn read(secret: &Secret) -> Option<Self> {
        let text = |key| String::from_utf8(secret.data.as_ref()?.get(key)?.0.clone()).ok();
        let expires = text("expires")?.parse::<Timestamp>().ok()?.into();
        let key = text("ca.key").filter(|key| KeyPair::from_pem(key).is_ok())?;
        Some(Self { certificate: text("ca.crt")?, key, expires })
    }

    /// Reads the Secret, and creates, restores or renews it if need be; `held` is the last result.
    pub async fn current(secrets: &Api<Secret>, store: &StateStore, held: Option<&Self>, now: Time) -> Result<Self> {
        // After a conflict, the next attempt reads and uses the authority that another replica wrote.
        let is_conflict = |error: &anyhow::Error| matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 409);
        // The compiler cannot prove that an async closure is `Send` if the closure borrows.
        let (secrets, store, held) = (secrets.clone(), store.clone(), held.cloned());
        retry(is_conflict, async move || Self::reconcile(&secrets, &store, held.as_ref(), now).await).await
    }

    async fn reconcile(secrets: &Api<Secret>, store: &StateStore, held: Option<&Self>, now: Time) -> Result<Self> {
        let secret = secrets.get_opt(CA_SECRET).await?;
        let authority = match secret.as_ref().map_or(held.cloned(), Self::read) {
            // `cleanup` pauses and then deletes the Secret, so a missing Secret is restored only when not paused.
            Some(known) if secret.is_none() && store.is_paused().await? => return Ok(known),
            Some(known) if known.expires <= now + RENEW_WITHIN => Self::create(&KeyPair::from_pem(&known.key)?, now)?,
            Some(known) if secret.is_some() => return Ok(known),
            Some(known) => known,
            None => Self::create(&KeyPair::generate()?, now)?,
        };
        let version = secret.and_then(|secret| secret.metadata.resource_version);
        let object = json!({
            "metadata": {"name": CA_SECRET, "resourceVersion": version},
            "stringData": {"ca.crt": authority.certificate, "ca.key": authority.key, "expires": authority.expires},
        });
        match version {
            Some(_) => secrets.patch(CA_SECRET, &PatchParams::default(), &Patch::Merge(object)).await?,
            None => secrets.create(&PostParams::default(), &serde_json::from_value(object)?).await?,
        };
        tracing::info!(expires = %authority.expires, "wrote the webhook's certificate authority");
        Ok(authority)
    }

    /// A certificate for this replica alone, whose key never leaves its memory.
    pub fn issue(&self, host: &str, now: Time) -> Result<Pem> {
        let mut params = CertificateParams::new([host.to_owned()]).with_context(|| format!("host name {host}"))?;
        params.distinguished_name.push(DnType::CommonName, "fleetwarden webhook");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let issuer = Issuer::new(own_params(), KeyPair::from_pem(&self.key)?);
        let chain = valid(params, now, self.expires).signed_by(&key, &issuer)?.pem();
        Ok(Pem { chain, key: key.serialize_pem(), ca_bundle: Some(self.certificate.clone()) })
    }
}

fn own_params() -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "fleetwarden webhook authority");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

fn valid(mut params: CertificateParams, from: Time, until: Time) -> CertificateParams {
    [params.not_before, params.not_after] = [from - BACKDATE, until].map(|time| {
        let day = Offset::UTC.to_datetime(time.timestamp());
        rcgen::date_time_ymd(day.year().into(), day.month().unsigned_abs(), day.day().unsigned_abs())
    });
    params
}
