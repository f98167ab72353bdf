//! Turns the times that a policy proposes into times that leave nothing dangling.

use super::{Bond, Record};

/// When each record may go: at its `expiry`, unless it is bound or holds one that stays longer.
pub fn deadlines(records: &[Record], expiry: &[f64]) -> Vec<f64> {
    let own = records.iter().zip(expiry).map(|(record, &expiry)| match record.bond {
        None | Some(Bond::CurrentBatch) => expiry,
        Some(_) => f64::INFINITY,
    });
    let mut until: Vec<_> = own.collect();
    outlast_children(records, &mut until, |record| record.job_row);
    for (row, record) in records.iter().enumerate() {
        if record.bond == Some(Bond::CurrentBatch) {
            until[row] = record.job_row.map_or(f64::INFINITY, |job| until[job as usize]);
        }
    }
    outlast_children(records, &mut until, |record| record.evaluation_row);
    until
}

fn outlast_children(records: &[Record], until: &mut [f64], parent: fn(&Record) -> Option<u32>) {
    for (row, record) in records.iter().enumerate() {
        if let Some(parent) = parent(record) {
            until[parent as usize] = until[parent as usize].max(until[row]);
        }
    }
}
