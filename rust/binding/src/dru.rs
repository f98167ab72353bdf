//! Scores of running work, written straight into NumPy's memory, which comes in huge pages.

use fairpack_core::fair::Scores;
use numpy::{PyArray1, PyArrayMethods};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PySlice, PyString};

use crate::engine::Engine;
use crate::results::objects;

pub fn columns<'py>(py: Python<'py>, engine: &Engine) -> PyResult<Bound<'py, PyDict>> {
    let rows = engine.with(|cluster| Ok(cluster.dru_rows()))?;
    let empty = py.import("numpy")?.getattr("empty")?;
    let ids = empty.call1((rows, "int64"))?.cast_into::<PyArray1<i64>>()?;
    let drus = empty.call1((rows, "float64"))?.cast_into::<PyArray1<f64>>()?;
    let (owners, protected) = (PyArray1::zeros(py, rows, false), PyArray1::zeros(py, rows, false));
    let (filled, users) = {
        let mut lent =
            (ids.readwrite(), owners.readwrite(), drus.readwrite(), protected.readwrite());
        let scores = Scores {
            ids: lent.0.as_slice_mut()?,
            owners: lent.1.as_slice_mut()?,
            drus: lent.2.as_slice_mut()?,
            protected: lent.3.as_slice_mut()?,
        };
        engine.read(py, |cluster| Ok(cluster.dru(scores)))?
    };
    let users: Vec<_> = users.iter().map(|user| PyString::new(py, user).into_any()).collect();
    let owners = owners.readonly();
    let owners =
        owners.as_slice()?[..filled].iter().map(|&owner| users[owner as usize - 1].clone());
    // A view would keep the whole array alive.
    let trim = |column: &Bound<'py, PyAny>| match filled == rows {
        true => Ok(column.clone()),
        false => column.get_item(PySlice::new(py, 0, filled as isize, 1))?.call_method0("copy"),
    };
    let columns = PyDict::new(py);
    columns.set_item("id", trim(&ids)?)?;
    columns.set_item("user", objects(py, owners))?;
    columns.set_item("dru", trim(&drus)?)?;
    columns.set_item("protected", trim(&protected)?)?;
    Ok(columns)
}
