//! Commits, where a store must agree with memory.
//!
//! These steps are native because Python can raise `KeyboardInterrupt` between any two of its own,
//! and so leave a commit in the file that memory then undoes.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use fairpack_core::cluster::Cluster;
use fairpack_core::storage::Commit;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::errors::StoreError;

/// About what a commit takes in the file besides its effects.
const ROW_BYTES: i64 = 16;

/// Where an engine's commits go, if anywhere.
#[derive(Default)]
pub struct Store {
    sink: Mutex<Option<Sink>>,
    /// How many more bytes may be logged before a step of compaction is due.
    log_bytes_left: AtomicI64,
}

struct Sink {
    /// Stores `(number, checksum, effects)`. It must run no Python code.
    append: Py<PyAny>,
    /// Turns what `append` raised into the error for the caller.
    explain: Py<PyAny>,
    process: u32,
}

impl Store {
    /// From now on, each commit goes to `append` before it counts.
    pub fn attach(&self, append: Py<PyAny>, explain: Py<PyAny>) {
        *self.sink() = Some(Sink {
            append,
            explain,
            process: std::process::id(),
        });
    }

    /// Commits the innermost transaction. The outermost is stored first, or else rolled back.
    pub fn commit(&self, py: Python<'_>, cluster: &mut Cluster) -> PyResult<()> {
        if let Some(commit) = cluster.pending_commit()
            && let Err(error) = self.append(py, commit)
        {
            cluster.roll_back();
            return Err(error);
        }
        cluster.commit();
        Ok(())
    }

    pub fn allow_log(&self, bytes: i64) {
        self.log_bytes_left.store(bytes, Relaxed);
    }

    pub fn log_bytes_left(&self) -> i64 {
        self.log_bytes_left.load(Relaxed)
    }

    fn append(&self, py: Python<'_>, commit: Commit) -> PyResult<()> {
        let Some(sink) = &*self.sink() else {
            return Ok(());
        };
        if sink.process != std::process::id() {
            return Err(StoreError::new_err(
                "the state file belongs to the process that opened it, not to its children",
            ));
        }
        let row = (
            commit.number.0,
            commit.checksum,
            PyBytes::new(py, commit.effects),
        );
        if let Err(error) = sink.append.call1(py, (row,)) {
            return Err(PyErr::from_value(sink.explain.bind(py).call1((error,))?));
        }
        self.log_bytes_left
            .fetch_sub(commit.effects.len() as i64 + ROW_BYTES, Relaxed);
        Ok(())
    }

    fn sink(&self) -> MutexGuard<'_, Option<Sink>> {
        self.sink.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
