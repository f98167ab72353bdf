//! Turns the engine's errors, and its panics, into the package's exceptions.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fairpack_core::model::{Error, ErrorKind};
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::import_exception;
use pyo3::prelude::*;

import_exception!(fairpack.errors, InputError);
import_exception!(fairpack.errors, InternalError);
import_exception!(fairpack.errors, NotFoundError);
import_exception!(fairpack.errors, StoreError);

pub fn raise(error: Error) -> PyErr {
    match error.kind {
        ErrorKind::Invalid => InputError::new_err((error.cause, error.field)),
        ErrorKind::NotFound => NotFoundError::new_err((error.cause, error.field)),
        ErrorKind::Unreadable => StoreError::new_err(error.to_string()),
        ErrorKind::Interrupted => PyKeyboardInterrupt::new_err(()),
    }
}

/// Runs `work`, so that a bug in it is an ordinary exception rather than a `PanicException`.
pub fn contain<T>(work: impl FnOnce() -> PyResult<T>) -> PyResult<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Err(InternalError::new_err(format!("a bug in fairpack; please report it: {text}")))
    })
}
