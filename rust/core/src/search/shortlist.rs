//! The index for demands that repeat: each keeps its few best nodes.
//!
//! A list holds every fitting node whose key is above its bar. To keep that true it has only to
//! score the log's new rows, which lie side by side, so its upkeep does not grow with the cluster.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::atlas::Atlas;
use super::seeker::{Seeker, Sink};
use super::table::{Stamp, Table};
use crate::model::Demand;
use crate::rules::NodeScore;

const MAX_LISTS: usize = 2048;
const SIGHTINGS: usize = 4096;
/// A demand repeats if it was seen within this many changes. Beyond, the atlas is cheaper.
const REPEAT_WITHIN: Stamp = 2048;
/// What it costs to fill a list, whatever its depth, where adding one entry costs 1.
const FILLING_COST: usize = 48;
const MIN_DEPTH: usize = 8;
const MAX_DEPTH: usize = 4096;

#[derive(Default)]
pub struct Shortlists {
    lists: FxHashMap<u64, Shortlist>,
    /// The hashes of recent demands, and when they were seen.
    sightings: Vec<(u64, Stamp)>,
    found: Vec<NodeScore>,
}

struct Shortlist {
    demand: Demand,
    /// Best last, each with when it was scored. One whose node has changed since is void.
    entries: Vec<(NodeScore, Stamp)>,
    bar: NodeScore,
    /// How many entries to keep. It settles where upkeep and filling again cost about the same.
    depth: usize,
    /// Entries added since the depth last changed.
    added: usize,
    as_of: Stamp,
}

impl Shortlists {
    /// Returns false if the answer is not certain, or the demand is not worth a list.
    ///
    /// `repeats` is how often the caller knows that it will ask again.
    pub fn find(
        &mut self,
        seeker: &Seeker,
        atlas: &mut Atlas,
        repeats: usize,
        best: &mut impl Sink,
    ) -> bool {
        let (table, demand) = (seeker.table, seeker.query.demand);
        let hash = FxBuildHasher.hash_one(demand);
        let is_recent =
            |then: Stamp| table.now() - then <= REPEAT_WITHIN && table.log_offset(then).is_some();
        let deepest = (table.len() / 8).clamp(MIN_DEPTH, MAX_DEPTH);
        let depth = match self.lists.get_mut(&hash) {
            Some(list) if list.demand == *demand && is_recent(list.as_of) => {
                list.refresh(seeker, &mut self.found);
                if list.walk(table, best) {
                    return true;
                }
                // It ran short. Go deeper unless keeping it has cost more than filling it will.
                let deeper = (list.depth << u8::from(list.added < FILLING_COST)).min(deepest);
                if list.drop_void(table) >= deeper / 2 && deeper == list.depth {
                    return false;
                }
                deeper
            }
            _ => {
                self.sightings.resize(SIGHTINGS, (0, 0));
                let slot = &mut self.sightings[hash as usize % SIGHTINGS];
                let (seen, then) = std::mem::replace(slot, (hash, table.now()));
                if repeats == 0 && (seen != hash || !is_recent(then)) {
                    return false;
                }
                if self.lists.len() >= MAX_LISTS {
                    self.lists.clear();
                }
                MIN_DEPTH
            }
        };
        let list = Shortlist::fill(
            seeker,
            atlas,
            depth.max(repeats).min(deepest),
            &mut self.found,
        );
        self.lists
            .entry(hash)
            .insert_entry(list)
            .into_mut()
            .walk(table, best)
    }
}

impl Shortlist {
    fn fill(seeker: &Seeker, atlas: &mut Atlas, depth: usize, found: &mut Vec<NodeScore>) -> Self {
        let mut gather = Gather::new(found, NodeScore::LOWEST, depth);
        atlas.explore(seeker, &mut gather);
        let (bar, as_of) = (gather.bar, seeker.table.now());
        found.sort_unstable();
        let entries = found.iter().map(|&key| (key, as_of)).collect();
        Self {
            demand: seeker.query.demand.clone(),
            entries,
            bar,
            depth,
            added: 0,
            as_of,
        }
    }

    fn refresh(&mut self, seeker: &Seeker, found: &mut Vec<NodeScore>) {
        let table = seeker.table;
        let mut gather = Gather::new(found, self.bar, self.depth);
        seeker.scan_log(self.as_of, &mut gather);
        self.as_of = table.now();
        if gather.bar > self.bar {
            self.raise_bar(gather.bar);
        }
        for &key in found.iter() {
            let at = self.entries.partition_point(|&(other, _)| other < key);
            self.entries.insert(at, (key, self.as_of));
        }
        self.added += found.len();
        if self.added > 4 * FILLING_COST {
            (self.depth, self.added) = ((self.depth / 2).max(MIN_DEPTH), 0);
        }
        if self.entries.len() > 2 * self.depth
            && let Some(last_out) = self.drop_void(table).checked_sub(self.depth + 1)
        {
            self.raise_bar(self.entries[last_out].0);
        }
    }

    fn raise_bar(&mut self, bar: NodeScore) {
        self.bar = bar;
        self.entries
            .drain(..self.entries.partition_point(|&(key, _)| key <= bar));
    }

    /// Returns how many entries are left.
    fn drop_void(&mut self, table: &Table) -> usize {
        self.entries
            .retain(|&(key, then)| !table.changed_since(key.node(), then));
        self.entries.len()
    }

    /// Offers entries from the best down. Returns whether no other node could win.
    fn walk(&mut self, table: &Table, best: &mut impl Sink) -> bool {
        let is_void = |&(key, then): &(NodeScore, Stamp)| table.changed_since(key.node(), then);
        while self.entries.pop_if(|entry| is_void(entry)).is_some() {}
        for entry @ &(key, _) in self.entries.iter().rev() {
            if key <= best.bar() {
                return true;
            }
            if !is_void(entry) {
                best.offer(key);
            }
        }
        self.bar <= best.bar()
    }
}

/// Keeps at least the best `depth` keys, and all that are above its bar.
struct Gather<'a> {
    keys: &'a mut Vec<NodeScore>,
    bar: NodeScore,
    depth: usize,
}

impl<'a> Gather<'a> {
    fn new(keys: &'a mut Vec<NodeScore>, bar: NodeScore, depth: usize) -> Self {
        keys.clear();
        Self { keys, bar, depth }
    }
}

impl Sink for Gather<'_> {
    fn bar(&self) -> NodeScore {
        self.bar
    }

    fn offer(&mut self, key: NodeScore) {
        self.keys.push(key);
        if self.keys.len() == 2 * self.depth {
            self.bar = *self
                .keys
                .select_nth_unstable_by(self.depth, |a, b| b.cmp(a))
                .1;
            self.keys.truncate(self.depth);
        }
    }

    fn restart(&mut self) {
        self.keys.clear();
    }
}
