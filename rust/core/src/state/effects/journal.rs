//! Applies effects, and keeps an undo log for transactions and a redo log for a store.

use super::Effect;
use crate::model::Time;
use crate::state::{Allocation, Event, State};

/// Beyond this many entries, the memory of a large call is given back.
const KEPT_CAPACITY: usize = 1 << 16;

#[derive(Default)]
pub(in crate::state) struct Journal {
    /// The inverse of each effect since the last commit, oldest first.
    undo: Vec<Undo>,
    /// The effects themselves, if a store wants them.
    redo: Option<RedoLog>,
    /// Events of the call that is under way, which have yet to be numbered and stored.
    notes: Vec<Event>,
}

enum Undo {
    Effect(Effect),
    /// So many retractions in a row, as a large call is little else.
    Retractions(usize),
}

struct RedoLog {
    bytes: Vec<u8>,
    encode: fn(&Effect, &mut Vec<u8>),
}

/// A moment that can be returned to, until the next commit.
#[derive(Clone, Copy, Debug)]
pub struct Savepoint {
    undo: UndoLength,
    redo_bytes: usize,
    notes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
struct UndoLength {
    entries: usize,
    retractions_in_last: usize,
}

impl Journal {
    fn push(&mut self, inverse: Effect) {
        match inverse {
            Effect::Retract => self.push_retraction(),
            inverse => self.undo.push(Undo::Effect(inverse)),
        }
    }

    fn push_retraction(&mut self) {
        match self.undo.last_mut() {
            Some(Undo::Retractions(count)) => *count += 1,
            _ => self.undo.push(Undo::Retractions(1)),
        }
    }

    fn pop(&mut self) -> Option<Effect> {
        match self.undo.pop()? {
            Undo::Effect(inverse) => Some(inverse),
            Undo::Retractions(count) => {
                if count > 1 {
                    self.undo.push(Undo::Retractions(count - 1));
                }
                Some(Effect::Retract)
            }
        }
    }

    fn length(&self) -> UndoLength {
        let retractions_in_last = match self.undo.last() {
            Some(Undo::Retractions(count)) => *count,
            _ => 0,
        };
        UndoLength {
            entries: self.undo.len(),
            retractions_in_last,
        }
    }
}

impl State {
    pub fn apply(&mut self, effect: Effect) {
        if let Some(redo) = &mut self.journal.redo {
            (redo.encode)(&effect, &mut redo.bytes);
        }
        let inverse = self.perform(effect);
        self.journal.push(inverse);
    }

    /// Applies [`Effect::Issue`], which is most of all effects, without boxing it if it can.
    pub fn issue(&mut self, allocation: Allocation) {
        if self.journal.redo.is_some() {
            return self.apply(Effect::Issue(Box::new(allocation)));
        }
        self.effect_count += 1;
        self.put_next_allocation(allocation);
        self.journal.push_retraction();
    }

    pub fn savepoint(&self) -> Savepoint {
        Savepoint {
            undo: self.journal.length(),
            redo_bytes: self.redo_log().len(),
            notes: self.journal.notes.len(),
        }
    }

    /// Whether any effect has been applied since, and not undone.
    pub fn has_changed_since(&self, savepoint: Savepoint) -> bool {
        self.journal.length() > savepoint.undo
    }

    pub fn roll_back(&mut self, to: Savepoint) {
        while self.journal.length() > to.undo
            && let Some(inverse) = self.journal.pop()
        {
            self.perform(inverse);
        }
        if let Some(redo) = &mut self.journal.redo {
            redo.bytes.truncate(to.redo_bytes);
        }
        self.journal.notes.truncate(to.notes);
    }

    /// The event is recorded when the call ends, unless it is rolled back first.
    pub fn note(&mut self, event: Event) {
        self.journal.notes.push(event);
    }

    /// For a call that does not move the clock. Its events are then no earlier than this.
    pub fn date_notes(&mut self, time: Time) {
        for event in &mut self.journal.notes {
            event.time = time;
        }
    }

    pub(in crate::state) fn take_notes(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.journal.notes)
    }

    /// What would undo each effect since, oldest first. Issues are left out.
    pub(in crate::state) fn inverses_since(
        &self,
        start: Savepoint,
    ) -> impl Iterator<Item = &Effect> {
        let entries = self.journal.undo[start.undo.entries..].iter();
        entries.filter_map(|undo| match undo {
            Undo::Effect(inverse) => Some(inverse),
            Undo::Retractions(_) => None,
        })
    }

    pub(in crate::state) fn issued_since(&self, start: Savepoint) -> usize {
        let entries = &self.journal.undo[start.undo.entries.saturating_sub(1)..];
        let counts = entries.iter().map(|undo| match undo {
            Undo::Effect(_) => 0,
            Undo::Retractions(count) => *count,
        });
        counts.sum::<usize>() - start.undo.retractions_in_last
    }

    /// Runs `question`, and undoes whatever it changed.
    pub fn with_rollback<T>(&mut self, question: impl FnOnce(&mut Self) -> T) -> T {
        let start = self.savepoint();
        let answer = question(self);
        self.roll_back(start);
        answer
    }

    pub fn uncommitted_effects(&self) -> usize {
        let count = |undo: &Undo| match undo {
            Undo::Effect(_) => 1,
            Undo::Retractions(count) => *count,
        };
        self.journal.undo.iter().map(count).sum()
    }

    /// Makes everything so far final.
    pub fn commit(&mut self) {
        self.journal.undo.clear();
        self.journal.undo.shrink_to(KEPT_CAPACITY);
        self.stored.events.release_expired();
        self.stored.keyed_rows.release_expired();
        if let Some(redo) = &mut self.journal.redo {
            redo.bytes.clear();
            redo.bytes.shrink_to(KEPT_CAPACITY * size_of::<Effect>());
        }
    }

    /// From now on, `encode` appends each effect to the redo log.
    pub fn start_redo_log(&mut self, encode: fn(&Effect, &mut Vec<u8>)) {
        self.journal.redo.get_or_insert(RedoLog {
            bytes: Vec::new(),
            encode,
        });
    }

    /// The effects since the last commit.
    pub fn redo_log(&self) -> &[u8] {
        self.journal.redo.as_ref().map_or(&[], |redo| &redo.bytes)
    }
}
