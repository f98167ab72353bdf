//! One user's waiting work in one pool.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::shape::Head;
use super::{ShapeId, Shapes};
use crate::fair::Limit;
use crate::model::{JobId, OwnerId};
use crate::state::{PrefixSumTree, Rank};

#[derive(Default)]
pub(super) struct OwnerQueue {
    /// What counts towards DRU: all but work that is over the quota by itself, or could never fit.
    pub work: PrefixSumTree,
    /// What only its own count limits rule out. It counts as demand, or that would change with a start.
    pub at_limits: PrefixSumTree,
    pub entries: BTreeMap<EntryKey, JobId>,
    pub heads: BTreeMap<Rank, HeadRef>,
    /// Those that the entries were queued under.
    pub limits: Vec<Arc<Limit>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct EntryKey {
    pub shape: ShapeId,
    /// Whether a round would try it.
    pub is_placeable: bool,
    pub rank: Rank,
}

#[derive(Clone, Copy)]
pub(super) struct HeadRef {
    pub job: JobId,
    pub shape: ShapeId,
    /// Among the shape's heads.
    pub position: u32,
}

impl EntryKey {
    fn all_of(shape: ShapeId) -> RangeInclusive<Self> {
        Self::range(shape, false)
    }

    fn placeable_of(shape: ShapeId) -> RangeInclusive<Self> {
        Self::range(shape, true)
    }

    fn range(shape: ShapeId, only_placeable: bool) -> RangeInclusive<Self> {
        let key = |is_placeable, rank| Self {
            shape,
            is_placeable,
            rank,
        };
        key(only_placeable, Rank::FIRST)..=key(true, Rank::LAST)
    }
}

impl OwnerQueue {
    pub fn insert(&mut self, owner: OwnerId, entry: EntryKey, job: JobId, shapes: &mut Shapes) {
        let old_head = self.first_of(entry.shape).map(|(rank, _)| rank);
        self.entries.insert(entry, job);
        if !entry.is_placeable || old_head.is_some_and(|rank| rank <= entry.rank) {
            return;
        }
        match old_head.and_then(|rank| self.heads.remove(&rank)) {
            Some(old) => self.succeed(old, entry.rank, job, shapes),
            None => {
                let head = Head {
                    owner,
                    job,
                    rank: entry.rank,
                };
                let shape = entry.shape;
                let position = shapes.add_head(shape, head) as u32;
                self.heads.insert(
                    entry.rank,
                    HeadRef {
                        job,
                        shape,
                        position,
                    },
                );
            }
        }
    }

    /// If the entry was a head and has no successor, returns that head. The caller must remove it from
    /// its shape.
    pub fn remove(&mut self, entry: EntryKey, shapes: &mut Shapes) -> Option<HeadRef> {
        self.entries.remove(&entry);
        let old = self.heads.remove(&entry.rank)?;
        let Some((rank, job)) = self.first_of(entry.shape) else {
            return Some(old);
        };
        self.succeed(old, rank, job, shapes);
        None
    }

    /// Adds the job of each entry that has one of these shapes, which must be in order.
    pub fn add_jobs_of(&self, shapes: &[ShapeId], jobs: &mut Vec<JobId>) {
        // Whichever are fewer are looked up among the others.
        if shapes.len() < self.entries.len() {
            let entries = shapes
                .iter()
                .flat_map(|&shape| self.entries.range(EntryKey::all_of(shape)));
            jobs.extend(entries.map(|(_, job)| job));
        } else {
            let entries = self
                .entries
                .iter()
                .filter(|(key, _)| shapes.binary_search(&key.shape).is_ok());
            jobs.extend(entries.map(|(_, job)| job));
        }
    }

    fn succeed(&mut self, old: HeadRef, rank: Rank, job: JobId, shapes: &mut Shapes) {
        let (shape, position) = (&mut shapes[old.shape], old.position as usize);
        (shape.heads[position].job, shape.heads[position].rank) = (job, rank);
        shape.cumulatives[position] = None;
        self.heads.insert(rank, HeadRef { job, ..old });
    }

    fn first_of(&self, shape: ShapeId) -> Option<(Rank, JobId)> {
        let (key, &job) = self.entries.range(EntryKey::placeable_of(shape)).next()?;
        Some((key.rank, job))
    }
}
