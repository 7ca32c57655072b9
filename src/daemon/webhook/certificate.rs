//! Keeps the serving certificate current, from mounted files or from our own authority.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::{
    fs,
    sync::watch,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use super::{
    authority::{Authority, SECRET},
    registrar::cause,
};
use crate::{cluster::state::StateStore, pass::REPLY_DEADLINE};

const FILE_POLL: Duration = Duration::from_secs(1);
const SECRET_POLL: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq)]
pub struct Pem {
    pub chain: String,
    pub key: String,
    pub authority: Option<String>,
}

#[derive(Clone)]
pub struct Serving {
    pub acceptor: TlsAcceptor,
    pub authority: Option<String>,
}

pub enum Source {
    Mounted { folder: PathBuf, held: Option<Pem> },
    Own { secrets: Box<Api<Secret>>, store: Box<StateStore>, host: String, held: Option<Authority> },
}

impl Source {
    /// A failure leaves the last good certificate in use.
    pub async fn follow(mut self, serving: watch::Sender<Option<Serving>>) {
        let period = if matches!(self, Self::Mounted { .. }) { FILE_POLL } else { SECRET_POLL };
        let mut complaint = None;
        loop {
            match self.refresh().await {
                Ok(new) => {
                    complaint = None;
                    if new.is_some() {
                        tracing::info!("loaded the webhook's certificate");
                        serving.send_replace(new);
                    }
                }
                Err(error) => {
                    let error = format!("{error:#}");
                    if complaint.replace(error.clone()).as_ref() != Some(&error) {
                        tracing::warn!(error, "cannot load the webhook's certificate");
                    }
                }
            }
            let has_one = serving.borrow().is_some();
            sleep(if has_one { period } else { RETRY }).await;
        }
    }

    /// `None` if nothing has changed.
    pub async fn refresh(&mut self) -> Result<Option<Serving>> {
        match self {
            Self::Mounted { folder, held } => {
                let pem = read(folder).await?;
                adopt(held, pem, |pem| serving(pem).with_context(|| folder.display().to_string()))
            }
            Self::Own { secrets, store, host, held } => {
                let now = jiff::Timestamp::now().into();
                let current = timeout(REPLY_DEADLINE, Authority::current(secrets, store, held.as_ref(), now)).await;
                let current = current.unwrap_or_else(|late| Err(late.into()));
                let authority = current.map_err(|error| anyhow!("Secret {SECRET}: {}", cause(&error)))?;
                adopt(held, authority, |authority| serving(&authority.issue(host, now)?))
            }
        }
    }
}

fn adopt<T: PartialEq>(held: &mut Option<T>, new: T, load: impl Fn(&T) -> Result<Serving>) -> Result<Option<Serving>> {
    if held.as_ref() == Some(&new) {
        return Ok(None);
    }
    let serving = load(&new)?;
    *held = Some(new);
    Ok(Some(serving))
}

async fn read(folder: &Path) -> Result<Pem> {
    let text = async |name| {
        let path = folder.join(name);
        fs::read_to_string(&path).await.with_context(|| format!("cannot read {}", path.display()))
    };
    let authority = if fs::try_exists(folder.join("ca.crt")).await? { Some(text("ca.crt").await?) } else { None };
    let authority = authority.filter(|authority| !authority.is_empty());
    Ok(Pem { chain: text("tls.crt").await?, key: text("tls.key").await?, authority })
}

/// Fails on a key that is not the certificate's, as when the files are caught in mid-change.
pub fn serving(pem: &Pem) -> Result<Serving> {
    let certificates = |text: &str| {
        let found: Vec<_> = CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<_, _>>()?;
        ensure!(!found.is_empty(), "it holds no PEM certificate");
        Ok(found)
    };
    pem.authority.as_deref().map(certificates).transpose().context("ca.crt")?;
    let key = PrivateKeyDer::from_pem_slice(pem.key.as_bytes()).context("tls.key holds no PEM private key")?;
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but it is the provider that kube links")]
    let provider = rustls::crypto::ring::default_provider();
    let config = rustls::ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(certificates(&pem.chain).context("tls.crt")?, key)
        .context("tls.key and tls.crt are not a usable pair")?;
    Ok(Serving { acceptor: Arc::new(config).into(), authority: pem.authority.clone() })
}
