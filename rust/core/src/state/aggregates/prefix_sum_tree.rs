//! One user's work in the user's own order, with the sum of all that precedes any point.

use std::ops::ControlFlow;

use crate::model::{Ask, NodeId, Shared, Time, Totals};
use crate::state::Rank;

/// One running allocation, or all the waiting replicas of one group.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub rank: Rank,
    pub ask: Shared<Ask>,
    pub replicas: u32,
    pub node: Option<NodeId>,
    /// [`Time::NEVER`] unless it is running.
    pub started_at: Time,
    pub in_gang: bool,
}

impl Entry {
    /// Reads entries in a tight loop, so that their cache misses overlap.
    pub fn prefetch<'a>(stretches: impl Iterator<Item = &'a [Self]>) {
        let entries = stretches.collect::<Vec<_>>().into_iter().flatten();
        std::hint::black_box(entries.fold(0, |digest, entry| digest ^ entry.replicas));
    }
}

/// What holds for every entry of a subtree. Removing an entry leaves it as it was.
#[derive(Clone)]
pub struct Bounds {
    pub latest_start: Time,
    /// By resource.
    pub least_asked: Totals,
}

/// What [`PrefixSumTree::visit_backwards`] calls.
pub trait Visit {
    /// Whether a subtree may hold anything of interest.
    fn enters(&mut self, bounds: &Bounds) -> bool;
    fn entry(&mut self, entry: &Entry) -> ControlFlow<()>;
}

impl Bounds {
    fn of(entry: &Entry) -> Self {
        Self {
            latest_start: entry.started_at,
            least_asked: Totals::of(&entry.ask),
        }
    }

    fn admit(&mut self, entry: &Entry) {
        self.latest_start = self.latest_start.max(entry.started_at);
        self.least_asked
            .lower_to(|resource| entry.ask.get(resource).into());
    }

    fn merge(&mut self, other: &Self) {
        self.latest_start = self.latest_start.max(other.latest_start);
        self.least_asked
            .lower_to(|resource| other.least_asked.get(resource));
    }
}

/// One leaf of the tree.
pub struct Leaf<'a> {
    /// About the first entry's rank. It is known without reading any entry.
    pub from: Rank,
    /// The sum of all earlier entries.
    pub before: Totals,
    pub entries: &'a [Entry],
}

impl Leaf<'_> {
    pub const CAPACITY: usize = FANOUT;
}

/// From [`PrefixSumTree::sweep`].
pub struct Sweep<'a> {
    tree: &'a PrefixSumTree,
    /// Of all that precedes `rest_of_leaf`.
    sum: Totals,
    rest_of_leaf: &'a [Entry],
}

impl Sweep<'_> {
    pub fn sum_before(&mut self, rank: Rank) -> &Totals {
        if self.rest_of_leaf.last().is_none_or(|last| last.rank < rank) {
            self.sum = Totals::default();
            self.rest_of_leaf = self.tree.seek(rank, &mut self.sum);
        }
        while let [entry, rest @ ..] = self.rest_of_leaf
            && entry.rank < rank
        {
            self.sum.add_ask(&entry.ask, entry.replicas.into());
            self.rest_of_leaf = rest;
        }
        &self.sum
    }
}

const FANOUT: usize = 32;

/// A B-tree that is augmented with the sum of each subtree. Nodes are dropped when empty, and never merged.
#[derive(Clone)]
pub struct PrefixSumTree {
    root: Tree,
    len: usize,
    total: Totals,
    /// No entry ranks behind this.
    end: Rank,
    version: u64,
}

#[derive(Clone)]
enum Tree {
    Leaf(Vec<Entry>),
    Branch(Vec<Child>),
}

#[derive(Clone)]
struct Child {
    /// Nothing here ranks before this, unless it is the first child.
    from: Rank,
    sum: Totals,
    bounds: Bounds,
    tree: Tree,
}

impl Default for PrefixSumTree {
    fn default() -> Self {
        Self {
            root: Tree::EMPTY,
            len: 0,
            total: Totals::default(),
            end: Rank::FIRST,
            version: 0,
        }
    }
}

