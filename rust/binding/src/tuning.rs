//! How new clusters search, as the environment has it. No setting here changes a result.

use fairpack_core::cluster::{SimdLevel, Tuning};
use fairpack_core::model::{At, Error, Result};
use pyo3::prelude::*;

use crate::errors::raise;

pub fn tuning() -> PyResult<Tuning> {
    Ok(Tuning {
        simd: setting("FAIRPACK_SIMD", parse_level)?,
        indexes: setting("FAIRPACK_INDEXES", parse_switch)?,
    })
}

/// A variable that is blank counts as not set.
fn setting<T>(name: &str, parse: fn(Option<&str>) -> Result<T>) -> PyResult<T> {
    let value = std::env::var(name)
        .unwrap_or_default()
        .trim()
        .to_lowercase();
    parse((!value.is_empty()).then_some(&value))
        .at(name)
        .map_err(raise)
}

fn parse_level(name: Option<&str>) -> Result<SimdLevel> {
    let Some(name) = name else {
        return Ok(SimdLevel::best());
    };
    let known = SimdLevel::available()
        .into_iter()
        .find(|level| level.name() == name);
    known.ok_or_else(|| {
        Error::invalid(format_args!(
            "this CPU has {}, not {name:?}",
            simd_levels().join(", ")
        ))
    })
}

fn parse_switch(word: Option<&str>) -> Result<bool> {
    match word {
        None | Some("on") => Ok(true),
        Some("off") => Ok(false),
        Some(other) => Err(Error::invalid(format_args!(
            "must be on or off, not {other:?}"
        ))),
    }
}

#[pyfunction]
fn simd_level() -> PyResult<&'static str> {
    Ok(tuning()?.simd.name())
}

#[pyfunction]
fn simd_levels() -> Vec<&'static str> {
    SimdLevel::available()
        .into_iter()
        .map(SimdLevel::name)
        .collect()
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(simd_level, module)?)?;
    module.add_function(wrap_pyfunction!(simd_levels, module)?)
}
