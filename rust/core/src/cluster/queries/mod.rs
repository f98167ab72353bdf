//! The calls that leave a cluster as it was. Those that take `&mut self` update indexes, or try
//! changes and undo them.

mod events;
mod metrics;
mod rebalance;
mod shares;
mod what_if;

pub use rebalance::RebalanceSpec;

use super::{Cluster, Listing};
use crate::explain::{
    self, Deployment, Explanation, Headroom, QueueEntry, StartEstimator, Utilisation,
};
use crate::gc::{self, FinishedRecord};
use crate::model::{
    At, CPU, Config, JobSpec, MEMORY, Name, NameMap, NodeId, NodeSpec, Progress, Quantity,
    RecordKey, Resource, Result, Time,
};
use crate::state::{Allocation, ClockSource, Status, When};
use crate::storage;

impl Cluster {
    /// `None` until some call has given the cluster a time.
    pub fn now(&self) -> Option<Time> {
        self.state.now_if_set()
    }

    /// Whether calls may leave out the time.
    pub fn accepts_wall_clock(&self) -> bool {
        self.state.stored().clock.source != ClockSource::Caller
    }

    pub fn config(&self) -> Config {
        let stored = self.state.stored();
        Config {
            users: stored.users.values().cloned().collect(),
            disruption_budgets: stored.budgets.values().cloned().collect(),
            ..stored.config.clone()
        }
    }

    /// In order of id. With no statuses given, all that have not ended.
    pub fn allocations(
        &self,
        node: Option<&str>,
        job: Option<&str>,
        statuses: Option<&[Status]>,
    ) -> Result<Listing> {
        let state = &self.state;
        let node = node
            .map(|name| state.node_id(name).at("node"))
            .transpose()?;
        let job = job.map(|name| state.job_id(name).at("job")).transpose()?;
        let statuses = statuses.unwrap_or(&[Status::Pending, Status::Running, Status::Stopping]);
        let only_live = !statuses.iter().any(|status| status.is_terminal());
        let candidates: Box<dyn Iterator<Item = &Allocation>> = match (job, node) {
            (Some(job), _) => Box::new(
                state
                    .job_status(job)
                    .allocations
                    .iter()
                    .map(|id| state.allocation(id)),
            ),
            (None, Some(node)) if only_live => Box::new(state.allocations_on(node)),
            _ => Box::new(state.stored().allocations.iter()),
        };
        let ids: Vec<_> = candidates
            .filter(|allocation| {
                statuses.contains(&allocation.status)
                    && node.is_none_or(|node| allocation.node == node)
            })
            .map(|allocation| allocation.id)
            .collect();
        Ok(Listing::of(state, ids))
    }

    /// In order of addition.
    pub fn nodes(&self) -> Vec<NodeSpec> {
        self.state.node_ids().map(|id| self.node_spec(id)).collect()
    }

    pub fn node(&self, name: &str) -> Result<NodeSpec> {
        Ok(self.node_spec(self.state.node_id(name)?))
    }

    fn node_spec(&self, id: NodeId) -> NodeSpec {
        let node = self.state.node(id);
        NodeSpec {
            status: node.status,
            mode: node.mode,
            ..(*node.spec).clone()
        }
    }

    pub fn job(&self, name: &str) -> Result<&JobSpec> {
        Ok(&self.state.job(self.state.job_id(name)?).spec)
    }

    /// Those that are stopped, or those that are not, in order of submission.
    pub fn jobs(&self, stopped: bool) -> Vec<&JobSpec> {
        let mut jobs: Vec<_> = self
            .state
            .job_ids()
            .map(|id| self.state.job(id))
            .filter(|job| job.stopped == stopped)
            .collect();
        jobs.sort_unstable_by_key(|job| job.submit_seq);
        jobs.into_iter().map(|job| &job.spec).collect()
    }

    /// Usable less charged, for each resource that the node has or is charged for.
    pub fn free(&self, name: &str) -> Result<NameMap<Quantity>> {
        let id = self.state.node_id(name)?;
        let usage = self.state.usage(id);
        let catalog = &self.state.stored().catalog;
        let is_shown = |&resource: &Resource| {
            self.state
                .node(id)
                .spec
                .resources
                .get(catalog.name(resource))
                .is_some()
                || usage.has_devices(resource)
                || usage.resource(resource).requested.at(When::Now) != 0
                || [CPU, MEMORY].contains(&resource)
        };
        let shown = catalog.resources().filter(is_shown);
        Ok(catalog.quantities(shown.map(|resource| (resource, usage.free(resource, When::Now)))))
    }

