//! Makes a node's resources and kinds of device known to the cluster.

use std::sync::Arc;

use super::Submitter;
use crate::model::{
    At, DeviceSpec, MAX_DEVICES_PER_NODE, NodeSpec, Resource, Result, SWAP, require,
};
use crate::rules::EligibilityCache;
use crate::state::{Effect, State};

impl Submitter {
    /// Normalises a node's spec, and adds its resources to the catalog.
    pub fn prepare_node(
        &mut self,
        state: &mut State,
        eligibility: &mut EligibilityCache,
        spec: &mut NodeSpec,
    ) -> Result<()> {
        spec.normalise()?;
        for (row, device) in spec.devices.iter().enumerate() {
            let path = ("devices", row, "kind");
            let kind = state.register_resource(&device.kind, true).at(path)?;
            self.make_device(state, eligibility, kind).at(path)?;
        }
        register_resources(state, spec)?;
        require!(
            spec.device_count() <= MAX_DEVICES_PER_NODE.into(),
            "devices",
            "a node may have at most {MAX_DEVICES_PER_NODE}"
        );
        Ok(())
    }

    /// A name that only jobs have used so far may turn out to be a device's.
    fn make_device(
        &mut self,
        state: &mut State,
        eligibility: &mut EligibilityCache,
        kind: Resource,
    ) -> Result<()> {
        let stored = state.stored();
        if stored.catalog.is_device(kind) {
            return Ok(());
        }
        let name = stored.catalog.name(kind);
        let is_plain = kind <= SWAP
            || stored
                .nodes
                .iter()
                .any(|node| node.spec.resources.get(name).is_some())
            || stored
                .allocations
                .iter()
                .any(|allocation| allocation.ask.get(kind) > 0)
            || stored.config.has_policy_for(name);
        require!(
            !is_plain,
            "",
            "{name:?} is already a plain resource in this cluster"
        );
        let mut catalog = Box::new(stored.catalog.clone());
        Arc::make_mut(&mut catalog.0)[kind.index()].is_device = true;
        state.apply(Effect::Catalog(catalog));

        // Devices are counted in other units, so the jobs that ask for it are read again.
        let asks_for_it = |&id: &_| {
            let job = state.job(id);
            let versions = [Some(job), job.stable.as_ref()].into_iter().flatten();
            let mut groups = versions.flat_map(|job| &job.compiled);
            !job.stopped && groups.any(|group| group.demand.ask.get(kind) > 0)
        };
        let mut jobs: Vec<_> = state.job_ids().filter(asks_for_it).collect();
        jobs.sort_unstable_by_key(|&id| state.job(id).submit_seq);
        for id in jobs {
            let spec = state.job(id).spec.clone();
            self.store_job(state, eligibility, spec, Some(id))?;
        }
        Ok(())
    }
}

/// A count of devices under `resources` becomes an entry of `devices`.
fn register_resources(state: &mut State, spec: &mut NodeSpec) -> Result<()> {
    let mut counted_devices = Vec::new();
    for (name, amount) in spec.resources.iter() {
        let resource = state
            .register_resource(name, false)
            .at(("resources", name))?;
        if state.stored().catalog.is_device(resource) {
            let is_listed = spec.devices.iter().any(|device| device.kind == *name);
            require!(
                !is_listed,
                ("resources", name),
                "is also listed under devices"
            );
            require!(
                spec.reserved.get(name).is_none(),
                ("reserved", name),
                "devices cannot be reserved"
            );
            counted_devices.push(DeviceSpec {
                kind: name.clone(),
                count: amount.as_whole() as u32,
                ..DeviceSpec::default()
            });
        }
    }
    if !counted_devices.is_empty() {
        spec.resources = spec
            .resources
            .iter()
            .filter(|(name, _)| counted_devices.iter().all(|device| device.kind != **name))
            .map(|(name, amount)| (name.clone(), amount.clone()))
            .collect();
        counted_devices.retain(|device| device.count > 0);
        spec.devices = spec
            .devices
            .iter()
            .cloned()
            .chain(counted_devices)
            .collect();
    }
    for (name, _) in spec.reserved.iter() {
        state
            .register_resource(name, false)
            .at(("reserved", name))?;
    }
    Ok(())
}
