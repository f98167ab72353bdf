//! Exposes the engine's parsers of amounts and durations to the Python layer.

use fairpack_core::model::{At, Error, MAX_TOTAL, Quantity, Rounding, Seconds};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyString};

use crate::errors::{catch_panic, raise};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(amount, module)?)?;
    module.add_function(wrap_pyfunction!(seconds, module)?)
}

pub fn quantity(value: &Bound<'_, PyAny>) -> Result<Quantity, Error> {
    // To Python a bool is an int, but it is not an amount.
    if !value.is_instance_of::<PyBool>() {
        if let Ok(text) = value.cast::<PyString>() {
            return Ok(Quantity::Text(Box::new(text.to_string_lossy().into())));
        }
        if let Ok(whole) = value.extract() {
            return Ok(Quantity::Whole(whole));
        }
        if let Ok(real) = value.extract() {
            return Ok(Quantity::Real(real));
        }
    }
    Err(Error::invalid(format_args!(
        "must be a number, not {value:?}"
    )))
}

/// An amount in the resource's own unit: an int, or a float for a share of a device.
#[pyfunction]
#[pyo3(signature = (resource, value, round_up = true))]
fn amount<'py>(
    resource: &str,
    value: &Bound<'py, PyAny>,
    round_up: bool,
) -> PyResult<Bound<'py, PyAny>> {
    let rounding = if round_up {
        Rounding::Up
    } else {
        Rounding::Down
    };
    catch_panic(|| {
        let thousandths = quantity(value)
            .and_then(|quantity| quantity.thousandths(resource, rounding, MAX_TOTAL))
            .at(resource)
            .map_err(raise)?;
        if thousandths % 1000 == 0 {
            (thousandths / 1000).into_bound_py_any(value.py())
        } else {
            (thousandths as f64 / 1000.0).into_bound_py_any(value.py())
        }
    })
}

/// Seconds from a number, a `timedelta` or text such as "4h".
#[pyfunction]
#[pyo3(signature = (value, field = ""))]
pub fn seconds(value: &Bound<'_, PyAny>, field: &str) -> PyResult<f64> {
    let value = value
        .call_method0("total_seconds")
        .unwrap_or_else(|_| value.clone());
    catch_panic(|| {
        let seconds = quantity(&value)
            .and_then(Seconds::try_from)
            .at(field)
            .map_err(raise)?;
        Ok(seconds.0)
    })
}
