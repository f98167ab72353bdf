//! Reads the arguments that do not come as models: times, names, ids and columns of amounts.

use fairpack_core::cluster::{Amounts, Now};
use fairpack_core::model::{At, Error, Name, Path};
use numpy::{PyArray1, PyArrayMethods};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyMapping, PyString};

use crate::errors::raise;
use crate::units::quantity;

fn wrong_type(field: &str, expected: &str, value: &Bound<'_, PyAny>) -> PyErr {
    let found = value
        .get_type()
        .name()
        .map_or_else(|_| "that".into(), |name| name.to_string());
    raise(Error::invalid(format_args!("must be {expected}, not {found}")).at(field))
}

/// `None` is the wall clock, read through Python so that tests can replace it.
pub fn time(now: &Bound<'_, PyAny>) -> PyResult<Now> {
    if now.is_none() {
        let py = now.py();
        let time_module = py.import(intern!(py, "time"))?;
        let wall_clock = time_module.call_method0(intern!(py, "time"))?;
        return wall_clock.extract().map(Now::Wall);
    }
    match now.extract() {
        Ok(seconds) if !now.is_instance_of::<PyBool>() => Ok(Now::Caller(seconds)),
        _ => Err(wrong_type("now", "a number of seconds", now)),
    }
}

pub fn text<'a>(value: &'a Bound<'_, PyAny>, field: &str) -> PyResult<&'a str> {
    let text = value
        .cast::<PyString>()
        .ok()
        .and_then(|text| text.to_str().ok());
    text.ok_or_else(|| wrong_type(field, "a string of valid text", value))
}

pub fn optional_text<'a>(value: &'a Bound<'_, PyAny>, field: &str) -> PyResult<Option<&'a str>> {
    if value.is_none() {
        return Ok(None);
    }
    text(value, field).map(Some)
}

/// One name, or many.
pub fn names(value: &Bound<'_, PyAny>, field: &str) -> PyResult<Vec<Name>> {
    one_or_many(value, field, |item| {
        text(item, "")
            .map(Name::from)
            .map_err(|_| Error::invalid("must be a string"))
    })
}

/// One allocation id, or many.
pub fn ids(value: &Bound<'_, PyAny>) -> PyResult<Vec<i64>> {
    match int64_array(value) {
        Some(ids) => Ok(ids),
        None => one_or_many(value, "ids", id),
    }
}

fn id(value: &Bound<'_, PyAny>) -> Result<i64, Error> {
    match value.extract() {
        Ok(id) if !value.is_instance_of::<PyBool>() => Ok(id),
        _ => Err(Error::invalid(format_args!(
            "must be an allocation's id, not {:.80}",
            value.to_string()
        ))),
    }
}

/// A mapping from resources to amounts, each one number or a column.
pub fn columns(value: &Bound<'_, PyAny>, field: &str) -> PyResult<Vec<(Name, Amounts)>> {
    if let Ok(dict) = value.cast::<PyDict>() {
        // The entries are copied first, because reading a column can run Python code that resizes
        // the dict.
        let entries: Vec<_> = dict.iter().collect();
        return entries
            .iter()
            .map(|(name, amounts)| column(name, amounts, field))
            .collect();
    }
    let mapping = value
        .cast::<PyMapping>()
        .map_err(|_| wrong_type(field, "a mapping from resources to amounts", value))?;
    mapping
        .keys()?
        .iter()
        .map(|name| column(&name, &mapping.get_item(&name)?, field))
        .collect()
}

fn column(
    name: &Bound<'_, PyAny>,
    amounts: &Bound<'_, PyAny>,
    field: &str,
) -> PyResult<(Name, Amounts)> {
    let name = text(name, field)?;
    let amounts = if let Some(integers) = small_integers(amounts) {
        Amounts::Whole(integers)
    } else if is_scalar(amounts) {
        Amounts::Same(quantity(amounts).at(name).at(field).map_err(raise)?)
    } else {
        Amounts::Each(one_or_many(amounts, (field, name), quantity)?)
    };
    Ok((name.into(), amounts))
}

/// The fast path: the contents of a NumPy array of `int64`, or `None` for any other value.
fn int64_array(value: &Bound<'_, PyAny>) -> Option<Vec<i64>> {
    let array = value.cast_exact::<PyArray1<i64>>().ok()?;
    if let Ok(contiguous) = array.to_vec() {
        return Some(contiguous);
    }
    value.call_method0("tolist").ok()?.extract().ok()
}

/// As [`int64_array`] in half the memory, unless some number is too large for that.
fn small_integers(value: &Bound<'_, PyAny>) -> Option<Vec<i32>> {
    let array = value
        .cast_exact::<PyArray1<i64>>()
        .ok()?
        .try_readonly()
        .ok()?;
    let narrow = |integers: &[i64]| {
        let fit = integers
            .iter()
            .all(|&integer| i32::try_from(integer).is_ok());
        fit.then(|| integers.iter().map(|&integer| integer as i32).collect())
    };
    match array.as_slice() {
        Ok(contiguous) => narrow(contiguous),
        Err(_) => narrow(&int64_array(value)?),
    }
}

fn is_scalar(value: &Bound<'_, PyAny>) -> bool {
    value.is_instance_of::<PyInt>()
        || value.is_instance_of::<PyFloat>()
        || value.is_instance_of::<PyString>()
        || value.is_instance_of::<PyBytes>()
        || value.try_iter().is_err()
}

/// Reads one value, or each value of an iterable.
fn one_or_many<T>(
    value: &Bound<'_, PyAny>,
    field: impl Path + Copy,
    read: impl Fn(&Bound<'_, PyAny>) -> Result<T, Error>,
) -> PyResult<Vec<T>> {
    if is_scalar(value) {
        return Ok(vec![read(value).at(field).map_err(raise)?]);
    }
    // An array's own scalars are slow to read one by one.
    let items = value
        .call_method0(intern!(value.py(), "tolist"))
        .unwrap_or_else(|_| value.clone());
    items
        .try_iter()?
        .enumerate()
        .map(|(row, item)| read(&item?).at((field, row)).map_err(raise))
        .collect()
}
