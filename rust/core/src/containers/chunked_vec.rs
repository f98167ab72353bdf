//! A vector that grows a chunk at a time, so that no push has to copy a million records.

use std::ops::{Index, IndexMut};

const CHUNK: usize = 1 << 15;

#[derive(Clone, Debug)]
pub struct ChunkedVec<T> {
    /// All but the last are full, and none is empty.
    chunks: Vec<Vec<T>>,
    len: usize,
}

impl<T> Default for ChunkedVec<T> {
    fn default() -> Self {
        Self {
            chunks: Vec::new(),
            len: 0,
        }
    }
}

impl<T> ChunkedVec<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<&T> {
        self.chunks.get(index / CHUNK)?.get(index % CHUNK)
    }

    pub fn push(&mut self, item: T) {
        if self.len.is_multiple_of(CHUNK) {
            self.chunks.push(Vec::with_capacity(self.len.min(CHUNK)));
        }
        self.chunks[self.len / CHUNK].push(item);
        self.len += 1;
    }

    pub fn pop_if(&mut self, is_popped: impl FnOnce(&mut T) -> bool) -> Option<T> {
        let item = self.chunks.last_mut()?.pop_if(is_popped)?;
        self.chunks.pop_if(|chunk| chunk.is_empty());
        self.len -= 1;
        Some(item)
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.chunks.iter().flatten()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.chunks.iter_mut().flatten()
    }
}

impl<T> Index<usize> for ChunkedVec<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: usize) -> &T {
        &self.chunks[index / CHUNK][index % CHUNK]
    }
}

impl<T> IndexMut<usize> for ChunkedVec<T> {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut T {
        &mut self.chunks[index / CHUNK][index % CHUNK]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grows_and_shrinks_across_chunks() {
        let mut items = ChunkedVec::default();
        (0..3 * CHUNK).for_each(|item| items.push(item));
        while items.pop_if(|item| *item >= CHUNK).is_some() {}
        items.push(CHUNK);
        assert!(items.iter().copied().eq(0..=CHUNK));
        assert_eq!(
            (items.len(), items[CHUNK], items.get(CHUNK + 1)),
            (CHUNK + 1, CHUNK, None)
        );
    }
}
