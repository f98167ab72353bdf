//! Results stay in Rust until Python asks for them as columns or as rows.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use fairpack_core::cluster::{self, ListedAllocation};
use fairpack_core::model::{
    AllocationId, CPU, Catalog, MEMORY, MEMORY_MAX, Quantity, WHOLE_DEVICE,
};
use numpy::{IntoPyArray, PyArray1};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList, PyString, PyTuple};
use rustc_hash::FxHashMap;

use crate::wire::{decode, encode};

type Any<'py> = Bound<'py, PyAny>;
type Objects<'py> = Bound<'py, PyArray1<Py<PyAny>>>;
/// `None` leaves a cell as it is.
type Cell<'py> = PyResult<Option<Any<'py>>>;

pub fn objects<'py>(py: Python<'py>, items: impl Iterator<Item = Any<'py>>) -> Objects<'py> {
    items
        .map(Bound::unbind)
        .collect::<Vec<_>>()
        .into_pyarray(py)
}

/// Makes one Python string for each distinct name, known by its address.
pub struct Strings<'py> {
    py: Python<'py>,
    made: FxHashMap<(*const u8, usize), Any<'py>>,
}

impl<'py> Strings<'py> {
    pub fn new(py: Python<'py>) -> Self {
        Self {
            py,
            made: FxHashMap::default(),
        }
    }

    /// The text must outlive `self`.
    fn get(&mut self, text: Option<&str>) -> Any<'py> {
        let py = self.py;
        let Some(text) = text else {
            return py.None().into_bound(py);
        };
        self.made
            .entry((text.as_ptr(), text.len()))
            .or_insert_with(|| PyString::new(py, text).into_any())
            .clone()
    }

    /// Neighbouring rows mostly have the same text.
    fn cells<'a>(&mut self, texts: impl Iterator<Item = Option<&'a str>>) -> Vec<Any<'py>> {
        let mut last_address = None;
        let mut last_cell = self.get(None);
        let cells = texts.map(|text| {
            let address = text.map(std::ptr::from_ref);
            if address != last_address {
                last_address = address;
                last_cell = self.get(text);
            }
            last_cell.clone()
        });
        cells.collect()
    }

    pub fn column<'a>(&mut self, texts: impl Iterator<Item = Option<&'a str>>) -> Objects<'py> {
        objects(self.py, self.cells(texts).into_iter())
    }
}

fn eviction<'py>(py: Python<'py>, row: &ListedAllocation) -> Option<Any<'py>> {
    Some(PyString::new(py, &row.details().eviction.as_ref()?.to_string()).into_any())
}

fn job(row: &ListedAllocation) -> Option<&str> {
    row.revision.as_ref().map(|revision| &*revision.job)
}

fn group(row: &ListedAllocation) -> Option<&str> {
    row.revision.as_ref().map(|revision| &*revision.group)
}

/// Makes each row's `after`. All of a gang's members get the same object, as it may be long.
struct Exits<'a, 'py> {
    by_gang: &'a [Vec<AllocationId>],
    made: FxHashMap<u32, Any<'py>>,
}

impl<'a, 'py> Exits<'a, 'py> {
    fn new(listing: &'a cluster::Listing) -> Self {
        Self {
            by_gang: &listing.gang_exits,
            made: FxHashMap::default(),
        }
    }

    fn of(
        &mut self,
        row: &ListedAllocation,
        make: impl Fn(Vec<u64>) -> PyResult<Any<'py>>,
    ) -> PyResult<Any<'py>> {
        let make = |ids: &[AllocationId]| make(ids.iter().map(|id| id.0).collect());
        let Some((gang, exits)) = row
            .gang
            .and_then(|gang| Some((gang, self.by_gang.get(gang as usize)?)))
        else {
            return make(&row.details().after);
        };
        Ok(match self.made.entry(gang) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(slot) => slot.insert(make(exits)?).clone(),
        })
    }
}

fn ports<'py>(py: Python<'py>, row: &ListedAllocation) -> PyResult<Any<'py>> {
    let ports = PyDict::new(py);
    for port in &row.details().ports {
        ports.set_item(&*port.label, port.number)?;
    }
    Ok(ports.into_any())
}

/// Makes each row's payload. Neighbouring rows mostly have the same, and a copy is quicker to make.
struct Payloads<'a, 'py> {
    /// Turns MessagePack into Python values.
    unpack: &'a Any<'py>,
    /// With the address of its revision.
    last: Option<(usize, Any<'py>)>,
}

impl<'py> Payloads<'_, 'py> {
    fn of(&mut self, row: &ListedAllocation) -> PyResult<Any<'py>> {
        let py = self.unpack.py();
        let Some(revision) = row.revision.as_ref().filter(|it| it.payload.is_some()) else {
            return Ok(py.None().into_bound(py));
        };
        let address = Arc::as_ptr(revision).addr();
        match &self.last {
            Some((known, last)) if *known == address => deep_copy(last),
            _ => {
                let payload = self.unpack.call1((encode(py, &revision.payload),))?;
                self.last = Some((address, payload.clone()));
                Ok(payload)
            }
        }
    }
}

