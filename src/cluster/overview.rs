//! What an operator's command can learn of the controller from the API alone.

use std::time::Duration;

use anyhow::{Context, Result};
use http::{Request, header::DATE};
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::{Api, Client};
use tokio::time::{Instant, sleep};

use super::{
    Cluster, Failure, StateStore, api,
    lease::{self, duration},
    retry::retry,
    state::{State, StateError},
};
use crate::{
    config::Config,
    controller::Report,
    model::Time,
    state::{Controls, Ledger, Pause, Release},
};

/// A leader reports at least every 20 s, so this is two missed in a row.
const REPORT_LIFETIME: Duration = Duration::from_secs(45);
const POLL_EVERY: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, Default)]
pub struct Overview {
    /// By the cluster's clock.
    pub now: Time,
    pub namespace: String,
    pub lease: Option<LeaseSpec>,
    pub state: Option<State>,
}

/// How a wait for the leader to stop acting ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stop {
    Acknowledged { leader: String },
    NoLeader,
    Unacknowledged { leader: String },
}

impl Overview {
    pub async fn read(cluster: &Cluster) -> Result<Self> {
        let leases = Api::<Lease>::namespaced(cluster.client.clone(), &cluster.namespace);

        let (now, lease, state) = tokio::join!(
            cluster_time(&cluster.client),
            retry(Failure::is_busy, async || api::call(leases.get_opt(lease::NAME)).await),
            with_store(cluster, StateStore::read)
        );
        Ok(Self {
            now: now.context("cannot reach the cluster")?,
            namespace: cluster.namespace.clone(),
            lease: lease.context("cannot read the Lease")?.map(|lease| lease.spec.unwrap_or_default()),
            state: state?,
        })
    }

    /// Reads until `settled` or for `patience`, and returns the last reading.
    pub async fn read_until(
        cluster: &Cluster,
        timeout: Duration,
        mut settled: impl FnMut(&Self) -> bool,
    ) -> Result<Self> {
        let began = Instant::now();
        loop {
            let overview = Self::read(cluster).await?;
            if settled(&overview) || began.elapsed() >= timeout {
                return Ok(overview);
            }
            sleep(POLL_EVERY).await;
        }
    }

    /// The last report, however old.
    pub fn report(&self) -> Option<&Report> {
        self.state.as_ref()?.report.as_ref().ok()?.as_ref()
    }

    /// Returns the report only if it describes what a running leader is doing now.
    pub fn live_report(&self) -> Option<&Report> {
        self.leader().and(self.recent_report()).filter(|_| self.ledger_error().is_none())
    }

    /// While the ledger cannot be read, a leader holds everything and writes no report that says so.
    pub fn ledger_error(&self) -> Option<&String> {
        self.state.as_ref()?.stored.ledger.as_ref().err()
    }

    pub fn ledger(&self) -> Option<&Ledger> {
        self.state.as_ref()?.stored.ledger.as_ref().ok()
    }

    fn recent_report(&self) -> Option<&Report> {
        self.report().filter(|report| self.now.since(report.at) < REPORT_LIFETIME)
    }

    pub fn leader(&self) -> Option<&str> {
        let expires = self.lease.as_ref().map_or(Time::default(), |lease| renewed(lease) + duration(lease));
        // Under `--leader-elect=false` there are only reports, perhaps beside an old Lease.
        let unelected = || self.recent_report().filter(|report| report.at > expires).map(|report| &*report.leader);
        self.holder().filter(|_| expires > self.now).or_else(unelected)
    }

    fn holder(&self) -> Option<&str> {
        lease::holder(self.lease.as_ref()?)
    }

    fn controls(&self) -> Option<&Controls> {
        Some(&self.state.as_ref()?.stored.controls)
    }

    pub fn pauses(&self) -> Vec<Pause> {
        self.controls().map(|controls| controls.pauses_at(self.now)).unwrap_or_default()
    }

    pub fn is_pause_acknowledged(&self) -> bool {
        let annotation = self.controls().and_then(|controls| controls.paused.as_ref());
        annotation.is_some() && self.report().and_then(|report| report.pause_acknowledged.as_ref()) == annotation
    }

    pub fn releases(&self) -> Vec<Release> {
        self.controls().map(|controls| controls.releases_at(self.now)).unwrap_or_default()
    }

    /// The configuration in force, or last in force.
    pub fn config(&self) -> Option<Config> {
        Config::parse(self.state.as_ref()?.config.as_ref()?).ok()
    }

