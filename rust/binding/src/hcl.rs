//! Lends the HCL evaluator to the reader of Nomad job files.

use std::collections::BTreeMap;
use std::thread;

use fairpack_hcl::{
    Attribute, Block, Error, Evaluated, Inputs, MAX_NESTING, Position, STACK_BYTES, Value,
};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyList, PyString};

use crate::errors::catch_panic;

type Object<'py> = Bound<'py, PyAny>;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(evaluate_hcl, module)?)
}

/// A file as nested tuples, laid out as `fairpack.nomad.hcl.Block`, and its undeclared variables.
///
/// `host(name, arguments)` answers calls to other functions, and refuses with a `ValueError`.
#[pyfunction]
fn evaluate_hcl<'py>(
    py: Python<'py>,
    source: String,
    environment: BTreeMap<String, Object<'py>>,
    variable_files: Vec<String>,
    variables: BTreeMap<String, Object<'py>>,
    host: Py<PyAny>,
) -> PyResult<Object<'py>> {
    let read = |given: BTreeMap<String, Object>| -> PyResult<_> {
        given
            .into_iter()
            .map(|(name, value)| Ok((name, from_python(&value, 0)?)))
            .collect()
    };
    let (environment, variables) = (read(environment)?, read(variables)?);
    let inputs = Inputs {
        source,
        environment,
        variable_files,
        variables,
    };
    let evaluate =
        || fairpack_hcl::evaluate(&inputs, &|name, arguments| ask(&host, name, arguments));
    catch_panic(|| {
        // The caller's thread may have too small a stack for a deeply nested file.
        let joined = py.detach(|| {
            thread::scope(|scope| {
                let worker = thread::Builder::new().stack_size(STACK_BYTES);
                worker
                    .spawn_scoped(scope, evaluate)
                    .map(|running| running.join())
            })
        })?;
        let outcome = joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        let Evaluated { root, undeclared } = outcome.unwrap_or_else(|error| Evaluated {
            root: Block {
                error: Some(error),
                ..Block::default()
            },
            undeclared: Vec::new(),
        });
        let undeclared: Vec<_> = undeclared
            .into_iter()
            .map(|(name, at)| (name, position(at)))
            .collect();
        (block(py, &root)?, undeclared).into_bound_py_any(py)
    })
}

fn ask(host: &Py<PyAny>, name: &str, arguments: &[Value]) -> Result<Value, String> {
    Python::attach(|py| {
        let answer = list(py, arguments).and_then(|list| host.bind(py).call1((name, list)));
        answer
            .and_then(|value| from_python(&value, 0))
            .map_err(|error| error.value(py).to_string())
    })
}

fn from_python(value: &Object, nesting: usize) -> PyResult<Value> {
    if nesting > MAX_NESTING {
        return Err(PyValueError::new_err(format!(
            "the value nests past the limit of {MAX_NESTING}"
        )));
    }
    let inner = |item: Object| from_python(&item, nesting + 1);
    if value.is_none() {
        Ok(Value::Null)
    } else if let Ok(truth) = value.cast::<PyBool>() {
        Ok(Value::Bool(truth.is_true()))
    } else if let Ok(text) = value.cast::<PyString>() {
        Ok(text.to_cow()?.as_ref().into())
    } else if let Ok(items) = value.cast::<PyList>() {
        Ok(Value::list(
            items.iter().map(inner).collect::<PyResult<Vec<_>>>()?,
        ))
    } else if let Ok(map) = value.cast::<PyDict>() {
        let entries = map
            .iter()
            .map(|(key, item)| Ok((key.str()?.to_cow()?.into(), inner(item)?)));
        Ok(Value::map(entries.collect::<PyResult<Vec<_>>>()?))
    } else {
        Value::computed(value.extract()?).map_err(PyValueError::new_err)
    }
}

fn to_python<'py>(py: Python<'py>, value: &Value) -> PyResult<Object<'py>> {
    match value {
        Value::Null => Ok(py.None().into_bound(py)),
        Value::Bool(truth) => truth.into_bound_py_any(py),
        Value::Number(n) if n.fract() == 0.0 && n.abs() < 9e18 => (*n as i64).into_bound_py_any(py),
        Value::Number(number) => number.into_bound_py_any(py),
        Value::Text(text) => text.into_bound_py_any(py),
        Value::List(items) | Value::Set(items) => list(py, items),
        Value::Map(entries) => {
            let map = PyDict::new(py);
            entries
                .iter()
                .try_for_each(|(key, item)| map.set_item(&**key, to_python(py, item)?))?;
            Ok(map.into_any())
        }
    }
}

fn list<'py>(py: Python<'py>, items: &[Value]) -> PyResult<Object<'py>> {
    items
        .iter()
        .map(|item| to_python(py, item))
        .collect::<PyResult<Vec<_>>>()?
        .into_bound_py_any(py)
}

fn position(at: Position) -> (usize, usize) {
    (at.file, at.offset)
}

fn failure(error: &Error) -> (&str, (usize, usize)) {
    (&error.cause, position(error.position))
}

fn attribute<'py>(py: Python<'py>, attribute: &Attribute) -> PyResult<Object<'py>> {
    let value = to_python(py, attribute.value.as_ref().unwrap_or(&Value::Null))?;
    let error = attribute.value.as_ref().err().map(failure);
    (&*attribute.name, position(attribute.position), value, error).into_bound_py_any(py)
}

fn block<'py>(py: Python<'py>, from: &Block) -> PyResult<Object<'py>> {
    let attributes = from
        .attributes
        .iter()
        .map(|a| attribute(py, a))
        .collect::<PyResult<Vec<_>>>()?;
    let blocks = from
        .blocks
        .iter()
        .map(|inner| block(py, inner))
        .collect::<PyResult<Vec<_>>>()?;
    let error = from.error.as_ref().map(failure);
    let labels: Vec<&str> = from.labels.iter().map(|label| &**label).collect();
    (
        &*from.kind,
        labels,
        position(from.position),
        attributes,
        blocks,
        error,
    )
        .into_bound_py_any(py)
}
