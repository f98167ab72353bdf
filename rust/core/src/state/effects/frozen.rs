//! A view of the large tables as they were at one moment, so that a snapshot can be written in steps
//! while the state goes on changing. A record is copied just before it first changes.

use rustc_hash::FxHashMap;

use super::Effect;
use crate::model::{AllocationId, JobId, NodeId};
use crate::state::{Allocation, JobRecord, Node, State, Stored};
use crate::usage::Track;

/// The records that have changed since, as they were. `None` is one that did not exist.
#[derive(Default)]
pub(in crate::state) struct Preserved {
    nodes: FxHashMap<NodeId, Option<Node>>,
    jobs: FxHashMap<JobId, Option<JobRecord>>,
    allocations: FxHashMap<AllocationId, Option<Allocation>>,
    tracks: FxHashMap<AllocationId, Vec<Track>>,
    job_count: usize,
    last_allocation: AllocationId,
}

#[derive(Clone, Copy)]
pub struct Frozen<'a> {
    stored: &'a Stored,
    preserved: &'a Preserved,
}

impl State {
    /// Not inside a transaction. It replaces any earlier view.
    pub fn freeze(&mut self) {
        self.preserved = Some(Box::new(Preserved {
            job_count: self.stored.jobs.len(),
            last_allocation: self.stored.allocations.last_id(),
            ..Preserved::default()
        }));
    }

    pub fn thaw(&mut self) {
        self.preserved = None;
    }

    /// `None` if nodes or owners have been renumbered since, which changes too much to preserve.
    pub fn frozen(&self) -> Option<Frozen<'_>> {
        Some(Frozen {
            stored: &self.stored,
            preserved: self.preserved.as_deref()?,
        })
    }

    #[inline]
    pub(super) fn preserve_for(&mut self, effect: &Effect) {
        match (&mut self.preserved, effect) {
            (None, _) => {}
            (_, Effect::Renumber(_)) => self.thaw(),
            (Some(preserved), _) => preserved.add(&self.stored, effect),
        }
    }
}

impl Preserved {
    fn add(&mut self, stored: &Stored, effect: &Effect) {
        match *effect {
            Effect::Node(id, _) => {
                self.nodes
                    .entry(id)
                    .or_insert_with(|| stored.nodes.get(id.index()).cloned());
            }
            Effect::Job(id, _)
            | Effect::GangBroken(id, _)
            | Effect::Rollout(id, _)
            | Effect::Evaluation(id, ..)
            | Effect::Deployment(id, ..) => self.add_job(stored, id),
            Effect::Replica(replica, _) => self.add_job(stored, replica.job),
            Effect::Allocation(id, _) => {
                self.allocations
                    .entry(id)
                    .or_insert_with(|| stored.allocations.get(id).cloned());
            }
            Effect::Usage(id, _)
            | Effect::Reading(id, ..)
            | Effect::Sample(id, ..)
            | Effect::Unsample(id, ..) => {
                self.tracks
                    .entry(id)
                    .or_insert_with(|| stored.tracks(id).to_vec());
            }
            // These are of allocations that are newer than the view, or of tables that it leaves out.
            Effect::Issue(_)
            | Effect::Retract
            | Effect::Clock(_)
            | Effect::Sequences(_)
            | Effect::Config(_)
            | Effect::Catalog(_)
            | Effect::User(..)
            | Effect::Budget(..)
            | Effect::Pool(..)
            | Effect::Owner(..)
            | Effect::Renumber(_)
            | Effect::Pin(..)
            | Effect::RowRules(..)
            | Effect::Observation(_)
            | Effect::Move(..)
            | Effect::MoveBatch(..)
            | Effect::Events(_)
            | Effect::KeyedRows(_)
            | Effect::LastAllocation(_)
            | Effect::Profile(_) => {}
        }
    }

    fn add_job(&mut self, stored: &Stored, id: JobId) {
        if id.index() < self.job_count {
            self.jobs
                .entry(id)
                .or_insert_with(|| stored.jobs.get(id.index()).cloned().flatten());
        }
    }
}

impl<'a> Frozen<'a> {
    pub fn node(self, id: NodeId) -> Option<&'a Node> {
        match self.preserved.nodes.get(&id) {
            Some(former) => former.as_ref(),
            None => self.stored.nodes.get(id.index()),
        }
    }

    /// For a slot that the table had then.
    pub fn job(self, id: JobId) -> Option<&'a JobRecord> {
        let former = self.preserved.jobs.get(&id);
        former
            .or_else(|| self.stored.jobs.get(id.index()))?
            .as_ref()
    }

    pub fn allocation(self, id: AllocationId) -> Option<&'a Allocation> {
        match self.preserved.allocations.get(&id) {
            _ if id > self.preserved.last_allocation => None,
            Some(former) => former.as_ref(),
            None => self.stored.allocations.get(id),
        }
    }

    pub fn tracks(self, id: AllocationId) -> Option<&'a Vec<Track>> {
        let former = self.preserved.tracks.get(&id);
        former
            .or_else(|| self.stored.usage.get(&id))
            .filter(|tracks| !tracks.is_empty())
    }
}
