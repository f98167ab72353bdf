//! Explanations, headroom and the queue. They undo what they try, but may be long.

use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::arguments::{optional_text, text};
use crate::engine::Engine;
use crate::wire::{decode, encode};

type Bytes<'py> = PyResult<Bound<'py, PyBytes>>;

#[pyfunction]
fn explain<'py>(engine: &Engine, job: &Bound<'py, PyAny>, node: &Bound<'py, PyAny>) -> Bytes<'py> {
    let py = job.py();
    let job = text(job, "job")?;
    let node = optional_text(node, "node")?;
    Ok(encode(
        py,
        &engine.ask(py, |cluster, progress| cluster.explain(job, node, progress))?,
    ))
}

#[pyfunction]
fn headroom<'py>(py: Python<'py>, engine: &Engine, job: &[u8]) -> Bytes<'py> {
    let job = decode(job, "")?;
    Ok(encode(
        py,
        &engine.ask(py, |cluster, progress| cluster.headroom(job, progress))?,
    ))
}

#[pyfunction]
fn queue<'py>(py: Python<'py>, engine: &Engine) -> Bytes<'py> {
    Ok(encode(
        py,
        &engine.ask(py, |cluster, progress| cluster.queue(progress))?,
    ))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(explain, module)?)?;
    module.add_function(wrap_pyfunction!(headroom, module)?)?;
    module.add_function(wrap_pyfunction!(queue, module)?)
}
