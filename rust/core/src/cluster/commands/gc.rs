//! Garbage collection: finished records are pinned and deleted.

use crate::cluster::{Cluster, Now};
use crate::gc::{self, FinishedRecord};
use crate::model::{Progress, RecordKey, Result, Seconds, Time};
use crate::state::Effect;

/// How many records a step of garbage collection reads or deletes, and how many more for each effect
/// of the call that it follows. So it keeps up, and a call pays in proportion to what it did.
const RECORDS_PER_STEP: usize = 4096;
const RECORDS_PER_EFFECT: usize = 4;

impl Cluster {
    /// Whether a pass has been begun by [`Self::collect_step`], and is not over.
    pub fn is_collecting(&self) -> bool {
        self.collector.is_in_pass()
    }

    /// Goes on with the pass that is under way, or begins one. Returns what it deleted.
    pub fn collect_step(&mut self) -> Result<Vec<FinishedRecord>> {
        if !self.is_collecting() {
            self.mark_gc_done();
        }
        let budget = RECORDS_PER_STEP + RECORDS_PER_EFFECT * self.effects_in_last_call;
        self.atomically(
            |Self {
                 state, collector, ..
             }| collector.step(state, budget),
        )
    }

    /// Leaves the rest of the pass that is under way to the next.
    pub fn abandon_pass(&mut self) {
        self.collector.abandon_pass();
    }

    /// Whether time has crossed a multiple of the interval since [`Self::mark_gc_done`].
    pub fn is_gc_due(&self) -> bool {
        let Some(Seconds(interval)) = self.state.stored().config.retention.interval else {
            return false;
        };
        let period_of = |Time(seconds)| (seconds / interval) as u64;
        let now = self.state.now();
        now > self.last_gc_at && (interval == 0.0 || period_of(now) > period_of(self.last_gc_at))
    }

    pub fn mark_gc_done(&mut self) {
        self.last_gc_at = self.state.now();
    }

    /// Only moves the clock.
    pub fn pass_time(&mut self, now: Now) -> Result<()> {
        self.at_time(now, |_| Ok(()))
    }

    /// Pinning needs the record to be there, and unpinning does not.
    pub fn set_pins(&mut self, keys: Vec<RecordKey>, pinned: bool) -> Result<()> {
        self.collector.forget_leftover();
        self.atomically(|Self { state, .. }| {
            for key in keys {
                if pinned {
                    gc::why_unfinished(state, &key)?;
                }
                if state.stored().pins.contains(&key) != pinned {
                    state.apply(Effect::Pin(Box::new(key), pinned));
                }
            }
            Ok(())
        })
    }

    /// `records` must be what [`Self::finished_records`] gives now, with an `expiry` for each.
    pub fn collect_garbage(
        &mut self,
        records: &[FinishedRecord],
        expiry: &[f64],
        thorough: bool,
        progress: &mut Progress,
    ) -> Result<()> {
        self.collector.forget_leftover();
        self.atomically(|Self { state, .. }| {
            gc::collect(state, records, expiry, thorough, progress)
        })
    }
}
