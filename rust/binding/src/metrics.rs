//! Counts for monitoring.

use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::engine::Engine;
use crate::wire::encode;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(metrics, module)?)
}

#[pyfunction]
fn metrics<'py>(py: Python<'py>, engine: &Engine) -> PyResult<Bound<'py, PyBytes>> {
    Ok(encode(
        py,
        &engine.read(py, |cluster| Ok(cluster.metrics()))?,
    ))
}
