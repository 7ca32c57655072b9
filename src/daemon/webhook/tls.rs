//! A serving certificate as PEM text, and loaded for rustls.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio_rustls::TlsAcceptor;

#[derive(Clone, PartialEq)]
pub struct Pem {
    pub chain: String,
    pub key: String,
    pub ca_bundle: Option<String>,
}

#[derive(Clone)]
pub struct ServingCert {
    pub acceptor: TlsAcceptor,
    pub ca_bundle: Option<String>,
}

impl ServingCert {
    /// Fails on a key that is not the certificate's, as when the files are caught in mid-change.
    pub fn new(pem: &Pem) -> Result<Self> {
        let certificates = |text: &str| {
            let found: Vec<_> = CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<_, _>>()?;
            ensure!(!found.is_empty(), "it holds no PEM certificate");
            Ok(found)
        };
        pem.ca_bundle.as_deref().map(certificates).transpose().context("ca.crt")?;
        let key = PrivateKeyDer::from_pem_slice(pem.key.as_bytes()).context("tls.key holds no PEM private key")?;
        #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but it is the provider that kube links")]
        let provider = rustls::crypto::ring::default_provider();
        let config = rustls::ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(certificates(&pem.chain).context("tls.crt")?, key)
            .context("tls.key and tls.crt are not a usable pair")?;
        Ok(Self { acceptor: Arc::new(config).into(), ca_bundle: pem.ca_bundle.clone() })
    }
}
