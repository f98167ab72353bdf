//! Finished records, as columns for the policy in Python.

use fairpack_core::collect::{self, Bond, Record};
use fairpack_core::model::{AllocationId, Error, JobType, Name, RecordId};
use fairpack_core::state::Key;
use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

use crate::arguments::{ids, names, text, time};
use crate::engine::Engine;
use crate::errors::raise;
use crate::results::objects;

type Any<'py> = Bound<'py, PyAny>;

/// Python knows a kind by its place here.
const KINDS: [&str; 5] = ["job", "evaluation", "deployment", "allocation", "node"];

#[pyclass(frozen, module = "fairpack._core")]
struct Survey(Vec<Record>);

#[pymethods]
impl Survey {
    #[new]
    fn new(py: Python<'_>, engine: &Engine) -> PyResult<Self> {
        engine.read(py, |cluster| Ok(Self(collect::survey(cluster.state()))))
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    /// The columns that are cheap. A row is -1 where there is none.
    fn numbers<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let columns = PyDict::new(py);
        let row = |row: Option<u32>| row.map_or(-1, i64::from);
        let is = |record: &Record, kind| record.job.as_ref().is_some_and(|job| job.kind == kind);
        columns.set_item("kind", self.column(py, |record| kind_of(&record.key)))?;
        columns.set_item("since", self.column(py, |record| record.since))?;
        columns.set_item("batch", self.column(py, |record| is(record, JobType::Batch)))?;
        columns.set_item("sysbatch", self.column(py, |record| is(record, JobType::Sysbatch)))?;
        columns.set_item("job_row", self.column(py, |record| row(record.job_row)))?;
        columns.set_item("evaluation_row", self.column(py, |record| row(record.evaluation_row)))?;
        Ok(columns)
    }

    /// The columns of Python objects, for some rows.
    fn labels<'py>(&self, rows: PyReadonlyArray1<'py, i64>) -> PyResult<Bound<'py, PyDict>> {
        let py = rows.py();
        let records: Vec<_> = rows.as_slice()?.iter().map(|&row| &self.0[row as usize]).collect();
        let words = |word: fn(&Record) -> Option<&str>| {
            let (mut last, mut object) = (None, py.None().into_bound(py));
            let each = records.iter().map(|record| {
                if let Some(word) = Some(word(record)).filter(|&word| word != last) {
                    let string = word.map(|word| PyString::new(py, word).into_any());
                    (last, object) = (word, string.unwrap_or_else(|| py.None().into_bound(py)));
                }
                object.clone()
            });
            objects(py, each)
        };
        let ids: PyResult<Vec<_>> = records.iter().map(|record| id_of(py, &record.key)).collect();
        let columns = PyDict::new(py);
        columns.set_item("id", objects(py, ids?.into_iter()))?;
        columns.set_item("status", words(|record| Some(record.status)))?;
        columns.set_item("job", words(|record| record.job.as_ref().map(|job| &*job.name)))?;
        columns.set_item("user", words(|record| record.user.as_deref()))?;
        columns.set_item("node", words(|record| record.node.as_deref()))?;
        columns.set_item("bond", words(|record| record.bond.map(Bond::words)))?;
        Ok(columns)
    }

    fn deadlines<'py>(
        &self,
        expiry: PyReadonlyArray1<'py, f64>,
    ) -> PyResult<Bound<'py, PyArray1<f64>>> {
        Ok(collect::deadlines(&self.0, expiry.as_slice()?).into_pyarray(expiry.py()))
    }

    /// A finished record's row, or why the record is not finished.
    fn find<'py>(&self, engine: &Engine, kind: &Any<'py>, id: &Any) -> PyResult<Any<'py>> {
        let [key] = <[Key; 1]>::try_from(keys(kind, id)?)
            .map_err(|_| raise(Error::invalid("must be one id").at("id")))?;
        match engine.with(|cluster| collect::why_unfinished(cluster.state(), &key))? {
            Some(reason) => reason.into_bound_py_any(kind.py()),
            None => self.0.iter().position(|record| record.key == key).into_bound_py_any(kind.py()),
        }
    }

    /// The facts must be those that were surveyed.
    fn sweep(
        &self,
        engine: &Engine,
        expiry: PyReadonlyArray1<f64>,
        thorough: bool,
    ) -> PyResult<()> {
        let (py, expiry) = (expiry.py(), expiry.as_slice()?.to_vec());
        engine.change(py, usize::MAX, |c, pulse| c.sweep(&self.0, &expiry, thorough, pulse))
    }
}

