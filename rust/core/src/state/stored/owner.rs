//! One user in one pool: how long their work has been blocked, and what they have used.

use crate::model::{GroupId, JobId, Load, Name, PoolId, SubmitSeq, Time, Totals};

#[derive(Clone, Debug, PartialEq)]
pub struct Owner {
    pub user: Name,
    pub pool: PoolId,
    pub blocked: Option<Box<Blocked>>,
    pub past_use: Option<Box<PastUse>>,
}

/// The timer that leads to a reservation. It runs until the job that started it is given a replica.
#[derive(Clone, Debug, PartialEq)]
pub struct Blocked {
    /// Unlike a job's id, this is never given to another job.
    pub submit_seq: SubmitSeq,
    pub since: Time,
    /// `None` in a timer from format 1.
    pub job: Option<JobId>,
    /// A reservation would have been of no use to any of the owner's work. It is asked again then.
    pub retry_at: Option<Time>,
    /// How many of the owner's reservations have lapsed under this timer.
    pub lapses: u32,
    /// When the last of those was granted. Work that ran throughout may never end.
    pub lapsed_from: Option<Time>,
    pub grant: Option<Grant>,
}

/// A job's right to reservations: the pool's, and one on each quota that is in its way.
#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    pub job: JobId,
    pub submit_seq: SubmitSeq,
    /// For a gang, the first group that waits.
    pub group: GroupId,
    pub granted_at: Time,
    pub lapses_at: Time,
    pub quotas: Vec<QuotaReservation>,
}

/// Part of a user's or an account's quota, kept from other work as it comes free.
#[derive(Clone, Debug, PartialEq)]
pub struct QuotaReservation {
    /// Whose quota it is.
    pub user: Name,
    pub request: Load,
    pub made_at: Time,
    /// When enough will be free, if everything in the way has a known run time.
    pub start: Option<Time>,
}

/// An exponential moving average of what an owner's work requests. `fair::history` reads it.
#[derive(Clone, Debug, PartialEq)]
pub struct PastUse {
    /// When the requests last changed, and what they have been since.
    pub changed_at: Time,
    pub requested: Totals,
    /// By resource: the average at that time, and at the last step before it.
    pub at_change: Vec<f64>,
    pub at_step: Vec<f64>,
}

impl Owner {
    pub fn grant(&self) -> Option<&Grant> {
        self.blocked.as_ref()?.grant.as_ref()
    }

    pub fn quota_reservations(&self) -> &[QuotaReservation] {
        self.grant().map_or(&[], |grant| &grant.quotas)
    }
}

impl Blocked {
    pub fn new(job: JobId, submit_seq: SubmitSeq, since: Time) -> Self {
        Self {
            submit_seq,
            since,
            job: Some(job),

            retry_at: None,
            lapses: 0,
            lapsed_from: None,
            grant: None,
        }
    }
}
