//! Remembers the answers to calls of `place` that had an idempotency key, until the keys expire.

use std::sync::Arc;

use super::{Effect, KeyedRows, State};
use crate::containers::LogEdit;
use crate::model::Name;

/// More than one, so that calls with keys delete the expired ones faster than they add new.
const EXPIRED_PER_ADDED: usize = 2;

impl State {
    pub fn keyed_rows(&self, key: &Name) -> Option<&Arc<KeyedRows>> {
        let uses = (key.clone(), usize::MIN)..=(key.clone(), usize::MAX);
        let &(_, latest) = self.aggregates.keys.range(uses).next_back()?;
        Some(self.stored.keyed_rows.at(latest)).filter(|rows| self.now() < rows.expires_at)
    }

    pub fn remember_rows(&mut self, rows: KeyedRows) {
        self.delete_expired_keys(EXPIRED_PER_ADDED);
        self.apply(Effect::KeyedRows(LogEdit::Append([Arc::new(rows)].into())));
    }

    pub fn delete_expired_keys(&mut self, most: usize) {
        let oldest = self.stored.keyed_rows.iter().take(most);
        let count = oldest
            .take_while(|rows| rows.expires_at <= self.now())
            .count();
        if count > 0 {
            self.apply(Effect::KeyedRows(LogEdit::Expire(count)));
        }
    }
}
