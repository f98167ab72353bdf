//! Which thread is running, and which did not survive a `fork`.
//!
//! A child process has only the thread that forked, so a call that another was in the middle of would
//! never end there. A fork therefore waits for the calls in progress, and new calls wait for the fork.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use pyo3::types::PyDict;

/// A call's callback may be waiting for the thread that forks.
const LONGEST_FORK_WAIT: Duration = Duration::from_secs(10);
const POLL_EVERY: Duration = Duration::from_micros(200);

/// Counts up from 1.
pub type ThreadNumber = u64;

static LAST_THREAD: AtomicU64 = AtomicU64::new(0);
static LAST_THREAD_BEFORE_FORK: AtomicU64 = AtomicU64::new(0);
static THREAD_THAT_FORKED: AtomicU64 = AtomicU64::new(0);
static THREADS_IN_CALLS: AtomicUsize = AtomicUsize::new(0);
static THREADS_FORKING: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static NUMBER: ThreadNumber = LAST_THREAD.fetch_add(1, SeqCst) + 1;
    /// Calls nest, through callbacks.
    static CALL_DEPTH: Cell<usize> = const { Cell::new(0) };
    static IS_FORKING: Cell<bool> = const { Cell::new(false) };
}

pub fn current() -> ThreadNumber {
    NUMBER.with(|&number| number)
}

pub fn was_lost_in_fork(thread: ThreadNumber) -> bool {
    thread <= LAST_THREAD_BEFORE_FORK.load(SeqCst) && thread != THREAD_THAT_FORKED.load(SeqCst)
}

pub fn begin_call(py: Python<'_>) {
    if CALL_DEPTH.replace(CALL_DEPTH.get() + 1) == 0 {
        // Other hooks of the fork may use a cluster.
        while THREADS_FORKING.load(SeqCst) > 0 && !IS_FORKING.get() {
            py.detach(|| std::thread::sleep(POLL_EVERY));
        }
        THREADS_IN_CALLS.fetch_add(1, SeqCst);
    }
}

pub fn end_call() {
    if CALL_DEPTH.replace(CALL_DEPTH.get() - 1) == 1 {
        THREADS_IN_CALLS.fetch_sub(1, SeqCst);
    }
}

fn own_calls() -> usize {
    usize::from(CALL_DEPTH.get() > 0)
}

#[pyfunction]
fn before_fork(py: Python<'_>) {
    IS_FORKING.set(true);
    THREADS_FORKING.fetch_add(1, SeqCst);
    let began = Instant::now();
    while THREADS_IN_CALLS.load(SeqCst) > own_calls() && began.elapsed() < LONGEST_FORK_WAIT {
        py.detach(|| std::thread::sleep(POLL_EVERY));
    }
}

#[pyfunction]
fn after_fork_in_parent() {
    if IS_FORKING.replace(false) {
        THREADS_FORKING.fetch_sub(1, SeqCst);
    }
}

#[pyfunction]
fn after_fork_in_child() {
    IS_FORKING.set(false);
    THREADS_FORKING.store(0, SeqCst);
    THREADS_IN_CALLS.store(own_calls(), SeqCst);
    THREAD_THAT_FORKED.store(current(), SeqCst);
    LAST_THREAD_BEFORE_FORK.store(LAST_THREAD.load(SeqCst), SeqCst);
}

/// Does nothing on a system that has no `fork`.
#[pyfunction]
fn register_fork_hooks(py: Python<'_>) -> PyResult<()> {
    if let Some(register_at_fork) = py.import("os")?.getattr_opt("register_at_fork")? {
        let hooks = PyDict::new(py);
        hooks.set_item("before", wrap_pyfunction!(before_fork, py)?)?;
        hooks.set_item(
            "after_in_parent",
            wrap_pyfunction!(after_fork_in_parent, py)?,
        )?;
        hooks.set_item("after_in_child", wrap_pyfunction!(after_fork_in_child, py)?)?;
        register_at_fork.call((), Some(&hooks))?;
    }
    Ok(())
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(register_fork_hooks, module)?)
}
