//! The validating webhook of PodUnavailableBudgets. Every replica serves it; the leader registers it.

mod batcher;
mod body;
mod ca;
mod certificate;
mod handler;
mod reachability;
mod reconciler;
mod review;
mod server;
#[cfg(test)]
mod tests;
mod tls;

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::ArgGroup;
use http::Uri;
use kube::Api;
use tokio::{sync::watch, task::JoinSet};

use self::{
    certificate::Source,
    handler::AdmissionHandler,
    reachability::{ProbeResults, ReachabilityCheck},
    reconciler::RegistrationReconciler,
};
pub use self::{reconciler::BudgetNamespaces, tls::ServingCert};
use super::handle::Handle;
use crate::{
    cluster::{
        Cluster, StateStore,
        budget::registration::{Address, FailurePolicy},
    },
    controller::Controller,
    model::Time,
};

#[derive(clap::Args)]
#[group(id = "webhook")]
#[command(next_help_heading = "PodUnavailableBudget webhook")]
#[command(group(ArgGroup::new("webhook_address").requires("webhook_listen")))]
pub struct Options {
    /// Where the webhook is served. Without it, budgets are counted but not enforced
    #[arg(long, value_name = "ADDR", requires = "webhook_address")]
    webhook_listen: Option<SocketAddr>,
    /// The https URL at which the API server reaches the webhook
    #[arg(long, value_name = "URL", group = "webhook_address", value_parser = https_url)]
    webhook_url: Option<Uri>,
    /// The Service in our namespace, port 443, through which the API server reaches the webhook
    #[arg(long, value_name = "NAME", group = "webhook_address")]
    webhook_service: Option<String>,
    /// A folder with tls.crt, tls.key and ca.crt, reloaded when they change [default: our own authority]
    #[arg(long, value_name = "DIR", requires = "webhook_listen")]
    webhook_cert_dir: Option<PathBuf>,
    /// Whether the API server admits or refuses a disruption when no replica answers
    #[arg(long, value_enum, value_name = "POLICY", default_value_t, ignore_case = true)]
    webhook_failure_policy: FailurePolicy,
    /// How long to go on after SIGTERM, so that a Service stops sending calls first [default: 0s]
    #[arg(long, value_name = "DURATION", requires = "webhook_listen", value_parser = humantime::parse_duration)]
    pub(super) webhook_shutdown_delay: Option<Duration>,
}

/// Applies the API server's rules for a webhook URL, so that a mistake fails at start-up and not at each registration.
fn https_url(text: &str) -> Result<Uri> {
    let url: Uri = text.parse()?;
    ensure!(url.scheme_str() == Some("https"), "it must begin with https://");
    ensure!(!text.contains(['?', '#', '@']), "it may have no user, query or fragment");
    Ok(url)
}

/// Waits for the reviews in progress, because a dropped review would be admitted under failurePolicy Ignore.
pub async fn close(closing: watch::Sender<()>) {
    closing.send_replace(());
    tokio::time::timeout(review::DEADLINE, closing.closed()).await.ok();
}

/// Wakes the registration reconciler if the set of namespaces with budgets has changed.
pub fn publish(budget_namespaces: &watch::Sender<BudgetNamespaces>, controller: &Controller, now: Time) {
    let namespaces = || controller.fleet().unavailable_budgets().map(|budget| budget.name.namespace.clone()).collect();
    let wanted = (controller.is_leader(now) && controller.sees_budgets(now)).then(namespaces);
    if *budget_namespaces.borrow() != wanted {
        budget_namespaces.send_replace(wanted);
    }
}

/// Returns the certificate in use, or `None` if the webhook is off.
pub async fn start(
    options: Options,
    cluster: &Cluster,
    handle: Handle,
    budget_namespaces: watch::Receiver<BudgetNamespaces>,
    closing: watch::Receiver<()>,
    tasks: &mut JoinSet<()>,
) -> Result<Option<watch::Receiver<Option<ServingCert>>>> {
    let Some(listen) = options.webhook_listen else { return Ok(None) };
    let Cluster { client, namespace } = cluster;
    let (host, address) = match options.webhook_url {
        Some(url) => (url.host().unwrap_or_default().replace(['[', ']'], ""), Address::Url(url.to_string())),
        None => {
            let name = options.webhook_service.unwrap_or_default();
            (format!("{name}.{namespace}.svc"), Address::Service { namespace: namespace.clone(), name })
        }
    };
    let store = StateStore::new(client.clone(), namespace);
    let serving = watch::Sender::new(None);
    let source = match options.webhook_cert_dir {
        Some(folder) => {
            let mut source = Source::Mounted { folder, held: None };
            serving.send_replace(source.refresh().await.context("--webhook-cert-dir")?);
            source
        }
        None => Source::SelfSigned {
            secrets: Box::new(Api::namespaced(client.clone(), namespace)),
            store: Box::new(store.clone()),
            host,
            held: None,
        },
    };
    let listener = super::listen::bind(listen).await?;
    tracing::info!(address = %listener.local_addr()?, "serving the webhook");
    let (port, results) = (listener.local_addr()?.port(), ProbeResults::default());
    let reconciler = RegistrationReconciler {
        api: Api::all(client.clone()),
        store,
        reachability: ReachabilityCheck { client: client.clone(), driver: handle.clone(), port, results },
        address,
        failure_policy: options.webhook_failure_policy,
        exempt: ["kube-system".into(), namespace.as_str().into()].into(),
        written: None,
    };
    tasks.spawn(server::serve(listener, serving.subscribe(), AdmissionHandler::new(client.clone(), handle), closing));
    tasks.spawn(reconciler.run(budget_namespaces, serving.subscribe()));
    let in_use = serving.subscribe();
    tasks.spawn(source.follow(serving));
    Ok(Some(in_use))
}