/// Of what MessagePack gives, only dicts and lists can be changed.
fn deep_copy<'py>(value: &Any<'py>) -> PyResult<Any<'py>> {
    if let Ok(dict) = value.cast_exact::<PyDict>() {
        let copy = dict.copy()?;
        for (key, item) in dict {
            if item.is_exact_instance_of::<PyDict>() || item.is_exact_instance_of::<PyList>() {
                copy.set_item(key, deep_copy(&item)?)?;
            }
        }
        Ok(copy.into_any())
    } else if let Ok(list) = value.cast_exact::<PyList>() {
        let items = list.iter().map(|item| deep_copy(&item));
        Ok(PyList::new(value.py(), items.collect::<PyResult<Vec<_>>>()?)?.into_any())
    } else {
        Ok(value.clone())
    }
}

#[pyclass(frozen, module = "fairpack._core")]
pub struct Listing(pub cluster::Listing);

#[pymethods]
impl Listing {
    /// From what `pack` gave, or empty.
    #[new]
    #[pyo3(signature = (packed = None))]
    fn new(packed: Option<&[u8]>) -> PyResult<Self> {
        Ok(Self(
            packed
                .map(|packed| decode(packed, ""))
                .transpose()?
                .unwrap_or_default(),
        ))
    }

    fn pack<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        encode(py, &self.0)
    }

    fn __len__(&self) -> usize {
        self.0.rows.len()
    }

    fn ids<'py>(&self, py: Python<'py>) -> Bound<'py, PyArray1<i64>> {
        PyArray1::from_iter(py, self.0.rows.iter().map(|row| row.id.0 as i64))
    }

    /// Some rows, each made by `allocation` from its fields in order. An eviction is read by
    /// `unpack_eviction`, and a payload by `unpack`.
    fn rows<'py>(
        &self,
        start: usize,
        count: usize,
        allocation: &Any<'py>,
        unpack: &Any<'py>,
        unpack_eviction: &Any<'py>,
    ) -> PyResult<Bound<'py, PyList>> {
        let py = unpack.py();
        let mut strings = Strings::new(py);
        let mut exits = Exits::new(&self.0);
        let mut payloads = Payloads { unpack, last: None };
        let rows = self.0.rows.iter().skip(start).take(count).map(|row| {
            let details = row.details();
            let packed_eviction = details
                .eviction
                .as_ref()
                .map(|eviction| (encode(py, eviction),));
            let fields = [
                row.id.0.into_bound_py_any(py)?,
                job(row).into_bound_py_any(py)?,
                strings.get(group(row)),
                row.index.0.into_bound_py_any(py)?,
                (&*row.node).into_bound_py_any(py)?,
                (&*row.user).into_bound_py_any(py)?,
                strings.get(Some(row.status.as_str())),
                eviction(py, row).unwrap_or_else(|| strings.get(Some(row.reason.as_str()))),
                resources(&self.0.catalog, row, &mut strings)?,
                PyList::new(py, &details.devices)?.into_any(),
                ports(py, row)?,
                payloads.of(row)?,
                exits.of(row, |ids| ids.into_bound_py_any(py))?,
                row.healthy.into_bound_py_any(py)?,
                row.started_at.0.into_bound_py_any(py)?,
                details.external_id.as_deref().into_bound_py_any(py)?,
                packed_eviction
                    .map(|packed| unpack_eviction.call1(packed))
                    .transpose()?
                    .into_bound_py_any(py)?,
                details.moved_from.map(|id| id.0).into_bound_py_any(py)?,
            ];
            allocation.call1(PyTuple::new(py, fields)?)
        });
        PyList::new(py, rows.collect::<PyResult<Vec<_>>>()?)
    }

    fn columns<'py>(&self, unpack: &Any<'py>) -> PyResult<Bound<'py, PyDict>> {
        let py = unpack.py();
        let rows = &self.0.rows;
        let columns = PyDict::new(py);
        let mut strings = Strings::new(py);
        let none = py.None().into_bound(py);
        let empty = PyTuple::empty(py).into_any();
        columns.set_item("id", self.ids(py))?;
        columns.set_item("job", strings.column(rows.iter().map(job)))?;
        columns.set_item("group", strings.column(rows.iter().map(group)))?;
        let indexes = rows.iter().map(|row| i64::from(row.index.0));
        columns.set_item("index", PyArray1::from_iter(py, indexes))?;
        columns.set_item(
            "node",
            strings.column(rows.iter().map(|row| Some(&*row.node))),
        )?;
        columns.set_item(
            "user",
            strings.column(rows.iter().map(|row| Some(&*row.user))),
        )?;
        columns.set_item(
            "status",
            strings.column(rows.iter().map(|row| Some(row.status.as_str()))),
        )?;
        let reasons = strings.cells(rows.iter().map(|row| Some(row.reason.as_str())));
        let detailed: Vec<_> = rows
            .iter()
            .enumerate()
            .filter(|(_, row)| row.details.is_some() || row.gang.is_some())
            .collect();
        // Few rows have details, so these columns begin as if none had.
        let put = |name,
                   mut cells: Vec<Any<'py>>,
                   cell: &mut dyn FnMut(&ListedAllocation) -> Cell<'py>| {
            for &(at, row) in &detailed {
                if let Some(cell) = cell(row)? {
                    cells[at] = cell;
                }
            }
            columns.set_item(name, objects(py, cells.into_iter()))
        };
        put("reason", reasons, &mut |row| Ok(eviction(py, row)))?;
        self.add_amounts(&columns)?;
        put("devices", vec![empty.clone(); rows.len()], &mut |row| {
            Ok(Some(PyTuple::new(py, &row.details().devices)?.into_any()))
        })?;
        put("ports", vec![none; rows.len()], &mut |row| {
            (!row.details().ports.is_empty())
                .then(|| ports(py, row))
                .transpose()
        })?;
        let mut payloads = Payloads { unpack, last: None };
        let payloads = rows
            .iter()
            .map(|row| payloads.of(row))
            .collect::<PyResult<Vec<_>>>()?;
        columns.set_item("payload", objects(py, payloads.into_iter()))?;
        let mut exits = Exits::new(&self.0);
        put("after", vec![empty; rows.len()], &mut |row| {
            exits
                .of(row, |ids| Ok(PyTuple::new(py, ids)?.into_any()))
                .map(Some)
        })?;
        Ok(columns)
    }
}

