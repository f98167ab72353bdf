//! The lock around each call of a cluster, and around each `transaction` or `trial` block.
//!
//! It is reentrant, and other threads wait their turn. Unlike Python's `RLock` it refuses another task
//! of the same thread, which cannot wait, and it can be taken from a thread that a fork has lost.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use pyo3::prelude::*;

use crate::engine::Engine;
use crate::errors::FairpackError;
use crate::tasks::{self, BlockId, Scheduler};
use crate::threads::{self, ThreadNumber};

/// A thread that has waited this long is handed the lock. Until then the holder may take it again,
/// which spares a switch of threads for each call.
const PATIENCE: Duration = Duration::from_millis(1);
const CHECK_SIGNALS_EVERY: Duration = Duration::from_millis(20);
/// A block may be waiting for a thread that it started, which in turn waits for the block.
const DEADLOCK_AFTER: Duration = Duration::from_secs(5);

#[pyclass(frozen, module = "fairpack._core")]
pub struct Lock {
    pub engine: Py<Engine>,
    /// Only held while attached to Python, and so never during a fork.
    state: Mutex<LockState>,
}

#[derive(Default)]
struct LockState {
    holder: Option<ThreadNumber>,
    /// How many calls the holder is in.
    calls: usize,
    /// The holder's open blocks, outermost first.
    blocks: Vec<BlockId>,
    /// That under which each of them was opened.
    schedulers: Vec<Scheduler>,
    /// Blocks that were undone, as one around them ended first. They have yet to end themselves.
    orphans: Vec<BlockId>,
    waiters: VecDeque<Waiter>,
}

struct Waiter {
    number: ThreadNumber,
    thread: Thread,
    since: Instant,
}

#[pymethods]
impl Lock {
    #[new]
    fn new(engine: Py<Engine>) -> Self {
        Self {
            engine,
            state: Mutex::default(),
        }
    }

    pub fn __enter__(&self, py: Python<'_>) -> PyResult<()> {
        let has_blocks = self.acquire(py)?;
        threads::begin_call(py);
        if has_blocks {
            self.check_task(py).inspect_err(|_| self.leave())?;
        }
        Ok(())
    }

    fn __exit__(&self, _raised: &Bound<PyAny>, _value: &Bound<PyAny>, _traceback: &Bound<PyAny>) {
        self.leave();
    }

    /// For tests.
    fn is_held(&self) -> bool {
        self.state().holder.is_some()
    }
}

impl Lock {
    pub fn leave(&self) {
        threads::end_call();
        let mut state = self.state();
        state.calls -= 1;
        state.release_if_idle();
    }

    /// Inside a call. The lock is then kept until [`Self::close_block`].
    pub fn open_block(&self, py: Python<'_>) -> PyResult<BlockId> {
        let scheduler = Scheduler::current(py)?;
        let block = tasks::enter_block(py)?;
        let mut state = self.state();
        state.blocks.push(block);
        state.schedulers.push(scheduler);
        Ok(block)
    }

    /// Begins a call in which to end the block's transaction, and returns how many blocks were still
    /// open inside it. Returns `None`, and begins none, if the block has been undone already.
    ///
    /// A generator may end its block in another thread or task than it began it in.
    pub fn close_block(&self, py: Python<'_>, block: BlockId) -> Option<usize> {
        loop {
            let mut state = self.state();
            let Some(position) = state.blocks.iter().position(|&open| open == block) else {
                state.orphans.retain(|&orphan| orphan != block);
                return None;
            };
            let is_lost = state.holder.is_some_and(threads::was_lost_in_fork);
            if state.calls == 0 || state.holder == Some(threads::current()) || is_lost {
                let inner = state.blocks.split_off(position + 1);
                state.blocks.pop();
                // Dropping a greenlet may run Python code, so that waits until the mutex is free.
                let _ended = state.schedulers.split_off(position);
                state.orphans.extend(&inner);
                state.holder = Some(threads::current());
                state.calls += 1;
                drop(state);
                threads::begin_call(py);
                return Some(inner.len());
            }
            drop(state);
            py.detach(|| thread::sleep(PATIENCE));
        }
    }

