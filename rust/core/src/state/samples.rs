//! The effects that change one track of measured use.

use std::mem::replace;

use super::{Effect, State};
use crate::model::{AllocationId, Resource};
use crate::usage::{Reading, Rewind, Track};

impl State {
    pub(super) fn put_sample(&mut self, id: AllocationId, resource: Resource, used: i32) -> Effect {
        let Self { facts, tallies, .. } = self;
        let (allocation, now) = (facts.allocations.expect(id), facts.clock.now);
        let request = allocation.ask.get(resource);
        let policy = *tallies.loads[allocation.node.index()].policy(resource);
        let tracks = facts.usage.entry(id).or_default();
        let Some(track) = tracks.iter_mut().find(|track| track.resource == resource) else {
            let track = Track::new(resource, &policy, request, used, now);
            tallies.track(allocation, &track, 1);
            tracks.reserve_exact(1);
            tracks.push(track);
            return Effect::Unsample(id, resource, None);
        };
        tallies.track(allocation, track, -1);
        let rewind = track.record(&policy, request, used, now);
        tallies.track(allocation, track, 1);
        Effect::Unsample(id, resource, Some(Box::new(rewind)))
    }

    pub(super) fn take_sample(
        &mut self,
        id: AllocationId,
        resource: Resource,
        rewind: Option<Box<Rewind>>,
    ) -> Effect {
        let undone = match rewind {
            Some(rewind) => self.edit_track(id, resource, |track| track.rewind(*rewind)),
            None => self.drop_last_track(id),
        };
        Effect::Sample(id, resource, undone.latest)
    }

    pub(super) fn put_reading(
        &mut self,
        id: AllocationId,
        resource: Resource,
        mut reading: Box<Reading>,
    ) -> Effect {
        *reading = self.edit_track(id, resource, |track| replace(&mut track.reading, *reading));
        Effect::Reading(id, resource, reading)
    }

    fn edit_track(
        &mut self,
        id: AllocationId,
        resource: Resource,
        edit: impl FnOnce(&mut Track) -> Reading,
    ) -> Reading {
        let Self { facts, tallies, .. } = self;
        let allocation = facts.allocations.expect(id);
        let mut tracks = facts.usage.get_mut(&id).into_iter().flatten();
        let track = tracks.find(|t| t.resource == resource).expect("a sample began the track");
        tallies.track(allocation, track, -1);
        let former = edit(track);
        tallies.track(allocation, track, 1);
        former
    }

    fn drop_last_track(&mut self, id: AllocationId) -> Reading {
        let Self { facts, tallies, .. } = self;
        let track = facts.usage.get_mut(&id).and_then(Vec::pop).expect("undone in reverse order");
        tallies.track(facts.allocations.expect(id), &track, -1);
        if facts.tracks(id).is_empty() {
            facts.usage.remove(&id);
        }
        track.reading
    }

    /// Narrows the bound on fresh measurements, once those before it have been marked stale.
    pub fn recount_readings(&mut self) {
        self.tallies.oldest_reading = None;
        self.facts.usage.values().flatten().for_each(|track| self.tallies.note_reading(track));
    }
}
