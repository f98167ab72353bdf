//! A cluster that Python can hold, and the ways of calling into it.

use std::ffi::CString;
use std::sync::{Mutex, MutexGuard, TryLockError};
use std::time::{Duration, Instant};

use fairpack_core::cluster::Cluster;
use fairpack_core::model::{Error, Pulse, Result};
use fairpack_core::search::{Level, Tuning};
use pyo3::import_exception;
use pyo3::prelude::*;

use crate::calls::LastRules;
use crate::errors::{InternalError, contain, raise};
use crate::store::Store;

import_exception!(fairpack.errors, FairpackError);
import_exception!(fairpack.errors, FairpackWarning);

const POLL_EVERY: Duration = Duration::from_millis(20);
/// A call with fewer rows is over sooner than the GIL could be handed over and back.
const LONG_CALL_ROWS: usize = 1000;
/// So that a warning points past `Cluster`'s method and its helper, at their caller.
const WARNING_STACK_LEVEL: i32 = 3;

#[pyclass(frozen, module = "fairpack._core")]
pub struct Engine {
    cluster: Mutex<Cluster>,
    pub last_rules: Mutex<LastRules>,
    pub store: Store,
}

impl From<Cluster> for Engine {
    fn from(cluster: Cluster) -> Self {
        Self { cluster: Mutex::new(cluster), last_rules: Mutex::default(), store: Store::default() }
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
        contain(|| call(&mut *self.lock()?).map_err(raise))
    }

    /// A call that may be long, and that changes no fact.
    pub fn read<T: Send>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&mut Cluster) -> Result<T> + Send,
    ) -> PyResult<T> {
        py.detach(|| self.with(call))
    }

    /// A change over so many `rows`. Ctrl-C, or a warning that is an error, undoes it.
    pub fn change<T: Send>(
        &self,
        py: Python<'_>,
        rows: usize,
        call: impl FnOnce(&mut Cluster, &mut Pulse) -> Result<T> + Send,
    ) -> PyResult<T> {
        self.change_showing(py, rows, None, call)
    }

    pub fn change_showing<T: Send>(
        &self,
        py: Python<'_>,
        rows: usize,
        progress: Option<&Py<PyAny>>,
        call: impl FnOnce(&mut Cluster, &mut Pulse) -> Result<T> + Send,
    ) -> PyResult<T> {
        contain(|| {
            let cluster = &mut *self.lock()?;
            cluster.begin();
            let result = match rows < LONG_CALL_ROWS {
                true => polling(progress, |pulse| call(cluster, pulse)),
                false => py.detach(|| polling(progress, |pulse| call(cluster, pulse))),
            };
            let result = result.and_then(|value| warn(py, cluster.take_warnings()).map(|()| value));
            if result.is_ok() {
                self.store.commit(py, cluster)?
            } else {
                cluster.roll_back()
            }
            result
        })
    }
}

fn polling<T>(
    progress: Option<&Py<PyAny>>,
    call: impl FnOnce(&mut Pulse) -> Result<T>,
) -> PyResult<T> {
    let (mut last, mut raised) = (None::<Instant>, None);
    let mut poll = |done: u64| {
        if last.get_or_insert_with(Instant::now).elapsed() >= POLL_EVERY {
            raised = Python::attach(|py| {
                py.check_signals()?;
                progress.map(|show| show.call1(py, (done,))).transpose()
            })
            .err();
            last = None;
        }
        raised.is_none()
    };
    call(&mut Pulse::new(&mut poll)).map_err(|error| raised.unwrap_or_else(|| raise(error)))
}

fn warn(py: Python<'_>, warnings: Vec<String>) -> PyResult<()> {
    warnings.into_iter().try_for_each(|text| {
        let text = CString::new(text.replace('\0', "\\0"))?;
        PyErr::warn(py, &py.get_type::<FairpackWarning>(), &text, WARNING_STACK_LEVEL)
    })
}

/// How new clusters search, as the environment has it.
pub fn tuning() -> PyResult<Tuning> {
    let setting = |name: &str| {
        std::env::var(name).ok().map(|v| v.trim().to_lowercase()).filter(|v| !v.is_empty())
    };
    let levels = Level::available();
    let level = setting("FAIRPACK_SIMD").map_or(Ok(levels[0]), |wanted| {
        levels.iter().copied().find(|level| level.name() == wanted).ok_or_else(|| {
            let names: Vec<_> = levels.iter().map(|level| level.name()).collect();
            Error::invalid(format_args!("this CPU has {}, not {wanted:?}", names.join(", ")))
                .at("FAIRPACK_SIMD")
        })
    });
    let indexes =
        match setting("FAIRPACK_INDEXES").as_deref() {
            None | Some("on") => Ok(true),
            Some("off") => Ok(false),
            Some(other) => Err(Error::invalid(format_args!("must be on or off, not {other:?}"))
                .at("FAIRPACK_INDEXES")),
        };
    Ok(Tuning { level: level.map_err(raise)?, indexes: indexes.map_err(raise)? })
}

#[pyfunction]
pub fn simd_level() -> PyResult<&'static str> {
    Ok(tuning()?.level.name())
}

#[pyfunction]
pub fn simd_levels() -> Vec<&'static str> {
    Level::available().into_iter().map(Level::name).collect()
}