    /// Says whether the leader has acknowledged the pause yet.
    pub fn stop(&self) -> Stop {
        match self.leader().map(str::to_owned) {
            None => Stop::NoLeader,
            Some(leader) if self.is_pause_acknowledged() => Stop::Acknowledged { leader },
            Some(leader) => Stop::Unacknowledged { leader },
        }
    }
}

/// After a pause, waits until no write from the controller can still arrive. The holder's clock may be wrong, so a
/// Lease counts as expired only after it has stayed unchanged for its whole duration.
pub async fn await_stop(cluster: &Cluster, timeout: Duration) -> Result<Stop> {
    let (mut seen, mut seen_since) = (None, Instant::now());
    let mut stop = Stop::NoLeader;
    Overview::read_until(cluster, timeout, |overview| {
        if seen != overview.lease {
            (seen, seen_since) = (overview.lease.clone(), Instant::now());
        }
        let may_be_held = seen.as_ref().is_some_and(|lease| seen_since.elapsed() < duration(lease));
        stop = match (overview.stop(), overview.holder()) {
            (Stop::NoLeader, Some(holder)) if may_be_held && !overview.is_pause_acknowledged() => {
                Stop::Unacknowledged { leader: holder.to_owned() }
            }
            (stop, _) => stop,
        };
        !matches!(stop, Stop::Unacknowledged { .. })
    })
    .await?;
    Ok(stop)
}

/// Retries while the API server is busy, because `pause` is needed most during an incident.
pub async fn with_store<T>(
    cluster: &Cluster,
    call: impl AsyncFn(&StateStore) -> Result<T, StateError>,
) -> Result<T, StateError> {
    let store = StateStore::new(cluster.client.clone(), &cluster.namespace);
    let is_busy = |error: &StateError| matches!(error, StateError::Api(failure) if failure.is_busy());
    retry(is_busy, async || call(&store).await).await
}

fn renewed(lease: &LeaseSpec) -> Time {
    lease.renew_time.as_ref().map_or(Time::default(), |time| time.0.into())
}

/// Returns the local time, clamped to the API server's `Date` header. Otherwise a laptop that is a minute fast would
/// see no leader, and write releases that last too long.
pub(super) async fn cluster_time(client: &Client) -> Result<Time> {
    let response = api::call(client.send(Request::get("/version").body(Vec::new().into())?)).await?;
    let ours = Time::from(Timestamp::now());
    let date = response.headers().get(DATE).and_then(|date| DateTimeParser::new().parse_timestamp(date).ok());
    Ok(date.map(Time::from).map_or(ours, |theirs| ours.clamp(theirs, theirs + Duration::from_secs(1))))
}

#[cfg(test)]
impl Overview {
    /// Builds the overview of a controller that runs without leader election.
    pub fn of(report: Report, config: &str, now: Time) -> Self {
        let state =
            State { report: Ok(Some(report)), config: Some(config.into()), ..State::parse(&Default::default()) };
        Self { now, namespace: "fleetwarden".into(), lease: None, state: Some(state) }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

    use super::*;

    /// The leader at second 1000, given who renewed the Lease when, and when `reporter` reported.
    fn leader(lease: Option<(&str, i64)>, reported: i64) -> Option<String> {
        let report = Report { at: Time::from_secs(reported), leader: "reporter".into(), ..Report::default() };
        let lease = lease.map(|(holder, renewed)| LeaseSpec {
            holder_identity: Some(holder.to_owned()),
            renew_time: Some(MicroTime(Time::from_secs(renewed).timestamp())),
            lease_duration_seconds: Some(15),
            ..LeaseSpec::default()
        });
        let overview = Overview { lease, ..Overview::of(report, "", Time::from_secs(1000)) };
        overview.leader().map(str::to_owned)
    }

    #[test]
    fn the_holder_of_a_current_lease_leads_even_without_a_recent_report() {
        assert_eq!(leader(Some(("holder", 999)), 0).as_deref(), Some("holder"));
    }

    #[test]
    fn a_recent_report_does_not_outlive_an_expired_or_released_lease() {
        assert_eq!(leader(Some(("holder", 980)), 982), None);
        assert_eq!(leader(Some(("", 998)), 999), None);
    }

    #[test]
    fn without_an_election_a_recent_report_names_the_leader() {
        assert_eq!(leader(None, 990).as_deref(), Some("reporter"));
        assert_eq!(leader(Some(("holder", 100)), 990).as_deref(), Some("reporter"));
        assert_eq!(leader(None, 900), None);
    }
}
