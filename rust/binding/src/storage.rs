//! What the Python store needs of an engine.

use fairpack_core::model::{AllocationId, ClusterId, CommitNumber, EventNumber};
use fairpack_core::storage::{self, Commit, FORMAT_VERSION, LogPosition};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::engine::{Engine, Work};

/// The number, checksum and effects of each commit.
pub type LogRows<'py> = Vec<(u64, u32, Bound<'py, PyBytes>)>;

pub fn commits<'a>(rows: &'a LogRows) -> Vec<Commit<'a>> {
    let commits = rows.iter().map(|(number, checksum, effects)| Commit {
        number: CommitNumber(*number),
        checksum: *checksum,
        effects: effects.as_bytes(),
    });
    commits.collect()
}

/// The cluster's id and its last commit's number, if it was read from a file that has them.
#[pyfunction]
fn log_position(engine: &Engine) -> PyResult<Option<(u128, u64)>> {
    engine.with(|cluster| {
        Ok(cluster
            .position()
            .map(|position| (position.cluster.0, position.commit.0)))
    })
}

/// From now on, each commit goes to `append` before it counts. The first follows `position`.
#[pyfunction]
#[pyo3(signature = (engine, position, append, recover, confirm = None))]
fn store_commits(
    engine: &Engine,
    position: (u128, u64),
    append: Py<PyAny>,
    recover: Py<PyAny>,
    confirm: Option<Py<PyAny>>,
) -> PyResult<()> {
    let (cluster_id, last_commit) = position;
    engine.store.attach(append, recover, confirm);
    engine.with(|cluster| {
        cluster.start_log(LogPosition {
            cluster: ClusterId(cluster_id),
            commit: CommitNumber(last_commit),
        });
        Ok(())
    })
}

/// Until `store_commits`, every call that could change the cluster raises `message`.
#[pyfunction]
fn refuse_changes(engine: &Engine, message: String) {
    engine.store.refuse_changes(message);
}

#[pyfunction]
fn apply_commits(py: Python<'_>, engine: &Engine, log: LogRows) -> PyResult<()> {
    let commits = commits(&log);
    engine.read(py, |cluster| cluster.apply_commits(&commits))
}

/// `other` is left with the state that `engine` had.
#[pyfunction]
fn replace_state(engine: &Engine, other: &Engine) -> PyResult<()> {
    let mut other = other.lock()?;
    engine.with(|cluster| cluster.swap(&mut other))
}

/// The last allocation id and the last event number.
#[pyfunction]
fn last_ids(engine: &Engine) -> PyResult<(u64, u64)> {
    let (allocation, event) = engine.with(|cluster| Ok(cluster.last_ids()))?;
    Ok((allocation.0, event.0))
}

#[pyfunction]
fn skip_ids(py: Python<'_>, engine: &Engine, allocation: u64, event: u64) -> PyResult<()> {
    engine.change(py, Work::Rows(1), |cluster, _| {
        cluster.skip_ids(AllocationId(allocation), EventNumber(event))
    })
}

/// A snapshot that carries the position in the log.
#[pyfunction]
fn checkpoint<'py>(py: Python<'py>, engine: &Engine) -> PyResult<Bound<'py, PyBytes>> {
    Ok(PyBytes::new(
        py,
        &engine.read(py, |cluster| Ok(cluster.checkpoint()))?,
    ))
}

#[pyfunction]
fn allow_log(engine: &Engine, bytes: i64) {
    engine.store.allow_log(bytes);
}

/// Negative once a step of compaction is due.
#[pyfunction]
fn log_bytes_left(engine: &Engine) -> i64 {
    engine.store.log_bytes_left()
}

/// Writes in parts what `checkpoint` would have given when it was made. An engine has one at a time.
#[pyclass(module = "fairpack._core")]
struct SnapshotWriter(storage::SnapshotWriter);

#[pymethods]
impl SnapshotWriter {
    #[new]
    fn new(engine: &Engine) -> PyResult<Self> {
        engine.with(|cluster| Ok(Self(cluster.begin_snapshot())))
    }

    /// `None` if the snapshot must be begun again.
    fn next_part<'py>(
        &mut self,
        py: Python<'py>,
        engine: &Engine,
        bytes: usize,
    ) -> PyResult<Option<Bound<'py, PyBytes>>> {
        let part = engine.read(py, |cluster| {
            Ok(cluster.continue_snapshot(&mut self.0, bytes))
        })?;
        Ok(part.map(|part| PyBytes::new(py, &part)))
    }

    /// What goes before the first part. `None` until the last has been given.
    fn header<'py>(&self, py: Python<'py>) -> Option<Bound<'py, PyBytes>> {
        self.0.header().map(|header| PyBytes::new(py, &header))
    }
}

#[pyfunction]
fn end_snapshot(engine: &Engine) -> PyResult<()> {
    engine.with(|cluster| {
        cluster.end_snapshot();
        Ok(())
    })
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("FORMAT_VERSION", FORMAT_VERSION)?;
    module.add_function(wrap_pyfunction!(log_position, module)?)?;
    module.add_function(wrap_pyfunction!(store_commits, module)?)?;
    module.add_function(wrap_pyfunction!(refuse_changes, module)?)?;
    module.add_function(wrap_pyfunction!(apply_commits, module)?)?;
    module.add_function(wrap_pyfunction!(replace_state, module)?)?;
    module.add_function(wrap_pyfunction!(last_ids, module)?)?;
    module.add_function(wrap_pyfunction!(skip_ids, module)?)?;
    module.add_function(wrap_pyfunction!(checkpoint, module)?)?;
    module.add_function(wrap_pyfunction!(allow_log, module)?)?;
    module.add_class::<SnapshotWriter>()?;
    module.add_function(wrap_pyfunction!(end_snapshot, module)?)?;
    module.add_function(wrap_pyfunction!(log_bytes_left, module)?)
}
