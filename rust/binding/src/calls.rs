//! The engine's methods, as the Python `Cluster` calls them.

use fairpack_core::cluster::{Cluster, Status};
use fairpack_core::model::{Error, Seconds, StorageError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyString};

use crate::arguments::{columns, ids, names, optional_text, text, time, wall_clock};
use crate::engine::{Engine, Work};
use crate::errors::{catch_panic, raise};
use crate::results::{Listing, Rows};
use crate::storage::{LogRows, commits};
use crate::tuning::tuning;
use crate::wire::{decode, decode_list, encode, word};

type Any<'py> = Bound<'py, PyAny>;
type Bytes<'py> = PyResult<Bound<'py, PyBytes>>;

#[pymethods]
impl Engine {
    #[new]
    fn new() -> PyResult<Self> {
        Ok(Cluster::new(tuning()?).into())
    }

    /// A snapshot, and the number, checksum and effects of each commit that followed it.
    #[staticmethod]
    fn restore(py: Python<'_>, snapshot: &[u8], log: LogRows) -> PyResult<Self> {
        let tuning = tuning()?;
        let commits = commits(&log);
        // Records with right checksums that are each valid may still contradict each other.
        let restored =
            py.detach(|| catch_panic(|| Ok(Cluster::restore(snapshot, &commits, tuning))));
        let restored = restored.unwrap_or_else(|_| Err(StorageError::Inconsistent.into()));
        restored.map(Self::from).map_err(raise)
    }

