//! A bounded change log, which any number of indexes follow at their own pace.

/// A follower's place in a [`Feed`]. A new one is too far behind to catch up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cursor(u64);

#[derive(Clone)]
pub struct Feed<T> {
    first: u64,
    items: Vec<T>,
}

impl<T> Default for Feed<T> {
    fn default() -> Self {
        Self {
            first: 1,
            items: Vec::new(),
        }
    }
}

impl<T> Feed<T> {
    /// `population` is what a follower would visit to rebuild; more is not worth keeping.
    pub fn push(&mut self, item: T, population: usize) {
        if self.items.len() >= 2 * population.max(4096) {
            let dropped = self.items.len() / 2;
            self.items.drain(..dropped);
            self.first += dropped as u64;
        }
        self.items.push(item);
    }

    pub fn end(&self) -> Cursor {
        Cursor(self.first + self.items.len() as u64)
    }

    /// Moves `cursor` to the end and returns what it passed, or `None` if it must rebuild.
    pub fn follow(&self, cursor: &mut Cursor) -> Option<&[T]> {
        let from = std::mem::replace(cursor, self.end());
        from.0
            .checked_sub(self.first)
            .map(|offset| &self.items[offset as usize..])
    }

    /// An empty feed that makes all of this one's followers rebuild.
    pub fn successor(&self) -> Self {
        Self {
            first: self.end().0 + 1,
            items: Vec::new(),
        }
    }
}
