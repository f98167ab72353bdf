//! A pool of nodes, the owners of its work, and its backfill reservation.

use std::sync::Arc;

use super::Job;
use crate::model::{JobVersion, Name, NodeId, PoolId, SubmitSeq, Time, Totals};

#[derive(Clone, Debug, PartialEq)]
pub struct Pool {
    pub name: Name,
    /// The logarithm of each resource's fair-share price; 0 where it has none yet.
    pub log_prices: Vec<f64>,
    pub priced_at: Option<Time>,
    pub reservation: Option<Arc<Reservation>>,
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
        let ends_in_time = match (job.spec.time_to_finish(), self.start) {
            (Some(runtime), Some(start)) => now + runtime <= start,
            _ => false,
        };
        is_guaranteed || self.is_for(job) || ends_in_time
    }
}

/// One user in one pool.
#[derive(Clone, Debug, PartialEq)]
pub struct Owner {
    pub user: Name,
    pub pool: PoolId,
    pub blocked: Option<Blocked>,
}

/// A user's first blocked job, and since when it has been that.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Blocked {
    /// Unlike a job's id, this is never given to another job.
    pub submit_seq: SubmitSeq,
    pub since: Time,
}