    fn snapshot<'py>(&self, py: Python<'py>) -> Bytes<'py> {
        Ok(PyBytes::new(
            py,
            &self.read(py, |cluster| Ok(cluster.snapshot()))?,
        ))
    }

    fn fork(&self, py: Python<'_>) -> PyResult<Self> {
        self.read(py, |cluster| Ok(cluster.fork().into()))
    }

    /// Whether garbage collection or compaction is due, and no transaction is open.
    fn needs_maintenance(&self) -> bool {
        self.lock().is_ok_and(|cluster| {
            !cluster.is_in_transaction()
                && (cluster.is_gc_due()
                    || cluster.is_collecting()
                    || self.store.log_bytes_left() < 0)
                && self.store.accepts_changes()
        })
    }

    /// Fails if any aggregate of the state differs from one built from scratch. For tests.
    fn audit(&self) -> PyResult<()> {
        self.with(|cluster| {
            cluster
                .audit()
                .map_err(|name| Error::invalid(format_args!("out of step: {name}")))
        })
    }

    fn configure(&self, py: Python<'_>, config: &[u8]) -> PyResult<()> {
        let config = decode(config, "")?;
        self.change(py, Work::Long, |cluster, _| cluster.configure(config))
    }

    fn set_user(&self, py: Python<'_>, user: &[u8]) -> PyResult<()> {
        let user = decode(user, "")?;
        self.change(py, Work::Rows(1), |cluster, _| cluster.set_user(user))
    }

    fn add_nodes(&self, py: Python<'_>, nodes: &[u8]) -> PyResult<()> {
        let nodes = decode_list(nodes, "nodes")?;
        let now = wall_clock(py)?;
        self.change(py, Work::Rows(nodes.len()), |cluster, progress| {
            cluster.add_nodes(nodes, now, progress)
        })
    }

    fn update_nodes(&self, py: Python<'_>, nodes: &[u8]) -> PyResult<()> {
        let nodes = decode_list(nodes, "nodes")?;
        let now = wall_clock(py)?;
        self.change(py, Work::Rows(nodes.len()), |cluster, progress| {
            cluster.update_nodes(nodes, now, progress)
        })
    }

    fn remove_nodes(&self, py: Python<'_>, nodes: &Any, now: &Any) -> PyResult<Listing> {
        let nodes = names(nodes, "nodes")?;
        let now = time(now)?;
        self.change(py, Work::Rows(nodes.len()), |cluster, _| {
            cluster.remove_nodes(&nodes, now)
        })
        .map(Listing)
    }

    fn set_node_status(
        &self,
        py: Python<'_>,
        nodes: &Any,
        status: &Any,
        now: &Any,
    ) -> PyResult<Listing> {
        let nodes = names(nodes, "node")?;
        let status = word(status, "status")?;
        let now = time(now)?;
        self.change(py, Work::Rows(nodes.len()), |cluster, _| {
            cluster.set_node_status(&nodes, status, now)
        })
        .map(Listing)
    }

    fn set_node_mode(
        &self,
        py: Python<'_>,
        nodes: &Any,
        mode: &Any,
        deadline: Option<f64>,
        now: &Any,
    ) -> PyResult<()> {
        let nodes = names(nodes, "node")?;
        let mode = word(mode, "mode")?;
        let deadline = deadline.map(Seconds);
        let now = time(now)?;
        self.change(py, Work::Rows(nodes.len()), |cluster, _| {
            cluster.set_node_mode(&nodes, mode, deadline, now)
        })
    }

    fn submit(&self, py: Python<'_>, jobs: &[u8], now: &Any) -> PyResult<()> {
        let jobs = decode_list(jobs, "jobs")?;
        let now = time(now)?;
        self.change(py, Work::Rows(jobs.len()), |cluster, progress| {
            cluster.submit(jobs, now, progress)
        })
    }

    fn stop(&self, py: Python<'_>, jobs: &Any, now: &Any) -> PyResult<()> {
        let jobs = names(jobs, "job")?;
        let now = time(now)?;
        self.change(py, Work::Rows(jobs.len()), |cluster, _| {
            cluster.stop(&jobs, now)
        })
    }

    fn adopt(&self, py: Python<'_>, work: &[u8], now: &Any) -> PyResult<Listing> {
        let work = decode_list(work, "work")?;
        let now = time(now)?;
        self.change(py, Work::Rows(work.len()), |cluster, progress| {
            cluster.adopt(&work, now, progress)
        })
        .map(Listing)
    }

    fn schedule(
        &self,
        py: Python<'_>,
        now: &Any,
        dry_run: bool,
        progress: Option<Py<PyAny>>,
    ) -> PyResult<(Listing, Listing, u64, Option<f64>)> {
        let now = time(now)?;
        let plan = self.transact(
            py,
            Work::Long,
            progress.as_ref(),
            !dry_run,
            |cluster, progress| cluster.schedule(now, dry_run, progress),
        )?;
        Ok((
            Listing(plan.placed),
            Listing(plan.stopped),
            plan.waiting,
            plan.due.map(|due| due.0),
        ))
    }

    fn place(
        &self,
        py: Python<'_>,
        resources: &Any,
        rules: &[u8],
        key: &Any,
        now: &Any,
    ) -> PyResult<Rows> {
        let key = optional_text(key, "key")?;
        let resources = columns(resources, "resources")?;
        let now = time(now)?;
        let rules = self.row_rules(rules)?;
        let rows = resources
            .iter()
            .filter_map(|(_, amounts)| amounts.rows())
            .max()
            .unwrap_or(1);
        self.change(py, Work::Rows(rows), |cluster, progress| {
            cluster.place(&resources, &rules, key, now, progress)
        })
        .map(Rows)
    }

    fn finish(
        &self,
        py: Python<'_>,
        allocations: &Any,
        status: &Any,
        now: &Any,
    ) -> PyResult<Option<Listing>> {
        let ids = ids(allocations)?;
        let status = word(status, "status")?;
        let now = time(now)?;
        let started = self.change(py, Work::Rows(ids.len()), |cluster, progress| {
            cluster.finish(&ids, status, now, progress)
        })?;
        Ok(started.map(Listing))
    }

    fn mark_healthy(&self, py: Python<'_>, allocations: &Any, now: &Any) -> PyResult<()> {
        let ids = ids(allocations)?;
        let now = time(now)?;
        self.change(py, Work::Rows(ids.len()), |cluster, progress| {
            cluster.mark_healthy(&ids, now, progress)
        })
    }

    fn mark_unhealthy(&self, py: Python<'_>, allocations: &Any, now: &Any) -> PyResult<()> {
        let ids = ids(allocations)?;
        let now = time(now)?;
        self.change(py, Work::Rows(ids.len()), |cluster, progress| {
            cluster.mark_unhealthy(&ids, now, progress)
        })
    }

    fn evict(&self, py: Python<'_>, allocations: &Any, now: &Any) -> PyResult<()> {
        let ids = ids(allocations)?;
        let now = time(now)?;
        self.change(py, Work::Rows(ids.len()), |cluster, progress| {
            cluster.evict(&ids, now, progress)
        })
    }

    fn report_usage(
        &self,
        py: Python<'_>,
        allocations: &Any,
        used: &Any,
        now: &Any,
    ) -> PyResult<()> {
        let ids = ids(allocations)?;
        let used = columns(used, "used")?;
        let now = time(now)?;
        self.change(py, Work::Rows(ids.len()), |cluster, progress| {
            cluster.report_usage(&ids, &used, now, progress)
        })
    }

    fn now(&self) -> PyResult<Option<f64>> {
        self.with(|cluster| Ok(cluster.now().map(|now| now.0)))
    }

    fn accepts_wall_clock(&self) -> PyResult<bool> {
        self.with(|cluster| Ok(cluster.accepts_wall_clock()))
    }

    fn config<'py>(&self, py: Python<'py>) -> Bytes<'py> {
        self.with(|cluster| Ok(encode(py, &cluster.config())))
    }

    fn allocations(
        &self,
        py: Python<'_>,
        node: &Any,
        job: &Any,
        status: &Any,
    ) -> PyResult<Listing> {
        let node = optional_text(node, "node")?;
        let job = optional_text(job, "job")?;
        let statuses = if status.is_none() {
            None
        } else {
            Some(statuses(status)?)
        };
        self.read(py, |cluster| {
            cluster.allocations(node, job, statuses.as_deref())
        })
        .map(Listing)
    }

    fn nodes<'py>(&self, py: Python<'py>) -> Bytes<'py> {
        self.with(|cluster| Ok(encode(py, &cluster.nodes())))
    }

    fn node<'py>(&self, py: Python<'py>, node: &Any) -> Bytes<'py> {
        let name = text(node, "node")?;
        self.with(|cluster| Ok(encode(py, &cluster.node(name)?)))
    }

    fn jobs<'py>(&self, py: Python<'py>, stopped: bool) -> Bytes<'py> {
        self.with(|cluster| Ok(encode(py, &cluster.jobs(stopped))))
    }

    fn job<'py>(&self, py: Python<'py>, job: &Any) -> Bytes<'py> {
        let name = text(job, "job")?;
        self.with(|cluster| Ok(encode(py, cluster.job(name)?)))
    }

    fn free<'py>(&self, py: Python<'py>, node: &Any) -> Bytes<'py> {
        let name = text(node, "node")?;
        self.with(|cluster| Ok(encode(py, &cluster.free(name)?)))
    }

    fn utilisation<'py>(&self, py: Python<'py>, node: &Any, pool: &Any) -> Bytes<'py> {
        let node = optional_text(node, "node")?;
        let pool = optional_text(pool, "pool")?;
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

/// One status, or many.
fn statuses(given: &Any) -> PyResult<Vec<Status>> {
    let words = names(given, "status")?;
    words
        .iter()
        .map(|name| word(&PyString::new(given.py(), name), "status"))
        .collect()
}
