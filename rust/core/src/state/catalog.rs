//! Gives resources their ids. A full catalog reuses the id of a resource that nothing needs any more.

use std::sync::Arc;

use super::{Effect, State, Stored, WeightedDemand};
use crate::model::{
    Ask, Error, GPU, MAX_RESOURCES, Resource, ResourceKind, ResourceSet, Result, check_name,
};

impl State {
    /// `is_device` counts only if the name is new.
    pub fn register_resource(&mut self, name: &str, is_device: bool) -> Result<Resource> {
        let resource = match self.stored.catalog.find(name) {
            Some(known) => known,
            None => self.add_resource(name, is_device)?,
        };
        self.resources_of_call.insert(resource);
        Ok(resource)
    }

    /// Until then, the resources that a call has named keep their ids, even if no record has them.
    pub fn forget_resources_of_call(&mut self) {
        self.resources_of_call = ResourceSet::default();
    }

    fn add_resource(&mut self, name: &str, is_device: bool) -> Result<Resource> {
        check_name(name, "")?;
        let kind = ResourceKind {
            name: name.into(),
            is_device,
        };
        let mut catalog = Box::new(self.stored.catalog.clone());
        let kinds = Arc::make_mut(&mut catalog.0);
        let mut resource = Resource::at(kinds.len());
        if kinds.len() < MAX_RESOURCES {
            kinds.push(kind);
        } else {
            resource = self.release_unused_resource()?;
            kinds[resource.index()] = kind;
        }
        self.apply(Effect::Catalog(catalog));
        Ok(resource)
    }

    fn release_unused_resource(&mut self) -> Result<Resource> {
        let in_use = resources_in_use(&self.stored);
        let is_unused = |&resource: &Resource| {
            resource > GPU
                && !in_use.contains(resource)
                && !self.resources_of_call.contains(resource)
        };
        let unused = self.stored.catalog.resources().find(is_unused);
        let unused = unused.ok_or_else(|| {
            Error::invalid(format_args!(
                "a cluster may have at most {MAX_RESOURCES} kinds of resource"
            ))
        })?;
        let mut profile = Box::new(self.stored.profile.clone());
        let does_without = |it: &WeightedDemand| it.demand.ask.get(unused) == 0;
        let kept = profile.demands.iter().filter(|it| does_without(it));
        profile.demands = kept.cloned().collect();
        profile.observations.retain(does_without);
        self.apply(Effect::Profile(profile));
        Ok(unused)
    }
}

pub fn resources_in_use(stored: &Stored) -> ResourceSet {
    let jobs = stored.jobs.iter().flatten();
    let versions = jobs.flat_map(|record| [Some(&record.job), record.job.stable.as_ref()]);
    let groups = versions.flatten().flat_map(|job| &job.groups);
    let revisions = groups.flat_map(|group| &group.revisions);
    let asks = revisions
        .map(|revision| &*revision.ask)
        .chain(stored.allocations.iter().map(|allocation| &*allocation.ask));
    let on_nodes = stored.nodes.iter().flat_map(|node| {
        let amounts = node.spec.resources.iter().chain(node.spec.reserved.iter());
        let devices = node.spec.devices.iter().map(|device| &device.kind);
        amounts.map(|(name, _)| name).chain(devices)
    });
    let named = on_nodes.chain(stored.config.policies().map(|setting| setting.resource));
    let measured = stored.usage.values().flatten().map(|track| track.resource);
    asks.flat_map(Ask::resources)
        .chain(named.filter_map(|name| stored.catalog.find(name)))
        .chain(measured)
        .collect()
}
