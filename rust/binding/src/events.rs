//! The events that a cluster has recorded.

use fairpack_core::model::EventNumber;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::arguments::optional_text;
use crate::engine::Engine;
use crate::wire::encode;

#[pyfunction]
fn events<'py>(
    engine: &Engine,
    since: u64,
    job: &Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyBytes>> {
    let name = optional_text(job, "job")?;
    engine.with(|cluster| Ok(encode(job.py(), &cluster.events(EventNumber(since), name))))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(events, module)?)
}
