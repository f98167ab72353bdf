//! How `max_parallel` paces the replacement of a group's copies.

use crate::model::{JobId, LaneId};
use crate::state::State;

/// How many more copies may be put on trial.
pub fn budget(state: &State, id: JobId, lane: LaneId) -> u32 {
    let job = state.job(id);
    match job.group_spec(lane).max_parallel {
        pace if pace == 0 || job.spec.gang => u32::MAX,
        pace => pace.saturating_sub(state.roster(id, lane).gated),
    }
}

/// The seats whose new copy has yet to be marked healthy.
pub fn gated(state: &State, id: JobId, lane: LaneId) -> impl Iterator<Item = u32> {
    let seats = state.facts().job(id).seats.range((lane, 0)..=(lane, u32::MAX));
    let gated = seats.filter(|(_, seat)| seat.gated).map(|(&(_, number), _)| number);
    gated.take(state.roster(id, lane).gated as usize)
}

/// These cost no budget: they hold a gate already, and could never open it by staying.
pub fn moving_on_trial(state: &State, id: JobId, lane: LaneId) -> Vec<u32> {
    let moving = &state.roster(id, lane).moving;
    gated(state, id, lane).filter(|seat| moving.contains(seat)).collect()
}

/// The copies that must move and whose turn has come.
pub fn due_replacements(state: &State, id: JobId, lane: LaneId) -> u32 {
    let moving = state.roster(id, lane).moving.len() as u32;
    if moving == 0 {
        return 0;
    }
    let on_trial = moving_on_trial(state, id, lane).len() as u32;
    on_trial + (moving - on_trial).min(budget(state, id, lane))
}
