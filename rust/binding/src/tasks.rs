//! Which `transaction` and `trial` blocks the running task is inside.
//!
//! Tasks and greenlets share a thread, so a lock cannot tell them apart. A context variable can: each
//! has its own, which the tasks that it starts inherit.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

/// One `with` block, of any cluster.
#[derive(Clone, Copy, PartialEq, Eq, FromPyObject, IntoPyObject)]
pub struct BlockId(u64);

static LAST_BLOCK: AtomicU64 = AtomicU64::new(0);
static BLOCKS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();

fn variable(py: Python<'_>) -> PyResult<&Bound<'_, PyAny>> {
    let make = || {
        let class = py.import("contextvars")?.getattr("ContextVar")?;
        PyResult::Ok(class.call1(("fairpack.blocks",))?.unbind())
    };
    Ok(BLOCKS.get_or_try_init(py, make)?.bind(py))
}

pub fn blocks(py: Python<'_>) -> PyResult<Vec<BlockId>> {
    let known = variable(py)?.call_method1(intern!(py, "get"), (py.None(),))?;
    Ok(known.extract::<Option<_>>()?.unwrap_or_default())
}

pub fn enter_block(py: Python<'_>) -> PyResult<BlockId> {
    let block = BlockId(LAST_BLOCK.fetch_add(1, Relaxed));
    edit_blocks(py, |blocks| blocks.push(block))?;
    Ok(block)
}

pub fn leave_block(py: Python<'_>, block: BlockId) -> PyResult<()> {
    edit_blocks(py, |blocks| blocks.retain(|&other| other != block))
}

fn edit_blocks(py: Python<'_>, edit: impl FnOnce(&mut Vec<BlockId>)) -> PyResult<()> {
    let mut blocks = blocks(py)?;
    edit(&mut blocks);
    let set = variable(py)?.call_method1(intern!(py, "set"), (blocks,));
    set.map(drop)
}

/// Makes the variable now, as an import may be interrupted.
pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    variable(module.py()).map(drop)
}
