//! Models cross the boundary as MessagePack, in one piece each way.

use fairpack_core::model::Error;
use fairpack_core::msgpack::Reader;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use serde::Serialize;
use serde::de::{DeserializeOwned, IntoDeserializer, value};

use crate::errors::raise;

/// Deep enough for any payload, and far from the end of the stack.
const MAX_DEPTH: usize = 100;

/// Errors name the value at fault, starting from `field`.
pub fn decode<T: DeserializeOwned>(bytes: &[u8], field: &str) -> PyResult<T> {
    serde_path_to_error::deserialize(&mut Reader::new(bytes, MAX_DEPTH)).map_err(|error| {
        let path = error.path().iter().next().map_or(String::new(), |_| error.path().to_string());
        raise(Error { field: path, ..Error::invalid(plain_words(error.inner())) }.at(field))
    })
}

fn plain_words(error: &value::Error) -> String {
    let words = [
        ("unknown variant", "unknown value"),
        ("expected u16", "expected a whole number from 0 to 65535"),
        ("expected u32", "expected a whole number from 0 to 4294967295"),
        ("expected i32", "expected a whole number"),
        ("expected i64", "expected a whole number"),
        ("expected f64", "expected a number"),
        ("unit value", "None"),
    ];
    words.iter().fold(error.to_string(), |text, (from, to)| text.replace(from, to))
}

pub fn encode<'py>(py: Python<'py>, value: &impl Serialize) -> Bound<'py, PyBytes> {
    PyBytes::new(py, &rmp_serde::to_vec_named(value).expect("answers are plain data"))
}

/// One of an enum's words, such as a status.
pub fn word<T: DeserializeOwned>(text: &Bound<'_, PyAny>, field: &str) -> PyResult<T> {
    let text = crate::arguments::text(text, field)?;
    T::deserialize(text.into_deserializer()).map_err(|error: value::Error| {
        raise(Error::invalid(error.to_string().replace("variant", "value")).at(field))
    })
}
