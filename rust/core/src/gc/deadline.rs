//! Delays the garbage collection times that a retention policy proposes, so that nothing dangles.

use super::{FinishedRecord, KeepReason};

/// When each record may go: at its `expiry`, unless it is kept, or owns one that stays longer.
///
/// These are seconds as the policy's NumPy columns hold them, where infinity is never.
pub fn deadlines(records: &[FinishedRecord], expiry: &[f64]) -> Vec<f64> {
    let own = records
        .iter()
        .zip(expiry)
        .map(|(record, &expiry)| match record.kept_because {
            None | Some(KeepReason::CurrentBatch) => expiry,
            Some(_) => f64::INFINITY,
        });
    let mut deadlines: Vec<_> = own.collect();
    keep_parents_until_children_go(records, &mut deadlines, |record| record.job_row);
    for (row, record) in records.iter().enumerate() {
        if record.kept_because == Some(KeepReason::CurrentBatch) {
            deadlines[row] = record
                .job_row
                .map_or(f64::INFINITY, |job| deadlines[job as usize]);
        }
    }
    keep_parents_until_children_go(records, &mut deadlines, |record| record.evaluation_row);
    deadlines
}

fn keep_parents_until_children_go(
    records: &[FinishedRecord],
    deadlines: &mut [f64],
    parent_of: fn(&FinishedRecord) -> Option<u32>,
) {
    for (row, record) in records.iter().enumerate() {
        if let Some(parent) = parent_of(record) {
            deadlines[parent as usize] = deadlines[parent as usize].max(deadlines[row]);
        }
    }
}
