//! Where a job's copies are, counted so that no round has to walk through them.

use std::collections::BTreeSet;
use std::num::NonZeroU64;

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use super::id_set::IdSet;
use super::{Allocation, ColumnId, Copy, Facts, Job, Phase, Properties, Seat};
use crate::model::{AllocationId, JobType, LaneId, NodeId, NodeMode};

/// With its first copy a group gets room for the rest, up to this many, to spare growing by steps.
const MOST_EXPECTED: u32 = 128;

#[derive(Clone, Default)]
pub struct JobTally {
    /// Every allocation of the job that has a record.
    pub records: IdSet,
    /// By lane.
    pub rosters: Vec<Roster>,
    /// By counter.
    pub censuses: Vec<Census>,
}

/// The seats of one lane.
#[derive(Clone, Debug, Default)]
pub struct Roster {
    /// The running or pending copy in each seat.
    occupants: Vec<Option<NonZeroU64>>,
    /// Seats that need no copy now: occupied, or not open.
    pub filled: FixedBitSet,
    /// Seats whose copy must go: outdated, misplaced, or a service on a draining node.
    pub moving: BTreeSet<u32>,
    pub active: u32,
    /// Active copies that the job no longer wants.
    pub surplus: u32,
    pub unhealthy: u32,
    /// Of the wanted seats: those that are filled, and those that will open by themselves.
    pub settled: u32,
    pub deferred: u32,
    pub gated: u32,
    pub given_up: u32,
}

/// Active copies by node or by a property's value.
#[derive(Clone, Debug, Default)]
pub struct Census {
    /// `None` counts by node.
    pub column: Option<ColumnId>,
    pub counts: FxHashMap<u32, u32>,
    pub total: u32,
}

fn count(counter: &mut u32, when: bool, sign: i64) {
    *counter = counter.wrapping_add_signed(i32::from(when) * sign as i32);
}

impl Roster {
    pub fn occupant(&self, seat: u32) -> Option<AllocationId> {
        self.occupants.get(seat as usize).copied().flatten().map(|id| AllocationId(id.get()))
    }

    /// Each active copy with its seat, in order of seat.
    pub fn occupants(&self) -> impl DoubleEndedIterator<Item = (u32, AllocationId)> {
        self.occupants
            .iter()
            .enumerate()
            .filter_map(|(seat, id)| Some((seat as u32, AllocationId((*id)?.get()))))
    }

    /// The first seat from `from` on that needs a copy, were it wanted.
    pub fn next_vacancy(&self, from: u32) -> u32 {
        let (words, bits) = (self.filled.as_slice(), usize::BITS);
        let mut seat = from;
        while let Some(word) = words.get((seat / bits) as usize) {
            match (word >> (seat % bits)).trailing_ones() {
                0 => break,
                taken => seat += taken,
            }
        }
        seat
    }

    fn fill(&mut self, seat: u32, is_wanted: bool, sign: i64) {
        if self.filled.len() <= seat as usize {
            self.filled.grow((seat as usize + 1).next_power_of_two());
        }
        self.filled.set(seat as usize, sign > 0);
        count(&mut self.settled, is_wanted, sign);
    }
}

impl JobTally {
    /// Forgets all but the records, to be counted again under this version of the job.
    pub(super) fn reset(&mut self, job: &Job, facts: &Facts, properties: &mut Properties) {
        self.rosters = vec![Roster::default(); job.lanes.len()];
        let columns = job.counters.iter().map(|counter| {
            counter.property.as_ref().map(|target| properties.column_for(target, &facts.nodes))
        });
        self.censuses = columns.map(|column| Census { column, ..Census::default() }).collect();
    }

