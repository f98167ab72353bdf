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
        let state = &mut self.state;
        let is_news = match state.facts().tracks(id).iter().find(|t| t.resource == resource) {
            // A retry must not count twice.
            Some(Track { reading, .. }) => (reading.at, reading.latest) != (state.now(), used),
            None => used > 0 || state.allocation(id).ask.get(resource) > 0,
        };
        if is_news {
            state.apply(Effect::Sample(id, resource, used));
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

    /// After a change of policy, or of a node's pool.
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
