//! The effects that change an allocation's measured use.

use std::mem::replace;

use super::{Add, Effect, Remove};
use crate::model::{AllocationId, Resource};
use crate::state::State;
use crate::usage::{Reading, Rewind, Track};

impl State {
    pub(super) fn put_tracks(
        &mut self,
        id: AllocationId,
        new: Option<Box<[Track]>>,
    ) -> Option<Box<[Track]>> {
        let Self {
            stored, aggregates, ..
        } = self;
        let old = stored.usage.remove(&id);
        for track in old.iter().flatten() {
            aggregates.count_track(stored.allocations.expect(id), track, Remove);
        }
        if let Some(tracks) = new {
            for track in &tracks {
                aggregates.count_track(stored.allocations.expect(id), track, Add);
            }
            stored.usage.insert(id, tracks.into());
        }
        old.map(Vec::into_boxed_slice)
    }

    pub(super) fn put_sample(&mut self, id: AllocationId, resource: Resource, used: i32) -> Effect {
        let Self {
            stored, aggregates, ..
        } = self;
        let allocation = stored.allocations.expect(id);
        let now = stored.clock.now;
        let request = allocation.ask.get(resource);
        let policy = *aggregates.nodes[allocation.node.index()].policy(resource);
        let tracks = stored.usage.entry(id).or_default();
        let Some(track) = tracks.iter_mut().find(|track| track.resource == resource) else {
            let track = Track::new(resource, &policy, request, used, now);
            aggregates.count_track(allocation, &track, Add);
            tracks.reserve_exact(1);
            tracks.push(track);
            return Effect::Unsample(id, resource, None);
        };
        aggregates.count_track(allocation, track, Remove);
        let rewind = track.record(&policy, request, used, now);
        aggregates.count_track(allocation, track, Add);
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
        let Self {
            stored, aggregates, ..
        } = self;
        let allocation = stored.allocations.expect(id);
        let mut tracks = stored.usage.get_mut(&id).into_iter().flatten();
        let track = tracks
            .find(|track| track.resource == resource)
            .expect("a sample began it");
        aggregates.count_track(allocation, track, Remove);
        let former = edit(track);
        aggregates.count_track(allocation, track, Add);
        former
    }

    fn drop_last_track(&mut self, id: AllocationId) -> Reading {
        let Self {
            stored, aggregates, ..
        } = self;
        let track = stored
            .usage
            .get_mut(&id)
            .and_then(Vec::pop)
            .expect("undone in reverse order");
        aggregates.count_track(stored.allocations.expect(id), &track, Remove);
        if stored.tracks(id).is_empty() {
            stored.usage.remove(&id);
        }
        track.reading
    }
}
