//! Lets a long call report progress and be interrupted, without the engine knowing by what.

use super::{Error, Result};

const STEPS_BETWEEN_POLLS: u32 = 1024;

pub struct Progress<'a> {
    /// Is told how much is done, and returns whether to go on.
    poll: &'a mut dyn FnMut(u64) -> bool,
    steps: u32,
}

impl<'a> Progress<'a> {
    pub fn new(poll: &'a mut dyn FnMut(u64) -> bool) -> Self {
        Self { poll, steps: 0 }
    }

    /// To be called at each step of a loop that may be long.
    pub fn check_interrupt(&mut self, done: u64) -> Result<()> {
        self.steps = (self.steps + 1) % STEPS_BETWEEN_POLLS;
        if self.steps == 0 && !(self.poll)(done) {
            return Err(Error::Interrupted);
        }
        Ok(())
    }
}
