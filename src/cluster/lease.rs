//! Leader election by compare-and-swap on a Lease, with deadlines on the local monotonic clock. kube has no leader
//! election of its own.
//!
//! Clocks may differ, so no timestamp in the Lease is compared with a local one. A standby waits for the Lease to stay
//! unchanged for [`LEASE_DURATION`]. The leader stops [`RENEW_DEADLINE`] after it *sent* its last renewal.

use std::time::Duration;

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};
use tracing::{info, warn};

use super::{Failure, api::within, retry::retry};

type Result<T> = std::result::Result<T, Failure>;

pub const NAME: &str = "fleetwarden";

const LEASE_DURATION: Duration = Duration::from_secs(15);
/// The rest of [`LEASE_DURATION`] is for writes that the API server has received and not yet applied.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(2);
/// The wait after a failed renewal, while this replica still leads.
const RETRY_AFTER: Duration = Duration::from_millis(500);
const POLL_EVERY: Duration = Duration::from_millis(1500);
/// Short enough that one hung renewal leaves time for another within [`RENEW_DEADLINE`].
const ATTEMPT_DEADLINE: Duration = Duration::from_secs(5);

/// The time until which this replica may write, or `None` on a standby.
pub type Claim = Option<Instant>;

pub struct Election {
    api: Api<Lease>,
    identity: String,
    /// The Lease as this replica last wrote it, which saves a read before each renewal.
    held: Option<Lease>,
    other: Option<OtherHolder>,
    has_written: bool,
}

/// Another replica's claim, as last read.
#[derive(Debug, PartialEq)]
struct OtherHolder {
    spec: LeaseSpec,
    expires: Instant,
}

impl Election {
    pub fn new(client: Client, namespace: &str, identity: &str) -> Self {
        Self {
            api: Api::namespaced(client, namespace),
            identity: identity.to_owned(),
            held: None,
            other: None,
            has_written: false,
        }
    }

    /// Acquires and renews until dropped, and publishes each outcome.
    pub async fn campaign(&mut self, claim: &watch::Sender<Claim>) {
        let mut failing = false;
        loop {
            let began = Instant::now();
            let outcome = within(ATTEMPT_DEADLINE, self.attempt()).await;
            match &outcome {
                Ok(until) => drop(claim.send_replace(*until)),
                Err(error) if !failing => warn!("cannot read or write Lease {NAME}: {error}"),
                Err(_) => {}
            }
            failing = outcome.is_err();
            // Losing the Lease costs a whole cooldown, so the leader retries quickly until its claim expires.
            let is_at_risk = failing && claim.borrow().is_some_and(|until| until > Instant::now());
            sleep_until(if is_at_risk { began + RETRY_AFTER } else { self.next_attempt(began) }).await;
        }
    }

    /// Releases the Lease, so that a standby can take over at once. The caller must have stopped writing.
    pub async fn resign(&self, limit: Duration) -> Result<()> {
        // A renewal that was cancelled may still be applied, and then causes a conflict.
        let release = retry(Failure::is_conflict, async || self.release().await);
        if self.has_written { within(limit, release).await } else { Ok(()) }
    }

    async fn release(&self) -> Result<()> {
        let Some(mut lease) = self.api.get_opt(NAME).await? else { return Ok(()) };
        if let Some(spec) = lease.spec.as_mut().filter(|spec| holder(spec) == Some(&self.identity)) {
            spec.holder_identity = None;
            self.api.replace(NAME, &PostParams::default(), &lease).await?;
            info!("released the Lease");
        }
        Ok(())
    }

    fn next_attempt(&self, began: Instant) -> Instant {
        if self.held.is_some() {
            return began + RENEW_EVERY;
        }
        let expiry = self.other.as_ref().map(|other| other.expires).filter(|expires| *expires > began);
        expiry.into_iter().fold(began + POLL_EVERY, Instant::min)
    }

    /// After an error, the previous claim stays valid until it expires.
    async fn attempt(&mut self) -> Result<Claim> {
        if let Some(held) = self.held.take()
            && let Some(until) = self.write(Some(held)).await?
        {
            return Ok(Some(until));
        }
        let current = self.api.get_opt(NAME).await?;
        let now = Instant::now();
        let is_ours = current.as_ref().and_then(|lease| holder(lease.spec.as_ref()?)) == Some(&self.identity);
        let spec = current.as_ref().map(|lease| lease.spec.clone().unwrap_or_default());
        self.other = observe(self.other.take(), spec, &self.identity, now);
        if self.other.as_ref().is_some_and(|other| other.expires > now) {
            return Ok(None);
        }
        match self.write(current).await? {
            // An earlier renewal that hung may have been applied just now. The next read shows who holds the Lease.
            None if is_ours => Err(Failure::unanswered("it changed while we renewed it")),
            claim => Ok(claim),
        }
    }

