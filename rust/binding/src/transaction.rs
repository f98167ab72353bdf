//! The context manager behind `Cluster.transaction` and `Cluster.trial`.
//!
//! It is native because Python can raise `KeyboardInterrupt` between any two of its own steps, and
//! so leave a transaction open.

use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use pyo3::types::PyList;

use crate::engine::Engine;
use crate::errors::catch_panic;
use crate::lock::{Lock, orphaned};
use crate::tasks::{self, BlockId};

#[pyclass(frozen, generic, module = "fairpack._core")]
struct Transaction {
    cluster: Py<PyAny>,
    lock: Py<Lock>,
    /// Garbage collections that are reported once they are final. A rollback drops its own.
    pending_gc: Py<PyList>,
    /// Called once the changes are kept and the lock is free. Without it they are rolled back.
    after_commit: Option<Py<PyAny>>,
    /// One for each time that it has been entered and not left.
    entries: Mutex<Vec<Entry>>,
}

struct Entry {
    block: BlockId,
    pending_gc: usize,
}

#[pymethods]
impl Transaction {
    #[new]
    fn new(
        cluster: Py<PyAny>,
        lock: Py<Lock>,
        pending_gc: Py<PyList>,
        after_commit: Option<Py<PyAny>>,
    ) -> Self {
        Self {
            cluster,
            lock,
            pending_gc,
            after_commit,
            entries: Mutex::default(),
        }
    }

    fn __enter__(&self, py: Python<'_>) -> PyResult<&Py<PyAny>> {
        let lock = self.lock.get();
        lock.__enter__(py)?;
        let engine = lock.engine.get();
        let begun = engine.lock().and_then(|mut cluster| {
            engine.begin(&mut cluster, self.after_commit.is_some())?;
            let block = lock.open_block(py).inspect_err(|_| cluster.roll_back())?;
            let pending_gc = self.pending_gc.bind(py).len();
            self.entries().push(Entry { block, pending_gc });
            Ok(&self.cluster)
        });
        lock.leave();
        begun
    }

    fn __exit__(
        &self,
        raised: &Bound<'_, PyAny>,
        _value: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        let (py, lock) = (raised.py(), self.lock.get());
        let entry = self.entries().pop().ok_or_else(orphaned)?;
        let after_commit = self.after_commit.as_ref().filter(|_| raised.is_none());
        let ended = match lock.close_block(py, entry.block) {
            Some(inner) => {
                let ended = self.end(py, &entry, inner, after_commit.is_some());
                lock.leave();
                ended
            }
            None if after_commit.is_some() => Err(orphaned()),
            None => Ok(()),
        };
        tasks::leave_block(py, entry.block)?;
        ended?;
        if let Some(after_commit) = after_commit {
            after_commit.call0(py)?;
        }
        Ok(())
    }
}

impl Transaction {
    /// The changes of `inner` blocks that are still open cannot be told from its own, so then all go.
    fn end(&self, py: Python<'_>, entry: &Entry, inner: usize, keeps: bool) -> PyResult<()> {
        let engine = self.lock.get().engine.get();
        let ended = catch_panic(|| {
            let mut cluster = engine.lock()?;
            if keeps && inner == 0 {
                return engine.commit(py, cluster);
            }
            (0..=inner).for_each(|_| cluster.roll_back());
            if keeps { Err(orphaned()) } else { Ok(()) }
        });
        if !keeps || ended.is_err() {
            let pending = self.pending_gc.bind(py);
            pending.del_slice(entry.pending_gc, pending.len())?;
        }
        ended
    }

    fn entries(&self) -> MutexGuard<'_, Vec<Entry>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[pyfunction]
fn in_transaction(engine: &Engine) -> PyResult<bool> {
    engine.with(|cluster| Ok(cluster.is_in_transaction()))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Lock>()?;
    module.add_class::<Transaction>()?;
    module.add_function(wrap_pyfunction!(in_transaction, module)?)
}
