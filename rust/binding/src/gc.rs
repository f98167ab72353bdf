//! Finished records, as columns for the policy in Python.

use fairpack_core::cluster::{FinishedRecord, KeepReason, deadlines, select};
use fairpack_core::model::{
    AllocationId, DeploymentId, Error, EvaluationId, Name, Problem, RecordKey,
};
use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arguments::{ids, names, text, time};
use crate::engine::{Engine, Work};
use crate::errors::raise;
use crate::results::{Strings, objects};

type Any<'py> = Bound<'py, PyAny>;

/// Python knows a kind by its place here.
const KINDS: [&str; 5] = ["job", "evaluation", "deployment", "allocation", "node"];

#[pyclass(frozen, module = "fairpack._core")]
struct FinishedRecords(Vec<FinishedRecord>);

#[pymethods]
impl FinishedRecords {
    #[new]
    fn new(py: Python<'_>, engine: &Engine) -> PyResult<Self> {
        engine.read(py, |cluster| Ok(Self(cluster.finished_records())))
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    /// The columns that are cheap. A row is -1 where there is none.
    fn numbers<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let columns = PyDict::new(py);
        let row = |row: Option<u32>| row.map_or(-1, i64::from);
        columns.set_item("kind", self.column(py, |record| kind_of(&record.key)))?;
        columns.set_item("since", self.column(py, |record| record.since.0))?;
        columns.set_item("job_row", self.column(py, |record| row(record.job_row)))?;
        columns.set_item(
            "evaluation_row",
            self.column(py, |record| row(record.evaluation_row)),
        )?;
        Ok(columns)
    }

    /// The columns of Python objects, for some rows.
    fn labels<'py>(&self, rows: PyReadonlyArray1<'py, i64>) -> PyResult<Bound<'py, PyDict>> {
        let py = rows.py();
        let records: Vec<_> = rows
            .as_slice()?
            .iter()
            .map(|&row| &self.0[row as usize])
            .collect();
        let texts = |text_of: fn(&FinishedRecord) -> Option<&str>| {
            Strings::new(py).column(records.iter().map(|record| text_of(record)))
        };
        let ids: PyResult<Vec<_>> = records
            .iter()
            .map(|record| id_of(py, &record.key))
            .collect();
        let columns = PyDict::new(py);
        columns.set_item("id", objects(py, ids?.into_iter()))?;
        columns.set_item("status", texts(|record| Some(record.status)))?;
        columns.set_item(
            "job",
            texts(|record| record.job.as_ref().map(|job| &*job.name)),
        )?;
        columns.set_item("user", texts(|record| record.user.as_deref()))?;
        columns.set_item("node", texts(|record| record.node.as_deref()))?;
        columns.set_item(
            "kept_because",
            texts(|record| record.kept_because.map(KeepReason::as_str)),
        )?;
        Ok(columns)
    }

    /// The time from which the cluster's `Retention` would let each be deleted.
    fn expiry<'py>(&self, py: Python<'py>, engine: &Engine) -> PyResult<Bound<'py, PyArray1<f64>>> {
        engine.with(|cluster| Ok(cluster.expiry(&self.0).into_pyarray(py)))
    }

    /// Those that `collect` would delete at this time.
    fn due(&self, expiry: PyReadonlyArray1<f64>, now: f64) -> PyResult<Self> {
        let deadlines = deadlines(&self.0, expiry.as_slice()?);
        Ok(Self(select(self.0.iter().cloned(), |row| {
            deadlines[row] <= now
        })))
    }

    fn deadlines<'py>(
        &self,
        expiry: PyReadonlyArray1<'py, f64>,
    ) -> PyResult<Bound<'py, PyArray1<f64>>> {
        Ok(deadlines(&self.0, expiry.as_slice()?).into_pyarray(expiry.py()))
    }

    /// A finished record's row, or why the record is not finished.
    fn find<'py>(&self, engine: &Engine, kind: &Any<'py>, id: &Any) -> PyResult<Any<'py>> {
        let [key] = <[RecordKey; 1]>::try_from(keys(kind, id)?)
            .map_err(|_| raise(Error::invalid("must be one id").at("id")))?;
        match engine.with(|cluster| cluster.why_unfinished(&key))? {
            Some(reason) => reason.into_bound_py_any(kind.py()),
            None => self
                .0
                .iter()
                .position(|record| record.key == key)
                .into_bound_py_any(kind.py()),
        }
    }

    /// The cluster must not have changed since these were listed.
    fn collect(
        &self,
        engine: &Engine,
        expiry: PyReadonlyArray1<f64>,
        thorough: bool,
    ) -> PyResult<()> {
        let py = expiry.py();
        let expiry = expiry.as_slice()?.to_vec();
        engine.change(py, Work::Long, |cluster, progress| {
            cluster.collect_garbage(&self.0, &expiry, thorough, progress)
        })
    }
}

