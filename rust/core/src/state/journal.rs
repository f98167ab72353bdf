//! The door itself: applies effects, and remembers enough to undo or to store them.

use super::{Allocation, Effect, State};

#[derive(Default)]
pub(super) struct Journal {
    /// The inverse of each effect since the last commit, oldest first.
    undo: Vec<Undo>,
    /// The effects themselves as MessagePack, if a store wants them.
    log: Option<Vec<u8>>,
}

enum Undo {
    Effect(Effect),
    /// So many retractions in a row, as a large call is little else.
    Retract(usize),
}

impl Journal {
    fn push_retraction(&mut self) {
        match self.undo.last_mut() {
            Some(Undo::Retract(count)) => *count += 1,
            _ => self.undo.push(Undo::Retract(1)),
        }
    }

    fn last_run(&self) -> usize {
        if let Some(Undo::Retract(count)) = self.undo.last() { *count } else { 0 }
    }
}

/// A moment that can be returned to, until the next commit.
#[derive(Clone, Copy, Debug)]
pub struct Savepoint {
    entries: usize,
    last_run: usize,
    bytes: usize,
}

/// Beyond this many entries, the memory of a large call is given back.
const KEPT_CAPACITY: usize = 1 << 16;

impl State {
    pub fn apply(&mut self, effect: Effect) {
        if let Some(log) = &mut self.journal.log {
            rmp_serde::encode::write(log, &effect).expect("effects are plain data");
        }
        match self.perform(effect) {
            Effect::Retract => self.journal.push_retraction(),
            inverse => self.journal.undo.push(Undo::Effect(inverse)),
        }
    }

    /// Applies [`Effect::Issue`], which is most of all effects, without boxing it if it can.
    pub fn issue(&mut self, allocation: Allocation) {
        if self.journal.log.is_some() {
            return self.apply(Effect::Issue(Box::new(allocation)));
        }
        self.put_next_allocation(allocation);
        self.journal.push_retraction();
    }

    pub fn savepoint(&self) -> Savepoint {
        let (entries, last_run) = (self.journal.undo.len(), self.journal.last_run());
        Savepoint { entries, last_run, bytes: self.log().len() }
    }

    pub fn roll_back(&mut self, to: Savepoint) {
        while (self.journal.undo.len(), self.journal.last_run()) > (to.entries, to.last_run) {
            let inverse = match self.journal.undo.pop() {
                Some(Undo::Effect(inverse)) => inverse,
                Some(Undo::Retract(count)) => {
                    self.journal.undo.extend((count > 1).then(|| Undo::Retract(count - 1)));
                    Effect::Retract
                }
                None => break,
            };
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