impl Survey {
    fn column<'py, T: numpy::Element>(
        &self,
        py: Python<'py>,
        read: impl Fn(&Record) -> T,
    ) -> Bound<'py, PyArray1<T>> {
        PyArray1::from_iter(py, self.0.iter().map(read))
    }
}

fn kind_of(key: &Key) -> u8 {
    match key {
        Key::Job(_) => 0,
        Key::Evaluation(_) => 1,
        Key::Deployment(_) => 2,
        Key::Allocation(_) => 3,
        Key::Node(_) => 4,
    }
}

fn id_of<'py>(py: Python<'py>, key: &Key) -> PyResult<Any<'py>> {
    match key {
        Key::Job(name) | Key::Node(name) => (&**name).into_bound_py_any(py),
        Key::Evaluation(id) | Key::Deployment(id) => id.0.into_bound_py_any(py),
        Key::Allocation(id) => id.0.into_bound_py_any(py),
    }
}

fn keys(kind: &Any, given: &Any) -> PyResult<Vec<Key>> {
    let named = |key: fn(Name) -> Key| Ok(names(given, "ids")?.into_iter().map(key).collect());
    let numbered = |key: fn(u64) -> Key| {
        let refuse = |id| raise(Error::not_found(format_args!("{id} was never issued")).at("ids"));
        ids(given)?.into_iter().map(|id| id.try_into().map(key).map_err(|_| refuse(id))).collect()
    };
    match text(kind, "kind")? {
        "job" => named(Key::Job),
        "evaluation" => numbered(|id| Key::Evaluation(RecordId(id))),
        "deployment" => numbered(|id| Key::Deployment(RecordId(id))),
        "allocation" => numbered(|id| Key::Allocation(AllocationId(id))),
        "node" => named(Key::Node),
        other => {
            let cause = format!("must be one of {}, not {other:.80?}", KINDS.join(", "));
            Err(raise(Error::invalid(cause).at("kind")))
        }
    }
}

#[pyfunction]
fn set_pins(engine: &Engine, kind: &Any, ids: &Any, pinned: bool) -> PyResult<()> {
    let keys = keys(kind, ids)?;
    engine.change(kind.py(), keys.len(), |cluster, _| cluster.set_pins(keys, pinned))
}

#[pyfunction]
fn pins<'py>(py: Python<'py>, engine: &Engine) -> PyResult<Vec<(&'static str, Any<'py>)>> {
    let pins = engine.with(|cluster| Ok(cluster.state().facts().pins.clone()))?;
    pins.iter().map(|key| Ok((KINDS[usize::from(kind_of(key))], id_of(py, key)?))).collect()
}

#[pyfunction]
fn pass_time(engine: &Engine, now: &Any) -> PyResult<()> {
    let (py, now) = (now.py(), time(now)?);
    engine.change(py, 1, |cluster, _| cluster.pass_time(now))
}

/// Says whether a pass is due, only once. Inside a transaction none is.
#[pyfunction]
fn take_due_collection(engine: &Engine) -> PyResult<bool> {
    engine.with(|cluster| {
        let is_due = cluster.open_transactions() == 0 && cluster.is_collection_due();
        if is_due {
            cluster.note_collection();
        }
        Ok(is_due)
    })
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("RECORD_KINDS", KINDS)?;
    module.add_class::<Survey>()?;
    module.add_function(wrap_pyfunction!(set_pins, module)?)?;
    module.add_function(wrap_pyfunction!(pins, module)?)?;
    module.add_function(wrap_pyfunction!(pass_time, module)?)?;
    module.add_function(wrap_pyfunction!(take_due_collection, module)?)
}