    fn state(&self) -> MutexGuard<'_, LockState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns whether there are blocks that have yet to end.
    fn acquire(&self, py: Python<'_>) -> PyResult<bool> {
        let me = threads::current();
        if let Some(has_blocks) = self.state().try_acquire(me) {
            return Ok(has_blocks);
        }
        let since = Instant::now();
        self.state().waiters.push_back(Waiter {
            number: me,
            thread: thread::current(),
            since,
        });
        let acquired = self.wait(py, me, since);
        let mut state = self.state();
        state.waiters.retain(|waiter| waiter.number != me);
        if acquired.is_err() && state.holder.is_none_or(|holder| holder == me) {
            state.release_if_idle();
        }
        acquired
    }

    fn wait(&self, py: Python<'_>, me: ThreadNumber, since: Instant) -> PyResult<bool> {
        loop {
            let holder = self.state().holder;
            if holder.is_some_and(threads::was_lost_in_fork) {
                self.take_from_lost_thread()?;
            }
            if let Some(has_blocks) = self.state().try_acquire(me) {
                return Ok(has_blocks);
            }
            if since.elapsed() > DEADLOCK_AFTER {
                let ours = tasks::blocks(py)?;
                if self.state().blocks.iter().any(|open| ours.contains(open)) {
                    return Err(FairpackError::new_err(
                        "this thread was started inside a transaction or trial of another, and must \
                         wait for that to end; run the whole block in one thread",
                    ));
                }
            }
            py.detach(|| thread::park_timeout(CHECK_SIGNALS_EVERY));
            py.check_signals()?;
        }
    }

    /// Undoes that thread's open blocks, so that the child has the last commit.
    fn take_from_lost_thread(&self) -> PyResult<()> {
        let mut cluster = self.engine.get().lock().map_err(|_| {
            FairpackError::new_err(
                "this process was forked in the middle of another thread's call, so its copy of \
                 the cluster cannot be used",
            )
        })?;
        while cluster.is_in_transaction() {
            cluster.roll_back();
        }
        let mut state = self.state();
        (state.holder, state.calls) = (None, 0);
        state.blocks.clear();
        let _ended = std::mem::take(&mut state.schedulers);
        drop(state);
        Ok(())
    }

    fn check_task(&self, py: Python<'_>) -> PyResult<()> {
        let ours = tasks::blocks(py)?;
        let state = self.state();
        if state.orphans.iter().any(|orphan| ours.contains(orphan)) {
            return Err(orphaned());
        }
        if state.blocks.last().is_none_or(|open| ours.contains(open)) {
            return Ok(());
        }
        drop(state);
        let now = Scheduler::current(py)?;
        if (self.state().schedulers.last()).is_some_and(|then| then.may_have_switched(&now)) {
            return Err(FairpackError::new_err(
                "another task of this thread is inside a transaction or trial, which this call \
                 would become part of; do not await inside such a block",
            ));
        }
        Ok(())
    }
}

pub fn orphaned() -> PyErr {
    FairpackError::new_err(
        "this transaction or trial was undone, because it overlapped another without nesting in it",
    )
}

impl LockState {
    fn try_acquire(&mut self, me: ThreadNumber) -> Option<bool> {
        if *self.holder.get_or_insert(me) != me {
            return None;
        }
        self.calls += 1;
        Some(!(self.blocks.is_empty() && self.orphans.is_empty()))
    }

    fn release_if_idle(&mut self) {
        if self.calls > 0 || !self.blocks.is_empty() {
            return;
        }
        self.holder = None;
        self.waiters
            .retain(|waiter| !threads::was_lost_in_fork(waiter.number));
        if let Some(first) = self.waiters.front() {
            self.holder = (first.since.elapsed() >= PATIENCE).then_some(first.number);
            first.thread.unpark();
        }
    }
}
