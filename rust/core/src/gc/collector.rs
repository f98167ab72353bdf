//! The automatic pass, in bounded steps, so that no call pays for the whole state.
//!
//! Records are reviewed in units that refer to nothing outside themselves. A pass reviews the units
//! that have changed since the last pass, and those in which something is due to expire.

use std::collections::BTreeSet;
use std::sync::Arc;

use fixedbitset::FixedBitSet;

use super::finished::RecordList;
use super::unfinished::why_job_is_unfinished;
use super::{FinishedRecord, KeepReason, deadlines, delete, expiry, select, tidy};
use crate::model::{JobId, JobType, NodeId, RecordKey, Result, Time};
use crate::state::{Job, PageNumber, State, Unreviewed};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Unit {
    /// With its evaluations, deployments and allocations.
    Job(JobId),
    Rows(PageNumber),
    Node(NodeId),
}

#[derive(Default)]
pub struct Collector {
    /// When each unit is next worth a review, if it does not change before. Some may be too early.
    reviews: BTreeSet<(Time, Unit)>,
    pass: Option<Pass>,
}

struct Pass {
    began_at: Time,
    changed: Box<dyn Iterator<Item = Unit> + Send>,
    /// They go last and by id, so that the order of their events does not depend on earlier passes.
    nodes: FixedBitSet,
    leftover: Option<Leftover>,
}

/// What is still to be deleted of a job that had more expired records than one step may delete.
struct Leftover {
    id: JobId,
    job: Arc<Job>,
    records: Vec<FinishedRecord>,
}

impl Collector {
    pub fn is_in_pass(&self) -> bool {
        self.pass.is_some()
    }

    /// Leaves the rest of the pass to the next.
    pub fn abandon_pass(&mut self) {
        self.forget_leftover();
        if let Some(mut pass) = self.pass.take() {
            while let Some(unit) = pass.next_unit() {
                self.reviews.insert((pass.began_at, unit));
            }
        }
    }

    /// To be called before records are pinned, or deleted other than by its steps.
    pub fn forget_leftover(&mut self) {
        if let Some(pass) = &mut self.pass
            && let Some(Leftover { id, .. }) = pass.leftover.take()
        {
            self.reviews.insert((pass.began_at, Unit::Job(id)));
        }
    }

    /// Begins a pass if none is under way, and reads or deletes about `budget` records. Returns those
    /// that it deleted.
    pub fn step(&mut self, state: &mut State, mut budget: usize) -> Result<Vec<FinishedRecord>> {
        let mut pass = self.pass.take().unwrap_or_else(|| Pass::begin(state));
        let mut deleted = Vec::new();
        while budget > 0 {
            let (unit, mut records) = match pass.leftover.take() {
                Some(left) if left.can_go(state, budget) => (Unit::Job(left.id), left.records),
                left => {
                    let unit = left.map(|left| Unit::Job(left.id));
                    let Some(unit) = unit.or_else(|| self.next_unit(&mut pass)) else {
                        tidy(state, false);
                        return Ok(deleted);
                    };
                    let (expired, read) = self.review(state, unit);
                    budget = budget.saturating_sub(1 + read);
                    (unit, expired)
                }
            };
            let mut first = 0;
            if let Unit::Job(id) = unit
                && records.len() > budget + SMALL_UNIT
            {
                first = records.len() - budget - SMALL_UNIT;
                let job = state.job(id).clone();
                let last = records.split_off(first);
                pass.leftover = Some(Leftover { id, job, records });
                records = last;
            }
            budget = budget.saturating_sub(records.len());
            for record in records.iter().rev() {
                delete(state, record)?;
            }
            let offset = deleted.len() as u32;
            let moved = |row: u32| Some(row.checked_sub(first as u32)? + offset);
            deleted.extend(records.into_iter().map(|record| record.with_rows(moved)));
        }
        self.pass = Some(pass);
        Ok(deleted)
    }

    fn next_unit(&mut self, pass: &mut Pass) -> Option<Unit> {
        while let Some(&(time, unit)) = self.reviews.first()
            && time <= pass.began_at
        {
            self.reviews.pop_first();
            match unit {
                Unit::Node(id) => pass.nodes.grow_and_insert(id.index()),
                Unit::Job(_) | Unit::Rows(_) => return Some(unit),
            }
        }
        pass.next_unit()
    }