impl Listing {
    /// A column for CPU, for memory, and for each other resource that some row asks for.
    fn add_amounts(&self, columns: &Bound<'_, PyDict>) -> PyResult<()> {
        let py = columns.py();
        let cluster::Listing { catalog, rows, .. } = &self.0;
        let mut is_shown: Vec<_> = catalog
            .resources()
            .map(|resource| [CPU, MEMORY].contains(&resource))
            .collect();
        for (resource, _) in rows.iter().flat_map(|row| row.ask.iter()) {
            is_shown[resource.index()] = true;
        }
        for resource in catalog
            .resources()
            .filter(|resource| is_shown[resource.index()])
        {
            let name = format!("resources.{}", catalog.name(resource));
            let amounts = rows.iter().map(|row| row.ask.get(resource));
            if catalog.is_device(resource) {
                let devices = amounts.map(|amount| f64::from(amount) / f64::from(WHOLE_DEVICE));
                columns.set_item(name, PyArray1::from_iter(py, devices))?;
            } else {
                columns.set_item(name, PyArray1::from_iter(py, amounts.map(i64::from)))?;
            }
        }
        Ok(())
    }
}

fn resources<'py>(
    catalog: &Catalog,
    row: &ListedAllocation,
    strings: &mut Strings<'py>,
) -> PyResult<Any<'py>> {
    let amounts = PyDict::new(strings.py);
    for (resource, amount) in row.ask.iter() {
        let name = strings.get(Some(catalog.name(resource)));
        match catalog.quantity(resource, amount.into()) {
            Quantity::Real(share) => amounts.set_item(name, share)?,
            whole => amounts.set_item(name, whole.as_whole())?,
        }
    }
    if row.ask.memory_max > 0 {
        amounts.set_item(MEMORY_MAX, row.ask.memory_max)?;
    }
    Ok(amounts.into_any())
}

#[pyclass(frozen, module = "fairpack._core")]
pub struct Rows(pub cluster::Rows);

#[pymethods]
impl Rows {
    fn ids<'py>(&self, py: Python<'py>) -> Bound<'py, PyArray1<i64>> {
        let mut ids = self.0.first_id.0 as i64..;
        let id = |node: Option<_>| node.and_then(|_| ids.next()).unwrap_or(-1);
        PyArray1::from_iter(py, self.0.nodes.iter().map(id))
    }

    fn nodes<'py>(&self, py: Python<'py>) -> Objects<'py> {
        Strings::new(py).column(self.0.nodes.iter().map(|node| Some(&**node?)))
    }

    fn why<'py>(&self, py: Python<'py>) -> Objects<'py> {
        let refusals = &self.0.refusals;
        let mut reasons = (refusals.of_rows.iter()).map(|&at| refusals.reasons.get(at as usize));
        let why = |node: Option<_>| match node {
            Some(_) => None,
            None => Some(&**reasons.next()??),
        };
        Strings::new(py).column(self.0.nodes.iter().map(why))
    }

    fn devices<'py>(&self, py: Python<'py>) -> PyResult<Objects<'py>> {
        let mut cells = vec![PyTuple::empty(py).into_any(); self.0.nodes.iter().len()];
        for (row, devices) in &self.0.devices {
            cells[*row] = PyTuple::new(py, devices)?.into_any();
        }
        Ok(objects(py, cells.into_iter()))
    }
}
