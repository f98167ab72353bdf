//! The copies of a group that should run and do not, whether or not the queue knows of them.

use crate::cluster::Cluster;
use crate::model::{AllocationId, JobId, LaneId, NodeId};
use crate::place::{Limits, Terms};
use crate::queue::pace::due_replacements;
use crate::queue::{needs_attention, waiting};
use crate::state::{Phase, Seat, State};

#[derive(Clone, Copy, Default)]
pub struct Need {
    /// Empty seats, including those that are not yet open.
    pub vacant: u32,
    /// Copies that are due to be replaced, as far as `max_parallel` allows now.
    pub replacements: u32,
}

impl Need {
    pub fn total(self) -> u32 {
        self.vacant + self.replacements
    }
}

impl Cluster {
    pub(crate) fn need(&mut self, id: JobId, lane: LaneId) -> Need {
        let (state, job) = (&self.state, self.state.job(id));
        if job.wanted(lane) == 0 {
            return Need::default();
        }
        let (roster, replacements) = (state.roster(id, lane), due_replacements(state, id, lane));
        if !job.spec.kind.is_per_node() || !needs_attention(state, id) {
            return Need { vacant: waiting(state, id, lane), replacements };
        }
        let eligible = self.indexes.placer.query(state, &job.group(lane).demand).eligible;
        let terms = Terms::new(state, Some((id, lane)), &[]);
        let mut limits = Limits::new(&terms);
        let bare = eligible.nodes.difference(&roster.filled).map(NodeId::at);
        let bare: u32 = bare.filter(|&n| state.load(n).takes_work).map(|n| limits.take(n, 1)).sum();
        Need { vacant: bare + roster.deferred, replacements }
    }
}

/// The wanted seats of a group that have a history.
pub fn seats(state: &State, id: JobId, lane: LaneId) -> impl Iterator<Item = &Seat> {
    let job = state.job(id);
    let end = if job.spec.kind.is_per_node() { u32::MAX } else { job.wanted(lane) };
    state.facts().job(id).seats.range((lane, 0)..(lane, end)).map(|(_, seat)| seat)
}

/// When each failed copy may be placed again.
pub fn retries(state: &State, id: JobId, lane: LaneId) -> impl Iterator<Item = f64> {
    seats(state, id, lane).filter_map(|seat| match seat.phase {
        Phase::BackingOff(until) => Some(until),
        _ => None,
    })
}

/// The copies that the next round would try to replace first.
pub fn outdated(state: &State, id: JobId, lane: LaneId) -> impl Iterator<Item = AllocationId> {
    let roster = state.roster(id, lane);
    roster.moving.iter().filter_map(|&seat| roster.occupant(seat))
}