    /// Counts an active copy in (`sign` 1) or out (-1).
    pub(super) fn tally_copy(
        &mut self,
        facts: &Facts,
        properties: &Properties,
        allocation: &Allocation,
        copy: Copy,
        sign: i64,
    ) {
        let job = &*facts.job(copy.job).job;
        let (roster, seat) = (&mut self.rosters[copy.lane.index()], copy.seat);
        let wanted = job.wants_seat(copy.lane, seat);
        let expected = job.wanted(copy.lane).min(MOST_EXPECTED);
        if roster.occupants.len() <= seat as usize {
            roster.occupants.resize((seat + 1).max(expected) as usize, None);
        }
        roster.occupants[seat as usize] = NonZeroU64::new(allocation.id.0).filter(|_| sign > 0);
        roster.fill(seat, wanted, sign);
        count(&mut roster.active, true, sign);
        count(&mut roster.unhealthy, !allocation.healthy, sign);
        count(&mut roster.surplus, !wanted, sign);
        if !wanted {
            return;
        }
        let group = job.group(copy.lane);
        let migrates = job.spec.kind == JobType::Service
            && facts.nodes[allocation.node.index()].mode == NodeMode::Draining;
        if migrates || allocation.misplaced || copy.revision != group.revision {
            _ = if sign > 0 { roster.moving.insert(seat) } else { roster.moving.remove(&seat) };
        }
        for rule in &group.rules {
            if !(allocation.misplaced && job.counters[rule.counter].skips_misplaced) {
                self.censuses[rule.counter].tally(properties, allocation.node, expected, sign);
            }
        }
    }

    pub(super) fn tally_seat(
        &mut self,
        job: &Job,
        lane: LaneId,
        number: u32,
        seat: &Seat,
        sign: i64,
    ) {
        let (roster, wanted) = (&mut self.rosters[lane.index()], job.wants_seat(lane, number));
        if seat.phase != Phase::Open {
            roster.fill(number, wanted, sign);
        }
        let deferred = matches!(seat.phase, Phase::BackingOff(_) | Phase::Exiting(_));
        count(&mut roster.deferred, wanted && deferred, sign);
        count(&mut roster.gated, wanted && seat.gated, sign);
        count(&mut roster.given_up, wanted && seat.phase == Phase::GaveUp, sign);
    }

    /// A description that does not depend on the order of past changes, to compare two tallies.
    pub(super) fn summary(&self, properties: &Properties) -> String {
        let rosters = self.rosters.iter().map(|r| {
            let counts =
                [r.active, r.surplus, r.unhealthy, r.settled, r.deferred, r.gated, r.given_up];
            (
                r.occupants().collect::<Vec<_>>(),
                r.filled.ones().collect::<Vec<_>>(),
                &r.moving,
                counts,
            )
        });
        let censuses = self.censuses.iter().map(|census| {
            let name = |key: u32| match census.column {
                Some(column) => properties.columns[column].values()[key as usize].to_string(),
                None => key.to_string(),
            };
            (
                census.total,
                census.counts.iter().map(|(&key, &n)| (name(key), n)).collect::<BTreeSet<_>>(),
            )
        });
        format!(
            "{:?} {:?} {:?}",
            self.records,
            rosters.collect::<Vec<_>>(),
            censuses.collect::<Vec<_>>()
        )
    }
}

impl Census {
    pub fn count(&self, key: u32) -> u32 {
        self.counts.get(&key).copied().unwrap_or(0)
    }

    fn tally(&mut self, properties: &Properties, node: NodeId, expected: u32, sign: i64) {
        let key = self.column.map_or(Some(node.0), |column| properties.columns[column].of(node));
        let Some(key) = key else { return };
        if self.counts.capacity() == 0 {
            let values = self.column.map(|column| properties.columns[column].values().len());
            self.counts.reserve(values.unwrap_or(usize::MAX).min(expected as usize));
        }
        count(&mut self.total, true, sign);
        let copies = self.counts.entry(key).or_default();
        count(copies, true, sign);
        if *copies == 0 {
            self.counts.remove(&key);
        }
    }
}
