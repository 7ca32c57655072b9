//! Keeps the serving certificate current, from mounted files or from a self-signed certificate authority.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use tokio::{
    fs,
    sync::watch,
    time::{sleep, timeout},
};

use super::{
    ca::CertificateAuthority,
    tls::{Pem, ServingCert},
};
use crate::{
    cluster::{StateStore, api::root_cause, budget::registration::CA_SECRET},
    pass::REPLY_DEADLINE,
};

const FILE_POLL: Duration = Duration::from_secs(1);
const SECRET_POLL: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(1);

pub enum Source {
    Mounted { folder: PathBuf, held: Option<Pem> },
    SelfSigned { secrets: Box<Api<Secret>>, store: Box<StateStore>, host: String, held: Option<CertificateAuthority> },
}

impl Source {
    /// A failure leaves the last good certificate in use.
    pub async fn follow(mut self, serving: watch::Sender<Option<ServingCert>>) {
        let period = if matches!(self, Self::Mounted { .. }) { FILE_POLL } else { SECRET_POLL };
        let mut last_error = None;
        loop {
            match self.refresh().await {
                Ok(new) => {
                    last_error = None;
                    if new.is_some() {
                        tracing::info!("loaded the webhook's certificate");
                        serving.send_replace(new);
                    }
                }
                Err(error) => {
                    let error = format!("{error:#}");
                    if last_error.replace(error.clone()).as_ref() != Some(&error) {
                        tracing::warn!(error, "cannot load the webhook's certificate");
                    }
                }
            }
            let has_one = serving.borrow().is_some();
            sleep(if has_one { period } else { RETRY }).await;
        }
    }

    /// `None` if nothing has changed.
    pub async fn refresh(&mut self) -> Result<Option<ServingCert>> {
        match self {
            Self::Mounted { folder, held } => {
                let pem = read(folder).await?;
                load_if_changed(held, pem, |pem| ServingCert::new(pem).with_context(|| folder.display().to_string()))
            }
            Self::SelfSigned { secrets, store, host, held } => {
                let now = jiff::Timestamp::now().into();
                let current =
                    timeout(REPLY_DEADLINE, CertificateAuthority::current(secrets, store, held.as_ref(), now)).await;
                let current = current.unwrap_or_else(|late| Err(late.into()));
                let authority = current.map_err(|error| anyhow!("Secret {CA_SECRET}: {}", root_cause(&error)))?;
                load_if_changed(held, authority, |authority| ServingCert::new(&authority.issue(host, now)?))
            }
        }
    }
}

fn load_if_changed<T: PartialEq>(
    held: &mut Option<T>,
    new: T,
    load: impl Fn(&T) -> Result<ServingCert>,
) -> Result<Option<ServingCert>> {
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
    let ca_bundle = if fs::try_exists(folder.join("ca.crt")).await? { Some(text("ca.crt").await?) } else { None };
    let ca_bundle = ca_bundle.filter(|ca_bundle| !ca_bundle.is_empty());
    Ok(Pem { chain: text("tls.crt").await?, key: text("tls.key").await?, ca_bundle })
}