    /// Over one node or, without one, over all that are not down: in a pool, or anywhere.
    pub fn utilisation(
        &self,
        node: Option<&str>,
        pool: Option<&str>,
    ) -> Result<Vec<(Name, Utilisation)>> {
        let state = &self.state;
        let mut nodes = match node {
            Some(name) => vec![state.node_id(name).at("node")?],
            None => state.present_nodes().collect(),
        };
        if let Some(name) = pool {
            let pool = state.aggregates().pool_ids.get(name);
            nodes.retain(|&id| Some(&state.node(id).pool) == pool);
        }
        Ok(explain::utilisation(state, nodes))
    }

    /// The nodes whose measured use is past their capacity.
    pub fn overloaded(&self) -> Vec<Name> {
        let nodes = self
            .state
            .node_ids()
            .filter(|&id| self.state.usage(id).is_overloaded());
        nodes
            .map(|id| self.state.node(id).spec.id.clone())
            .collect()
    }

    /// How each group of a job stands: with all nodes, or with one.
    pub fn explain(
        &mut self,
        job: &str,
        node: Option<&str>,
        progress: &mut Progress,
    ) -> Result<Explanation> {
        self.ask(
            |Self {
                 state,
                 indexes,
                 start_estimator,
                 ..
             }| {
                let job = state.job_id(job).at("job")?;
                let node = node
                    .map(|name| state.node_id(name).at("node"))
                    .transpose()?;
                explain::explain(state, indexes, job, node, start_estimator, progress)
            },
        )
    }

    pub fn deployment(&self, job: &str) -> Result<Deployment> {
        Ok(explain::deployment(
            &self.state,
            self.state.job_id(job).at("job")?,
        ))
    }

    /// For the one group of `spec`, as a new job that evicts nothing and has the queue to itself.
    pub fn headroom(&mut self, spec: JobSpec, progress: &mut Progress) -> Result<Headroom> {
        self.ask(
            |Self {
                 state,
                 indexes,
                 submitter,
                 ..
             }| explain::headroom(state, indexes, submitter, spec, progress),
        )
    }

    /// Everything that waits: pool by pool, and last what has no position.
    pub fn queue(&mut self, progress: &mut Progress) -> Result<Vec<QueueEntry>> {
        self.ask(
            |Self {
                 state,
                 indexes,
                 start_estimator,
                 ..
             }| explain::queue(state, indexes, start_estimator, progress),
        )
    }

    /// For a question that undoes what it tries. What was known of the state still holds afterwards.
    fn ask<T>(&mut self, question: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let before = self.state.effect_count();
        if self.estimated_at != before || !self.indexes.placer.tuning().indexes {
            self.start_estimator = StartEstimator::default();
        }
        let answer = self.atomically(question);
        self.estimated_at = self.state.effect_count();
        self.keep_idle_round(before);
        answer
    }

    /// What garbage collection looks at.
    pub fn finished_records(&self) -> Vec<FinishedRecord> {
        gc::finished_records(&self.state)
    }

    /// The time from which `Retention` would let each be deleted.
    pub fn expiry(&self, records: &[FinishedRecord]) -> Vec<f64> {
        gc::expiry(&self.state.stored().config.retention, records)
    }

    /// `None` if the record is finished, and an error if there is no such record.
    pub fn why_unfinished(&self, key: &RecordKey) -> Result<Option<&'static str>> {
        gc::why_unfinished(&self.state, key)
    }

    pub fn pins(&self) -> Vec<RecordKey> {
        self.state.stored().pins.iter().cloned().collect()
    }

    /// Names the first aggregate that differs from one built from scratch, or the first kind of record
    /// for which a snapshot would be refused. For tests.
    pub fn audit(&self) -> Result<(), &'static str> {
        self.state.audit()?;
        storage::first_invalid_record(&self.state).map_or(Ok(()), Err)
    }
}
