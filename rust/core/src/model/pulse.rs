//! Lets a long call report progress and be interrupted, without the engine knowing by what.

use super::{Error, ErrorKind, Result};

const STEPS_BETWEEN_POLLS: u32 = 1024;

pub struct Pulse<'a> {
    /// Is told how much is done, and returns whether to go on.
    poll: Option<&'a mut dyn FnMut(u64) -> bool>,
    steps: u32,
}

impl<'a> Pulse<'a> {
    pub fn new(poll: &'a mut dyn FnMut(u64) -> bool) -> Self {
        Self { poll: Some(poll), steps: 0 }
    }

    pub fn none() -> Self {
        Self { poll: None, steps: 0 }
    }

    pub fn beat(&mut self, done: u64) -> Result<()> {
        self.steps = (self.steps + 1) % STEPS_BETWEEN_POLLS;
        if self.steps == 0 && self.poll.as_mut().is_some_and(|poll| !poll(done)) {
            return Err(Error::new(ErrorKind::Interrupted, "interrupted"));
        }
        Ok(())
    }
}
