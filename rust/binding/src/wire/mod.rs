//! Models cross the boundary as MessagePack, in one piece each way.

mod value;

use fairpack_core::model::{At, Error, Result};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use rmpv::ValueRef;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::errors::raise;

/// Errors name the value at fault, starting from `field`.
pub fn decode<T: DeserializeOwned>(mut bytes: &[u8], field: &str) -> PyResult<T> {
    read(&mut bytes).at(field).map_err(raise)
}

/// As [`decode`] for a list. It holds only one item at a time in its generic form.
pub fn decode_list<T: DeserializeOwned>(mut bytes: &[u8], field: &str) -> PyResult<Vec<T>> {
    let length = rmp::decode::read_array_len(&mut bytes)
        .map_err(|error| raise(Error::invalid(error).at(field)))?;
    let mut items = Vec::with_capacity(bytes.len().min(length as usize));
    for index in 0..length as usize {
        items.push(read(&mut bytes).at((field, index)).map_err(raise)?);
    }
    Ok(items)
}

/// Reads one value off the front.
fn read<T: DeserializeOwned>(bytes: &mut &[u8]) -> Result<T> {
    match rmpv::decode::read_value_ref(bytes) {
        Ok(value) => value::deserialize(&value),
        Err(rmpv::decode::Error::DepthLimitExceeded) => Err(value::too_deep()),
        Err(error) => Err(Error::invalid(error)),
    }
}

pub fn encode<'py>(py: Python<'py>, value: &impl Serialize) -> Bound<'py, PyBytes> {
    PyBytes::new(
        py,
        &rmp_serde::to_vec_named(value).expect("answers are plain data"),
    )
}

/// One of an enum's words, such as a status.
pub fn word<T: DeserializeOwned>(text: &Bound<'_, PyAny>, field: &str) -> PyResult<T> {
    let text = crate::arguments::text(text, field)?;
    value::deserialize(&ValueRef::from(text))
        .at(field)
        .map_err(raise)
}
