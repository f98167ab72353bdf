//! Commits, where a store must agree with memory.
//!
//! These steps are native because Python can raise `KeyboardInterrupt` between any two of its own,
//! and so leave a commit in the store that memory then undoes.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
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
}

#[derive(Clone, Default)]
enum Destination {
    #[default]
    Memory,
    Sink(Arc<Sink>),
    /// Nothing may change, for this reason.
    Refused(String),
}

struct Sink {
    /// Stores `(number, checksum, effects, last allocation id, last event number)`.
    append: Py<PyAny>,
    /// Given that and what `append` raised, returns whether it was stored, and what to raise.
    recover: Py<PyAny>,
    process: u32,
}

/// An error may come with a commit that was stored, such as Ctrl-C just after it.
struct Outcome {
    is_stored: bool,
    error: Option<PyErr>,
}

impl Outcome {
    const STORED: Self = Self {
        is_stored: true,
        error: None,
    };

    fn failed(error: PyErr) -> Self {
        Self {
            is_stored: false,
            error: Some(error),
        }
    }
}

impl Store {
    /// From now on, each commit goes to `append` before it counts.
    pub fn attach(&self, append: Py<PyAny>, recover: Py<PyAny>) {
        self.redirect(Destination::Sink(Arc::new(Sink {
            append,
            recover,
            process: std::process::id(),
        })));
    }

    pub fn refuse_changes(&self, reason: String) {
        self.redirect(Destination::Refused(reason));
    }

    pub fn accepts_changes(&self) -> bool {
        !matches!(*self.destination(), Destination::Refused(_))
    }

    /// Commits the innermost transaction. The outermost is stored first, or else rolled back.
    pub fn commit(&self, py: Python<'_>, cluster: &mut Cluster) -> PyResult<()> {
        let destination = self.destination().clone();
        let Outcome { is_stored, error } = match destination {
            Destination::Sink(sink) => self.append(py, &sink, cluster),
            Destination::Refused(reason) if cluster.is_commit_final() => {
                Outcome::failed(StoreError::new_err(reason))
            }
            Destination::Refused(_) | Destination::Memory => Outcome::STORED,
        };
        if is_stored {
            cluster.commit();
        } else {
            cluster.roll_back();
        }
        error.map_or(Ok(()), Err)
    }

    pub fn allow_log(&self, bytes: i64) {
        self.log_bytes_left.store(bytes, Relaxed);
    }

    pub fn log_bytes_left(&self) -> i64 {
        self.log_bytes_left.load(Relaxed)
    }

    fn append(&self, py: Python<'_>, sink: &Sink, cluster: &Cluster) -> Outcome {
        let Some(commit) = cluster.pending_commit() else {
            return Outcome::STORED;
        };
        if sink.process != std::process::id() {
            return Outcome::failed(StoreError::new_err(IN_CHILD));
        }
        let (last_allocation, last_event) = cluster.last_ids();
        let effects = PyBytes::new(py, commit.effects);
        let row = (
            commit.number.0,
            commit.checksum,
            &effects,
            last_allocation.0,
            last_event.0,
        );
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
            self.log_bytes_left
                .fetch_sub(commit.effects.len() as i64 + ROW_BYTES, Relaxed);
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
