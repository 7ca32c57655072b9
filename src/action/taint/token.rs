//! Lets a taint write that met a conflict, or got no reply, be repeated without waiting for another token.

use std::time::Duration;

use crate::{
    model::{Name, Refusal, Scope, Time},
    pass::{Outcome, Pass, SetTaints},
    policy::Tokens,
};

/// How long after its token was taken a write may be repeated.
const RETRY_WINDOW: Duration = Duration::from_secs(30);

/// Only the last token can be used again, so retries never add up to a burst.
#[derive(Default)]
pub struct LastToken(Option<Token>);

struct Token {
    node: Name,
    /// The levels at which it was taken.
    levels: Vec<Scope>,
    taken_at: Time,
    /// The write that the token paid for, once that write has failed or may have.
    unconfirmed: Option<SetTaints>,
    /// That write got no reply.
    may_have_landed: bool,
}

impl LastToken {
    /// Takes new tokens for the node, or else the node's last ones again.
    pub fn take(&mut self, tokens: &mut Tokens<'_>, now: Time) -> Result<(), Refusal> {
        let Err(refusal) = tokens.take(now) else {
            let (node, levels) = (tokens.node.clone(), tokens.levels.clone());
            self.0 = Some(Token { node, levels, taken_at: now, unconfirmed: None, may_have_landed: false });
            return Ok(());
        };
        let paid = self.0.as_mut().filter(|token| token.node == *tokens.node && token.levels == tokens.levels);
        paid.and_then(|token| token.unconfirmed.take()).ok_or(refusal)?;
        // The taint is added only now, so the next node waits a whole interval from now.
        tokens.restart(now);
        Ok(())
    }

    pub fn answer(&mut self, request: &SetTaints, outcome: &Outcome) {
        if let Some(token) = self.0.as_mut().filter(|token| token.node == request.node) {
            token.may_have_landed = matches!(outcome, Outcome::Unknown(_));
            match outcome {
                Outcome::Conflict | Outcome::Unknown(_) => token.unconfirmed = Some(request.clone()),
                Outcome::Done | Outcome::Gone | Outcome::Refused { .. } => self.0 = None,
            }
        }
    }

    /// Drops the token if the queue is held, if it is too old, or if the watch shows that its write may have succeeded.
    pub fn expire(&mut self, queue_is_held: bool, pass: Pass<'_>) {
        let has_succeeded = |write: &SetTaints| {
            let present = pass.fleet.taints_of(&write.node, write.target).map_or(&[][..], |(_, taints)| taints);
            let mut ours = write.taints.iter().filter(|taint| taint.has_our_value());
            ours.all(|taint| present.iter().any(|other| other.is_same(taint)))
        };
        // The taint may have been added and removed again between two passes.
        let has_changed = |write: &SetTaints| {
            pass.fleet.taints_of(&write.node, write.target).is_none_or(|(version, _)| *version != write.version)
        };
        self.0.take_if(|token| {
            queue_is_held
                || pass.now >= token.taken_at + RETRY_WINDOW
                || token
                    .unconfirmed
                    .as_ref()
                    .is_some_and(|write| has_succeeded(write) || (token.may_have_landed && has_changed(write)))
        });
    }
}
