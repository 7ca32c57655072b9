//! A shared review fixture, and tests of the certificates. Those that involve the Secret use a real API server.

use crate::{model::Time, state::Pause};
use std::{fs, time::Duration};

use anyhow::Result;
use kube::{Api, api::Patch};
use serde_json::{Value, json};
use testbed::{Certificate, Cluster, NAMESPACE, Object};

use super::{
    ca::CertificateAuthority,
    certificate::Source,
    tls::{Pem, ServingCert},
};
use crate::cluster::{StateStore, budget::registration::CA_SECRET};

const HOST: &str = "localhost";
const DAY: Duration = Duration::from_hours(24);

/// A review about a pod, with the fields that the API server always sends.
pub fn pod_review(request: Value) -> Value {
    let usual = json!({
        "uid": "1", "namespace": "shop", "name": "web-0", "userInfo": {},
        "kind": {"group": "", "version": "v1", "kind": "Pod"},
        "resource": {"group": "", "version": "v1", "resource": "pods"},
    });
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": usual.with(request)})
}

async fn is_trusted(serving: &ServingCert, ca_bundle: &str) -> Result<bool> {
    let client = testbed::tls_client(ca_bundle.as_bytes())?;
    let (near, far) = tokio::io::duplex(1 << 16);
    let (connected, _accepted) = tokio::join!(client.connect(HOST.try_into()?, near), serving.acceptor.accept(far));
    Ok(connected.is_ok())
}

#[tokio::test]
async fn replicas_share_an_authority_and_renew_it_without_a_gap() -> Result<()> {
    let cluster = Cluster::start().await?;
    let secrets = Api::namespaced(cluster.client(), NAMESPACE);
    let store = StateStore::new(cluster.client(), NAMESPACE);
    let current = async |held: Option<&CertificateAuthority>, now| {
        CertificateAuthority::current(&secrets, &store, held, now).await
    };
    let now = Time::from(jiff::Timestamp::now());
    let long_ago = now - 300 * DAY;
    let (old, rival) = tokio::try_join!(current(None, long_ago), current(None, long_ago))?;
    assert!(old == rival, "a second replica made its own");

    let renewed = current(Some(&old), now).await?;
    assert!(renewed != old, "it was not renewed with 65 days left");
    assert!(renewed == current(Some(&old), now).await?, "the other replica did not follow");
    let issued = [old.issue(HOST, long_ago)?, renewed.issue(HOST, now)?];
    for served in &issued {
        for Pem { ca_bundle, .. } in &issued {
            assert!(is_trusted(&ServingCert::new(served)?, ca_bundle.as_deref().unwrap()).await?);
        }
    }

    store.pause(&Pause { reason: "cleanup".into(), ..Pause::default() }, Time::default()).await?;
    secrets.delete(CA_SECRET, &Default::default()).await?;
    assert!(renewed == current(Some(&renewed), now).await?);
    assert!(secrets.get_opt(CA_SECRET).await?.is_none(), "a cleanup was undone");
    store.resume(|_| true, Time::default()).await?;
    current(Some(&renewed), now).await?;
    assert!(renewed == current(None, now).await?, "the Secret was not restored");

    secrets.patch(CA_SECRET, &Default::default(), &Patch::Merge(json!({"data": null}))).await?;
    let fresh = current(Some(&renewed), now).await?.issue(HOST, now)?;
    let earlier = ServingCert::new(&issued[1])?;
    assert!(!is_trusted(&earlier, &fresh.ca_bundle.unwrap()).await?, "an emptied Secret kept its key");
    Ok(())
}

#[tokio::test]
async fn mounted_certificates_are_reloaded_unless_caught_in_mid_change() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let put = |name: &str, text: &str| fs::write(folder.path().join(name), text);
    let mut source = Source::Mounted { folder: folder.path().into(), held: None };
    let error_text = |refreshed: Result<_>| format!("{:#}", refreshed.err().unwrap());
    assert!(error_text(source.refresh().await).contains("tls.crt"));

    let (first, second) = (Certificate::for_loopback()?, Certificate::for_loopback()?);
    put("tls.crt", &first.pem)?;
    put("tls.key", &first.key_pem)?;
    assert!(is_trusted(&source.refresh().await?.unwrap(), &first.pem).await?);
    assert!(source.refresh().await?.is_none());

    put("tls.crt", &second.pem.replace('\n', "\r\n"))?;
    assert!(error_text(source.refresh().await).contains("not a usable pair"));
    put("tls.key", &second.key_pem)?;
    put("ca.crt", &second.pem)?;
    let reloaded = source.refresh().await?.unwrap();
    assert!(is_trusted(&reloaded, &second.pem).await?);
    assert_eq!(reloaded.ca_bundle, Some(second.pem));
    Ok(())
}
