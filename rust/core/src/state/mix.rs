//! The work that tends to arrive, as the `tight` strategy has learned it.
//!
//! Asks are gathered for a while and then folded in at once. Only the folded shapes steer
//! placement, so whatever is worked out from them holds until the next fold.

use std::cmp::Reverse;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::{Effect, Job, State};
use crate::model::{Demand, GPU, Selector, Shared, Strategy};

const MAX_SHAPES: usize = 512;
const MAX_RECENT: usize = 1024;
/// Up to this many sets of rules, a new one is folded in at once.
const FEW_SELECTORS: usize = 32;
/// The weight of one new copy. Older ones fade to fractions of it.
const COPY: u64 = 1 << 10;
/// The weights never add up to more than this many copies, and no one offer counts for more.
const REMEMBERED_COPIES: u64 = 1 << 13;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mix {
    /// Heaviest first.
    pub shapes: Arc<[Weighted]>,
    /// Offered since the last fold, oldest first.
    pub recent: Vec<Weighted>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Weighted {
    pub demand: Demand,
    pub weight: u64,
}

impl State {
    /// Notes that copies of a demand were asked for, whether or not they will be placed.
    #[inline]
    pub fn learn(&mut self, demand: &Demand, copies: u32) {
        if self.facts.config.strategy == Strategy::Tight {
            self.gather(demand, copies);
        }
    }

    /// Learns the copies that `job` wants beyond those of its `former` version.
    pub fn learn_job(&mut self, job: &Job, former: Option<&Job>) {
        for (lane, group) in job.groups() {
            let known = former.filter(|former| {
                let old = former.lanes.get(lane.index()).and_then(|lane| lane.group.as_ref());
                old.is_some_and(|old| old.demand == group.demand)
            });
            let before = known.map_or(0, |former| former.wanted(lane));
            self.learn(&group.demand, job.wanted(lane).saturating_sub(before));
        }
    }

    /// Starts afresh from the jobs there are. Only `tight` learns, so another strategy forgets.
    pub fn relearn(&mut self) {
        self.apply(Effect::Mix(Box::default()));
        // Whether a job that is over is still there depends on collection, so it must not count.
        let live = self.job_ids().filter(|&id| {
            self.facts.job(id).open_evaluation().is_some()
                || self.job_tally(id).rosters.iter().any(|roster| roster.active > 0)
        });
        let mut jobs: Vec<_> = live.map(|id| self.facts.job(id).job.clone()).collect();
        jobs.sort_unstable_by_key(|job| job.turn);
        jobs.iter().for_each(|job| self.learn_job(job, None));
    }

    fn gather(&mut self, demand: &Demand, copies: u32) {
        // Work that needs no device and no custom resource has no claim on what is scarce.
        if copies == 0 || demand.ask.iter().all(|(resource, _)| resource < GPU) {
            return;
        }
        let weight = u64::from(copies).min(REMEMBERED_COPIES) * COPY;
        self.apply(Effect::Offer(Some(Box::new(Weighted { demand: essence(demand), weight }))));
        if self.facts.mix.is_due() {
            self.apply(Effect::Mix(Box::new(self.facts.mix.folded())));
        }
    }
}

impl Mix {
    /// Whether enough has been offered to make a difference.
    fn is_due(&self) -> bool {
        self.recent.len() >= MAX_RECENT
            || 4 * total(&self.recent) >= total(&self.shapes)
            || self.recent.last().is_some_and(|last| self.is_news(&last.demand))
    }

    /// Whether a demand has rules or resources that no shape has, while that is still rare.
    fn is_news(&self, demand: &Demand) -> bool {
        let demands = || self.shapes.iter().map(|shape| &shape.demand);
        let is_akin = |known: &Demand| {
            known.selector == demand.selector
                && demand.ask.iter().all(|(r, _)| r < GPU || known.ask.get(r) > 0)
        };
        self.shapes.len() < MAX_SHAPES
            && !demands().any(is_akin)
            && demands().map(|d| &d.selector).collect::<FxHashSet<_>>().len() < FEW_SELECTORS
    }

    fn folded(&self) -> Self {
        let (mut shapes, mut places) = (Vec::<Weighted>::new(), FxHashMap::default());
        // Newest first, so that of equally heavy shapes the oldest is forgotten.
        for offer in self.recent.iter().rev().chain(&*self.shapes) {
            let at = *places.entry(&offer.demand).or_insert(shapes.len());
            match shapes.get_mut(at) {
                Some(shape) => shape.weight += offer.weight,
                None => shapes.push(offer.clone()),
            }
        }
        let (sum, most) = (total(&shapes), REMEMBERED_COPIES * COPY);
        if sum > most {
            shapes.iter_mut().for_each(|shape| shape.weight = shape.weight * most / sum);
        }
        shapes.retain(|shape| shape.weight >= COPY / 16);
        shapes.sort_by_key(|shape| Reverse(shape.weight));
        shapes.truncate(MAX_SHAPES);
        Self { shapes: shapes.into(), recent: Vec::new() }
    }
}

fn total(shapes: &[Weighted]) -> u64 {
    shapes.iter().map(|shape| shape.weight).sum()
}

/// The demand without what has no say in which nodes and devices it needs.
fn essence(demand: &Demand) -> Demand {
    let Demand { ask, selector } = demand;
    if selector.affinities.is_empty() && selector.ports.is_empty() {
        return demand.clone();
    }
    let selector = Selector { affinities: Vec::new(), ports: [].into(), ..(**selector).clone() };
    Demand { ask: ask.clone(), selector: Shared::new(selector) }
}
