//! Finds a job by its name, in eight bytes for each.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use super::Change;
use crate::model::JobId;
use crate::state::Stored;

/// Each with a hash of its name, so that the table can grow without reading any job.
#[derive(Clone, Default)]
pub struct JobIds(HashTable<(u32, JobId)>);

fn short_hash(name: &str) -> u32 {
    FxBuildHasher.hash_one(name) as u32
}

/// The table uses both ends of a hash.
fn widen(hash: u32) -> u64 {
    FxBuildHasher.hash_one(hash)
}

impl JobIds {
    pub fn get(&self, stored: &Stored, name: &str) -> Option<JobId> {
        let hash = short_hash(name);
        let is_it = |&(other, id): &_| other == hash && *stored.job(id).job.spec.id == *name;
        self.0.find(widen(hash), is_it).map(|&(_, id)| id)
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn count(&mut self, name: &str, id: JobId, change: Change) {
        let entry = (short_hash(name), id);
        match change {
            Change::Add => {
                self.0
                    .insert_unique(widen(entry.0), entry, |&(hash, _)| widen(hash));
            }
            Change::Remove => {
                let found = self.0.find_entry(widen(entry.0), |other| *other == entry);
                found
                    .expect("only what was counted in is counted out")
                    .remove();
            }
        }
    }
}
