//! The DRU of running work, written straight into NumPy's memory, which comes in huge pages.

use fairpack_core::cluster::DruColumns;
use numpy::{PyArray1, PyArrayMethods};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PySlice, PyString};

use crate::engine::Engine;
use crate::results::objects;

pub fn columns<'py>(py: Python<'py>, engine: &Engine) -> PyResult<Bound<'py, PyDict>> {
    let layout = engine.with(|cluster| Ok(cluster.dru_layout()))?;
    let rows = layout.rows;
    let empty = py.import("numpy")?.getattr("empty")?;
    let ids = empty.call1((rows, "int64"))?.cast_into::<PyArray1<i64>>()?;
    let drus = empty
        .call1((rows, "float64"))?
        .cast_into::<PyArray1<f64>>()?;
    let owners = PyArray1::zeros(py, rows, false);
    let protected = PyArray1::zeros(py, rows, false);
    let (filled, users) = {
        let mut ids = ids.readwrite();
        let mut owners = owners.readwrite();
        let mut drus = drus.readwrite();
        let mut protected = protected.readwrite();
        let columns = DruColumns {
            ids: ids.as_slice_mut()?,
            owners: owners.as_slice_mut()?,
            drus: drus.as_slice_mut()?,
            protected: protected.as_slice_mut()?,
        };
        engine.read(py, |cluster| Ok(cluster.dru(layout, columns)))?
    };
    let users: Vec<_> = users
        .iter()
        .map(|user| PyString::new(py, user).into_any())
        .collect();
    let owners = owners.readonly();
    let owners = owners.as_slice()?[..filled]
        .iter()
        .map(|&owner| users[owner as usize - 1].clone());
    // A view would keep the whole array alive.
    let trimmed = |column: &Bound<'py, PyAny>| {
        if filled == rows {
            return Ok(column.clone());
        }
        column
            .get_item(PySlice::new(py, 0, filled as isize, 1))?
            .call_method0("copy")
    };
    let columns = PyDict::new(py);
    columns.set_item("id", trimmed(&ids)?)?;
    columns.set_item("user", objects(py, owners))?;
    columns.set_item("dru", trimmed(&drus)?)?;
    columns.set_item("protected", trimmed(&protected)?)?;
    Ok(columns)
}
