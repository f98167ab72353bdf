//! A pool of nodes, its backfill reservation, and what preemption has cost it.

use std::sync::Arc;

use super::Job;
use crate::model::{AllocationId, JobVersion, Name, NodeId, SubmitSeq, Time, Totals};

#[derive(Clone, Debug, PartialEq)]
pub struct Pool {
    pub name: Name,
    /// The logarithm of each resource's fair-share price; 0 where it has none yet.
    pub log_prices: Vec<f64>,
    pub priced_at: Option<Time>,
    pub reservation: Option<Arc<Reservation>>,
    pub lost_work: LostWork,
    /// When the time that reservations have kept from the pool will have been made good.
    pub reservations_repaid_at: Time,
}

/// Capacity that is kept for a job which has been blocked for too long, as in EASY backfill.
///
/// The settings, the manual and `explain` call it a hold.
#[derive(Clone, Debug, PartialEq)]
pub struct Reservation {
    /// The job that it is for, and the version of the job that it was sized for.
    pub submit_seq: SubmitSeq,
    pub version: JobVersion,
    pub made_at: Time,
    /// When the capacity will be free, if everything in its way has a known run time.
    pub start: Option<Time>,
    pub amounts: Vec<(NodeId, Totals)>,
    /// The first allocation that it did not reckon with.
    pub made_before: AllocationId,
    /// How many allocations had ended by then.
    pub exits_before: u64,
}

impl Reservation {
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.amounts.iter().map(|&(node, _)| node)
    }

    pub fn is_for(&self, job: &Job) -> bool {
        job.submit_seq == self.submit_seq
    }

    /// Whether a job may use the capacity: its own job, guaranteed work, or backfill that ends
    /// before it starts.
    pub fn admits(&self, job: &Job, is_guaranteed: bool, now: Time) -> bool {
        is_guaranteed || self.is_for(job) || job.would_end_by(self.start, now)
    }
}

/// The work that a pool has lost to preemption for DRU, as `preemption::budget` counts it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LostWork {
    /// When it last lost any, and its debts just before and after that.
    pub lost_at: Time,
    pub before: Debts,
    pub after: Debts,
}

/// When each of two token buckets will be full again.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Debts {
    pub worthwhile: Time,
    pub other: Time,
}
