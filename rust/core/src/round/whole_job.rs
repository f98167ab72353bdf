//! Places all of one job's waiting replicas outside the queue, in room that moves have made for it.

use super::placement::PlacementOptions;
use super::{Indexes, Round};
use crate::model::{GroupRef, JobId, NodeId, Progress, ReplicaIndex, Result, Totals};
use crate::queue::{placeable, required};
use crate::state::{AllocationReason, State, When};

/// How many of each group's replicas must start for a job to count as started.
pub fn replicas_to_start(state: &State, job: JobId) -> Vec<(GroupRef, u32)> {
    let starts_whole = state.starts_whole(job);
    let count = |group| {
        let placeable = placeable(state, group);
        if starts_whole {
            placeable.min(required(state, group))
        } else {
            placeable
        }
    };
    let each = state.groups(job).map(|group| (group, count(group)));
    each.filter(|&(_, count)| count > 0).collect()
}

/// The nodes on which those replicas would start `when` with nobody evicted, or `None` if they cannot all.
///
/// The policies in `indexes` must be up to date.
pub fn nodes_for_whole_job(
    state: &mut State,
    indexes: &mut Indexes,
    job: JobId,
    when: When,
    progress: &mut Progress,
) -> Result<Option<Vec<NodeId>>> {
    state.with_rollback(|state| {
        let mut round = Round::new(state, indexes, progress);
        let is_placed = round.place_whole_job(job, when);
        round.placer.reset_group_placers();
        let placed = round.placed_since(round.first_new);
        let mut nodes: Vec<_> = placed.map(|id| round.state.allocation(id).node).collect();
        nodes.sort_unstable();
        nodes.dedup();
        Ok(is_placed?.then_some(nodes))
    })
}

impl Round<'_, '_> {
    /// Returns false, having changed nothing, if some replica has no place.
    pub(super) fn place_whole_job(&mut self, id: JobId, when: When) -> Result<bool> {
        let job = self.state.job(id).clone();
        let may_use_reservation = self.state.reservation_of(id).is_some();
        let mut replicas = replicas_to_start(self.state, id);
        if replicas.is_empty() {
            return Ok(false);
        } else if self.state.starts_whole(id) {
            replicas = vec![(replicas[0].0, 1)];
        }
        // A small replica must not take the room that was made for a large one.
        let capacity = self.state.capacity(self.state.pool_of(id));
        let size = |group: GroupRef| {
            let ask = &self.state.demand(group.current()).ask;
            Totals::of(ask).dominant_share_of(&capacity)
        };
        replicas.sort_by(|a, b| size(b.0).total_cmp(&size(a.0)));
        let start = self.checkpoint();
        for (group, count) in replicas {
            let options = PlacementOptions {
                may_wait: when == When::AfterExits,
                may_use_reservation,
                ..self.options_for(self.state.queued(group))
            };
            let mut index = ReplicaIndex::MIN;
            for _ in 0..count {
                self.check_interrupt()?;
                index = self.state.group_status(group).next_unfilled(index);
                let is_placed = if job.spec.gang {
                    self.place_gang(&options, AllocationReason::Placed)?
                } else {
                    self.place_replica(&options, index, AllocationReason::Placed)
                };
                if !is_placed {
                    self.roll_back(start);
                    return Ok(false);
                }
            }
        }
        self.note_start(job.owner, job.submit_seq);
        Ok(true)
    }
}
