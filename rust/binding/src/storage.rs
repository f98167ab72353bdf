//! What the Python store needs of an engine.

use fairpack_core::model::{ClusterId, CommitNumber};
use fairpack_core::storage::{FORMAT_VERSION, LogPosition};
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

#[pyfunction]
fn wants_snapshot(engine: &Engine) -> bool {
    engine.store.wants_snapshot()
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("FORMAT_VERSION", FORMAT_VERSION)?;
    module.add_function(wrap_pyfunction!(log_position, module)?)?;
    module.add_function(wrap_pyfunction!(store_commits, module)?)?;
    module.add_function(wrap_pyfunction!(checkpoint, module)?)?;
    module.add_function(wrap_pyfunction!(allow_log, module)?)?;
    module.add_function(wrap_pyfunction!(wants_snapshot, module)?)
}
