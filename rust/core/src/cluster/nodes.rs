//! Nodes come, change and go.

use std::sync::Arc;

use super::batch::each_named;
use super::{Cluster, Listing, Time};
use crate::intake::mark_misplaced;
use crate::model::{
    AllocationId, At, DeviceSpec, Error, MAX_DEVICES_PER_NODE, MAX_NODES, Name, NodeId, NodeMode,
    NodeSpec, NodeStatus, Pulse, Resource, Result, SWAP, require,
};
use crate::state::{Effect, Key, Node, Status};

impl Cluster {
    /// Adding a node again, just as it is, does nothing.
    pub fn add_nodes(&mut self, specs: Vec<NodeSpec>, pulse: &mut Pulse) -> Result<()> {
        self.each_spec(specs, pulse, |cluster, spec, (status, mode)| {
            if let Ok(known) = cluster.node_id(&spec.id) {
                let is_same = *cluster.state.node(known).spec == spec;
                require!(
                    is_same,
                    "id",
                    "{:?} is already there with another description; use update_nodes to change it",
                    spec.id
                );
                return Ok(());
            }
            let state = &mut cluster.state;
            let id = NodeId::at(state.facts().nodes.len());
            require!(id.index() < MAX_NODES, "", "a cluster may have at most {MAX_NODES} nodes");
            let (pool, status_since) = (state.pool_for(&spec.pool), state.time());
            let node = Node {
                spec: Arc::new(spec),
                pool,
                status,
                status_since,
                mode,
                deadline: None,
                removed: false,
            };
            state.apply(Effect::Node(id, Some(Box::new(node))));
            Ok(())
        })
    }

    /// Replaces descriptions. Status, mode and running work stay, except system jobs that no
    /// longer suit their node.
    pub fn update_nodes(&mut self, specs: Vec<NodeSpec>, pulse: &mut Pulse) -> Result<()> {
        self.atomically(|cluster| {
            let (mut system_jobs, mut changed_pool) = (Vec::new(), false);
            cluster.each_spec(specs, pulse, |cluster, spec, _| {
                let id = cluster.node_id(&spec.id).at("id")?;
                let state = &mut cluster.state;
                let old = &state.node(id).spec;
                for index in state
                    .allocations_on(id)
                    .flat_map(|a| &a.details().devices)
                    .map(|&d| usize::from(d))
                {
                    let kind = |spec: &NodeSpec| {
                        spec.each_device().nth(index).map(|(entry, _)| entry.kind.clone())
                    };
                    require!(
                        kind(old) == kind(&spec),
                        "devices",
                        "device {index} is in use; mark it unhealthy rather than remove it"
                    );
                }
                if **old != spec {
                    let jobs = state.allocations_on(id).filter_map(|a| Some(a.copy()?.job));
                    system_jobs.extend(jobs.filter(|&job| state.job(job).spec.kind.is_per_node()));
                    let pool = state.pool_for(&spec.pool);
                    changed_pool |= pool != state.node(id).pool;
                    cluster.edit_node(id, |node| (node.spec, node.pool) = (Arc::new(spec), pool));
                }
                Ok(())
            })?;
            if changed_pool {
                cluster.revise_estimates();
            }
            system_jobs.sort_unstable();
            system_jobs.dedup();
            for job in system_jobs {
                mark_misplaced(&mut cluster.state, &mut cluster.indexes.placer.filters, job);
            }
            Ok(())
        })
    }

    /// Returns the allocations that were lost with them.
    pub fn remove_nodes(&mut self, names: &[Name], now: Time) -> Result<Listing> {
        self.each_node(names, now, |cluster, id, lost| {
            cluster.lose_work(id, lost);
            cluster.remove_node(id);
        })
    }

    /// Returns the allocations that were lost.
    pub fn set_node_status(
        &mut self,
        names: &[Name],
        status: NodeStatus,
        now: Time,
    ) -> Result<Listing> {
        self.each_node(names, now, |cluster, id, lost| {
            if status == NodeStatus::Down {
                cluster.lose_work(id, lost);
            }
            let now = cluster.state.time();
            if cluster.state.node(id).status != status {
                cluster.edit_node(id, |node| (node.status, node.status_since) = (status, now));
            }
        })
    }

