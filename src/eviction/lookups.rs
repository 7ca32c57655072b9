//! Has the claims of single pods read, when a decision needs them. The fleet keeps each answer with its pod.

use std::collections::BTreeMap;

use crate::{
    model::{ClaimKind, Claims, ObjectName, Pod, PodWait, Refusal, RequestError, Time, Uid},
    pass::{Backoff, Outbox, Outcome, ReadClaims, Request},
};

const MAX_UNANSWERED: usize = 16;

#[derive(Default)]
struct Lookup {
    /// Set while this pass needs the answer.
    wanted: Option<ObjectName>,
    unanswered: bool,
    failure: Option<Backoff>,
}

#[derive(Default)]
pub struct Lookups(BTreeMap<(Uid, ClaimKind), Lookup>);

impl Lookups {
    /// Refuses until the pod's claims of this kind are known.
    pub fn require(&mut self, pod: &Pod, kind: ClaimKind) -> Result<(), Refusal> {
        if *pod.spec.claims(kind) != Claims::Unread {
            return Ok(());
        }
        let lookup = self.0.entry((pod.uid.clone(), kind)).or_default();
        lookup.wanted = Some(pod.name.clone());
        Err(match &lookup.failure {
            Some(failure) => PodWait::ClaimsUnknown.because(format_args!("its {kind}: {}", failure.refusal)),
            None => PodWait::ReadingClaims.into(),
        })
    }

    /// Like [`Self::require`], but goes on without an answer if we lack the right to ask.
    pub fn require_if_allowed(&mut self, pod: &Pod, kind: ClaimKind) -> Result<(), Refusal> {
        let known = self.require(pod, kind);
        let failure = self.0.get(&(pod.uid.clone(), kind)).and_then(|lookup| lookup.failure.as_ref());
        if failure.is_some_and(|failure| failure.refusal.is(RequestError::Forbidden)) { Ok(()) } else { known }
    }

    /// Sends the reads that this pass has needed, and forgets the others.
    pub fn send(&mut self, may_send: bool, now: Time, outbox: &mut Outbox) {
        self.0.retain(|_, lookup| lookup.wanted.is_some() || lookup.unanswered);
        let mut unanswered = self.0.values().filter(|lookup| lookup.unanswered).count();
        for ((uid, kind), lookup) in &mut self.0 {
            let is_due = !lookup.unanswered && lookup.failure.as_ref().is_none_or(|failure| now >= failure.until);
            if let Some(pod) = lookup.wanted.take().filter(|_| may_send && is_due && unanswered < MAX_UNANSWERED) {
                (lookup.unanswered, unanswered) = (true, unanswered + 1);
                outbox.requests.push(Request::ReadClaims(ReadClaims { pod, uid: uid.clone(), kind: *kind }));
            }
        }
    }

    pub fn answer(&mut self, request: &ReadClaims, failure: Option<&Outcome>, now: Time) {
        let Some(lookup) = self.0.get_mut(&(request.uid.clone(), request.kind)) else { return };
        let backoff = |(refusal, retry_after)| Backoff::after(lookup.failure.as_ref(), refusal, retry_after, now);
        (lookup.failure, lookup.unanswered) = (failure.map(Outcome::refusal).map(backoff), false);
    }
}
