//! Measured use comes in, and goes stale.

use super::rows::common_length;
use super::{Amounts, Cluster, Time};
use crate::model::{
    AllocationId, At, Error, MAX_AMOUNT, Name, Pulse, Resource, Result, Round, require,
};
use crate::state::{Effect, State};
use crate::usage::{Reading, Track};

impl Cluster {
    pub fn report_usage(
        &mut self,
        ids: &[i64],
        used: &[(Name, Amounts)],
        now: Time,
        pulse: &mut Pulse,
    ) -> Result<()> {
        self.at_time(now, |cluster| {
            common_length(used, Some(ids.len())).at("used")?;
            let resources =
                used.iter().map(|(name, _)| cluster.measurable(name).at(name).at("used"));
            let resources = resources.collect::<Result<Vec<_>>>()?;
            for (row, &id) in ids.iter().enumerate() {
                pulse.beat(row as u64)?;
                let id =
                    cluster.live_allocation(id).at_row("ids", row)?.map(|allocation| allocation.id);
                for ((name, amounts), &resource) in used.iter().zip(&resources) {
                    let amount = amounts
                        .get(name, row, |q| q.thousandths(name, Round::Up, MAX_AMOUNT))
                        .at("used")?;
                    id.inspect(|&id| {
                        cluster.sample(id, resource, amount.unsigned_abs().div_ceil(1000) as i32)
                    });
                }
            }
            Ok(())
        })
    }

    fn measurable(&self, name: &str) -> Result<Resource> {
        let catalog = &self.state.facts().catalog;
        let resource = catalog
            .find(name)
            .ok_or_else(|| Error::invalid("is not a resource of this cluster"))?;
        require!(!catalog.is_device(resource), "", "devices are always charged in full");
        Ok(resource)
    }

    fn sample(&mut self, id: AllocationId, resource: Resource, used: i32) {
        let (state, tracks) = (&self.state, self.state.facts().tracks(id));
        if tracks.iter().any(|track| track.resource == resource) {
            return self.state.apply(Effect::Sample(id, resource, used));
        }
        let allocation = state.allocation(id);
        let request = allocation.ask.get(resource);
        if request > 0 || used > 0 {
            let track = Track::new(
                resource,
                state.load(allocation.node).policy(resource),
                request,
                used,
                state.now(),
            );
            let tracks = tracks.iter().cloned().chain([track]).collect();
            self.state.apply(Effect::Usage(id, Some(tracks)));
        }
    }

    /// Work that has gone unreported for too long is charged its request again.
    pub(super) fn expire_readings(&mut self) {
        let oldest_fresh = self.state.now() - self.state.facts().config.stale_after.0;
        if self.state.tallies().oldest_reading.is_some_and(|oldest| oldest < oldest_fresh) {
            self.revise_readings(|_, _, track| {
                let reading = track.reading;
                Reading { stale: reading.stale || reading.at < oldest_fresh, ..reading }
            });
            self.state.recount_readings();
        }
    }

    /// After a change of policy.
    pub(super) fn revise_estimates(&mut self) {
        self.revise_readings(|state, id, track| {
            let allocation = state.allocation(id);
            let policy = state.load(allocation.node).policy(track.resource);
            Reading {
                estimate: track.estimate(policy, allocation.ask.get(track.resource)),
                ..track.reading
            }
        });
    }

    fn revise_readings(&mut self, revise: impl Fn(&State, AllocationId, &Track) -> Reading) {
        let mut changes = Vec::new();
        for (&id, tracks) in &self.state.facts().usage {
            let revised = tracks.iter().map(|track| (track, revise(&self.state, id, track)));
            changes.extend(
                revised
                    .filter(|(track, new)| track.reading != *new)
                    .map(|(t, new)| (id, t.resource, new)),
            );
        }
        changes.sort_unstable_by_key(|&(id, resource, _)| (id, resource));
        for (id, resource, reading) in changes {
            self.state.apply(Effect::Reading(id, resource, Box::new(reading)));
        }
    }
}
