//! Asks for moves of running work, and has them carried out.

use fairpack_core::cluster::RebalanceSpec;
use fairpack_core::model::Seconds;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::arguments::{names, optional_text, time};
use crate::engine::{Engine, Work};
use crate::wire::{decode_list, encode, word};

type Any<'py> = Bound<'py, PyAny>;
type Bytes<'py> = PyResult<Bound<'py, PyBytes>>;

#[pyfunction]
fn rebalance<'py>(
    engine: &Engine,
    goal: &Any<'py>,
    max_moves: usize,
    nodes: &Any,
    job: &Any,
    min_age: Option<f64>,
) -> Bytes<'py> {
    let spec = RebalanceSpec {
        goal: word(goal, "goal")?,
        max_moves,
        nodes: (!nodes.is_none())
            .then(|| names(nodes, "nodes"))
            .transpose()?,
        job: optional_text(job, "job")?,
        min_age: min_age.map(Seconds),
    };
    let plan = engine.ask(goal.py(), |cluster, progress| {
        cluster.rebalance(&spec, progress)
    })?;
    Ok(encode(goal.py(), &plan))
}

#[pyfunction]
fn add_moves<'py>(
    engine: &Engine,
    moves: &[u8],
    progress_deadline: Option<f64>,
    now: &Any<'py>,
) -> Bytes<'py> {
    let (py, now) = (now.py(), time(now)?);
    let moves = decode_list(moves, "moves")?;
    let statuses = engine.change(py, Work::Long, |cluster, progress| {
        cluster.add_moves(&moves, progress_deadline.map(Seconds), now, progress)
    })?;
    Ok(encode(py, &statuses))
}

#[pyfunction]
fn cancel_moves(engine: &Engine, now: &Any) -> PyResult<()> {
    let (py, now) = (now.py(), time(now)?);
    engine.change(py, Work::Long, |cluster, _| cluster.cancel_moves(now))
}

#[pyfunction]
fn moves<'py>(py: Python<'py>, engine: &Engine) -> Bytes<'py> {
    engine.with(|cluster| Ok(encode(py, &cluster.moves())))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(rebalance, module)?)?;
    module.add_function(wrap_pyfunction!(add_moves, module)?)?;
    module.add_function(wrap_pyfunction!(cancel_moves, module)?)?;
    module.add_function(wrap_pyfunction!(moves, module)?)
}
