//! Which waiting work must leave reserved quota alone.

use crate::fair::{Capped, Claimant, Limit, OwnerPolicies};
use crate::model::Load;
use crate::state::{Grant, QuotaReservation, State};

/// The first reservation that keeps a claimant's `request` from a quota, and whose it is.
///
/// The work that may use reserved room may use reserved quota too. So may any job that has a
/// reservation of its own, or two could wait for each other. But a guarantee is of amounts, and gives
/// no right to reserved `max_running`.
pub fn quota_reserved_against<'a>(
    state: &'a State,
    policies: &'a OwnerPolicies,
    claimant: &Claimant,
    request: &Load,
) -> Option<(&'a Limit, &'a Grant, &'a QuotaReservation)> {
    if state.aggregates().quota_reservations.is_empty() {
        return None;
    }
    let (job, owner) = (state.job(claimant.job), state.owner(claimant.owner));
    let has_grant = owner
        .grant()
        .is_some_and(|grant| grant.submit_seq == job.submit_seq);
    if has_grant
        || state
            .job_status(claimant.job)
            .has_any(|counts| counts.interrupted)
    {
        return None;
    }
    let contested = |capped: Capped| match capped {
        Capped::Amount(_) if claimant.is_guaranteed => 0,
        Capped::Amount(_) | Capped::Allocations => capped.in_load(request),
    };
    policies[claimant.owner].limits.iter().find_map(|limit| {
        let (holder, reservation) = limit.reservation(state, claimant.owner)?;
        let grant = state.owner(holder).grant()?;
        let is_more_urgent =
            holder == claimant.owner && job.spec.priority > state.granted_job(grant)?.spec.priority;
        let taken = limit.taken(state, claimant.owner);
        let is_in_the_way = !is_more_urgent
            && !job.would_end_by(reservation.start, state.now())
            && limit.exceeded(&taken, contested).is_some();
        is_in_the_way.then_some((&**limit, grant, reservation))
    })
}