impl PrefixSumTree {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// It goes up with each change.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn insert(&mut self, entry: Entry) {
        self.len += 1;
        self.version += 1;
        self.end = self.end.max(entry.rank);
        self.total.add_ask(&entry.ask, entry.replicas.into());
        if let Some(right) = self.root.insert(entry) {
            let left = Child::of(std::mem::replace(&mut self.root, Tree::EMPTY));
            self.root = Tree::Branch(vec![left, right]);
        }
    }

    pub fn remove(&mut self, rank: Rank) {
        self.len -= 1;
        self.version += 1;
        let entry = self.root.remove(rank);
        self.total.add_ask(&entry.ask, -i64::from(entry.replicas));
        while let Tree::Branch(children) = &mut self.root
            && children.len() < 2
        {
            self.root = children.pop().map_or(Tree::EMPTY, |only| only.tree);
        }
    }

    /// Reads the way to each rank in its tree, a level at a time, so that the cache misses overlap.
    pub fn prefetch(targets: Vec<(&Self, Rank)>) {
        let mut level: Vec<_> = (targets.into_iter())
            .map(|(tree, rank)| (&tree.root, rank))
            .collect();
        while !level.is_empty() {
            let mut digest = 0;
            for (tree, _) in &level {
                digest ^= match tree {
                    Tree::Leaf(entries) => entries.iter().fold(0, |all, it| all ^ it.replicas),
                    Tree::Branch(children) => children
                        .iter()
                        .fold(0, |all, it| all ^ it.from.priority.0 as u32),
                };
            }
            std::hint::black_box(digest);
            level.retain_mut(|(tree, rank)| match tree {
                Tree::Leaf(_) => false,
                Tree::Branch(children) => {
                    *tree = &children[child_for(children, *rank)].tree;
                    true
                }
            });
        }
    }

    /// Adds everything that ranks before `rank` to `sum`.
    pub fn add_before(&self, rank: Rank, sum: &mut Totals) {
        self.seek(rank, sum);
    }

    /// Gives the sum before each of many ranks, which must not fall. It is quicker than
    /// [`Self::add_before`] where several are in one leaf.
    pub fn sweep(&self) -> Sweep<'_> {
        Sweep {
            tree: self,
            sum: Totals::default(),
            rest_of_leaf: &[],
        }
    }

    /// As [`Self::add_before`]. Returns the entries from `rank` on, as many as share a leaf.
    #[inline]
    fn seek(&self, rank: Rank, sum: &mut Totals) -> &[Entry] {
        if self.end < rank {
            sum.add_all(&self.total, 1);
            return &[];
        }
        // At each level, it goes through whichever side of `rank` is shorter.
        let (mut tree, mut total) = (&self.root, &self.total);
        while let Tree::Branch(children) = tree {
            let at = child_for(children, rank);
            let (side, sign) = shorter_side(children, at, total, sum);
            for child in side {
                sum.add_all(&child.sum, sign);
            }
            (tree, total) = (&children[at].tree, &children[at].sum);
        }
        let Tree::Leaf(entries) = tree else {
            unreachable!("the loop ends at a leaf")
        };
        let at = count_while(entries, |entry| entry.rank < rank);
        let (side, sign) = shorter_side(entries, at, total, sum);
        for entry in side {
            sum.add_ask(&entry.ask, sign * i64::from(entry.replicas));
        }
        &entries[at..]
    }

    pub fn last(&self) -> Option<&Entry> {
        self.last_leaf().last()
    }

    /// The last entries, as many as share a leaf.
    pub fn last_leaf(&self) -> &[Entry] {
        let mut tree = &self.root;
        loop {
            match tree {
                Tree::Leaf(entries) => return entries,
                Tree::Branch(children) => tree = &children[children.len() - 1].tree,
            }
        }
    }

    /// The entries just before `rank`, as many as share a leaf. Empty only if there are none.
    pub fn leaf_before(&self, rank: Rank) -> &[Entry] {
        self.root.leaf_before(rank).unwrap_or_default()
    }

    /// The first entry at which the running sum is no longer `within`, which must be monotone.
    pub fn first_beyond(&self, within: impl Fn(&Totals) -> bool) -> Option<&Entry> {
        let mut tree = &self.root;
        let mut sum = Totals::default();
        loop {
            match tree {
                Tree::Leaf(entries) => {
                    return entries.iter().find(|entry| {
                        sum.add_ask(&entry.ask, entry.replicas.into());
                        !within(&sum)
                    });
                }
                Tree::Branch(children) => {
                    let child = children.iter().find(|child| {
                        sum.add_all(&child.sum, 1);
                        !within(&sum)
                    })?;
                    sum.add_all(&child.sum, -1);
                    tree = &child.tree;
                }
            }
        }
    }

    /// Visits the entries from the last to the first, but for the subtrees that are not entered.
    pub fn visit_backwards(&self, visit: &mut impl Visit) {
        let _ = self.root.visit_backwards(visit);
    }

    /// Every entry, in order.
    pub fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.leaves().flat_map(|leaf| leaf.entries)
    }

    pub fn iter_backwards(&self) -> impl Iterator<Item = &Entry> {
        let leaves = std::iter::successors(Some(self.last_leaf()), |leaf| {
            Some(self.leaf_before(leaf.first()?.rank))
        });
        leaves.flat_map(|leaf| leaf.iter().rev())
    }

    /// Its entries and others that are in order, in order.
    pub fn merged_with<'a>(
        &'a self,
        other: impl Iterator<Item = &'a Entry>,
    ) -> impl Iterator<Item = &'a Entry> {
        let (mut ours, mut theirs) = (self.iter().peekable(), other.peekable());
        std::iter::from_fn(move || {
            let bound = theirs.peek().map_or(Rank::LAST, |entry| entry.rank);
            ours.next_if(|entry| entry.rank < bound)
                .or_else(|| theirs.next())
        })
    }

    pub fn leaves(&self) -> impl Iterator<Item = Leaf<'_>> {
        let mut stack = vec![(&self.root, None::<&Child>)];
        let mut sum = Totals::default();
        std::iter::from_fn(move || {
            loop {
                match stack.pop()? {
                    (Tree::Branch(children), _) => stack.extend(
                        children
                            .iter()
                            .rev()
                            .map(|child| (&child.tree, Some(child))),
                    ),
                    (Tree::Leaf(entries), child) => {
                        let before = sum.clone();
                        let from = child.map_or(Rank::FIRST, |child| child.from);
                        if let Some(child) = child {
                            sum.add_all(&child.sum, 1);
                        }
                        return Some(Leaf {
                            from,
                            before,
                            entries,
                        });
                    }
                }
            }
        })
    }
}

