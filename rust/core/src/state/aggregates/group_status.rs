//! How each group's replicas stand, counted so that no round has to walk through them.

use std::collections::BTreeSet;
use std::num::NonZeroU64;

use fixedbitset::FixedBitSet;

use super::counts::{Counted, CounterKey};
use super::{Change, CounterId, Counts, Properties};
use crate::containers::IdSet;
use crate::model::{AllocationId, GroupRef, JobType, NodeMode, ReplicaIndex, Scope};
use crate::state::{Allocation, Phase, ReplicaOrigin, ReplicaState, Stored};

/// A group's first allocation makes room for the rest, up to this many, to spare growing by steps.
const MAX_PREALLOCATED: u32 = 128;

#[derive(Clone, Default)]
pub struct JobStatus {
    /// Every allocation of the job that has a record.
    pub allocations: IdSet,
    /// By group id.
    pub groups: Vec<GroupStatus>,
}

#[derive(Clone, Debug, Default)]
pub struct GroupStatus {
    /// By replica index: the id of its running or pending allocation.
    allocations: Vec<Option<NonZeroU64>>,
    /// The replicas that need no allocation now: they have one, or are not schedulable.
    pub filled: FixedBitSet,
    /// Those whose allocation is outdated, misplaced, or a service's on a draining node.
    pub to_replace: BTreeSet<ReplicaIndex>,
    /// For each of the group's count rules.
    pub counters: Box<[RuleCounter]>,
    pub counts: ReplicaCounts,
}

#[derive(Clone, Copy, Debug)]
pub struct RuleCounter {
    pub id: CounterId,
    /// An earlier rule of the group has the same counter, in which a replica counts only once.
    pub is_repeat: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ReplicaCounts {
    /// Running and pending allocations.
    pub active: u32,
    /// Of those, the ones that the job no longer wants, and the ones not marked healthy.
    pub surplus: u32,
    pub unhealthy: u32,
    /// The rest count wanted replicas only. This one counts those in [`GroupStatus::filled`].
    pub filled: u32,
    /// Those that back off, or wait for an evicted allocation to exit.
    pub deferred: u32,
    pub awaiting_health: u32,
    pub given_up: u32,
}

impl JobStatus {
    /// The running and pending allocations of all groups.
    pub fn active_allocations(&self) -> impl Iterator<Item = AllocationId> {
        self.groups.iter().flat_map(GroupStatus::active_allocations)
    }

    pub fn allocations_to_replace(&self) -> impl Iterator<Item = AllocationId> {
        self.groups
            .iter()
            .flat_map(GroupStatus::allocations_to_replace)
    }

    /// Whether the count is above zero in any group.
    pub fn has_any(&self, count: impl Fn(&ReplicaCounts) -> u32) -> bool {
        self.groups.iter().any(|group| count(&group.counts) > 0)
    }
}

impl GroupStatus {
    /// With no replica counted yet, and a counter for each of the group's count rules.
    pub(super) fn new(
        stored: &Stored,
        group: GroupRef,
        properties: &mut Properties,
        counts: &mut Counts,
    ) -> Self {
        let job = &stored.job(group.job).job;
        let Some(current) = job.group(group.group).current else {
            return Self::default();
        };
        let rules = &job.compiled[current.position].count_rules;
        let mut counters = Vec::<RuleCounter>::with_capacity(rules.len());
        for rule in rules {
            let id = counts.acquire(CounterKey {
                counted: match rule.scope {
                    Scope::Job => Counted::Job(group.job),
                    Scope::Group => Counted::Group(group),
                },
                column: rule
                    .property
                    .as_ref()
                    .map(|by| properties.column_for(by, &stored.nodes)),
                counts_misplaced: rule.counts_misplaced,
            });
            let is_repeat = counters.iter().any(|earlier| earlier.id == id);
            counters.push(RuleCounter { id, is_repeat });
        }
        Self {
            counters: counters.into(),
            ..Self::default()
        }
    }

    pub(super) fn release_counters(self, counts: &mut Counts) {
        for counter in self.counters {
            counts.release(counter.id);
        }
    }

