//! The cluster's facts, the one door through which they change, and the sums kept over them.
//!
//! [`Facts`] are what is stored. Everything else here is derived from them, and kept in step as
//! each [`Effect`] is applied. Layers above read `State` freely and change it only by effects.

mod allocation;
mod effect;
mod facts;
mod feed;
mod handover;
mod id_set;
mod job;
mod journal;
mod ledger;
mod load;
mod mix;
mod properties;
mod renumbering;
mod room;
mod roster;
mod samples;
mod tallies;
mod trial;

use std::hint::black_box;

pub use allocation::*;
pub use effect::Effect;
pub use facts::*;
pub use feed::{Cursor, Feed};
pub use job::*;
pub use journal::Savepoint;
pub use ledger::{Entry, Leaf, Ledger, Rank};
pub use load::{Claim, Line, Load};
pub use mix::{Mix, Weighted};
pub use properties::{Column, ColumnId, Properties, ValueId};
pub use renumbering::{Renumbering, Splice};
pub use room::{DeviceMask, Grant, Room, When};
pub use roster::{Census, JobTally, Roster};
pub use tallies::{AccountTally, PoolTally, Tallies};
pub use trial::Trial;

use crate::model::{AccountId, AllocationId, JobId, LaneId, Name, NodeId};
use journal::Journal;

pub struct State {
    facts: Facts,
    tallies: Tallies,
    journal: Journal,
}

impl State {
    pub fn new(facts: Facts) -> Self {
        let tallies = Tallies::of(&facts, None);
        Self { facts, tallies, journal: Journal::default() }
    }

    /// A copy with no history to undo.
    pub fn fork(&self) -> Self {
        Self {
            facts: self.facts.clone(),
            tallies: self.tallies.clone(),
            journal: Journal::default(),
        }
    }

    pub fn facts(&self) -> &Facts {
        &self.facts
    }

    pub fn tallies(&self) -> &Tallies {
        &self.tallies
    }

    pub fn now(&self) -> f64 {
        self.facts.clock.now
    }

    /// `None` until some call has given the cluster a time.
    pub fn time(&self) -> Option<f64> {
        (self.facts.clock.source != ClockSource::Unset).then_some(self.now())
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.facts.nodes[id.index()]
    }

    pub fn load(&self, id: NodeId) -> &Load {
        &self.tallies.loads[id.index()]
    }

    /// Every node that has not been removed.
    pub fn node_ids(&self) -> impl Iterator<Item = NodeId> {
        (0..self.facts.nodes.len()).map(NodeId::at).filter(|&id| !self.node(id).removed)
    }

    /// Decisions count only these: whether a down node is still there depends on collection.
    pub fn present_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.node_ids().filter(|&id| self.node(id).is_present())
    }

    /// The nodes of these names, in order of id. Unknown names are passed over.
    pub fn find_nodes(&self, names: &[Name]) -> Vec<NodeId> {
        let mut ids: Vec<_> =
            names.iter().filter_map(|n| self.tallies.node_ids.get(n).copied()).collect();
        ids.sort_unstable();
        ids
    }

    pub fn job(&self, id: JobId) -> &Job {
        &self.facts.job(id).job
    }

    pub fn job_ids(&self) -> impl Iterator<Item = JobId> {
        let slots = self.facts.jobs.iter().enumerate();
        slots.filter(|(_, slot)| slot.is_some()).map(|(at, _)| JobId::at(at))
    }

    pub fn job_tally(&self, id: JobId) -> &JobTally {
        &self.tallies.jobs[id.index()]
    }

    pub fn roster(&self, job: JobId, lane: LaneId) -> &Roster {
        &self.job_tally(job).rosters[lane.index()]
    }

    pub fn allocation(&self, id: AllocationId) -> &Allocation {
        self.facts.allocations.expect(id)
    }

    /// The allocations that hold room on a node, oldest first.
    pub fn allocations_on(&self, node: NodeId) -> impl Iterator<Item = &Allocation> {
        self.load(node).allocations.iter().map(|&id| self.allocation(id))
    }

    /// Fetches what changing these allocations will touch, so that the waits for memory overlap.
    pub fn prefetch(&self, ids: impl Iterator<Item = AllocationId> + Clone) {
        let allocations = ids.filter_map(|id| self.facts.allocations.get(id));
        black_box(allocations.clone().fold(0, |mix, a| mix ^ a.id.0 ^ a.changed_at.to_bits()));
        black_box(allocations.fold(0, |mix, allocation| {
            let load = self.load(allocation.node);
            let ends = [load.allocations.first(), load.allocations.last()];
            let residents = ends.into_iter().flatten().fold(0, |mix, id| mix ^ id.index());
            let lines = load.lines.iter().fold(0, |mix, line| mix ^ line.usable as usize);
            mix ^ residents ^ lines ^ load.devices.len() ^ allocation.ask.amounts.len()
        }));
    }

    pub fn account(&self, id: AccountId) -> &Account {
        &self.facts.accounts[id.index()]
    }

    /// The order of each user's running work is not kept until something needs it.
    pub fn wake_ledgers(&mut self) {
        self.tallies.wake_ledgers(&self.facts);
    }

    /// No decision needs it while there is nobody to be fair to, and nothing to evict or protect.
    pub fn wake_ledgers_if_contested(&mut self) {
        let Facts { accounts, users, config, .. } = &self.facts;
        if accounts.len() > 1 || !users.is_empty() || config.preemption.is_some() {
            self.wake_ledgers();
        }
    }

    /// Forgets property values that no node has and columns that no job uses, once they are many.
    pub fn shed_stale_properties(&mut self) {
        let properties = &self.tallies.properties;
        let counters = self.facts.jobs.iter().flatten().flat_map(|record| &record.job.counters);
        let used = counters.filter(|counter| counter.property.is_some()).count();
        if properties.is_bloated(self.facts.nodes.len()) || properties.columns.len() > used + 32 {
            self.tallies = Tallies::of(&self.facts, Some(&self.tallies));
        }
    }

    /// Gives the first way in which the tallies differ from ones made afresh. For tests.
    pub fn audit(&self) -> Result<(), String> {
        self.tallies.compare(&self.facts)
    }
}
