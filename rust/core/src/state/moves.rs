//! The transitions of a move.
//!
//! ```text
//! waiting ──▶ started ──▶ done
//!    └───────────┴──────▶ dropped
//! ```

use super::{Assignment, DropReason, Effect, Move, MoveBatch, MoveStage, State};
use crate::model::{AllocationId, JobId, MoveId};
use crate::usage::Track;

impl State {
    pub fn move_record(&self, id: MoveId) -> &Move {
        &self.stored.moves.each[&id]
    }

    pub fn move_batch(&self, id: MoveId) -> &MoveBatch {
        &self.stored.moves.batches[&id]
    }

    /// The allocation's move, if one is under way.
    pub fn move_of(&self, allocation: AllocationId) -> Option<&Move> {
        let id = self.aggregates.moves.by_allocation.get(&allocation)?;
        Some(self.move_record(*id))
    }

    /// The allocation that a move has started in another's place.
    pub fn moved_to(&self, old: AllocationId) -> Option<AllocationId> {
        match self.move_of(old)?.stage {
            MoveStage::Started(new) => Some(new),
            MoveStage::Waiting(_) | MoveStage::Done(_) | MoveStage::Dropped(_) => None,
        }
    }

    /// Those of a batch that are not over.
    pub fn moves_under_way(&self, batch: MoveId) -> impl Iterator<Item = MoveId> {
        let ids = self.stored.moves.ids_in(batch);
        self.aggregates.moves.under_way.range(ids).copied()
    }

    /// Whether moves are making room for a job.
    pub fn has_claim(&self, job: JobId) -> bool {
        let batches = self.aggregates.moves.batches_under_way.iter();
        let mut claims = batches.flat_map(|&id| &self.move_batch(id).claim);
        claims.any(|claim| claim.job == job && claim.submit_seq == self.job(job).submit_seq)
    }

    pub fn set_move_stage(&mut self, id: MoveId, stage: MoveStage) {
        let (batch, now) = (self.stored.moves.batch_of(id), self.now());
        let is_progress = matches!(stage, MoveStage::Started(_) | MoveStage::Done(_));
        self.edit_move(id, |record| record.stage = stage);
        self.edit_move_batch(batch, |batch| {
            if is_progress {
                batch.progress_at = now;
            }
        });
    }

    /// An allocation's exit ends its move.
    #[inline]
    pub(super) fn end_move_of(&mut self, exited: AllocationId) {
        if let Some(&id) = self.aggregates.moves.by_allocation.get(&exited) {
            let done = self.moved_to(exited).map(MoveStage::Done);
            self.set_move_stage(id, done.unwrap_or(MoveStage::Dropped(DropReason::Ended)));
        }
    }

    pub fn drop_waiting_moves(&mut self, batch: MoveId, reason: DropReason) {
        for id in self.moves_under_way(batch).collect::<Vec<_>>() {
            if matches!(self.move_record(id).stage, MoveStage::Waiting(_)) {
                self.set_move_stage(id, MoveStage::Dropped(reason));
            }
        }
    }

    /// Releases all that a batch keeps. Only the moves that wait for nothing but an exit go on.
    pub fn abandon_moves(&mut self, batch: MoveId, reason: DropReason) {
        for id in self.moves_under_way(batch).collect::<Vec<_>>() {
            let old = self.move_record(id).allocation;
            if self.moved_to(old).is_some() && !self.allocation(old).status.is_active() {
                self.edit_move(id, |record| record.empties_source = false);
            } else {
                self.set_move_stage(id, MoveStage::Dropped(reason));
            }
        }
        self.edit_move_batch(batch, |batch| {
            batch.claim = None;
            batch.progress_deadline = None;
        });
    }

    pub fn edit_move(&mut self, id: MoveId, edit: impl FnOnce(&mut Move)) {
        let mut record = Box::new(self.move_record(id).clone());
        edit(&mut record);
        self.apply(Effect::Move(id, Some(record)));
    }

    /// Also notes whether the batch is over.
    pub fn edit_move_batch(&mut self, id: MoveId, edit: impl FnOnce(&mut MoveBatch)) {
        let mut batch = Box::new(self.move_batch(id).clone());
        edit(&mut batch);
        batch.is_over = batch.claim.is_none() && self.moves_under_way(id).next().is_none();
        if *batch != *self.move_batch(id) {
            self.apply(Effect::MoveBatch(id, Some(batch)));
        }
    }

    /// Deletes the records of the batches that are over.
    pub fn forget_past_moves(&mut self) {
        while let Some(&batch) = self.aggregates.moves.batches_over.first() {
            for id in batch.0..self.move_batch(batch).end.0 {
                self.apply(Effect::Move(MoveId(id), None));
            }
            self.apply(Effect::MoveBatch(batch, None));
        }
    }

    /// Gives a new allocation the measured use of the one that it is moved from.
    pub fn inherit_usage(&mut self, id: AllocationId, mut tracks: Box<[Track]>) {
        if tracks.is_empty() {
            return;
        }
        let allocation = self.allocation(id);
        for track in &mut tracks {
            let policy = self.usage(allocation.node).policy(track.resource);
            track.reading.estimate = track.estimate(policy, allocation.ask.get(track.resource));
        }
        self.apply(Effect::Usage(id, Some(tracks)));
    }

    /// As if a move were already done. Only for a trial: a real move makes a new allocation.
    pub fn pretend_moved(&mut self, id: AllocationId, to: Assignment) {
        self.edit_allocation(id, |allocation| {
            allocation.node = to.node;
            let old = allocation.details();
            if (&old.devices, &old.ports) != (&to.devices, &to.ports) {
                let details = allocation.details_mut();
                (details.devices, details.ports) = (to.devices, to.ports);
            }
        });
    }
}
