//! The engine's methods, as the Python `Cluster` calls them.

use std::sync::Arc;

use fairpack_core::cluster::{AdoptionSpec, Cluster, RowRules};
use fairpack_core::model::{Error, ErrorKind, JobSpec, NodeSpec};
use fairpack_core::state::Status;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyString};

use crate::arguments::{columns, ids, names, optional_text, text, time};
use crate::engine::{Engine, tuning};
use crate::errors::{contain, raise};
use crate::results::{Listing, Rows};
use crate::wire::{decode, encode, word};

type Any<'py> = Bound<'py, PyAny>;
type Bytes<'py> = PyResult<Bound<'py, PyBytes>>;

/// The last rules that `place` was given, as they came and as they were read.
#[derive(Default)]
pub struct LastRules(Vec<u8>, Arc<RowRules>);

#[pymethods]
impl Engine {
    #[new]
    fn new() -> PyResult<Self> {
        Ok(Cluster::new(tuning()?).into())
    }

    /// A snapshot, and then the logs of the commits that followed it.
    #[staticmethod]
    fn restore(py: Python<'_>, snapshot: &[u8], logs: Vec<Bound<'_, PyBytes>>) -> PyResult<Self> {
        let (tuning, logs): (_, Vec<_>) =
            (tuning()?, logs.iter().map(|log| log.as_bytes()).collect());
        let restore = || {
            let mut cluster = Cluster::restore(snapshot, tuning)?;
            logs.into_iter().try_for_each(|log| cluster.replay(log)).map(|()| cluster.into())
        };
        let contradicts = |_| {
            raise(Error::new(ErrorKind::Unreadable, "the state is damaged: it contradicts itself"))
        };
        py.detach(|| contain(|| Ok(restore()))).map_err(contradicts)?.map_err(raise)
    }

