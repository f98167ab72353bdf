//! Commits, where a store must agree with memory.
//!
//! These steps are native because Python can raise `KeyboardInterrupt` between any two of its
//! own, and so leave a transaction open, or a commit in the file that memory then undoes.

use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use fairpack_core::cluster::Cluster;
use fairpack_core::snapshot::{FORMAT_VERSION, checksum};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList};

use crate::engine::Engine;
use crate::errors::{StoreError, contain};

/// About what a commit takes in the file besides its effects.
const ROW_BYTES: i64 = 16;

/// Where an engine's commits go, if anywhere.
#[derive(Default)]
pub struct Store {
    sink: Mutex<Option<Sink>>,
    /// How many more bytes may be logged before a snapshot is due.
    allowance: AtomicI64,
}

struct Sink {
    /// Stores `(checksum, effects)`. It must run no Python code.
    append: Py<PyAny>,
    /// Turns what `append` raised into the error for the caller.
    explain: Py<PyAny>,
    process: u32,
}

impl Store {
    /// Commits the innermost transaction. The outermost is stored first, or else rolled back.
    pub fn commit(&self, py: Python<'_>, cluster: &mut Cluster) -> PyResult<()> {
        if !cluster.log().is_empty() && cluster.open_transactions() == 1 {
            self.append(py, cluster.log()).inspect_err(|_| cluster.roll_back())?;
        }
        cluster.commit();
        Ok(())
    }

    fn append(&self, py: Python<'_>, effects: &[u8]) -> PyResult<()> {
        let Some(sink) = &*self.sink.lock().unwrap_or_else(PoisonError::into_inner) else {
            return Ok(());
        };
        if sink.process != std::process::id() {
            return Err(StoreError::new_err(
                "the state file belongs to the process that opened it, not to its children",
            ));
        }
        if let Err(error) = sink.append.call1(py, ((checksum(effects), PyBytes::new(py, effects)),))
        {
            return Err(PyErr::from_value(sink.explain.bind(py).call1((error,))?));
        }
        self.allowance.fetch_sub(effects.len() as i64 + ROW_BYTES, Relaxed);
        Ok(())
    }

    pub fn wants_snapshot(&self) -> bool {
        self.allowance.load(Relaxed) < 0
    }
}

/// From now on, each commit goes to `append` before it counts.
#[pyfunction]
fn store_commits(engine: &Engine, append: Py<PyAny>, explain: Py<PyAny>) -> PyResult<()> {
    let sink = Sink { append, explain, process: std::process::id() };
    *engine.store.sink.lock().unwrap_or_else(PoisonError::into_inner) = Some(sink);
    engine.with(|cluster| {
        cluster.start_logging();
        Ok(())
    })
}

#[pyfunction]
fn allow_log(engine: &Engine, bytes: i64) {
    engine.store.allowance.store(bytes, Relaxed);
}

#[pyfunction]
fn wants_snapshot(engine: &Engine) -> bool {
    engine.store.wants_snapshot()
}

#[pyfunction]
fn in_transaction(engine: &Engine) -> PyResult<bool> {
    engine.with(|cluster| Ok(cluster.open_transactions() > 0))
}

/// The context manager behind `Cluster.transaction` (which keeps its changes) and `Cluster.trial`.
#[pyclass(frozen, generic, module = "fairpack._core")]
struct Block {
    cluster: Py<PyAny>,
    engine: Py<Engine>,
    lock: Py<PyAny>,
    /// What waits to be told until it is final. Undoing a block drops its part.
    news: Py<PyList>,
    earlier_news: AtomicUsize,
    /// Called once the changes are kept and the lock is free. `None` undoes them.
    after: Option<Py<PyAny>>,
}

#[pymethods]
impl Block {
    #[new]
    fn new(
        cluster: Py<PyAny>,
        engine: Py<Engine>,
        lock: Py<PyAny>,
        news: Py<PyList>,
        after: Option<Py<PyAny>>,
    ) -> Self {
        Self { cluster, engine, lock, news, earlier_news: AtomicUsize::new(0), after }
    }

    fn __enter__(&self, py: Python<'_>) -> PyResult<&Py<PyAny>> {
        self.lock.call_method0(py, intern!(py, "acquire"))?;
        self.earlier_news.store(self.news.bind(py).len(), Relaxed);
        let begun = self.engine.get().with(|cluster| {
            cluster.begin();
            Ok(())
        });
        begun.or_else(|error| self.release(py).and(Err(error))).map(|()| &self.cluster)
    }

    fn __exit__(
        &self,
        raised: &Bound<'_, PyAny>,
        _value: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        let (py, engine) = (raised.py(), self.engine.get());
        let after = self.after.as_ref().filter(|_| raised.is_none());
        let ended = match after {
            Some(_) => contain(|| engine.store.commit(py, &mut *engine.lock()?)),
            None => engine.with(|cluster| {
                cluster.roll_back();
                Ok(())
            }),
        };
        if after.is_none() || ended.is_err() {
            let news = self.news.bind(py);
            news.del_slice(self.earlier_news.load(Relaxed), news.len())?;
        }
        self.release(py).and(ended)?;
        after.map_or(Ok(()), |after| after.call0(py).map(drop))
    }
}

impl Block {
    fn release(&self, py: Python<'_>) -> PyResult<()> {
        self.lock.call_method0(py, intern!(py, "release")).map(drop)
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("FORMAT_VERSION", FORMAT_VERSION)?;
    module.add_class::<Block>()?;
    module.add_function(wrap_pyfunction!(store_commits, module)?)?;
    module.add_function(wrap_pyfunction!(allow_log, module)?)?;
    module.add_function(wrap_pyfunction!(wants_snapshot, module)?)?;
    module.add_function(wrap_pyfunction!(in_transaction, module)?)
}
