//! Where each owner's turn begins, found without reading any job.
//!
//! A head keeps its cumulative request until its owner's work changes. So a round reads the work of
//! only those owners who have had something start, end or arrive.

use super::{Queue, QueuedWork, ShapeId};
use crate::model::{OwnerId, PoolId, Totals};
use crate::state::State;

/// Which of an owner's heads are of interest.
#[derive(Clone, Copy, PartialEq)]
pub enum FirstHeads {
    Any,
    /// Those whose shape is not blocked.
    Unblocked,
}

impl Queue {
    /// Visits the first such head of each owner in a pool that has one, with its cumulative request,
    /// in no particular order.
    pub fn first_heads(
        &mut self,
        state: &State,
        pool: PoolId,
        which: FirstHeads,
        mut visit: impl FnMut(QueuedWork, &Totals),
    ) {
        let firsts = match which {
            FirstHeads::Any => self.first_of_each_contender(pool),
            FirstHeads::Unblocked => self.first_unblocked_of_each(pool),
        };
        for (shape, position) in firsts {
            self.visit_head(state, shape, position, &mut visit);
        }
    }

    /// Visits the head at a position among its shape's.
    #[inline]
    pub(super) fn visit_head(
        &mut self,
        state: &State,
        shape: ShapeId,
        position: u32,
        visit: impl FnOnce(QueuedWork, &Totals),
    ) {
        let head = &self.shapes[shape].heads[position as usize];
        let work = QueuedWork {
            rank: head.rank,
            job: head.job,
            owner: head.owner,
            shape,
        };
        let version = self.version_of_work(state, work.owner);
        match &self.shapes[shape].cumulatives[position as usize] {
            Some((known, cumulative)) if *known == version => visit(work, cumulative),
            _ => {
                let cumulative = self.cumulative_request(state, state.queued(work.group()));
                visit(work, &cumulative);
                self.shapes[shape].cumulatives[position as usize] = Some((version, cumulative));
            }
        }
    }

    /// As [`Self::cumulative_request`], for an entry that may be a head.
    pub fn cumulative_of(&self, state: &State, work: QueuedWork) -> Totals {
        let head = self.owners[work.owner.index()].heads.get(&work.rank);
        let known = head.map(|head| &self.shapes[head.shape].cumulatives[head.position as usize]);
        match known.and_then(Option::as_ref) {
            Some((known, cumulative)) if *known == self.version_of_work(state, work.owner) => {
                cumulative.clone()
            }
            _ => self.cumulative_request(state, state.queued(work.group())),
        }
    }

    fn version_of_work(&self, state: &State, owner: OwnerId) -> u64 {
        state.active_work(owner).version() + self.owners[owner.index()].work.version()
    }

    /// Each as a shape, and a position among its heads.
    fn first_of_each_contender(&self, pool: PoolId) -> Vec<(ShapeId, u32)> {
        let first_of = |owner: OwnerId| self.owners[owner.index()].heads.values().next();
        let firsts = self.contenders(pool).filter_map(first_of);
        firsts.map(|head| (head.shape, head.position)).collect()
    }

    fn first_unblocked_of_each(&mut self, pool: PoolId) -> Vec<(ShapeId, u32)> {
        self.first_unblocked_by_owner(pool)
            .unwrap_or_else(|| self.first_unblocked_by_shape(pool))
    }

    /// Quick if few owners have many unblocked shapes. It gives up once it has read as many heads as
    /// there are such shapes.
    fn first_unblocked_by_owner(&self, pool: PoolId) -> Option<Vec<(ShapeId, u32)>> {
        let blocked = &self.shapes.blocked;
        let mut reads_left = blocked.open_count_in(pool);
        let mut firsts = Vec::new();
        for owner in self.contenders(pool) {
            for head in self.owners[owner.index()].heads.values() {
                reads_left = reads_left.checked_sub(1)?;
                if !blocked.contains(head.shape) {
                    firsts.push((head.shape, head.position));
                    break;
                }
            }
        }
        Some(firsts)
    }

    fn first_unblocked_by_shape(&mut self, pool: PoolId) -> Vec<(ShapeId, u32)> {
        self.first_open.resize(self.owners.len(), None);
        let mut owners = Vec::new();
        for shape in self.shapes.blocked.open_in(pool) {
            for (position, head) in (0..).zip(&self.shapes[shape].heads) {
                let first = &mut self.first_open[head.owner.index()];
                if first.is_none() {
                    owners.push(head.owner);
                }
                if first.is_none_or(|(rank, ..)| head.rank < rank) {
                    *first = Some((head.rank, shape, position));
                }
            }
        }
        let firsts = owners
            .into_iter()
            .filter_map(|owner| self.first_open[owner.index()].take());
        firsts
            .map(|(_, shape, position)| (shape, position))
            .collect()
    }
}
