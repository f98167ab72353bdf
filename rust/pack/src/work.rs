//! Counts work done. Budgets are in work and not in time, so that results can be repeated.

/// The work between two calls of `should_stop`: about a millisecond.
const POLL_INTERVAL: u64 = 500_000;

/// A unit of work is roughly one vector of amounts scored.
pub struct WorkCounter<'a> {
    spent: u64,
    limit: Option<u64>,
    next_poll: u64,
    stopped: bool,
    should_stop: &'a mut dyn FnMut() -> bool,
}

impl<'a> WorkCounter<'a> {
    pub fn new(should_stop: &'a mut dyn FnMut() -> bool) -> Self {
        Self {
            spent: 0,
            limit: None,
            next_poll: POLL_INTERVAL,
            stopped: false,
            should_stop,
        }
    }

    /// Allows only this much more work.
    pub fn limit_to(&mut self, work: u64) {
        self.limit = Some(self.spent.saturating_add(work));
    }

    pub fn spend(&mut self, work: usize) {
        self.spent += work as u64;
    }

    /// False once the limit is reached, or `should_stop` has returned true.
    pub fn may_continue(&mut self) -> bool {
        if self.spent >= self.next_poll && !self.stopped {
            self.next_poll = self.spent + POLL_INTERVAL;
            self.stopped = (self.should_stop)();
        }
        !self.stopped && self.limit.is_none_or(|limit| self.spent < limit)
    }
}
