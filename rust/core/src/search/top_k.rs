//! The index for demands that repeat: a cache of the best few nodes for each.
//!
//! A demand's list holds every fitting node that scores above the list's threshold. Keeping that
//! true takes only a scan of the log's new entries, so upkeep does not grow with the cluster.

use std::hash::BuildHasher;
use std::mem::replace;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::capacity_index::CapacityIndex;
use super::room_table::{LogSeq, RoomTable};
use super::scanner::{NodeSink, Scanner};
use crate::model::Demand;
use crate::rules::{Alignment, NodeScore};

const MAX_LISTS: usize = 2048;
const MISS_SLOTS: usize = 4096;
/// A demand repeats if it was seen within this many changes. Beyond that, the capacity index is
/// cheaper than catching up with the log.
const REPEAT_WITHIN: usize = 2048;
/// What it costs to build a list of any length, where inserting one entry costs 1.
const BUILD_COST: usize = 48;
const MIN_K: usize = 8;
const MAX_K: usize = 4096;

#[derive(Default)]
pub struct TopKCache {
    /// By the hash of the demand.
    lists: FxHashMap<u64, TopKList>,
    /// A direct-mapped table of recent cache misses. A demand gets a list on its second miss.
    misses: Vec<Miss>,
    /// Reused by every [`TopKSink`], to save allocations.
    buffer: Vec<NodeScore>,
}

#[derive(Clone, Copy, Default)]
struct Miss {
    hash: u64,
    seen_at: LogSeq,
}

struct TopKList {
    demand: Demand,
    alignment: Option<Alignment>,
    /// Best last.
    entries: Vec<ScoredNode>,
    threshold: NodeScore,
    /// How many entries to keep. It adapts until upkeep and rebuilding cost about the same.
    k: usize,
    /// How many entries have been inserted since `k` last changed.
    inserted: usize,
    as_of: LogSeq,
}

struct ScoredNode {
    score: NodeScore,
    scored_at: LogSeq,
}

impl ScoredNode {
    fn is_stale(&self, table: &RoomTable) -> bool {
        table.has_changed_since(self.score.node(), self.scored_at)
    }
}

impl TopKCache {
    /// Offers `sink` the demand's best nodes, and returns whether no other node could win. It
    /// returns false, too, if the demand is not worth a list.
    ///
    /// `repeats` is how many more times the caller knows that it will make the same query.
    pub fn find(
        &mut self,
        scanner: &Scanner,
        index: &mut CapacityIndex,
        repeats: usize,
        sink: &mut impl NodeSink,
    ) -> bool {
        let table = scanner.table;
        let demand = scanner.query.demand;
        let hash = FxBuildHasher.hash_one(demand);
        let max_k = (table.len() / 8).clamp(MIN_K, MAX_K);
        let k = match self.lists.get_mut(&hash) {
            Some(list)
                if list.demand == *demand
                    && list.alignment == scanner.alignment()
                    && is_recent(table, list.as_of) =>
            {
                list.refresh(scanner, &mut self.buffer);
                if list.offer_to(table, sink) {
                    return true;
                }
                // The list was too short. Double it, unless its upkeep has cost more than a build.
                let growth = if list.inserted < BUILD_COST { 2 } else { 1 };
                let k = (list.k * growth).min(max_k);
                list.remove_stale(table);
                if k == list.k && list.entries.len() >= k / 2 {
                    // A new list would hold much the same nodes.
                    return false;
                }
                k
            }
            _ => {
                let missed_recently = self.record_miss(table, hash);
                if repeats == 0 && !missed_recently {
                    return false;
                }
                if self.lists.len() >= MAX_LISTS {
                    self.lists.clear();
                }
                MIN_K
            }
        };
        let k = k.max(repeats).min(max_k);
        let list = TopKList::build(scanner, index, k, &mut self.buffer);
        let list = self.lists.entry(hash).insert_entry(list).into_mut();
        list.offer_to(table, sink)
    }