/// To add the items before `at` to `sum`: those items and 1, or the rest and -1 once their `total`
/// has been added.
fn shorter_side<'a, T>(
    items: &'a [T],
    at: usize,
    total: &Totals,
    sum: &mut Totals,
) -> (&'a [T], i64) {
    let (before, rest) = items.split_at(at);
    if before.len() <= rest.len() {
        return (before, 1);
    }
    sum.add_all(total, 1);
    (rest, -1)
}

fn child_for(children: &[Child], rank: Rank) -> usize {
    count_while(&children[1..], |child| child.from <= rank)
}

/// As `partition_point`, but quick when it is at the end, where most new work belongs.
#[inline]
fn count_while<T>(items: &[T], holds: impl Fn(&T) -> bool) -> usize {
    if items.last().is_some_and(&holds) {
        items.len()
    } else {
        items.partition_point(holds)
    }
}

/// Splits a node that is over full. Most work arrives in order, and then leaves it full.
fn split<T>(items: &mut Vec<T>, inserted_at: usize) -> Option<Vec<T>> {
    (items.len() >= FANOUT).then(|| {
        let appended = inserted_at + 1 == items.len();
        let mut right = Vec::with_capacity(FANOUT);
        right.extend(items.drain(if appended { inserted_at } else { FANOUT / 2 }..));
        right
    })
}

impl Tree {
    const EMPTY: Self = Self::Leaf(Vec::new());

    /// Returns a new right sibling if this node had to split.
    fn insert(&mut self, entry: Entry) -> Option<Child> {
        let sibling = match self {
            Self::Leaf(entries) => {
                let at = count_while(entries, |other| other.rank < entry.rank);
                entries.insert(at, entry);
                Self::Leaf(split(entries, at)?)
            }
            Self::Branch(children) => {
                let at = child_for(children, entry.rank);
                children[at].sum.add_ask(&entry.ask, entry.replicas.into());
                children[at].bounds.admit(&entry);
                let right = children[at].tree.insert(entry)?;
                children[at].sum.add_all(&right.sum, -1);
                children.insert(at + 1, right);
                Self::Branch(split(children, at + 1)?)
            }
        };
        Some(Child::of(sibling))
    }

    fn remove(&mut self, rank: Rank) -> Entry {
        match self {
            Self::Leaf(entries) => {
                let at = entries.binary_search_by_key(&rank, |entry| entry.rank);
                entries.remove(at.expect("only entries that were inserted are removed"))
            }
            Self::Branch(children) => {
                let at = child_for(children, rank);
                let entry = children[at].tree.remove(rank);
                children[at]
                    .sum
                    .add_ask(&entry.ask, -i64::from(entry.replicas));
                if children[at].tree.is_empty() {
                    children.remove(at);
                }
                entry
            }
        }
    }

