//! Answers that own their data, so that they outlive any change to the cluster.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Cluster;
use crate::model::{
    AllocationId, Ask, At, CPU, Catalog, JobSpec, MEMORY, Name, NameMap, NodeId, NodeSpec,
    Quantity, Resource, Result, Shared, Totals,
};
use crate::round::Outcome;
use crate::state::{Allocation, Details, Reason, Revision, State, Status, When};

pub struct Plan {
    pub placed: Listing,
    pub stopped: Listing,
    pub waiting: u64,
    pub due: Option<f64>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Listing {
    pub catalog: Catalog,
    pub rows: Vec<Placement>,
}

/// An allocation, with names in place of ids.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    pub id: AllocationId,
    pub node: Name,
    pub user: Name,
    /// `None` for a row.
    pub revision: Option<Arc<Revision>>,
    pub index: u32,
    pub ask: Shared<Ask>,
    pub status: Status,
    pub reason: Reason,
    pub healthy: bool,
    pub started_at: f64,
    pub details: Option<Box<Details>>,
}

/// One resource over some nodes, in the caller's units.
#[derive(Serialize)]
pub struct Utilisation {
    pub usable: Quantity,
    pub requested: Quantity,
    pub charged: Quantity,
    pub used: Quantity,
    /// What could be used if everything rose to its limit.
    pub limit: Quantity,
}

impl Catalog {
    pub fn quantity(&self, resource: Resource, amount: i64) -> Quantity {
        if self.is_device(resource) {
            Quantity::from_thousandths(amount)
        } else {
            Quantity::Whole(amount)
        }
    }

    pub fn quantities(&self, amounts: impl Iterator<Item = (Resource, i64)>) -> NameMap<Quantity> {
        amounts
            .map(|(resource, amount)| {
                (self.name(resource).clone(), self.quantity(resource, amount))
            })
            .collect()
    }
}

fn placement(state: &State, allocation: &Allocation) -> Placement {
    let copy = allocation.copy().map(|copy| (state.job(copy.job), copy));
    Placement {
        id: allocation.id,
        node: state.node(allocation.node).spec.id.clone(),
        user: state.account(allocation.account).user.clone(),
        revision: copy.map(|(job, copy)| job.revision(copy.lane, copy.revision).clone()),
        index: copy
            .filter(|(job, _)| !job.spec.kind.is_per_node())
            .map_or(0, |(_, copy)| copy.seat),
        ask: allocation.ask.clone(),
        status: allocation.status,
        reason: allocation.reason,
        healthy: allocation.healthy,
        started_at: allocation.started_at,
        details: allocation.details.clone(),
    }
}

impl Cluster {
    pub(crate) fn listing(&self, ids: impl IntoIterator<Item = AllocationId>) -> Listing {
        let rows = ids.into_iter().map(|id| placement(&self.state, self.state.allocation(id)));
        Listing { catalog: self.state.facts().catalog.clone(), rows: rows.collect() }
    }

    pub(super) fn plan(&self, outcome: Outcome) -> Plan {
        let Outcome { placed, stopped, waiting, due } = outcome;
        Plan { placed: self.listing(placed), stopped: self.listing(stopped), waiting, due }
    }

    /// In order of id. With no statuses given, all that hold room.
    pub fn allocations(
        &self,
        node: Option<&str>,
        job: Option<&str>,
        statuses: Option<&[Status]>,
    ) -> Result<Listing> {
        let state = &self.state;
        let node = node.map(|name| self.node_id(name).at("node")).transpose()?;
        let job = job.map(|name| self.job_id(name).at("job")).transpose()?;
        let only_live =
            statuses.is_none_or(|statuses| statuses.iter().all(|status| status.holds_room()));
        let candidates: Box<dyn Iterator<Item = &Allocation>> = match (job, node) {
            (Some(job), _) => {
                Box::new(state.job_tally(job).records.iter().map(|id| state.allocation(id)))
            }
            (None, Some(node)) if only_live => Box::new(state.allocations_on(node)),
            _ => Box::new(state.facts().allocations.iter()),
        };
        let matching = candidates.filter(|allocation| {
            node.is_none_or(|node| allocation.node == node)
                && statuses.map_or(allocation.status.holds_room(), |statuses| {
                    statuses.contains(&allocation.status)
                })
        });
        Ok(self.listing(matching.map(|allocation| allocation.id).collect::<Vec<_>>()))
    }

