//! Makes a node's resources and kinds of device known to the cluster.

use super::Cluster;
use crate::model::{
    At, DeviceSpec, Error, MAX_DEVICES_PER_NODE, NodeSpec, Resource, Result, SWAP, require,
};
use crate::state::Effect;

impl Cluster {
    /// Normalises a spec and makes its resources known. A count of devices becomes an entry.
    pub(super) fn catalogue(&mut self, spec: &mut NodeSpec) -> Result<()> {
        spec.normalise()?;
        for (row, device) in spec.devices.iter().enumerate() {
            let kind = self.state.resource_for(&device.kind, true);
            kind.and_then(|kind| self.make_device(kind)).at("kind").at_row("devices", row)?;
        }
        let mut counted = Vec::new();
        for (name, amount) in spec.resources.iter() {
            let resource = self.state.resource_for(name, false).at(name).at("resources")?;
            if self.state.facts().catalog.is_device(resource) {
                let is_listed = spec.devices.iter().any(|device| device.kind == *name);
                require!(
                    !is_listed,
                    format_args!("resources.{name}"),
                    "is also listed under devices"
                );
                require!(
                    spec.reserved.get(name).is_none(),
                    format_args!("reserved.{name}"),
                    "devices cannot be reserved"
                );
                counted.push(DeviceSpec {
                    kind: name.clone(),
                    count: amount.as_whole() as u32,
                    ..DeviceSpec::default()
                });
            }
        }
        if !counted.is_empty() {
            let plain =
                spec.resources.iter().filter(|(name, _)| counted.iter().all(|d| d.kind != **name));
            spec.resources = plain.map(|(name, amount)| (name.clone(), amount.clone())).collect();
            spec.devices = spec
                .devices
                .iter()
                .cloned()
                .chain(counted.into_iter().filter(|d| d.count > 0))
                .collect();
        }
        for (name, _) in spec.reserved.iter() {
            self.state.resource_for(name, false).at(name).at("reserved")?;
        }
        let devices: u64 = spec.devices.iter().map(|device| u64::from(device.count)).sum();
        require!(
            devices <= MAX_DEVICES_PER_NODE.into(),
            "devices",
            "a node may have at most {MAX_DEVICES_PER_NODE}"
        );
        Ok(())
    }

    /// A name that only jobs have used so far turns out to be a device's.
    fn make_device(&mut self, kind: Resource) -> Result<()> {
        let facts = self.state.facts();
        if facts.catalog.is_device(kind) {
            return Ok(());
        }
        let name = facts.catalog.name(kind).clone();
        let is_plain = kind <= SWAP
            || facts.nodes.iter().any(|node| node.spec.resources.get(&name).is_some())
            || facts.allocations.iter().any(|allocation| allocation.ask.get(kind) > 0)
            || facts.config.policies().any(|(_, resource, _)| *resource == name);
        if is_plain {
            return Err(Error::invalid(format_args!(
                "{name:?} is already a plain resource in this cluster"
            )));
        }
        let mut catalog = facts.catalog.clone();
        catalog.0[kind.index()].is_device = true;
        self.state.apply(Effect::Catalog(Box::new(catalog)));
        let jobs = self.state.job_ids().map(|id| (id, self.state.job(id)));
        let asking = jobs.filter(|(_, job)| {
            !job.stopped && job.groups().any(|(_, g)| g.demand.ask.get(kind) > 0)
        });
        let mut asking: Vec<_> = asking.map(|(id, job)| (job.turn, id, job.spec.clone())).collect();
        asking.sort_unstable_by_key(|&(turn, ..)| turn);
        asking.into_iter().try_for_each(|(_, id, spec)| self.install(spec, Some(id)))
    }
}
