//! A cluster that Python can hold, and the ways of calling into it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};
use std::time::{Duration, Instant};

use fairpack_core::cluster::{Cluster, CompiledRowRules};
use fairpack_core::model::{Progress, Result};
use pyo3::prelude::*;

use crate::errors::{FairpackError, InternalError, catch_panic, raise, warn};
use crate::store::{Outcome, Store};
use crate::wire::decode;

const POLL_EVERY: Duration = Duration::from_millis(20);
/// A call with fewer rows is over sooner than the GIL could be handed over and back.
const LONG_CALL_ROWS: usize = 1000;

#[pyclass(frozen, module = "fairpack._core")]
pub struct Engine {
    cluster: Mutex<Cluster>,
    /// The last rules that `place` was given: as they came, and compiled.
    last_row_rules: Mutex<Option<(Vec<u8>, Arc<CompiledRowRules>)>>,
    pub store: Store,
}

/// How long a call may take, which decides whether other threads run meanwhile.
#[derive(Clone, Copy)]
pub enum Work {
    Rows(usize),
    Long,
}

impl From<Cluster> for Engine {
    fn from(cluster: Cluster) -> Self {
        Self {
            cluster: Mutex::new(cluster),
            last_row_rules: Mutex::default(),
            store: Store::default(),
        }
    }
}

impl Engine {
    /// The Python layer lets in one thread at a time, so only a callback can find this taken.
    pub fn lock(&self) -> PyResult<MutexGuard<'_, Cluster>> {
        self.cluster.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => FairpackError::new_err(
                "the cluster cannot be used from inside one of its own calls",
            ),
            TryLockError::Poisoned(_) => InternalError::new_err(
                "this cluster met a bug earlier, and cannot be used any more",
            ),
        })
    }

    /// A short call.
    pub fn with<T>(&self, call: impl FnOnce(&mut Cluster) -> Result<T>) -> PyResult<T> {
        catch_panic(|| call(&mut *self.lock()?).map_err(raise))
    }

    /// A call that may be long, and that leaves the stored state alone.
    pub fn read<T: Send>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&mut Cluster) -> Result<T> + Send,
    ) -> PyResult<T> {
        py.detach(|| self.with(call))
    }

    /// A call in a transaction of its own. Ctrl-C, or a warning that is an error, undoes it.
    pub fn change<T: Send>(
        &self,
        py: Python<'_>,
        work: Work,
        call: impl FnOnce(&mut Cluster, &mut Progress) -> Result<T> + Send,
    ) -> PyResult<T> {
        self.transact(py, work, None, true, call)
    }

    /// As [`Self::change`], for a question: it commits nothing, so a standby may be asked too.
    pub fn ask<T: Send>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&mut Cluster, &mut Progress) -> Result<T> + Send,
    ) -> PyResult<T> {
        self.transact(py, Work::Long, None, false, call)
    }

    /// `listener` is told now and then how much is done.
    pub fn transact<T: Send>(
        &self,
        py: Python<'_>,
        work: Work,
        listener: Option<&Py<PyAny>>,
        commits: bool,
        call: impl FnOnce(&mut Cluster, &mut Progress) -> Result<T> + Send,
    ) -> PyResult<T> {
        catch_panic(|| {
            let mut guard = self.lock()?;
            let cluster = &mut *guard;
            self.begin(cluster, commits)?;
            let run = || polling(listener, |progress| call(cluster, progress));
            let result = match work {
                Work::Rows(rows) if rows < LONG_CALL_ROWS => run(),
                Work::Rows(_) | Work::Long => py.detach(run),
            };
            let result = result.and_then(|value| warn(py, cluster.take_warnings()).map(|()| value));
            match result {
                Ok(_) if commits => self.commit(py, guard)?,
                Ok(_) | Err(_) => cluster.roll_back(),
            }
            result
        })
    }

    /// Opens a transaction. One that `commits` cannot follow a commit whose outcome is still open.
    pub fn begin(&self, cluster: &mut Cluster, commits: bool) -> PyResult<()> {
        if commits && self.store.is_appending() {
            return Err(FairpackError::new_err(
                "the cluster cannot be changed from inside one of its own calls",
            ));
        }
        cluster.begin();
        Ok(())
    }

    /// Commits the innermost transaction. The outermost is stored first, or else rolled back.
    pub fn commit<'a>(
        &'a self,
        py: Python<'_>,
        mut cluster: MutexGuard<'a, Cluster>,
    ) -> PyResult<()> {
        let Outcome { is_stored, error } = match self.store.prepare(py, &cluster) {
            Ok(None) => Outcome::STORED,
            Ok(Some(prepared)) => {
                // The store runs Python code, so a signal's handler may come with a question.
                drop(cluster);
                let outcome = self.store.send(py, prepared);
                cluster = self.lock()?;
                outcome
            }
            Err(error) => Outcome::failed(error),
        };
        if is_stored {
            cluster.commit();
        } else {
            cluster.roll_back();
        }
        error.map_or(Ok(()), Err)
    }

    /// Callers that place one row at a time tend to repeat their rules, so the last are kept.
    pub fn row_rules(&self, encoded: &[u8]) -> PyResult<Arc<CompiledRowRules>> {
        let mut last = self
            .last_row_rules
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if let Some((_, compiled)) = last.as_ref().filter(|(known, _)| known == encoded) {
            return Ok(Arc::clone(compiled));
        }
        let call = decode(encoded, "")?;
        let compiled = Arc::new(catch_panic(|| CompiledRowRules::new(call).map_err(raise))?);
        *last = Some((encoded.to_vec(), Arc::clone(&compiled)));
        Ok(compiled)
    }
}

/// Runs `call` with a [`Progress`] that lets Python handle signals and tells the `listener`.
fn polling<T>(
    listener: Option<&Py<PyAny>>,
    call: impl FnOnce(&mut Progress) -> Result<T>,
) -> PyResult<T> {
    let mut since = None;
    let mut raised = None;
    let mut poll = |done: u64| {
        if since.get_or_insert_with(Instant::now).elapsed() >= POLL_EVERY {
            let polled = Python::attach(|py| {
                py.check_signals()?;
                listener
                    .map(|listener| listener.call1(py, (done,)))
                    .transpose()
            });
            raised = polled.err();
            since = None;
        }
        raised.is_none()
    };
    call(&mut Progress::new(&mut poll)).map_err(|error| raised.unwrap_or_else(|| raise(error)))
}