    /// Returns whether the same demand had already missed recently.
    #[inline]
    fn record_miss(&mut self, table: &RoomTable, hash: u64) -> bool {
        self.misses.resize(MISS_SLOTS, Miss::default());
        let miss = Miss {
            hash,
            seen_at: table.now(),
        };
        let previous = replace(&mut self.misses[hash as usize % MISS_SLOTS], miss);
        previous.hash == hash && is_recent(table, previous.seen_at)
    }
}

fn is_recent(table: &RoomTable, then: LogSeq) -> bool {
    table.entries_since(then) <= REPEAT_WITHIN && table.log_offset(then).is_some()
}

impl TopKList {
    fn build(
        scanner: &Scanner,
        index: &mut CapacityIndex,
        k: usize,
        buffer: &mut Vec<NodeScore>,
    ) -> Self {
        let mut found = TopKSink::new(buffer, NodeScore::LOWEST, k);
        index.find(scanner, &mut found);
        found.scores.sort_unstable();
        let scored_at = scanner.table.now();
        let entry = |&score| ScoredNode { score, scored_at };
        Self {
            demand: scanner.query.demand.clone(),
            alignment: scanner.alignment(),
            entries: found.scores.iter().map(entry).collect(),
            threshold: found.threshold,
            k,
            inserted: 0,
            as_of: scored_at,
        }
    }

    /// Inserts the nodes that have changed since the last refresh, if they score well enough.
    fn refresh(&mut self, scanner: &Scanner, buffer: &mut Vec<NodeScore>) {
        let mut found = TopKSink::new(buffer, self.threshold, self.k);
        scanner.scan_log(self.as_of, &mut found);
        self.as_of = scanner.table.now();
        if found.threshold > self.threshold {
            self.raise_threshold(found.threshold);
        }
        let scored_at = self.as_of;
        for &score in found.scores.iter() {
            let position = self.entries.partition_point(|entry| entry.score < score);
            self.entries
                .insert(position, ScoredNode { score, scored_at });
        }
        self.inserted += found.scores.len();
        if self.inserted > 4 * BUILD_COST {
            self.k = (self.k / 2).max(MIN_K);
            self.inserted = 0;
        }
        if self.entries.len() > 2 * self.k {
            self.remove_stale(scanner.table);
            if let Some(best_to_drop) = self.entries.len().checked_sub(self.k + 1) {
                self.raise_threshold(self.entries[best_to_drop].score);
            }
        }
    }

    fn raise_threshold(&mut self, threshold: NodeScore) {
        self.threshold = threshold;
        let dropped = self
            .entries
            .partition_point(|entry| entry.score <= threshold);
        self.entries.drain(..dropped);
    }

    fn remove_stale(&mut self, table: &RoomTable) {
        self.entries.retain(|entry| !entry.is_stale(table));
    }

    /// Offers entries from the best down. Returns whether no other node could win.
    fn offer_to(&mut self, table: &RoomTable, sink: &mut impl NodeSink) -> bool {
        while self.entries.last().is_some_and(|best| best.is_stale(table)) {
            self.entries.pop();
        }
        for entry in self.entries.iter().rev() {
            if entry.score <= sink.threshold() {
                return true;
            }
            if !entry.is_stale(table) {
                sink.offer(entry.score);
            }
        }
        self.threshold <= sink.threshold()
    }
}

/// Keeps every score above its threshold. At `2 * k` scores, it raises the threshold to leave `k`.
struct TopKSink<'a> {
    scores: &'a mut Vec<NodeScore>,
    threshold: NodeScore,
    k: usize,
}

impl<'a> TopKSink<'a> {
    fn new(buffer: &'a mut Vec<NodeScore>, threshold: NodeScore, k: usize) -> Self {
        buffer.clear();
        Self {
            scores: buffer,
            threshold,
            k,
        }
    }
}

impl NodeSink for TopKSink<'_> {
    fn threshold(&self) -> NodeScore {
        self.threshold
    }

    fn offer(&mut self, score: NodeScore) {
        self.scores.push(score);
        if self.scores.len() == 2 * self.k {
            let (_, best_to_drop, _) = self.scores.select_nth_unstable_by(self.k, |a, b| b.cmp(a));
            self.threshold = *best_to_drop;
            self.scores.truncate(self.k);
        }
    }

    fn restart(&mut self) {
        self.scores.clear();
    }
}
