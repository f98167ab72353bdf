//! Reads the arguments that do not come as models: times, names, ids and columns of amounts.

use fairpack_core::cluster::{Amounts, Now};
use fairpack_core::model::{At, Error, Name, Path, Quantity};
use numpy::{PyArray1, PyArrayMethods};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyMapping, PyString};

use crate::errors::raise;
use crate::units::quantity;

fn refuse(field: &str, expected: &str, value: &Bound<'_, PyAny>) -> PyErr {
    let found = value
        .get_type()
        .name()
        .map_or_else(|_| "that".into(), |name| name.to_string());
    raise(Error::invalid(format_args!("must be {expected}, not {found}")).at(field))
}

/// `None` is the wall clock, read through Python so that tests can replace it.
pub fn time(now: &Bound<'_, PyAny>) -> PyResult<Now> {
    if now.is_none() {
        let wall = now
            .py()
            .import(intern!(now.py(), "time"))?
            .call_method0(intern!(now.py(), "time"))?;
        return wall.extract().map(Now::Wall);
    }
    let seconds = now
        .extract()
        .ok()
        .filter(|_| !now.is_instance_of::<PyBool>());
    seconds
        .map(Now::Caller)
        .ok_or_else(|| refuse("now", "a number of seconds", now))
}

pub fn text<'a>(value: &'a Bound<'_, PyAny>, field: &str) -> PyResult<&'a str> {
    let text = value
        .cast::<PyString>()
        .ok()
        .and_then(|text| text.to_str().ok());
    text.ok_or_else(|| refuse(field, "a string of valid text", value))
}

pub fn optional_text<'a>(value: &'a Bound<'_, PyAny>, field: &str) -> PyResult<Option<&'a str>> {
    (!value.is_none()).then(|| text(value, field)).transpose()
}

/// One name, or many.
pub fn names(value: &Bound<'_, PyAny>, field: &str) -> PyResult<Vec<Name>> {
    each(value, field, |item| {
        text(item, "")
            .map(Name::from)
            .map_err(|_| Error::invalid("must be a string"))
    })
}

/// One allocation id, or many.
pub fn ids(value: &Bound<'_, PyAny>) -> PyResult<Vec<i64>> {
    whole_numbers(value).map_or_else(|| each(value, "ids", id), Ok)
}

fn id(value: &Bound<'_, PyAny>) -> Result<i64, Error> {
    let id = value
        .extract()
        .ok()
        .filter(|_| !value.is_instance_of::<PyBool>());
    id.ok_or_else(|| {
        Error::invalid(format_args!(
            "must be an allocation's id, not {:.80}",
            value.to_string()
        ))
    })
}

/// A mapping from resources to amounts, each one number or a column.
pub fn columns(value: &Bound<'_, PyAny>, field: &str) -> PyResult<Vec<(Name, Amounts)>> {
    let column = |name: Bound<'_, PyAny>, amounts: Bound<'_, PyAny>| {
        let name = text(&name, field)?;
        let amounts = match whole_numbers(&amounts) {
            Some(whole) => Amounts::Whole(whole),
            None if is_single(&amounts) => {
                Amounts::Same(quantity(&amounts).at(name).at(field).map_err(raise)?)
            }
            None => Amounts::Each(each::<Quantity>(&amounts, (field, name), quantity)?),
        };
        Ok((name.into(), amounts))
    };
    if let Ok(dict) = value.cast::<PyDict>() {
        // Reading a column can run Python code, which must not be able to resize what is iterated.
        return dict
            .iter()
            .collect::<Vec<_>>()
            .into_iter()
            .map(|(name, amounts)| column(name, amounts))
            .collect();
    }
    let mapping = value
        .cast::<PyMapping>()
        .map_err(|_| refuse(field, "a mapping from resources to amounts", value))?;
    mapping
        .keys()?
        .iter()
        .map(|name| column(name.clone(), mapping.get_item(name)?))
        .collect()
}

fn whole_numbers(value: &Bound<'_, PyAny>) -> Option<Vec<i64>> {
    let array = value.cast_exact::<PyArray1<i64>>().ok()?;
    array
        .to_vec()
        .ok()
        .or_else(|| value.call_method0("tolist").ok()?.extract().ok())
}

fn is_single(value: &Bound<'_, PyAny>) -> bool {
    value.is_instance_of::<PyInt>()
        || value.is_instance_of::<PyFloat>()
        || value.is_instance_of::<PyString>()
        || value.is_instance_of::<PyBytes>()
        || value.try_iter().is_err()
}

fn each<T>(
    value: &Bound<'_, PyAny>,
    field: impl Path + Copy,
    read: impl Fn(&Bound<'_, PyAny>) -> Result<T, Error>,
) -> PyResult<Vec<T>> {
    if is_single(value) {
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