    /// A drain stops what is left after `deadline` seconds. Repeating it never puts that off.
    pub fn set_node_mode(
        &mut self,
        names: &[Name],
        mode: NodeMode,
        deadline: Option<f64>,
        now: Time,
    ) -> Result<()> {
        let set = |cluster: &mut Self, id, _: &mut Vec<_>| {
            let (node, now) = (cluster.state.node(id), cluster.state.now());
            let deadlines = deadline.map(|seconds| now + seconds).into_iter().chain(node.deadline);
            let deadline = deadlines.reduce(f64::min).filter(|_| mode == NodeMode::Draining);
            if (node.mode, node.deadline) != (mode, deadline) {
                cluster.edit_node(id, |node| (node.mode, node.deadline) = (mode, deadline));
            }
        };
        self.each_node(names, now, set).map(drop)
    }

    /// Leaves only what old records need. Nothing may hold room on the node.
    pub(crate) fn remove_node(&mut self, id: NodeId) {
        let key = Key::Node(self.state.node(id).spec.id.clone());
        if self.state.facts().pins.contains(&key) {
            self.state.apply(Effect::Pin(Box::new(key), false));
        }
        self.edit_node(id, |node| {
            node.spec = Arc::new(NodeSpec { id: node.spec.id.clone(), ..NodeSpec::default() });
            node.removed = true;
        });
    }

    fn each_node(
        &mut self,
        names: &[Name],
        now: Time,
        mut change: impl FnMut(&mut Self, NodeId, &mut Vec<AllocationId>),
    ) -> Result<Listing> {
        self.at_time(now, |cluster| {
            let mut ids =
                names.iter().map(|name| cluster.node_id(name)).collect::<Result<Vec<_>>>()?;
            ids.sort_unstable();
            ids.dedup();
            let mut lost = Vec::new();
            ids.into_iter().for_each(|id| change(cluster, id, &mut lost));
            lost.sort_unstable();
            Ok(cluster.listing(lost))
        })
    }

    fn each_spec(
        &mut self,
        specs: Vec<NodeSpec>,
        pulse: &mut Pulse,
        mut put: impl FnMut(&mut Self, NodeSpec, (NodeStatus, NodeMode)) -> Result<()>,
    ) -> Result<()> {
        self.atomically(|cluster| {
            each_named(
                specs,
                "node",
                |spec| &spec.id,
                pulse,
                |mut spec| {
                    let condition =
                        (std::mem::take(&mut spec.status), std::mem::take(&mut spec.mode));
                    cluster.catalogue(&mut spec)?;
                    put(cluster, spec, condition)
                },
            )
        })?;
        self.indexes.placer.warm_up(&self.state);
        Ok(())
    }

    /// Normalises a spec and makes its resources known. A count of devices becomes an entry.
    fn catalogue(&mut self, spec: &mut NodeSpec) -> Result<()> {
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

    /// Nothing is started by a loss, as the caller would not hear of it. So pending work goes first,
    /// and a gang that waits elsewhere for an exit here is placed afresh.
    fn lose_work(&mut self, node: NodeId, lost: &mut Vec<AllocationId>) {
        let state = &mut self.state;
        let mut residents = state.load(node).allocations.clone();
        residents.sort_by_key(|&id| state.allocation(id).status != Status::Pending);
        for &id in &residents {
            let heirs = state.heirs_of(id).filter_map(|heir| state.allocation(heir).copy());
            heirs.collect::<Vec<_>>().iter().for_each(|copy| state.break_gang(copy.job));
            state.end(id, Status::Lost, &mut Vec::new());
        }
        lost.extend(residents);
    }

    fn edit_node(&mut self, id: NodeId, edit: impl FnOnce(&mut Node)) {
        let mut node = Box::new(self.state.node(id).clone());
        edit(&mut node);
        self.state.apply(Effect::Node(id, Some(node)));
    }
}
