//! When finished records expire, by the cluster's `Retention`.

use super::FinishedRecord;
use crate::model::{JobType, RecordKey, Retention};

/// The time from which each record is old enough. Infinity is never.
pub fn expiry(retention: &Retention, records: &[FinishedRecord]) -> Vec<f64> {
    let mut expiry = Vec::<f64>::with_capacity(records.len());
    for record in records {
        let kind = record.job.as_ref().map(|job| job.kind);
        let evaluation_age = match kind {
            Some(JobType::Batch) => retention.batch_evaluation,
            _ => retention.evaluation,
        };
        let age = match record.key {
            RecordKey::Job(_) => Some(retention.job),
            RecordKey::Evaluation(_) => Some(evaluation_age),
            RecordKey::Deployment(_) => Some(retention.deployment),
            RecordKey::Allocation(_) if kind.is_some_and(JobType::finishes) => None,
            RecordKey::Allocation(_) => Some(retention.allocation),
            RecordKey::Node(_) => Some(retention.node),
        };
        let mut time = age.map_or(f64::INFINITY, |age| (record.since + age).0);
        // An expired evaluation takes those of its allocations that are as old.
        if let Some(row) = record.evaluation_row {
            time = time.min(expiry[row as usize].max((record.since + evaluation_age).0));
        }
        // A job goes once each of its records has expired, or is as old as a job must be.
        if let Some(row) = record.job_row
            && !matches!(record.key, RecordKey::Deployment(_))
        {
            let old_at = time.min((record.since + retention.job).0);
            expiry[row as usize] = expiry[row as usize].max(old_at);
        }
        expiry.push(time);
    }
    // And it takes them all.
    for (row, record) in records.iter().enumerate() {
        if let Some(job) = record.job_row {
            expiry[row] = expiry[row].min(expiry[job as usize]);
        }
    }
    expiry
}
