//! Nodes come, change and go.

use std::sync::Arc;

use super::batch::each_named;
use super::{Cluster, Listing, Time};
use crate::intake::mark_misplaced;
use crate::model::{
    AllocationId, At, MAX_NODES, Name, NodeId, NodeMode, NodeSpec, NodeStatus, Pulse, Result,
    require,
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
            let take = |mut spec: NodeSpec| {
                let condition = (std::mem::take(&mut spec.status), std::mem::take(&mut spec.mode));
                cluster.catalogue(&mut spec)?;
                put(cluster, spec, condition)
            };
            each_named(specs, "node", |spec| &spec.id, pulse, take)
        })?;
        self.indexes.placer.warm_up(&self.state);
        Ok(())
    }

    /// Nothing is started by a loss, as the caller would not hear of it. So pending work goes
    /// first, and a gang that waits elsewhere for an exit here is placed afresh.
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