    /// Returns `None` if another replica wrote the Lease first.
    async fn write(&mut self, current: Option<Lease>) -> Result<Claim> {
        let (sent, params) = (Instant::now(), PostParams::default());
        self.other = self.other.take().filter(|other| other.expires > sent);
        self.has_written = true;
        let exists = current.is_some();
        let metadata = ObjectMeta { name: Some(NAME.to_owned()), ..ObjectMeta::default() };
        let mut lease = current.unwrap_or(Lease { metadata, spec: None });
        lease.spec = Some(claimed(lease.spec.unwrap_or_default(), &self.identity));
        let written =
            if exists { self.api.replace(NAME, &params, &lease).await } else { self.api.create(&params, &lease).await };
        match written {
            Ok(lease) => {
                self.held = Some(lease);
                Ok(Some(sent + RENEW_DEADLINE))
            }
            Err(kube::Error::Api(status)) if status.code == 409 || (exists && status.code == 404) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}

pub(super) fn duration(spec: &LeaseSpec) -> Duration {
    Duration::from_secs(spec.lease_duration_seconds.unwrap_or(0).try_into().unwrap_or(0))
}

pub(super) fn holder(spec: &LeaseSpec) -> Option<&str> {
    spec.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

/// Returns the other replica that holds the Lease, if any, given the `spec` that was just read.
fn observe(known: Option<OtherHolder>, spec: Option<LeaseSpec>, identity: &str, now: Instant) -> Option<OtherHolder> {
    let Some(spec) = spec else {
        // Deleting the Lease does not stop its holder, which may have renewed since the last read.
        let gone = LeaseSpec::default();
        return known.map(|known| {
            if known.spec == gone { known } else { OtherHolder { spec: gone, expires: now + LEASE_DURATION } }
        });
    };
    let leader = holder(&spec).filter(|holder| *holder != identity)?;
    match known {
        Some(known) if known.spec == spec => return Some(known),
        Some(known) if holder(&known.spec) == Some(leader) => {}
        _ => info!(leader, "standing by"),
    }
    Some(OtherHolder { expires: now + duration(&spec).max(LEASE_DURATION), spec })
}

fn claimed(mut spec: LeaseSpec, identity: &str) -> LeaseSpec {
    let now = MicroTime(jiff::Timestamp::now());
    if holder(&spec) != Some(identity) {
        spec.holder_identity = Some(identity.to_owned());
        spec.acquire_time = Some(now.clone());
        spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
    }
    LeaseSpec { renew_time: Some(now), lease_duration_seconds: LEASE_DURATION.as_secs().try_into().ok(), ..spec }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn renewed_at(second: i64) -> Option<LeaseSpec> {
        let renew_time = Some(MicroTime(jiff::Timestamp::from_second(second).unwrap()));
        Some(LeaseSpec { renew_time, ..claimed(LeaseSpec::default(), "other") })
    }

    #[test]
    fn a_claim_runs_from_when_we_saw_it_change_whatever_its_timestamps_say() {
        let (start, spec) = (Instant::now(), renewed_at(0));
        let first = observe(None, spec.clone(), "us", start);
        let unchanged = observe(first, spec, "us", start + SECOND);
        assert_eq!(unchanged.as_ref().unwrap().expires, start + LEASE_DURATION);
        let renewed = observe(unchanged, renewed_at(4_000_000_000), "us", start + 2 * SECOND);
        assert_eq!(renewed.unwrap().expires, start + 2 * SECOND + LEASE_DURATION);
    }

    #[test]
    fn a_deleted_lease_is_waited_out_once() {
        let start = Instant::now();
        let deleted = observe(observe(None, renewed_at(0), "us", start), None, "us", start + SECOND);
        let still_deleted = observe(deleted, None, "us", start + 9 * SECOND);
        assert_eq!(still_deleted.unwrap().expires, start + SECOND + LEASE_DURATION);
    }

    #[test]
    fn a_lease_that_is_new_released_or_ours_is_free() {
        let now = Instant::now();
        let known = || observe(None, renewed_at(0), "us", now);
        assert_eq!(observe(None, None, "us", now), None);
        assert_eq!(observe(known(), Some(LeaseSpec::default()), "us", now), None);
        assert_eq!(observe(known(), Some(claimed(LeaseSpec::default(), "us")), "us", now), None);
    }

    #[test]
    fn only_a_change_of_holder_counts_as_a_transition() {
        let first = claimed(LeaseSpec::default(), "a");
        let renewed = claimed(first.clone(), "a");
        assert_eq!((renewed.lease_transitions, &renewed.acquire_time), (Some(0), &first.acquire_time));
        assert_eq!(claimed(renewed, "b").lease_transitions, Some(1));
    }
}
