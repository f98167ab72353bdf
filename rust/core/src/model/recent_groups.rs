//! Lets jobs whose groups are equal share them, as the jobs of a sweep or of one program often can.

use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use super::{CompiledGroup, GroupSpec, JobSpec};

const SLOTS: usize = 4096;

/// A direct-mapped cache. Forgetting is harmless: the job then keeps groups of its own.
#[derive(Default)]
pub struct RecentGroups(Vec<Option<Arc<[GroupSpec]>>>);

impl RecentGroups {
    /// `compiled` are the spec's groups.
    pub fn share(&mut self, spec: &mut JobSpec, compiled: &[CompiledGroup]) {
        let ([only], [compiled]) = (&*spec.groups, compiled) else {
            return;
        };
        // Payloads that compare equal may differ in the order of their keys.
        if only.payload.is_some() {
            return;
        }
        self.0.resize(SLOTS, None);
        let key = (
            &compiled.demand,
            only.count,
            &only.name,
            only.constraints.len(),
            only.spreads.len(),
        );
        match &mut self.0[FxBuildHasher.hash_one(key) as usize % SLOTS] {
            Some(known) if *known == spec.groups => spec.groups = known.clone(),
            slot => *slot = Some(spec.groups.clone()),
        }
    }
}
