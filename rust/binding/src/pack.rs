//! Runs the offline packer without the GIL, and stops it at the time limit or on Ctrl-C.

use std::time::{Duration, Instant};

use fairpack_core::model::Error;
use fairpack_pack::Instance;
use numpy::{PyArray1, PyArrayMethods, PyReadonlyArray1};
use pyo3::prelude::*;

use crate::errors::{catch_panic, raise};

/// Checking for signals takes the GIL, which a busy thread may be slow to give up.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

type Amounts<'py> = PyReadonlyArray1<'py, u32>;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(pack, module)?)?;
    module.add_function(wrap_pyfunction!(pack_lower_bound, module)?)
}

/// The number of bins, a lower bound on it, and each item's bin.
#[pyfunction]
fn pack<'py>(
    py: Python<'py>,
    sizes: Amounts<'py>,
    capacity: Amounts<'py>,
    budget: f64,
    time_limit: f64,
    seed: u64,
) -> PyResult<(usize, usize, Bound<'py, PyArray1<i64>>)> {
    let packing = solve(&sizes, &capacity, time_limit, |instance, should_stop| {
        fairpack_pack::pack(instance, budget, seed, should_stop)
    })?;
    let assignment = packing.assignment.iter().map(|&bin| bin as i64);
    Ok((
        packing.bins,
        packing.lower_bound,
        PyArray1::from_iter(py, assignment),
    ))
}

#[pyfunction]
fn pack_lower_bound(sizes: Amounts<'_>, capacity: Amounts<'_>, time_limit: f64) -> PyResult<usize> {
    solve(&sizes, &capacity, time_limit, fairpack_pack::lower_bound)
}

fn solve<T: Send>(
    sizes: &Amounts<'_>,
    capacity: &Amounts<'_>,
    time_limit: f64,
    solver: impl FnOnce(&Instance, &mut dyn FnMut() -> bool) -> T + Send,
) -> PyResult<T> {
    let py = sizes.py();
    let started = Instant::now();
    // Copied, because other threads may write to the arrays once the GIL is released.
    let sizes = sizes.to_vec()?;
    let capacity = capacity.to_vec()?;
    let work = move || {
        let instance = Instance::new(&sizes, &capacity)
            .ok_or_else(|| raise(Error::invalid("the items do not match the capacity")))?;
        let mut interruption = None;
        let mut last_check = started;
        let mut should_stop = || {
            if last_check.elapsed() >= SIGNAL_INTERVAL {
                // `try_attach`, because a daemon thread may outlive the interpreter.
                interruption = Python::try_attach(|py| py.check_signals().err()).flatten();
                last_check = Instant::now();
            }
            interruption.is_some() || started.elapsed().as_secs_f64() >= time_limit
        };
        let result = solver(&instance, &mut should_stop);
        match interruption {
            Some(error) => Err(error),
            None => Ok(result),
        }
    };
    catch_panic(|| py.detach(work))
}
