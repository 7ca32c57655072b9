//! Whether an eviction would help: the pod depends on what fails, loses no work for good, and has somewhere to go.

use super::{Context, usage::Usage};
use crate::{
    eviction::{Candidate, Demand, Placeholders, gang::Group},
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
        terms.check(pod, *is_working, with, pass)
    };
    let mut verdict = Ok(());
    demands.retain(|demand| check(demand).map_err(|refusal| verdict = Err(refusal)).is_ok());
    if demands.is_empty() { verdict } else { Ok(()) }
}

/// How much room the candidate needs to be sure of.
pub fn room_policy(candidate: &Candidate, in_gang: bool, context: &Context<'_, '_>) -> RoomPolicy {
    // One demand is enough to move the pod, so the least careful one counts.
    match candidate.demands.iter().map(|demand| demand.terms.room).min().unwrap_or_default().for_pod(in_gang) {
        _ if !candidate.is_working => RoomPolicy::Ignore,
        RoomPolicy::Reserve if !context.is_live => RoomPolicy::Check,
        policy => policy,
    }
}

/// Whether the pod would have somewhere to go, if it were the only one to move. A placeholder is asked for later.
pub fn check_destination(
    candidate: &Candidate,
    in_gang: bool,
    context: &mut Context<'_, '_>,
    pass: Pass<'_>,
) -> Result<(), Refusal> {
    let (pod, policy) = (&candidate.pod, candidate.room);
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
    context.promises.check_inherited(pass.now)?;
    if policy == RoomPolicy::Check { context.room.check_alone(pod) } else { Ok(()) }
}

/// For a gang's member, a need that we cannot check means that there is no room.
pub fn check_modelled(pod: &Pod) -> Result<(), Refusal> {
    let unknown = |need| Err(PodWait::NoRoom.because(format_args!("it is in a gang, and we cannot check its {need}")));
    pod.spec.unmodelled_need.map_or(Ok(()), unknown)
}

/// Evicting one member restarts the whole gang. That helps only if every working member can leave its node, so they all
/// wait if one does. `verdicts` has each member's own verdict.
pub fn hold_together(group: &Group, verdicts: &mut [Result<(), Refusal>]) {
    let mut working = group.members.iter().zip(verdicts.iter()).filter(|(member, _)| member.is_working);
    let shared = match working.find_map(|(member, verdict)| Some((&member.pod.name, verdict.as_ref().err()?))) {
        Some((_, why)) if why.reason.is_routine_wait() => why.clone(),
        Some((pod, why)) => PodWait::GangWaits.because(format_args!("{pod}: {why}")),
        None => return,
    };
    refuse_working(group, verdicts, &shared);
}

/// Whether there can be room for all of a gang's members at once.
pub fn check_gang_room(group: &Group, verdicts: &mut [Result<(), Refusal>], context: &Context<'_, '_>) {
    let with = |policy| {
        let members =
            group.members.iter().zip(verdicts.iter()).filter(move |(member, it)| member.room == policy && it.is_ok());
        members.map(|(member, _)| &*member.pod).collect::<Vec<&Pod>>()
    };
    let (checked, reserving) = (with(RoomPolicy::Check), with(RoomPolicy::Reserve));
    let by_check = if checked.is_empty() { Ok(()) } else { context.room.check_together(&checked) };
    if let Err(why) = by_check.and_then(|()| Placeholders::check_count(reserving.len())) {
        refuse_working(group, verdicts, &why);
    }
}

fn refuse_working(group: &Group, verdicts: &mut [Result<(), Refusal>], why: &Refusal) {
    let members = group.members.iter().zip(verdicts);
    members
        .filter(|(member, verdict)| member.is_working && verdict.is_ok())
        .for_each(|(_, verdict)| *verdict = Err(why.clone()));
}