    /// A replica's running or pending allocation.
    pub fn allocation(&self, index: ReplicaIndex) -> Option<AllocationId> {
        let id = (*self.allocations.get(index.index())?)?;
        Some(AllocationId(id.get()))
    }

    /// In order of replica index, so the surplus ones come last.
    pub fn active_allocations(&self) -> impl DoubleEndedIterator<Item = AllocationId> {
        self.allocations
            .iter()
            .flatten()
            .map(|id| AllocationId(id.get()))
    }

    /// In the order in which a round replaces them.
    pub fn allocations_to_replace(&self) -> impl Iterator<Item = AllocationId> {
        self.to_replace
            .iter()
            .filter_map(|&index| self.allocation(index))
    }

    /// The first index from `from` on that would need an allocation, if it were wanted.
    pub fn next_unfilled(&self, from: ReplicaIndex) -> ReplicaIndex {
        let words = self.filled.as_slice();
        let mut index = from.0;
        while let Some(word) = words.get((index / usize::BITS) as usize) {
            match (word >> (index % usize::BITS)).trailing_ones() {
                0 => break,
                filled => index += filled,
            }
        }
        ReplicaIndex(index)
    }

    /// Counts an active allocation.
    pub(super) fn count_allocation(
        &mut self,
        stored: &Stored,
        allocation: &Allocation,
        origin: ReplicaOrigin,
        properties: &Properties,
        counts: &mut Counts,
        change: Change,
    ) {
        let job = &*stored.job(origin.job).job;
        let index = origin.index;
        let is_wanted = job.wants(origin.group, index);
        let expected = job.wanted(origin.group).min(MAX_PREALLOCATED) as usize;
        if self.allocations.len() <= index.index() {
            self.allocations
                .resize(expected.max(index.index() + 1), None);
        }
        self.allocations[index.index()] = match change {
            Change::Add => NonZeroU64::new(allocation.id.0),
            Change::Remove => None,
        };
        self.count_filled(index, is_wanted, change);
        change.count(&mut self.counts.active);
        change.count_if(!allocation.healthy, &mut self.counts.unhealthy);
        change.count_if(!is_wanted, &mut self.counts.surplus);
        if !is_wanted {
            return;
        }
        let is_outdated = origin.revision != job.current(origin.group).revision;
        let migrates = job.spec.kind == JobType::Service
            && stored.nodes[allocation.node.index()].mode == NodeMode::Draining;
        if is_outdated || allocation.misplaced || migrates {
            change.update_set(&mut self.to_replace, index);
        }
        for counter in self.counters.iter().filter(|counter| !counter.is_repeat) {
            let placement = (allocation.node, allocation.misplaced);
            counts.count(counter.id, properties, placement, expected, change);
        }
    }

    pub(super) fn count_replica(
        &mut self,
        index: ReplicaIndex,
        replica: &ReplicaState,
        is_wanted: bool,
        change: Change,
    ) {
        if replica.phase != Phase::Schedulable {
            self.count_filled(index, is_wanted, change);
        }
        if is_wanted {
            change.count_if(replica.phase.is_deferred(), &mut self.counts.deferred);
            change.count_if(replica.awaiting_health, &mut self.counts.awaiting_health);
            change.count_if(replica.phase == Phase::GaveUp, &mut self.counts.given_up);
        }
    }

    fn count_filled(&mut self, index: ReplicaIndex, is_wanted: bool, change: Change) {
        if self.filled.len() <= index.index() {
            self.filled.grow((index.index() + 1).next_power_of_two());
        }
        self.filled.set(index.index(), change == Change::Add);
        change.count_if(is_wanted, &mut self.counts.filled);
    }

    /// Compares all but the counters, whatever the order of past changes.
    pub(super) fn has_same_replicas(&self, other: &Self) -> bool {
        let longest = self.allocations.len().max(other.allocations.len());
        ReplicaIndex::all(longest).all(|index| self.allocation(index) == other.allocation(index))
            && self.filled.ones().eq(other.filled.ones())
            && self.to_replace == other.to_replace
            && self.counts == other.counts
    }
}
