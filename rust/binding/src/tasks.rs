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

/// What lets other code of a thread run while a block of that thread is open.
pub struct Scheduler {
    has_event_loop: bool,
    greenlet: Option<Py<PyAny>>,
}

impl Scheduler {
    pub fn current(py: Python<'_>) -> PyResult<Self> {
        let sys = py.import(intern!(py, "sys"))?;
        // Every event loop sets these while it runs.
        let hooks = sys.call_method0(intern!(py, "get_asyncgen_hooks"))?;
        let modules = sys.getattr(intern!(py, "modules"))?;
        let module = modules.call_method1(intern!(py, "get"), (intern!(py, "greenlet"),))?;
        let current = module.getattr_opt(intern!(py, "getcurrent"))?;
        Ok(Self {
            has_event_loop: !hooks.get_item(0)?.is_none(),
            greenlet: (current.map(|it| it.call0().map(Bound::unbind))).transpose()?,
        })
    }

    /// For the one that a block was opened under: whether it may have switched to another task. If
    /// not, whatever runs `now` was called from inside the block.
    pub fn may_have_switched(&self, now: &Self) -> bool {
        let address = |it: &Self| it.greenlet.as_ref().map(Py::as_ptr);
        self.has_event_loop || (self.greenlet.is_some() && address(self) != address(now))
    }
}

/// Makes the variable now, as an import may be interrupted.
pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    variable(module.py()).map(drop)
}
