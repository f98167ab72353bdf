//! Promotes, reverts and describes a job's update.

use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::arguments::{text, time};
use crate::engine::{Engine, Work};
use crate::wire::encode;

type Any<'py> = Bound<'py, PyAny>;

#[pyfunction]
fn promote(engine: &Engine, job: &Any, now: &Any) -> PyResult<()> {
    let (name, now) = (text(job, "job")?, time(now)?);
    engine.change(job.py(), Work::Long, |cluster, _| {
        cluster.promote(name, now)
    })
}

#[pyfunction]
fn revert(engine: &Engine, job: &Any, now: &Any) -> PyResult<()> {
    let (name, now) = (text(job, "job")?, time(now)?);
    engine.change(job.py(), Work::Long, |cluster, _| cluster.revert(name, now))
}

#[pyfunction]
fn deployment<'py>(engine: &Engine, job: &Any<'py>) -> PyResult<Bound<'py, PyBytes>> {
    let name = text(job, "job")?;
    engine.with(|cluster| Ok(encode(job.py(), &cluster.deployment(name)?)))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(promote, module)?)?;
    module.add_function(wrap_pyfunction!(revert, module)?)?;
    module.add_function(wrap_pyfunction!(deployment, module)?)
}
