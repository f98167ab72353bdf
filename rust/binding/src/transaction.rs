//! The context manager behind `Cluster.transaction` and `Cluster.trial`.
//!
//! It is native because Python can raise `KeyboardInterrupt` between any two of its own steps, and
//! so leave a transaction open.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyList;

use crate::engine::Engine;
use crate::errors::catch_panic;

#[pyclass(frozen, generic, module = "fairpack._core")]
struct Transaction {
    cluster: Py<PyAny>,
    engine: Py<Engine>,
    lock: Py<PyAny>,
    /// Garbage collections that are reported once they are final. A rollback drops its own.
    pending_gc: Py<PyList>,
    pending_at_start: AtomicUsize,
    /// Called once the changes are kept and the lock is free. Without it they are rolled back.
    after_commit: Option<Py<PyAny>>,
}

#[pymethods]
impl Transaction {
    #[new]
    fn new(
        cluster: Py<PyAny>,
        engine: Py<Engine>,
        lock: Py<PyAny>,
        pending_gc: Py<PyList>,
        after_commit: Option<Py<PyAny>>,
    ) -> Self {
        Self {
            cluster,
            engine,
            lock,
            pending_gc,
            pending_at_start: AtomicUsize::new(0),
            after_commit,
        }
    }

    fn __enter__(&self, py: Python<'_>) -> PyResult<&Py<PyAny>> {
        self.lock.call_method0(py, intern!(py, "acquire"))?;
        self.pending_at_start
            .store(self.pending_gc.bind(py).len(), Relaxed);
        let begun = self.engine.get().with(|cluster| {
            cluster.begin();
            Ok(())
        });
        if let Err(error) = begun {
            self.release(py)?;
            return Err(error);
        }
        Ok(&self.cluster)
    }

    fn __exit__(
        &self,
        raised: &Bound<'_, PyAny>,
        _value: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        let py = raised.py();
        let engine = self.engine.get();
        let after_commit = self.after_commit.as_ref().filter(|_| raised.is_none());
        let ended = match after_commit {
            Some(_) => catch_panic(|| engine.store.commit(py, &mut *engine.lock()?)),
            None => engine.with(|cluster| {
                cluster.roll_back();
                Ok(())
            }),
        };
        if after_commit.is_none() || ended.is_err() {
            let pending = self.pending_gc.bind(py);
            pending.del_slice(self.pending_at_start.load(Relaxed), pending.len())?;
        }
        self.release(py)?;
        ended?;
        if let Some(after_commit) = after_commit {
            after_commit.call0(py)?;
        }
        Ok(())
    }
}

impl Transaction {
    fn release(&self, py: Python<'_>) -> PyResult<()> {
        self.lock.call_method0(py, intern!(py, "release")).map(drop)
    }
}

#[pyfunction]
fn in_transaction(engine: &Engine) -> PyResult<bool> {
    engine.with(|cluster| Ok(cluster.is_in_transaction()))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Transaction>()?;
    module.add_function(wrap_pyfunction!(in_transaction, module)?)
}