    /// A unit's records that may be deleted now, and how many records that took reading.
    fn review(&mut self, state: &State, unit: Unit) -> (Vec<FinishedRecord>, usize) {
        let mut list = RecordList::new(state);
        let read = match unit {
            Unit::Job(id) if state.stored().has_job(id) => {
                if let Some(until) = keeps_all_records_until(state, id) {
                    self.review_at(until, unit);
                    return (Vec::new(), 0);
                }
                list.add_job(id);
                state.job_status(id).allocations.len()
            }
            Unit::Rows(page) => {
                list.add_rows(state.stored().allocations.in_page(page));
                list.records.len()
            }
            Unit::Node(id) if id.index() < state.stored().nodes.len() => {
                list.add_node(id);
                0
            }
            Unit::Job(_) | Unit::Node(_) => 0,
        };
        let records = list.records;
        let deadlines = deadlines(
            &records,
            &expiry(&state.stored().config.retention, &records),
        );
        let Time(now) = state.now();
        // Nothing else about a unit changes when it is unpinned, when the work on a node ends, or when
        // a system job loses the node on which it would retry.
        let may_be_released = |record: &FinishedRecord| match record.kept_because {
            Some(KeepReason::Pinned | KeepReason::JobPinned) => true,
            Some(KeepReason::Unreplaced) => {
                let job = record.job.as_ref();
                job.is_some_and(|job| job.kind.is_per_node())
            }
            kept_because => kept_because.is_some() && matches!(unit, Unit::Node(_)),
        };
        let next = if records.iter().any(may_be_released) {
            now.next_up()
        } else {
            let to_come = deadlines.iter().copied().filter(|&deadline| deadline > now);
            to_come.fold(f64::INFINITY, f64::min)
        };
        self.review_at(next, unit);
        (select(records, |row| deadlines[row] <= now), read)
    }

    fn review_at(&mut self, time: f64, unit: Unit) {
        if time.is_finite() {
            self.reviews.insert((Time(time), unit));
        }
    }
}

/// A job with no more expired records than this is deleted in one step.
const SMALL_UNIT: usize = 256;

impl Pass {
    fn begin(state: &mut State) -> Self {
        let Unreviewed { jobs, nodes, pages } = state.take_unreviewed();
        let mut pages: Vec<_> = pages.into_iter().collect();
        pages.sort_unstable();
        let changed = (jobs.into_ones().map(JobId::at).map(Unit::Job))
            .chain(pages.into_iter().map(Unit::Rows));
        Self {
            began_at: state.now(),
            changed: Box::new(changed),
            nodes,
            leftover: None,
        }
    }

    fn next_unit(&mut self) -> Option<Unit> {
        self.changed.next().or_else(|| {
            let nodes = std::mem::take(&mut self.nodes).into_ones();
            self.changed = Box::new(nodes.map(NodeId::at).map(Unit::Node));
            self.changed.next()
        })
    }
}

impl Leftover {
    /// Whether nothing since its review could keep any of the records that a step would delete next.
    fn can_go(&self, state: &State, budget: usize) -> bool {
        if !state.stored().has_job(self.id) || !Arc::ptr_eq(state.job(self.id), &self.job) {
            return false;
        }
        let is_last_step = self.records.len() <= budget + SMALL_UNIT;
        let deletes_job = is_last_step && matches!(self.records[0].key, RecordKey::Job(_));
        // Work may have been adopted into a job that had finished.
        let record = state.job_record(self.id);
        let own = 1 + record.evaluations.len() + record.deployments.len();
        !deletes_job || own + state.job_status(self.id).allocations.len() == self.records.len()
    }
}

/// A batch job that is under way keeps the allocations of its current version, however many they are.
/// So none of its records can go before an evaluation is old enough. That time, if it is yet to come.
fn keeps_all_records_until(state: &State, id: JobId) -> Option<f64> {
    let record = state.job_record(id);
    let oldest = record.evaluations.first();
    let keeps_allocations = record.job.spec.kind == JobType::Batch
        && oldest.is_none_or(|oldest| oldest.version == record.job.version)
        && why_job_is_unfinished(state, id).is_some();
    if !keeps_allocations {
        return None;
    }
    let age = state.stored().config.retention.batch_evaluation;
    let closed = record.evaluations.iter().filter(|it| !it.open);
    let until = closed.fold(f64::INFINITY, |until, it| {
        until.min((it.changed_at + age).0)
    });
    (until > state.now().0).then_some(until)
}
