//! Counts work, which stands in for time so that results can be repeated.

/// About a millisecond's work.
const POLL_EVERY: u64 = 500_000;

/// A unit of work is roughly one vector of amounts scored.
pub struct Meter<'a> {
    spent: u64,
    limit: u64,
    next_poll: u64,
    stopped: bool,
    should_stop: &'a mut dyn FnMut() -> bool,
}

impl<'a> Meter<'a> {
    pub fn new(should_stop: &'a mut dyn FnMut() -> bool) -> Self {
        Self {
            spent: 0,
            limit: u64::MAX,
            next_poll: POLL_EVERY,
            stopped: false,
            should_stop,
        }
    }

    /// Limits the work from now on.
    pub fn allow(&mut self, work: u64) {
        self.limit = self.spent.saturating_add(work);
    }

    pub fn spend(&mut self, work: usize) {
        self.spent += work as u64;
    }

    pub fn has_work_left(&mut self) -> bool {
        if self.spent >= self.next_poll && !self.stopped {
            self.next_poll = self.spent + POLL_EVERY;
            self.stopped = (self.should_stop)();
        }
        !self.stopped && self.spent < self.limit
    }
}
