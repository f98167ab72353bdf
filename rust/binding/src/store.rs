//! Commits, where a store must agree with memory.
//!
//! These steps are native because Python can raise `KeyboardInterrupt` between any two of its own,
//! and so leave a commit in the store that memory then undoes.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use fairpack_core::cluster::Cluster;
use pyo3::exceptions::PyBaseException;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::errors::StoreError;

/// About what a commit takes in the store besides its effects.
const ROW_BYTES: i64 = 16;
const IN_CHILD: &str =
    "the stored state belongs to the process that opened it, not to its children";
const IN_DOUBT: &str = "it is unknown whether an earlier commit was stored; open the cluster again";

/// Where an engine's commits go.
#[derive(Default)]
pub struct Store {
    destination: Mutex<Destination>,
    /// How many more bytes may be logged before a step of compaction is due.
    log_bytes_left: AtomicI64,
    is_appending: AtomicBool,
}

#[derive(Default)]
enum Destination {
    #[default]
    Memory,
    Sink(Arc<Sink>),
    /// Nothing may change, for this reason.
    Refused(String),
}

/// A commit's number, checksum and effects, the last allocation id, and the last event number.
type Row<'py> = (u64, u32, Bound<'py, PyBytes>, u64, u64);

/// A commit that is ready for its store. It has no row if nothing changed.
pub struct Prepared<'py> {
    sink: Arc<Sink>,
    row: Option<Row<'py>>,
}

struct Sink {
    /// Stores a row.
    append: Py<PyAny>,
    /// Given that and what `append` raised, returns whether it was stored, and what to raise.
    recover: Py<PyAny>,
    /// Raises if this is no longer the store's writer. For a call that has nothing to store.
    confirm: Option<Py<PyAny>>,
    process: u32,
}

/// An error may come with a commit that was stored, such as Ctrl-C just after it.
pub struct Outcome {
    pub is_stored: bool,
    pub error: Option<PyErr>,
}

impl Outcome {
    pub const STORED: Self = Self {
        is_stored: true,
        error: None,
    };

    pub fn failed(error: PyErr) -> Self {
        Self {
            is_stored: false,
            error: Some(error),
        }
    }
}

impl Store {
    /// From now on, each commit goes to `append` before it counts.
    pub fn attach(&self, append: Py<PyAny>, recover: Py<PyAny>, confirm: Option<Py<PyAny>>) {
        self.redirect(Destination::Sink(Arc::new(Sink {
            append,
            recover,
            confirm,
            process: std::process::id(),
        })));
    }

    pub fn refuse_changes(&self, reason: String) {
        self.redirect(Destination::Refused(reason));
    }

    pub fn accepts_changes(&self) -> bool {
        !matches!(*self.destination(), Destination::Refused(_))
    }

    /// Whether a commit is on its way to the store. A signal's handler may run meanwhile.
    pub fn is_appending(&self) -> bool {
        self.is_appending.load(Relaxed)
    }

    /// What must be done before the innermost transaction counts as committed.
    pub fn prepare<'py>(
        &self,
        py: Python<'py>,
        cluster: &Cluster,
    ) -> PyResult<Option<Prepared<'py>>> {
        let sink = match &*self.destination() {
            Destination::Memory => return Ok(None),
            _ if !cluster.is_commit_final() => return Ok(None),
            Destination::Refused(reason) => return Err(StoreError::new_err(reason.clone())),
            Destination::Sink(sink) => sink.clone(),
        };
        let (last_allocation, last_event) = cluster.last_ids();
        let row = cluster.pending_commit().map(|commit| {
            let effects = PyBytes::new(py, commit.effects);
            (
                commit.number.0,
                commit.checksum,
                effects,
                last_allocation.0,
                last_event.0,
            )
        });
        match (sink.process == std::process::id(), &row) {
            (true, _) => Ok(Some(Prepared { sink, row })),
            (false, None) => Ok(None),
            (false, Some(_)) => Err(StoreError::new_err(IN_CHILD)),
        }
    }

    pub fn send(&self, py: Python<'_>, Prepared { sink, row }: Prepared) -> Outcome {
        self.is_appending.store(true, Relaxed);
        let outcome = match (row, &sink.confirm) {
            (Some(row), _) => self.append(py, &sink, &row),
            (None, Some(confirm)) => confirm
                .call0(py)
                .map_or_else(Outcome::failed, |_| Outcome::STORED),
            (None, None) => Outcome::STORED,
        };
        self.is_appending.store(false, Relaxed);
        outcome
    }

    pub fn allow_log(&self, bytes: i64) {
        self.log_bytes_left.store(bytes, Relaxed);
    }

    pub fn log_bytes_left(&self) -> i64 {
        self.log_bytes_left.load(Relaxed)
    }

    fn append(&self, py: Python<'_>, sink: &Sink, row: &Row) -> Outcome {
        let outcome = match sink.append.call1(py, (row,)) {
            Ok(_) => Outcome::STORED,
            Err(error) => {
                let answer = sink.recover.bind(py).call1((row, error));
                answer
                    .and_then(|answer| read_outcome(&answer))
                    .unwrap_or_else(|error| self.give_up(error))
            }
        };
        if outcome.is_stored {
            let bytes = row.2.as_bytes().len() as i64 + ROW_BYTES;
            self.log_bytes_left.fetch_sub(bytes, Relaxed);
        }
        outcome
    }

    /// Memory may now differ from the store.
    fn give_up(&self, error: PyErr) -> Outcome {
        if self.accepts_changes() {
            self.refuse_changes(IN_DOUBT.into());
        }
        Outcome::failed(error)
    }

    fn redirect(&self, new: Destination) {
        // Dropping a sink may run Python code, so that waits until the mutex is free.
        let _old = std::mem::replace(&mut *self.destination(), new);
    }

    fn destination(&self) -> MutexGuard<'_, Destination> {
        self.destination
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

fn read_outcome(answer: &Bound<'_, PyAny>) -> PyResult<Outcome> {
    let (is_stored, error): (bool, Option<Bound<PyBaseException>>) = answer.extract()?;
    let error = error.map(|error| PyErr::from_value(error.into_any()));
    let unexplained = || (!is_stored).then(|| StoreError::new_err("the commit was not stored"));
    Ok(Outcome {
        is_stored,
        error: error.or_else(unexplained),
    })
}
