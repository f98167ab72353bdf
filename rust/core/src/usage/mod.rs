//! Measured use of one resource by one allocation, and the charge that follows from it.
//!
//! These types are private to this module and are stored as they are declared, so a change to a
//! field here is a change to the stored format.

mod histogram;
mod peaks;
mod reclaim;

use serde::{Deserialize, Serialize};

use crate::model::{AdmissionPolicy, Resource, Seconds, Time, Volatile};
use histogram::{Ring, Slice};
use peaks::{HOUR, Peaks};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Track {
    pub resource: Resource,
    pub reading: Reading,
    history: History,
}

/// What the history says, worked out when a sample arrives.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub at: Time,
    pub latest: i32,
    /// The use that the policy goes by, once it has seen enough.
    pub estimate: Option<i32>,
    pub stale: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum History {
    None,
    Peaks(Peaks),
    Ring(Box<Ring>),
}

/// The little that one sample overwrote. Copying whole histories would double their memory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rewind {
    reading: Reading,
    history: Overwritten,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Overwritten {
    All(History),
    Slice(Slice),
}

impl Track {
    pub fn new(
        resource: Resource,
        policy: &AdmissionPolicy,
        request: i32,
        used: i32,
        now: Time,
    ) -> Self {
        let reading = Reading {
            at: now,
            latest: used,
            estimate: None,
            stale: false,
        };
        let mut track = Self {
            resource,
            reading,
            history: History::None,
        };
        track.record(policy, request, used, now);
        track
    }

    pub fn record(
        &mut self,
        policy: &AdmissionPolicy,
        request: i32,
        used: i32,
        now: Time,
    ) -> Rewind {
        let Seconds(silence) = now - self.reading.at;
        let was_stale = self.reading.stale;
        // A window that went mostly unreported has not been observed, so it begins again.
        let goes_on = |ring: &Ring| !was_stale || silence <= ring.window / 2.0;
        let history = match (policy, &mut self.history) {
            (AdmissionPolicy::Reclaim(policy), History::Ring(ring))
                if ring.window == policy.window.0 && goes_on(ring) =>
            {
                Overwritten::Slice(ring.record(request, used, now))
            }
            (_, old) => {
                let new = match (policy, &*old) {
                    (AdmissionPolicy::Reserved | AdmissionPolicy::Unchecked(_), _) => History::None,
                    (AdmissionPolicy::Volatile(_), History::Peaks(peaks))
                        if silence < HOUR.into() =>
                    {
                        History::Peaks(peaks.with(used, now))
                    }
                    (AdmissionPolicy::Volatile(_), _) => {
                        History::Peaks(Peaks::default().with(used, now))
                    }
                    (AdmissionPolicy::Reclaim(policy), _) => {
                        History::Ring(Box::new(Ring::new(policy.window.0, request, used, now)))
                    }
                };
                Overwritten::All(std::mem::replace(old, new))
            }
        };
        let rewind = Rewind {
            reading: self.reading,
            history,
        };
        self.reading = Reading {
            at: now,
            latest: used,
            estimate: None,
            stale: false,
        };
        self.reading.estimate = self.estimate(policy, request);
        rewind
    }

    /// Undoes the last sample, and returns its reading.
    pub fn rewind(&mut self, rewind: Rewind) -> Reading {
        let undone = std::mem::replace(&mut self.reading, rewind.reading);
        match (rewind.history, &mut self.history) {
            (Overwritten::Slice(slice), History::Ring(ring)) => ring.restore(slice, undone.at),
            (Overwritten::Slice(_), _) => unreachable!("a slice is only taken from a ring"),
            (Overwritten::All(history), own) => *own = history,
        }
        undone
    }

    /// The use that `policy` would go by. A history kept for another policy says nothing.
    pub fn estimate(&self, policy: &AdmissionPolicy, request: i32) -> Option<i32> {
        match (policy, &self.history) {
            (AdmissionPolicy::Volatile(_), History::Peaks(peaks)) => peaks.highest(),
            (AdmissionPolicy::Reclaim(policy), History::Ring(ring))
                if ring.window == policy.window.0 =>
            {
                reclaim::estimate(policy, request, &ring.histogram(self.reading.at)?)
            }
            _ => None,
        }
    }
}

/// What `request` is charged, given the use to go by and the node's memory and disk.
pub fn charge(
    policy: &AdmissionPolicy,
    request: i32,
    used: Option<i32>,
    (memory, disk): (i64, i64),
) -> i64 {
    let request = i64::from(request);
    match (policy, used.map(i64::from)) {
        (AdmissionPolicy::Unchecked(_), _) => 0,
        (AdmissionPolicy::Reserved, _) | (_, None) => request,
        (AdmissionPolicy::Volatile(policy), Some(used)) => {
            used.max(part(node_factor(policy, memory, disk), request))
        }
        (AdmissionPolicy::Reclaim(policy), Some(used)) => {
            used + reclaim::margin(policy, request, used)
        }
    }
}

/// Rounds up, but not for a float's last bit: 0.8 of 1000 is 800.
fn part(factor: f64, of: i64) -> i64 {
    (factor * of as f64 - 1e-6).ceil() as i64
}

fn node_factor(policy: &Volatile, memory: i64, disk: i64) -> f64 {
    match policy.memory_per_disk {
        None => policy.factor,
        Some(_) if disk == 0 => policy.max_factor,
        Some(typical) => {
            let ratio = memory as f64 / disk as f64 / typical;
            (policy.factor * ratio).clamp(policy.min_factor, policy.max_factor)
        }
    }
}
