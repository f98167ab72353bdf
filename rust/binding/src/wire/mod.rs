//! Models cross the boundary as MessagePack, in one piece each way.

mod value;

use fairpack_core::model::At;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::errors::raise;

/// Errors name the value at fault, starting from `field`.
pub fn decode<T: DeserializeOwned>(bytes: &[u8], field: &str) -> PyResult<T> {
    value::deserialize(bytes).at(field).map_err(raise)
}

pub fn decode_list<T: DeserializeOwned>(bytes: &[u8], field: &str) -> PyResult<Vec<T>> {
    value::deserialize_list(bytes).at(field).map_err(raise)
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
    value::deserialize_word(text).at(field).map_err(raise)
}
