//! A list that grows at its end and expires from its start. Clones share all but their last chunk.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

const CHUNK: usize = 512;

/// An item keeps its position for life. Positions mean nothing outside one log and its clones.
#[derive(Clone, Debug)]
pub struct Log<T> {
    /// All but the last are full, and none is empty.
    chunks: VecDeque<Arc<Vec<T>>>,
    /// The position at which the first chunk begins.
    base: usize,
    live: Range<usize>,
}

/// A change to a [`Log`].
#[derive(Clone, Debug)]
pub enum LogEdit<T> {
    Append(Box<[T]>),
    /// Takes so many of the newest back.
    Retract(usize),
    /// Drops so many of the oldest.
    Expire(usize),
    /// Brings so many back that have expired since the last [`Log::release_expired`].
    Revive(usize),
}

impl<T> Default for Log<T> {
    fn default() -> Self {
        Self {
            chunks: VecDeque::new(),
            base: 0,
            live: 0..0,
        }
    }
}

impl<T: Clone> Log<T> {
    pub fn len(&self) -> usize {
        self.live.len()
    }

    /// Those of the items that have not expired.
    pub fn positions(&self) -> Range<usize> {
        self.live.clone()
    }

    pub fn at(&self, position: usize) -> &T {
        &self.chunks[(position - self.base) / CHUNK][position % CHUNK]
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &T> + ExactSizeIterator {
        self.positions().map(|position| self.at(position))
    }

    /// How many of the oldest items pass a test, which none may pass after one has failed it.
    pub fn partition_point(&self, passes: impl Fn(&T) -> bool) -> usize {
        let Range { mut start, mut end } = self.positions();
        while start < end {
            let middle = start.midpoint(end);
            if passes(self.at(middle)) {
                start = middle + 1;
            } else {
                end = middle;
            }
        }
        start - self.live.start
    }

    /// With the expired items that could yet be revived.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.chunks.iter_mut().flat_map(Arc::make_mut)
    }

    /// Returns the edit that undoes it. Nothing undoes a retraction: that is itself an undoing.
    pub fn edit(&mut self, edit: LogEdit<T>) -> LogEdit<T> {
        match edit {
            LogEdit::Append(items) => {
                let count = items.len();
                self.extend(items);
                LogEdit::Retract(count)
            }
            LogEdit::Retract(count) => {
                self.live.end -= count;
                let held = self.live.end - self.base;
                self.chunks.truncate(held.div_ceil(CHUNK));
                if let Some(last) = self
                    .chunks
                    .back_mut()
                    .filter(|_| !held.is_multiple_of(CHUNK))
                {
                    Arc::make_mut(last).truncate(held % CHUNK);
                }
                LogEdit::Retract(0)
            }
            LogEdit::Expire(count) => {
                self.live.start += count;
                LogEdit::Revive(count)
            }
            LogEdit::Revive(count) => {
                self.live.start -= count;
                LogEdit::Expire(count)
            }
        }
    }

    /// The positions that an edit, which has yet to be made, adds or takes away.
    pub fn affected_by(&self, edit: &LogEdit<T>) -> Range<usize> {
        let Range { start, end } = self.live;
        match *edit {
            LogEdit::Append(ref items) => end..end + items.len(),
            LogEdit::Retract(count) => end - count..end,
            LogEdit::Expire(count) => start..start + count,
            LogEdit::Revive(count) => start - count..start,
        }
    }

    /// Frees the memory of expired items, a chunk at a time.
    pub fn release_expired(&mut self) {
        while self.live.start - self.base >= CHUNK {
            self.chunks.pop_front();
            self.base += CHUNK;
        }
    }

    fn extend(&mut self, items: impl IntoIterator<Item = T>) {
        let mut items = items.into_iter().peekable();
        while items.peek().is_some() {
            if self.live.end.is_multiple_of(CHUNK) {
                let capacity = self.live.end.min(CHUNK);
                self.chunks
                    .push_back(Arc::new(Vec::with_capacity(capacity)));
            }
            let last = Arc::make_mut(self.chunks.back_mut().expect("one was just added"));
            let before = last.len();
            last.extend(items.by_ref().take(CHUNK - before));
            self.live.end += last.len() - before;
        }
    }
}

impl<T: Clone> FromIterator<T> for Log<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let mut log = Self::default();
        log.extend(items);
        log
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_deque_through_edits_and_their_undoing() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut log, mut plain) = (Log::default(), VecDeque::new());
        let mut numbers = 0..;
        for _ in 0..300 {
            let (clone, before) = (log.clone(), plain.clone());
            let added: Box<[u32]> = numbers.by_ref().take(random.usize(..2 * CHUNK)).collect();
            plain.extend(&added);
            let expired = random.usize(..=plain.len());
            plain.drain(..expired);
            let undo = [LogEdit::Append(added), LogEdit::Expire(expired)].map(|it| log.edit(it));
            assert!(log.iter().eq(&plain));
            if random.bool() {
                for inverse in undo.into_iter().rev() {
                    log.edit(inverse);
                }
                plain = before.clone();
            }
            log.release_expired();
            assert!(log.iter().eq(&plain) && clone.iter().eq(&before));
            assert!(log.chunks.len() <= plain.len() / CHUNK + 2);
            let limit = random.u32(..=numbers.start);
            let is_low = |&number: &u32| number < limit;
            assert_eq!(log.partition_point(is_low), plain.partition_point(is_low));
        }
    }
}