    fn visit_backwards(&self, visit: &mut impl Visit) -> ControlFlow<()> {
        match self {
            Self::Leaf(entries) => entries
                .iter()
                .rev()
                .try_for_each(|entry| visit.entry(entry)),
            Self::Branch(children) => {
                for child in children.iter().rev() {
                    if visit.enters(&child.bounds) {
                        child.tree.visit_backwards(visit)?;
                    }
                }
                ControlFlow::Continue(())
            }
        }
    }

    fn is_empty(&self) -> bool {
        match self {
            Self::Leaf(entries) => entries.is_empty(),
            Self::Branch(children) => children.is_empty(),
        }
    }

    fn leaf_before(&self, rank: Rank) -> Option<&[Entry]> {
        match self {
            Self::Leaf(entries) => Some(&entries[..count_while(entries, |e| e.rank < rank)])
                .filter(|run| !run.is_empty()),
            Self::Branch(children) => {
                let candidates = &children[..=child_for(children, rank)];
                candidates
                    .iter()
                    .rev()
                    .find_map(|child| child.tree.leaf_before(rank))
            }
        }
    }
}

impl Child {
    fn of(tree: Tree) -> Self {
        let mut sum = Totals::default();
        let (from, bounds) = match &tree {
            Tree::Leaf(entries) => {
                let mut bounds = Bounds::of(&entries[0]);
                for entry in entries {
                    sum.add_ask(&entry.ask, entry.replicas.into());
                    bounds.admit(entry);
                }
                (entries[0].rank, bounds)
            }
            Tree::Branch(children) => {
                let mut bounds = children[0].bounds.clone();
                for child in children {
                    sum.add_all(&child.sum, 1);
                    bounds.merge(&child.bounds);
                }
                (children[0].from, bounds)
            }
        };
        Self {
            from,
            sum,
            bounds,
            tree,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cmp::Reverse;
    use std::collections::BTreeMap;

    use super::*;
    use crate::model::{CPU, SubmitSeq};

    #[test]
    fn agrees_with_a_sorted_map() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut tree = PrefixSumTree::default();
        let mut plain = BTreeMap::new();
        for step in 0..30_000 {
            let rank = Rank {
                priority: Reverse(random.i32(0..3)),
                submit_seq: SubmitSeq(random.u64(0..1500)),
                ..Rank::FIRST
            };
            if plain.remove(&rank).is_some() {
                tree.remove(rank);
            } else if step % 15_000 < 6000 {
                let cpu = random.i32(1..100);
                let ask = Shared::new(Ask {
                    amounts: [(CPU, cpu)].into_iter().collect(),
                    ..Ask::default()
                });
                tree.insert(Entry {
                    rank,
                    ask,
                    replicas: 2,
                    node: None,
                    started_at: Time::NEVER,
                    in_gang: false,
                });
                plain.insert(rank, 2 * i64::from(cpu));
            }
            if step % 16 == 0 {
                let mut sum = Totals::default();
                tree.add_before(rank, &mut sum);
                assert_eq!(sum.get(CPU), plain.range(..rank).map(|(_, cpu)| cpu).sum());
                let before = tree.leaf_before(rank).last().map(|entry| &entry.rank);
                assert_eq!(
                    before,
                    plain.range(..rank).next_back().map(|(rank, _)| rank)
                );
                assert_eq!(
                    tree.last().map(|entry| &entry.rank),
                    plain.keys().next_back()
                );
                assert_eq!(tree.len(), plain.len());
                let (mut sweep, mut swept) = (tree.sweep(), 0);
                for (&rank, cpu) in &plain {
                    if random.u8(..8) == 0 {
                        assert_eq!(sweep.sum_before(rank).get(CPU), swept);
                    }
                    swept += cpu;
                }
                assert_eq!(sweep.sum_before(Rank::LAST).get(CPU), swept);
                let beyond = tree.first_beyond(|total| total.get(CPU) <= sum.get(CPU));
                assert_eq!(
                    beyond.map(|e| &e.rank),
                    plain.range(rank..).next().map(|(rank, _)| rank)
                );
                assert!(tree.iter().map(|entry| &entry.rank).eq(plain.keys()));
            }
        }
    }
}
