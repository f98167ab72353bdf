//! Measured use comes in, and goes stale.

use super::amounts::{Amounts, common_length};
use super::live_allocation;
use crate::cluster::{Cluster, Now};
use crate::model::{
    AllocationId, At, Catalog, Error, MAX_AMOUNT, Name, Progress, Quantity, Resource, Result,
    Rounding, Time, require,
};
use crate::state::{Effect, State};
use crate::usage::{Reading, Track};

impl Cluster {
    pub fn report_usage(
        &mut self,
        ids: &[i64],
        used: &[(Name, Amounts)],
        now: Now,
        progress: &mut Progress,
    ) -> Result<()> {
        self.at_time(now, |Self { state, .. }| {
            common_length(used, Some(ids.len())).at("used")?;
            let catalog = &state.stored().catalog;
            let resources = used
                .iter()
                .map(|(name, _)| measurable(catalog, name).at(("used", name)));
            let resources = resources.collect::<Result<Vec<_>>>()?;
            for (row, &id) in ids.iter().enumerate() {
                progress.check_interrupt(row as u64)?;
                let live = live_allocation(state, id).at(("ids", row))?;
                for ((name, amounts), &resource) in used.iter().zip(&resources) {
                    let amount = amounts
                        .get(name, row, |quantity| rounded_up(quantity, name))
                        .at("used")?;
                    if let Some(id) = live {
                        add_sample(state, id, resource, amount);
                    }
                }
            }
            Ok(())
        })
    }

    /// Work that has gone unreported for too long is charged its request again.
    pub(in crate::cluster) fn expire_readings(&mut self) {
        let now = self.state.now();
        let stale_after = self.state.stored().config.stale_after;
        let is_stale = |taken_at: Time| taken_at + stale_after < now;
        if self
            .state
            .aggregates()
            .oldest_reading()
            .is_some_and(is_stale)
        {
            revise_readings(&mut self.state, |_, _, Track { reading, .. }| Reading {
                stale: reading.stale || is_stale(reading.at),
                ..*reading
            });
        }
    }

    /// After a change of admission policy, or of a node's pool.
    pub(super) fn revise_estimates(&mut self) {
        revise_readings(&mut self.state, |state, id, track| {
            let allocation = state.allocation(id);
            let policy = state.usage(allocation.node).policy(track.resource);
            Reading {
                estimate: track.estimate(policy, allocation.ask.get(track.resource)),
                ..track.reading
            }
        });
    }
}

fn measurable(catalog: &Catalog, name: &str) -> Result<Resource> {
    let resource = catalog
        .find(name)
        .ok_or_else(|| Error::invalid("is not a resource of this cluster"))?;
    require!(
        !catalog.is_device(resource),
        "",
        "devices are always charged in full"
    );
    Ok(resource)
}

/// A measurement need not be a whole number.
fn rounded_up(quantity: &Quantity, resource: &str) -> Result<i32> {
    let thousandths = quantity.thousandths(resource, Rounding::Up, MAX_AMOUNT)?;
    Ok(thousandths.unsigned_abs().div_ceil(1000) as i32)
}

fn add_sample(state: &mut State, id: AllocationId, resource: Resource, used: i32) {
    let is_new = match state
        .stored()
        .tracks(id)
        .iter()
        .find(|track| track.resource == resource)
    {
        // A retry must not count twice.
        Some(Track { reading, .. }) => reading.at != state.now() || reading.latest != used,
        None => used > 0 || state.allocation(id).ask.get(resource) > 0,
    };
    if is_new {
        state.apply(Effect::Sample(id, resource, used));
    }
}

fn revise_readings(state: &mut State, revise: impl Fn(&State, AllocationId, &Track) -> Reading) {
    let mut changes = Vec::new();
    for (&id, tracks) in &state.stored().usage {
        for track in tracks {
            let reading = revise(state, id, track);
            if reading != track.reading {
                changes.push((id, track.resource, reading));
            }
        }
    }
    changes.sort_unstable_by_key(|&(id, resource, _)| (id, resource));
    for (id, resource, reading) in changes {
        state.apply(Effect::Reading(id, resource, Box::new(reading)));
    }
}
