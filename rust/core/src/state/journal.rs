//! The door itself: applies effects, and remembers enough to undo or to store them.

use super::{Effect, State};

#[derive(Default)]
pub(super) struct Journal {
    /// The inverse of each effect since the last commit, oldest first.
    undo: Vec<Effect>,
    /// The effects themselves as MessagePack, if a store wants them.
    log: Option<Vec<u8>>,
}

/// A moment that can be returned to, until the next commit.
#[derive(Clone, Copy, Debug)]
pub struct Savepoint {
    effects: usize,
    bytes: usize,
}

/// Beyond this many entries, the memory of a large call is given back.
const KEPT_CAPACITY: usize = 1 << 16;

impl State {
    pub fn apply(&mut self, effect: Effect) {
        if let Some(log) = &mut self.journal.log {
            rmp_serde::encode::write(log, &effect).expect("effects are plain data");
        }
        let inverse = self.perform(effect);
        self.journal.undo.push(inverse);
    }

    pub fn savepoint(&self) -> Savepoint {
        Savepoint { effects: self.journal.undo.len(), bytes: self.log().len() }
    }

    pub fn roll_back(&mut self, to: Savepoint) {
        while self.journal.undo.len() > to.effects
            && let Some(inverse) = self.journal.undo.pop()
        {
            self.perform(inverse);
        }
        self.journal.log.iter_mut().for_each(|log| log.truncate(to.bytes));
    }

    /// Makes everything so far final.
    pub fn commit(&mut self) {
        self.journal.undo.clear();
        self.journal.undo.shrink_to(KEPT_CAPACITY);
        if let Some(log) = &mut self.journal.log {
            log.clear();
            log.shrink_to(KEPT_CAPACITY * size_of::<Effect>());
        }
    }

    pub fn start_logging(&mut self) {
        self.journal.log.get_or_insert_default();
    }

    /// The effects since the last commit.
    pub fn log(&self) -> &[u8] {
        self.journal.log.as_deref().unwrap_or_default()
    }
}
