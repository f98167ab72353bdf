//! Past use: what each owner's work has requested, as an exponential moving average over time.
//!
//! An owner's record changes only when its requests do, and the average in between has a closed form.
//! It is read at steps on a fixed grid of times, as prices are. So it is the same however often the
//! cluster is called, and a plan can say when it will next change.

use crate::containers::Cursor;
use crate::model::{OwnerId, Resource, Seconds, Time, Totals};
use crate::state::{PastUse, State};

/// With a half-life of a week a step is five minutes, as in Slurm.
const STEPS_PER_HALF_LIFE: f64 = 2016.0;
/// After so many half-lives without a change, what came before it no longer counts at all.
const HALF_LIVES_REMEMBERED: f64 = 20.0;

/// Past use as it counts at one time.
#[derive(Clone, Copy, PartialEq)]
pub struct History {
    half_life: Seconds,
    /// The last step.
    read_at: Time,
}

impl History {
    /// `None` if past use does not count.
    pub fn of(state: &State) -> Option<Self> {
        let half_life = state.stored().config.fair_share.usage_half_life?;
        let step = step_length(half_life).0;
        Some(Self {
            half_life,
            read_at: Time((state.now().0 as u64 / step as u64) as f64 * step),
        })
    }

    /// By resource. Empty if there is none.
    pub fn past_use(self, state: &State, owner: OwnerId) -> Vec<f64> {
        let record = state.owner(owner).past_use.as_deref();
        record.map_or(Vec::new(), |record| self.read(record))
    }

    fn read(self, record: &PastUse) -> Vec<f64> {
        if self.read_at <= record.changed_at {
            record.at_step.clone()
        } else {
            self.average_at(record, self.read_at)
        }
    }

    fn average_at(self, record: &PastUse, time: Time) -> Vec<f64> {
        let half_lives = (time - record.changed_at).0 / self.half_life.0;
        let kept = if half_lives < HALF_LIVES_REMEMBERED {
            libm::exp2(-half_lives)
        } else {
            0.0
        };
        let width = record
            .at_change
            .len()
            .max(record.requested.as_slice().len());
        let mut averages: Vec<_> = Resource::all(width)
            .map(|resource| {
                let then = record.at_change.get(resource.index()).unwrap_or(&0.0);
                kept * then + (1.0 - kept) * record.requested.get(resource) as f64
            })
            .collect();
        while averages.pop_if(|last| *last == 0.0).is_some() {}
        averages
    }

    /// Whether a record has nothing left to say, so that its owner may be collected.
    pub fn has_forgotten(self, record: &PastUse) -> bool {
        record.requested == Totals::default() && self.has_settled(record)
    }

    fn has_settled(self, record: &PastUse) -> bool {
        (self.read_at - record.changed_at).0 / self.half_life.0 >= HALF_LIVES_REMEMBERED
    }

    /// The next step, unless no owner's past use will change again.
    pub fn next_change(self, state: &State) -> Option<Time> {
        let is_moving = |owner: OwnerId| match state.owner(owner).past_use.as_deref() {
            Some(record) => {
                record.requested != *state.active_total(owner) || !self.has_settled(record)
            }
            None => *state.active_total(owner) != Totals::default(),
        };
        state
            .owner_ids()
            .any(is_moving)
            .then(|| self.read_at + step_length(self.half_life))
    }

    fn record_change(self, state: &mut State, owner: OwnerId) {
        let former = state.owner(owner).past_use.as_deref();
        let record = PastUse {
            changed_at: state.now(),
            requested: state.active_total(owner).clone(),
            at_change: former.map_or(Vec::new(), |former| self.average_at(former, state.now())),
            at_step: self.past_use(state, owner),
        };
        state.edit_owner(owner, |owner| owner.past_use = Some(Box::new(record)));
    }
}

/// Adds one list of past use by resource to another.
pub fn add_past_use(sum: &mut Vec<f64>, more: &[f64]) {
    sum.resize(sum.len().max(more.len()), 0.0);
    for (sum, used) in sum.iter_mut().zip(more) {
        *sum += used;
    }
}

/// In whole seconds, so that the grid's times are exact.
fn step_length(half_life: Seconds) -> Seconds {
    Seconds((half_life.0 / STEPS_PER_HALF_LIFE).floor().max(1.0))
}

/// Notes whose requests have changed. To be called just before the clock moves, always with the
/// same `cursor`.
pub fn record_use(state: &mut State, cursor: &mut Cursor) {
    let Some(history) = History::of(state) else {
        return;
    };
    let candidates = match state.aggregates().changed_owners.follow(cursor) {
        Some(changed) => changed.to_vec(),
        None => state.owner_ids().collect(),
    };
    for owner in candidates {
        let Some(record) = state.stored().owners.get(owner.index()) else {
            continue;
        };
        let is_recorded = match &record.past_use {
            Some(past_use) => past_use.requested == *state.active_total(owner),
            None => *state.active_total(owner) == Totals::default(),
        };
        if !is_recorded {
            history.record_change(state, owner);
        }
    }
}

/// To be called just before `usage_half_life` is changed, since the time so far counts under the
/// old one. Turning it off forgets everything.
pub fn change_half_life(state: &mut State, new: Option<Seconds>) {
    let Some(history) = History::of(state).filter(|history| Some(history.half_life) != new) else {
        return;
    };
    for owner in state.owner_ids() {
        let record = state.owner(owner).past_use.as_deref();
        if new.is_none() || record.is_some_and(|record| history.has_forgotten(record)) {
            state.edit_owner(owner, |owner| owner.past_use = None);
        } else if record.is_some() {
            history.record_change(state, owner);
        }
    }
}
