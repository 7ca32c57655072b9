//! Whether an eviction would help: the pod depends on what fails, loses no work for good, and has somewhere to go.

use super::{Context, usage::Usage};
use crate::{
    eviction::{Candidate, Demand, gang::Group},
    model::{ClaimKind, Pod, PodWait, Refusal, RoomPolicy},
    pass::Pass,
};

/// Drops the demands whose terms are not met, and refuses if none is left. `together` is how many pods of its owner,
/// itself included, would go with it.
pub fn check_terms(
    candidate: &mut Candidate,
    together: usize,
    usage: &Usage<'_>,
    context: &mut Context<'_, '_>,
    pass: Pass<'_>,
) -> Result<(), Refusal> {
    let Candidate { pod, is_working, demands, .. } = candidate;
    let with = together.saturating_sub(1) + pod.owner_uid().map_or(0, |owner| usage.of_owner(owner));
    let mut check = |Demand { terms, .. }: &Demand| {
        terms.depends_on.iter().try_for_each(|kind| context.lookups.require(pod, *kind))?;
        if *is_working { terms.check_work(pod, with, pass) } else { Ok(()) }
    };
    let mut verdict = Ok(());
    demands.retain(|demand| check(demand).map_err(|refusal| verdict = Err(refusal)).is_ok());
    if demands.is_empty() { verdict } else { Ok(()) }
}

/// How much room the candidate needs to be sure of.
pub fn room_policy(candidate: &Candidate, in_gang: bool, context: &Context<'_, '_>) -> RoomPolicy {
    match candidate.room_policy().for_pod(in_gang) {
        _ if !candidate.is_working => RoomPolicy::Ignore,
        RoomPolicy::Reserve if !context.is_live => RoomPolicy::Check,
        policy => policy,
    }
}

/// Whether the pod would have somewhere to go, if it were the only one to move.
pub fn check_destination(
    candidate: &Candidate,
    in_gang: bool,
    context: &mut Context<'_, '_>,
    pass: Pass<'_>,
) -> Result<(), Refusal> {
    let (pod, policy) = (&candidate.pod, room_policy(candidate, in_gang, context));
    if pass.config.arbiter.node_fit {
        context.lookups.require_if_allowed(pod, ClaimKind::Volume)?;
        if !(context.fits_elsewhere)(pod) {
            return Err(PodWait::NoNodeFits.into());
        }
    }
    if policy == RoomPolicy::Ignore {
        return Ok(());
    }
    if in_gang {
        check_modelled(pod)?;
    }
    context.lookups.require(pod, ClaimKind::Volume)?;
    if policy == RoomPolicy::Reserve {
        context.placeholders.require(pod, context.room, context.promises)
    } else {
        context.room.check_alone(pod)
    }
}

/// For a gang's member, a need that we cannot check means that there is no room.
pub fn check_modelled(pod: &Pod) -> Result<(), Refusal> {
    let unknown = |need| Err(PodWait::NoRoom.because(format_args!("it is in a gang, and we cannot check its {need}")));
    pod.spec.unmodelled_need.map_or(Ok(()), unknown)
}

/// Evicting one member restarts the whole gang. That helps only if every working member can leave its node, so they all
/// wait if one does. `verdicts` has each member's own verdict.
pub fn hold_together(group: &Group, verdicts: &mut [Result<(), Refusal>], context: &Context<'_, '_>) {
    let working = || group.members.iter().zip(verdicts.iter()).filter(|(member, _)| member.is_working);
    let shared = match working().find_map(|(member, verdict)| Some((&member.pod.name, verdict.as_ref().err()?))) {
        Some((_, why)) if why.reason.is_routine_wait() => why.clone(),
        Some((pod, why)) => PodWait::GangWaits.because(format_args!("{pod}: {why}")),
        None => {
            let unreserved = working().filter(|(member, _)| room_policy(member, true, context) == RoomPolicy::Check);
            let pods: Vec<&Pod> = unreserved.map(|(member, _)| &*member.pod).collect();
            let Err(why) = (if pods.is_empty() { Ok(()) } else { context.room.check_together(&pods) }) else { return };
            why
        }
    };
    for (_, verdict) in
        group.members.iter().zip(verdicts).filter(|(member, verdict)| member.is_working && verdict.is_ok())
    {
        *verdict = Err(shared.clone());
    }
}