impl FinishedRecords {
    fn column<'py, T: numpy::Element>(
        &self,
        py: Python<'py>,
        read: impl Fn(&FinishedRecord) -> T,
    ) -> Bound<'py, PyArray1<T>> {
        PyArray1::from_iter(py, self.0.iter().map(read))
    }
}

fn kind_of(key: &RecordKey) -> u8 {
    match key {
        RecordKey::Job(_) => 0,
        RecordKey::Evaluation(_) => 1,
        RecordKey::Deployment(_) => 2,
        RecordKey::Allocation(_) => 3,
        RecordKey::Node(_) => 4,
    }
}

fn id_of<'py>(py: Python<'py>, key: &RecordKey) -> PyResult<Any<'py>> {
    match key {
        RecordKey::Job(name) | RecordKey::Node(name) => (&**name).into_bound_py_any(py),
        RecordKey::Evaluation(id) => id.0.into_bound_py_any(py),
        RecordKey::Deployment(id) => id.0.into_bound_py_any(py),
        RecordKey::Allocation(id) => id.0.into_bound_py_any(py),
    }
}

fn keys(kind: &Any, given: &Any) -> PyResult<Vec<RecordKey>> {
    let named =
        |key: fn(Name) -> RecordKey| Ok(names(given, "ids")?.into_iter().map(key).collect());
    let numbered = |kind: &'static str, key: fn(u64) -> RecordKey| {
        let refuse = |id| raise(Error::from(Problem::NeverIssued { kind, id }).at("ids"));
        ids(given)?
            .into_iter()
            .map(|id| id.try_into().map(key).map_err(|_| refuse(id)))
            .collect()
    };
    match text(kind, "kind")? {
        "job" => named(RecordKey::Job),
        "evaluation" => numbered("evaluation", |id| RecordKey::Evaluation(EvaluationId(id))),
        "deployment" => numbered("deployment", |id| RecordKey::Deployment(DeploymentId(id))),
        "allocation" => numbered("allocation", |id| RecordKey::Allocation(AllocationId(id))),
        "node" => named(RecordKey::Node),
        other => {
            let cause = format!("must be one of {}, not {other:.80?}", KINDS.join(", "));
            Err(raise(Error::invalid(cause).at("kind")))
        }
    }
}

#[pyfunction]
fn set_pins(engine: &Engine, kind: &Any, ids: &Any, pinned: bool) -> PyResult<()> {
    let keys = keys(kind, ids)?;
    engine.change(kind.py(), Work::Rows(keys.len()), |cluster, _| {
        cluster.set_pins(keys, pinned)
    })
}

#[pyfunction]
fn pins<'py>(py: Python<'py>, engine: &Engine) -> PyResult<Vec<(&'static str, Any<'py>)>> {
    let pins = engine.with(|cluster| Ok(cluster.pins()))?;
    pins.iter()
        .map(|key| Ok((KINDS[usize::from(kind_of(key))], id_of(py, key)?)))
        .collect()
}

#[pyfunction]
fn pass_time(engine: &Engine, now: &Any) -> PyResult<()> {
    let py = now.py();
    let now = time(now)?;
    engine.change(py, Work::Rows(1), |cluster, _| cluster.pass_time(now))
}

/// Takes a step of the automatic pass, if one is due or under way. Returns what it deleted.
#[pyfunction]
fn collect_step(py: Python<'_>, engine: &Engine) -> PyResult<FinishedRecords> {
    if !engine.with(|cluster| Ok(cluster.is_gc_due() || cluster.is_collecting()))? {
        return Ok(FinishedRecords(Vec::new()));
    }
    let deleted = engine.change(py, Work::Long, |cluster, _| cluster.collect_step());
    if deleted.is_err() {
        engine.lock()?.abandon_pass();
    }
    deleted.map(FinishedRecords)
}

/// Says whether a whole pass is due, only once. Inside a transaction none is.
#[pyfunction]
fn take_due_gc(engine: &Engine) -> PyResult<bool> {
    engine.with(|cluster| {
        let is_due =
            !cluster.is_in_transaction() && (cluster.is_gc_due() || cluster.is_collecting());
        if is_due {
            cluster.abandon_pass();
            cluster.mark_gc_done();
        }
        Ok(is_due)
    })
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("RECORD_KINDS", KINDS)?;
    module.add_class::<FinishedRecords>()?;
    module.add_function(wrap_pyfunction!(set_pins, module)?)?;
    module.add_function(wrap_pyfunction!(pins, module)?)?;
    module.add_function(wrap_pyfunction!(collect_step, module)?)?;
    module.add_function(wrap_pyfunction!(pass_time, module)?)?;
    module.add_function(wrap_pyfunction!(take_due_gc, module)?)
}