    /// In order of addition.
    pub fn nodes(&self) -> Vec<NodeSpec> {
        self.state.node_ids().map(|id| self.described(id)).collect()
    }

    pub fn node(&self, name: &str) -> Result<NodeSpec> {
        Ok(self.described(self.node_id(name)?))
    }

    fn described(&self, id: NodeId) -> NodeSpec {
        let node = self.state.node(id);
        NodeSpec { status: node.status, mode: node.mode, ..(*node.spec).clone() }
    }

    pub fn job(&self, name: &str) -> Result<&JobSpec> {
        Ok(&self.state.job(self.job_id(name)?).spec)
    }

    /// Those that are stopped, or those that are not, in order of submission.
    pub fn jobs(&self, stopped: bool) -> Vec<&JobSpec> {
        let jobs = self.state.job_ids().map(|id| self.state.job(id));
        let mut jobs: Vec<_> = jobs.filter(|job| job.stopped == stopped).collect();
        jobs.sort_unstable_by_key(|job| job.turn);
        jobs.into_iter().map(|job| &job.spec).collect()
    }

    /// Usable less charged, for each resource that the node has or is charged for.
    pub fn free(&self, name: &str) -> Result<NameMap<Quantity>> {
        let id = self.node_id(name)?;
        let (load, spec, catalog) =
            (self.state.load(id), &self.state.node(id).spec, &self.state.facts().catalog);
        let is_shown = |&resource: &Resource| {
            spec.resources.get(catalog.name(resource)).is_some()
                || load.has_devices(resource)
                || load.line(resource).all.requested != 0
                || [CPU, MEMORY].contains(&resource)
        };
        Ok(catalog
            .quantities(catalog.resources().filter(is_shown).map(|r| (r, load.free(r, When::Now)))))
    }

    /// Over one node or, without one, over all that are not down: in a pool, or anywhere.
    pub fn utilisation(
        &self,
        node: Option<&str>,
        pool: Option<&str>,
    ) -> Result<Vec<(Name, Utilisation)>> {
        let state = &self.state;
        let nodes: Vec<_> = match node {
            Some(name) => vec![self.node_id(name).at("node")?],
            None => state.node_ids().filter(|&id| state.node(id).is_present()).collect(),
        };
        let [mut usable, mut requested, mut charged, mut used, mut burst] =
            <[Totals; 5]>::default();
        for id in nodes
            .into_iter()
            .filter(|&id| pool.is_none_or(|pool| *state.node(id).spec.pool == *pool))
        {
            for (resource, line) in state.load(id).resources().zip(&state.load(id).lines) {
                usable.add(resource, line.usable);
                requested.add(resource, line.all.requested);
                charged.add(resource, line.all.charged);
                used.add(resource, line.used);
            }
            burst.add(MEMORY, state.load(id).burst);
        }
        let catalog = &state.facts().catalog;
        let lines =
            catalog.resources().filter(|&r| usable.get(r) != 0 || requested.get(r) != 0).map(|r| {
                let amounts = [
                    usable.get(r),
                    requested.get(r),
                    charged.get(r),
                    used.get(r),
                    requested.get(r) + burst.get(r),
                ];
                let [usable, requested, charged, used, limit] =
                    amounts.map(|amount| catalog.quantity(r, amount));
                (catalog.name(r).clone(), Utilisation { usable, requested, charged, used, limit })
            });
        Ok(lines.collect())
    }

    /// The nodes whose measured use is past their capacity.
    pub fn overloaded(&self) -> Vec<Name> {
        let nodes = self.state.node_ids().filter(|&id| self.state.load(id).is_overloaded());
        nodes.map(|id| self.state.node(id).spec.id.clone()).collect()
    }
}
