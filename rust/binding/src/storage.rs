//! What the Python store needs of an engine.

use fairpack_core::model::{ClusterId, CommitNumber};
use fairpack_core::storage::{self, FORMAT_VERSION, LogPosition};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::engine::Engine;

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
fn store_commits(
    engine: &Engine,
    position: (u128, u64),
    append: Py<PyAny>,
    explain: Py<PyAny>,
) -> PyResult<()> {
    let (cluster_id, last_commit) = position;
    engine.store.attach(append, explain);
    engine.with(|cluster| {
        cluster.start_log(LogPosition {
            cluster: ClusterId(cluster_id),
            commit: CommitNumber(last_commit),
        });
        Ok(())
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
    module.add_function(wrap_pyfunction!(checkpoint, module)?)?;
    module.add_function(wrap_pyfunction!(allow_log, module)?)?;
    module.add_class::<SnapshotWriter>()?;
    module.add_function(wrap_pyfunction!(end_snapshot, module)?)?;
    module.add_function(wrap_pyfunction!(log_bytes_left, module)?)
}
