//! Reads the arguments that do not come as models: times, names, ids and columns of amounts.

use fairpack_core::cluster::{Amounts, MAX_ROWS, Now};
use fairpack_core::model::{At, Error, MAX_RESOURCES, Name, Path};
use numpy::{PyArray1, PyArrayMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::{PyException, PyOverflowError, PyTypeError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyMapping, PyString};

use crate::errors::{catch_panic, raise};
use crate::units::quantity;

/// The `numpy` crate loads NumPy's interfaces when each is first used, and panics if Ctrl-C comes
/// meanwhile. After this, none is left to load.
pub fn load_numpy(py: Python<'_>) -> PyResult<()> {
    py.import("numpy")?;
    catch_panic(|| {
        PyArray1::<i64>::zeros(py, 1, false).try_readonly()?;
        PyArray1::from_vec(py, vec![py.None()]);
        Ok(())
    })
}

fn wrong_type(field: &str, expected: &str, value: &Bound<'_, PyAny>) -> PyErr {
    let found = value
        .get_type()
        .name()
        .map_or_else(|_| "that".into(), |name| name.to_string());
    raise(Error::invalid(format_args!("must be {expected}, not {found}")).at(field))
}

/// Read through Python, so that tests can replace it.
pub fn wall_clock(py: Python<'_>) -> PyResult<Now> {
    let time_module = py.import(intern!(py, "time"))?;
    let seconds = time_module.call_method0(intern!(py, "time"))?;
    seconds.extract().map(Now::Wall)
}

/// `None` is the wall clock.
pub fn time(now: &Bound<'_, PyAny>) -> PyResult<Now> {
    if now.is_none() {
        return wall_clock(now.py());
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
        Some(array) => {
            check_length(array.len(), "ids")?;
            let strided = |_| Ok(array.try_readonly()?.as_array().to_vec());
            array.to_vec().or_else(strided)
        }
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
    let check_count = |count: usize| {
        let cause = format_args!("may name at most {MAX_RESOURCES} kinds of resource");
        // One name is `memory_max`.
        match count > MAX_RESOURCES + 1 {
            true => Err(raise(Error::invalid(cause).at(field))),
            false => Ok(()),
        }
    };
    if let Ok(dict) = value.cast::<PyDict>() {
        check_count(dict.len())?;
        // The entries are copied first, because reading a column can run Python code that resizes
        // the dict.
        let entries: Vec<_> = dict.iter().collect();
        check_same_length(&entries, field)?;
        return entries
            .iter()
            .map(|(name, amounts)| column(name, amounts, field))
            .collect();
    }
    let mapping = value
        .cast::<PyMapping>()
        .map_err(|_| wrong_type(field, "a mapping from resources to amounts", value))?;
    check_count(mapping.len()?)?;
    mapping
        .keys()?
        .iter()
        .map(|name| column(&name, &mapping.get_item(&name)?, field))
        .collect()
}

/// The engine checks this too, but only once the columns have been read, and a long one takes long.
fn check_same_length(
    entries: &[(Bound<'_, PyAny>, Bound<'_, PyAny>)],
    field: &str,
) -> PyResult<()> {
    const LONG: usize = 1_000_000;
    let mut expected = None;
    for (name, amounts) in entries {
        let rows = match (amounts.cast::<PyUntypedArray>(), amounts.cast::<PyList>()) {
            (Ok(array), _) if array.ndim() == 1 => array.len(),
            (_, Ok(list)) => list.len(),
            _ => continue,
        };
        let common = *expected.get_or_insert(rows);
        if rows != common && rows.max(common) > LONG {
            let cause = format_args!("has {rows} rows where {common} were expected");
            return Err(raise(Error::invalid(cause).at((field, text(name, field)?))));
        }
    }
    Ok(())
}

fn column(
    name: &Bound<'_, PyAny>,
    amounts: &Bound<'_, PyAny>,
    field: &str,
) -> PyResult<(Name, Amounts)> {
    let name = text(name, field)?;
    let amounts = if let Some(integers) = small_integers(amounts, (field, name))? {
        Amounts::Whole(integers)
    } else if is_scalar(amounts)? {
        Amounts::Same(quantity(amounts).at(name).at(field).map_err(raise)?)
    } else {
        Amounts::Each(one_or_many(amounts, (field, name), quantity)?)
    };
    Ok((name.into(), amounts))
}

/// The fast path: a NumPy array of `int64` that Rust can read in place.
fn int64_array<'a, 'py>(value: &'a Bound<'py, PyAny>) -> Option<&'a Bound<'py, PyArray1<i64>>> {
    let array = value.cast_exact::<PyArray1<i64>>().ok()?;
    array.is_aligned().then_some(array)
}

/// The contents of such an array in half the memory, unless some number is too large for that.
fn small_integers(value: &Bound<'_, PyAny>, field: impl Path) -> PyResult<Option<Vec<i32>>> {
    let Some(array) = int64_array(value) else {
        return Ok(None);
    };
    check_length(array.len(), field)?;
    let array = array.try_readonly()?;
    let integers = array.as_array();
    let fit = integers
        .iter()
        .all(|&integer| i32::try_from(integer).is_ok());
    Ok(fit.then(|| integers.iter().map(|&integer| integer as i32).collect()))
}

fn check_length(length: usize, field: impl Path) -> PyResult<()> {
    if length <= MAX_ROWS {
        return Ok(());
    }
    let cause = format_args!("has more than {MAX_ROWS} rows");
    Err(raise(Error::invalid(cause).at(field)))
}

fn is_scalar(value: &Bound<'_, PyAny>) -> PyResult<bool> {
    let is_plain = value.is_instance_of::<PyInt>()
        || value.is_instance_of::<PyFloat>()
        || value.is_instance_of::<PyString>()
        || value.is_instance_of::<PyBytes>();
    if is_plain {
        return Ok(true);
    }
    match value.try_iter() {
        Err(error) if !error.is_instance_of::<PyException>(value.py()) => Err(error),
        iterator => Ok(iterator.is_err()),
    }
}

/// How many values there are in all, or 0 if only reading them can tell.
fn length(value: &Bound<'_, PyAny>) -> PyResult<usize> {
    if let Ok(array) = value.cast::<PyUntypedArray>() {
        return Ok(array.len());
    }
    value.len().or_else(|error| match value.py() {
        py if error.is_instance_of::<PyTypeError>(py) => Ok(0),
        py if error.is_instance_of::<PyOverflowError>(py) => Ok(usize::MAX),
        _ => Err(error),
    })
}

/// Reads one value, or each value of an iterable.
fn one_or_many<T>(
    value: &Bound<'_, PyAny>,
    field: impl Path + Copy,
    read: impl Fn(&Bound<'_, PyAny>) -> Result<T, Error>,
) -> PyResult<Vec<T>> {
    if is_scalar(value)? {
        return Ok(vec![read(value).at(field).map_err(raise)?]);
    }
    check_length(length(value)?, field)?;
    // An array's own scalars are slow to read one by one.
    let items = match value.getattr_opt(intern!(value.py(), "tolist"))? {
        Some(to_list) => to_list.call0()?,
        None => value.clone(),
    };
    let each = items.try_iter()?.enumerate().map(|(row, item)| {
        check_length(row + 1, field)?;
        read(&item?).at((field, row)).map_err(raise)
    });
    each.collect()
}
