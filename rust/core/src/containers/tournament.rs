//! A tournament tree: the largest of many values, kept up to date as single ones change.

use std::ops::Range;

/// A binary tree in an array: the leaves in the second half, each parent the larger of two.
pub struct Tournament<T> {
    tree: Vec<T>,
    least: T,
}

impl<T: Copy + Ord> Tournament<T> {
    pub fn new(leaves: impl ExactSizeIterator<Item = T>, least: T) -> Self {
        let count = leaves.len();
        let mut tree = Vec::with_capacity(2 * count);
        tree.resize(count, least);
        tree.extend(leaves);
        // A stretch of parents at a time, whose children all lie beyond it.
        let mut end = count;
        while end > 1 {
            let start = end.div_ceil(2);
            let (parents, rest) = tree.split_at_mut(end);
            let children = rest[2 * start - end..].chunks_exact(2);
            for (parent, pair) in parents[start..].iter_mut().zip(children) {
                *parent = pair[0].max(pair[1]);
            }
            end = start;
        }
        Self { tree, least }
    }

    pub fn set(&mut self, leaf: usize, value: T) {
        let mut at = self.tree.len() / 2 + leaf;
        self.tree[at] = value;
        while at > 1 {
            self.tree[at / 2] = self.tree[at].max(self.tree[at ^ 1]);
            at /= 2;
        }
    }

    pub fn leaf(&self, leaf: usize) -> T {
        self.tree[self.tree.len() / 2 + leaf]
    }

    pub fn winner(&self) -> T {
        self.tree.get(1).copied().unwrap_or(self.least)
    }

    pub fn winner_of(&self, leaves: Range<usize>) -> T {
        let half = self.tree.len() / 2;
        let mut from = leaves.start + half;
        let mut to = leaves.end + half;
        let mut winner = self.least;
        while from < to {
            winner = winner.max(self.tree[from]).max(self.tree[to - 1]);
            from = from.div_ceil(2);
            to /= 2;
        }
        winner
    }
}