    fn snapshot<'py>(&self, py: Python<'py>) -> Bytes<'py> {
        Ok(PyBytes::new(py, &self.read(py, |cluster| Ok(cluster.snapshot()))?))
    }

    fn fork(&self, py: Python<'_>) -> PyResult<Self> {
        self.read(py, |cluster| Ok(cluster.fork().into()))
    }

    /// Whether there is housekeeping to do, now that no transaction is open.
    fn has_chores(&self) -> bool {
        self.lock().is_ok_and(|cluster| {
            cluster.open_transactions() == 0
                && (cluster.is_collection_due() || self.store.wants_snapshot())
        })
    }

    /// Fails if any sum or index differs from one made afresh. For tests.
    fn audit(&self) -> PyResult<()> {
        self.with(|cluster| cluster.state().audit().map_err(Error::invalid))
    }

    fn configure(&self, py: Python<'_>, config: &[u8]) -> PyResult<()> {
        let config = decode(config, "")?;
        self.change(py, usize::MAX, |cluster, _| cluster.configure(config))
    }

    fn set_user(&self, py: Python<'_>, user: &[u8]) -> PyResult<()> {
        let user = decode(user, "")?;
        self.change(py, 1, |cluster, _| cluster.set_user(user))
    }

    fn add_nodes(&self, py: Python<'_>, nodes: &[u8]) -> PyResult<()> {
        let nodes: Vec<NodeSpec> = decode(nodes, "nodes")?;
        self.change(py, nodes.len(), |cluster, pulse| cluster.add_nodes(nodes, pulse))
    }

    fn update_nodes(&self, py: Python<'_>, nodes: &[u8]) -> PyResult<()> {
        let nodes: Vec<NodeSpec> = decode(nodes, "nodes")?;
        self.change(py, nodes.len(), |cluster, pulse| cluster.update_nodes(nodes, pulse))
    }

    fn remove_nodes(&self, nodes: &Any, now: &Any) -> PyResult<Listing> {
        let (py, nodes, now) = (now.py(), names(nodes, "nodes")?, time(now)?);
        self.change(py, nodes.len(), |cluster, _| cluster.remove_nodes(&nodes, now)).map(Listing)
    }

    fn set_node_status(&self, nodes: &Any, status: &Any, now: &Any) -> PyResult<Listing> {
        let (py, nodes, status, now) =
            (now.py(), names(nodes, "node")?, word(status, "status")?, time(now)?);
        self.change(py, nodes.len(), |cluster, _| cluster.set_node_status(&nodes, status, now))
            .map(Listing)
    }

    fn set_node_mode(
        &self,
        nodes: &Any,
        mode: &Any,
        deadline: Option<f64>,
        now: &Any,
    ) -> PyResult<()> {
        let (py, nodes, mode, now) =
            (now.py(), names(nodes, "node")?, word(mode, "mode")?, time(now)?);
        self.change(py, nodes.len(), |cluster, _| {
            cluster.set_node_mode(&nodes, mode, deadline, now)
        })
    }

    fn submit(&self, jobs: &[u8], now: &Any) -> PyResult<()> {
        let (py, jobs, now) = (now.py(), decode::<Vec<JobSpec>>(jobs, "jobs")?, time(now)?);
        self.change(py, jobs.len(), |cluster, pulse| cluster.submit(jobs, now, pulse))
    }

    fn stop(&self, jobs: &Any, now: &Any) -> PyResult<()> {
        let (py, jobs, now) = (now.py(), names(jobs, "job")?, time(now)?);
        self.change(py, jobs.len(), |cluster, _| cluster.stop(&jobs, now))
    }

    fn adopt(&self, work: &[u8], now: &Any) -> PyResult<Listing> {
        let (py, work, now) = (now.py(), decode::<Vec<AdoptionSpec>>(work, "work")?, time(now)?);
        self.change(py, work.len(), |cluster, pulse| cluster.adopt(&work, now, pulse)).map(Listing)
    }

    fn schedule(
        &self,
        now: &Any,
        dry_run: bool,
        progress: Option<Py<PyAny>>,
    ) -> PyResult<(Listing, Listing, u64, Option<f64>)> {
        let (py, now) = (now.py(), time(now)?);
        let plan = self.change_showing(py, usize::MAX, progress.as_ref(), |cluster, pulse| {
            cluster.schedule(now, dry_run, pulse)
        })?;
        Ok((Listing(plan.placed), Listing(plan.stopped), plan.waiting, plan.due))
    }

    fn place(&self, resources: &Any, rules: &[u8], now: &Any) -> PyResult<Rows> {
        let (py, resources, now) = (now.py(), columns(resources, "resources")?, time(now)?);
        let rules = {
            let mut last =
                self.last_rules.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
            if last.0 != rules {
                *last = LastRules(rules.to_vec(), decode(rules, "")?);
            }
            Arc::clone(&last.1)
        };
        let rows = resources.iter().filter_map(|(_, amounts)| amounts.rows()).max().unwrap_or(1);
        self.change(py, rows, |cluster, pulse| cluster.place(&resources, &rules, now, pulse))
            .map(Rows)
    }

    fn finish(&self, allocations: &Any, status: &Any, now: &Any) -> PyResult<Option<Listing>> {
        let (py, ids, status, now) =
            (now.py(), ids(allocations)?, word(status, "status")?, time(now)?);
        Ok(self
            .change(py, ids.len(), |cluster, pulse| cluster.finish(&ids, status, now, pulse))?
            .map(Listing))
    }

    fn mark_healthy(&self, allocations: &Any, now: &Any) -> PyResult<()> {
        let (py, ids, now) = (now.py(), ids(allocations)?, time(now)?);
        self.change(py, ids.len(), |cluster, pulse| cluster.mark_healthy(&ids, now, pulse))
    }

    fn report_usage(&self, allocations: &Any, used: &Any, now: &Any) -> PyResult<()> {
        let (py, ids, used, now) =
            (now.py(), ids(allocations)?, columns(used, "used")?, time(now)?);
        self.change(py, ids.len(), |cluster, pulse| cluster.report_usage(&ids, &used, now, pulse))
    }

    fn now(&self) -> PyResult<Option<f64>> {
        self.with(|cluster| Ok(cluster.state().time()))
    }

    fn config<'py>(&self, py: Python<'py>) -> Bytes<'py> {
        self.with(|cluster| Ok(encode(py, &cluster.config())))
    }

    fn allocations(&self, node: &Any, job: &Any, status: &Any) -> PyResult<Listing> {
        let (py, node, job) = (node.py(), optional_text(node, "node")?, optional_text(job, "job")?);
        let statuses = (!status.is_none()).then(|| {
            names(status, "status")?
                .iter()
                .map(|name| word(&PyString::new(py, name), "status"))
                .collect::<PyResult<Vec<Status>>>()
        });
        let statuses = statuses.transpose()?;
        self.read(py, |cluster| cluster.allocations(node, job, statuses.as_deref())).map(Listing)
    }

    fn nodes<'py>(&self, py: Python<'py>) -> Bytes<'py> {
        self.with(|cluster| Ok(encode(py, &cluster.nodes())))
    }

    fn node<'py>(&self, node: &Any<'py>) -> Bytes<'py> {
        let name = text(node, "node")?;
        self.with(|cluster| Ok(encode(node.py(), &cluster.node(name)?)))
    }

    fn jobs<'py>(&self, py: Python<'py>, stopped: bool) -> Bytes<'py> {
        self.with(|cluster| Ok(encode(py, &cluster.jobs(stopped))))
    }

    fn job<'py>(&self, job: &Any<'py>) -> Bytes<'py> {
        let name = text(job, "job")?;
        self.with(|cluster| Ok(encode(job.py(), cluster.job(name)?)))
    }

    fn free<'py>(&self, node: &Any<'py>) -> Bytes<'py> {
        let name = text(node, "node")?;
        self.with(|cluster| Ok(encode(node.py(), &cluster.free(name)?)))
    }

    fn utilisation<'py>(&self, node: &Any<'py>, pool: &Any) -> Bytes<'py> {
        let (py, node, pool) =
            (node.py(), optional_text(node, "node")?, optional_text(pool, "pool")?);
        self.with(|cluster| Ok(encode(py, &cluster.utilisation(node, pool)?)))
    }

    fn overloaded<'py>(&self, py: Python<'py>) -> Bytes<'py> {
        self.with(|cluster| Ok(encode(py, &cluster.overloaded())))
    }

    fn shares<'py>(&self, py: Python<'py>) -> Bytes<'py> {
        Ok(encode(py, &self.read(py, |cluster| Ok(cluster.shares()))?))
    }

    fn dru<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        crate::dru::columns(py, self)
    }
}
