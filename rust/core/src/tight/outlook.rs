//! Scores one ask on one node, by the worth that the node would lose. The plain definition.

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::market::{Market, prices_for};
use super::prices::Prices;
use super::remainder::{CPU_COLUMN, Gap, MEMORY_COLUMN, Remainder};
use super::worth::Appraiser;
use crate::model::{Ask, CPU, MEMORY, NodeId, Resource, Strategy, WHOLE_DEVICE};
use crate::rules::EligibilityCache;
use crate::rules::{CapacityView, DeviceMask};
use crate::rules::{FitScorer, UNIT, available, is_open, scale_of};
use crate::state::State;

/// What a device's price counts for, beside its use to the mix. Which shares sit together on a
/// device cannot be put right later, so it comes first.
const PRICE_WEIGHT: f64 = 25.0;
/// What the whole range of `binpack` scores counts for: enough to settle near ties.
const FIT_WEIGHT: f64 = 1e-3;
/// The loss that scores half of [`UNIT`]: about that of one device.
const HALVING_LOSS: f64 = PRICE_WEIGHT;

/// All that follows from the mix and the nodes' descriptions, whatever is running.
pub struct Outlook {
    columns: Vec<Resource>,
    prices: Vec<Prices>,
    kinds: Vec<Kind>,
    /// By node: its kind, and the sort of each of its devices.
    nodes: Vec<(usize, Vec<u16>)>,
    /// The nodes that have something scarce which the mix could use.
    pub valued: FixedBitSet,
}

struct Kind {
    appraiser: Appraiser,
    /// By sort: the resource, and where its prices are if the mix asks for it.
    sorts: Vec<(Resource, Option<usize>)>,
}

/// An ask's score on a remainder, and the gaps that it takes, by their place.
pub struct Verdict {
    pub score: i32,
    taken: SmallVec<[usize; 8]>,
}

impl Outlook {
    pub fn new(state: &State, eligibility: &mut EligibilityCache) -> Self {
        let market = Market::new(state, eligibility);
        let scarce = market.scarce();
        let mut devices = scarce.clone();
        devices.retain(|&resource| state.stored().catalog.is_device(resource));
        let (mut kinds, mut nodes, mut known) = (Vec::new(), Vec::new(), FxHashMap::default());
        let mut valued = FixedBitSet::with_capacity(state.stored().nodes.len());
        for node in (0..state.stored().nodes.len()).map(NodeId::at) {
            let (appeal, sorts) = market.appeal(state, node);
            let kind = *known.entry(appeal).or_insert_with_key(|appeal| {
                let priced = |resource| (resource, devices.iter().position(|&d| d == resource));
                kinds.push(Kind {
                    appraiser: Appraiser::new(&market.interests(appeal)),
                    sorts: appeal
                        .sorts
                        .iter()
                        .map(|sort| priced(sort.resource))
                        .collect(),
                });
                kinds.len() - 1
            });
            let owns = scarce
                .iter()
                .any(|&resource| state.usage(node).resource(resource).usable > 0);
            valued.set(
                node.index(),
                owns && !kinds[kind].appraiser.is_indifferent(),
            );
            nodes.push((kind, sorts));
        }
        let prices = devices
            .iter()
            .map(|&device| prices_for(state, device))
            .collect();
        Self {
            columns: market.columns,
            prices,
            kinds,
            nodes,
            valued,
        }
    }

    /// `None` if the node takes nothing.
    pub fn remainder(&self, state: &State, node: NodeId, room: CapacityView) -> Option<Remainder> {
        let usage = Some(state.usage(node)).filter(|usage| is_open(usage, room.when))?;
        let left = |&resource: &Resource| {
            let is_device = usage.has_devices(resource);
            let left = match is_device {
                true => usage
                    .free_devices(resource, room.when)
                    .map(|(_, f)| f.max(0))
                    .sum(),
                false => available(usage, resource, room),
            };
            left.clamp(-1, i32::MAX.into()) as i32
        };
        Some(Remainder {
            kind: self.nodes[node.index()].0,
            size: [CPU, MEMORY].map(|resource| usage.resource(resource).usable),
            room: self.columns.iter().map(left).collect(),
            gaps: self
                .gaps(state, node, room)
                .iter()
                .map(|&(gap, _)| gap)
                .collect(),
        })
    }

    /// Sorted, each with its device.
    fn gaps(&self, state: &State, node: NodeId, room: CapacityView) -> SmallVec<[(Gap, usize); 8]> {
        let (kind, sorts) = &self.nodes[node.index()];
        let mut gaps = SmallVec::new();
        for same in self.kinds[*kind].sorts.chunk_by(|a, b| a.0 == b.0) {
            let free = state.usage(node).free_devices(same[0].0, room.when);
            let free = free.filter(|&(_, free)| free > 0);
            gaps.extend(free.map(|(at, free)| {
                (
                    Gap {
                        free: free as i32,
                        sort: sorts[at],
                    },
                    at,
                )
            }));
        }
        gaps.sort_unstable();
        gaps
    }

    pub fn worth(&self, left: &Remainder) -> f64 {
        let kind = &self.kinds[left.kind];
        let price =
            |gap: &Gap| Some(self.prices[kind.sorts[usize::from(gap.sort)].1?].of(gap.free));
        let prices: i32 = left.gaps.iter().filter_map(price).sum();
        kind.appraiser.worth(left) + f64::from(prices) * (PRICE_WEIGHT / f64::from(WHOLE_DEVICE))
    }

    /// The score of an ask on a node, and the devices that earn it.
    pub fn judge_node(
        &self,
        state: &State,
        (node, room): (NodeId, CapacityView),
        ask: &Ask,
        mask: DeviceMask,
    ) -> Option<(i32, FixedBitSet)> {
        let (before, gaps) = (
            self.remainder(state, node, room)?,
            self.gaps(state, node, room),
        );
        let accepts = |at: usize| mask.is_none_or(|mask| mask.contains(gaps[at].1));
        let Verdict { score, taken } = self.judge(&before, self.worth(&before), ask, accepts)?;
        Some((score, taken.iter().map(|&at| gaps[at].1).collect()))
    }

    /// `worth` is that of `before`. `None` means that the ask does not fit; the converse may not
    /// hold, as a remainder knows nothing of ports, or of what the mix does not ask for.
    pub fn judge(
        &self,
        before: &Remainder,
        worth: f64,
        ask: &Ask,
        accepts: impl Fn(usize) -> bool,
    ) -> Option<Verdict> {
        let mut room = SmallVec::new();
        for (&had, &resource) in before.room.iter().zip(&self.columns) {
            let amount = ask.get(resource);
            if had < amount && (amount > 0 || resource <= MEMORY) {
                return None;
            }
            room.push(had - amount);
        }
        let mut left = Remainder {
            room,
            gaps: SmallVec::from_slice(&before.gaps),
            ..*before
        };
        let (sorts, mut taken, mut kept) = (&self.kinds[left.kind].sorts, SmallVec::new(), None);
        for (resource, amount) in ask.iter().filter(|ask| sorts.iter().any(|s| s.0 == ask.0)) {
            let is_open =
                |at: usize| sorts[usize::from(before.gaps[at].sort)].0 == resource && accepts(at);
            for _ in 0..(amount / WHOLE_DEVICE).max(1) {
                let (at, worth) = self.take(&mut left, amount.min(WHOLE_DEVICE), is_open)?;
                taken.push(at);
                kept = worth;
            }
        }
        let loss = worth - kept.unwrap_or_else(|| self.worth(&left));
        Some(Verdict {
            score: score(loss, &left),
            taken,
        })
    }

    /// Takes from the gap that leaves most worth, and of those the smallest. Returns its place,
    /// and that worth if there was a choice to make.
    fn take(
        &self,
        left: &mut Remainder,
        amount: i32,
        is_open: impl Fn(usize) -> bool,
    ) -> Option<(usize, Option<f64>)> {
        let fitting =
            (0..left.gaps.len()).filter(|&at| left.gaps[at].free >= amount && is_open(at));
        let mut options: SmallVec<[usize; 8]> = fitting.collect();
        options.dedup_by_key(|at| left.gaps[*at]);
        let mut best = (*options.first()?, None);
        for &at in options.iter().filter(|_| options.len() > 1) {
            left.gaps[at].free -= amount;
            let worth = Some(self.worth(left));
            left.gaps[at].free += amount;
            if worth > best.1 {
                best = (at, worth);
            }
        }
        left.gaps[best.0].free -= amount;
        Some(best)
    }
}

/// From 0 to [`UNIT`] like any other fit, so that soft terms keep their weight.
fn score(loss: f64, left: &Remainder) -> i32 {
    let [cpu, memory] = [CPU_COLUMN, MEMORY_COLUMN].map(|c| (left.room[c], scale_of(left.size[c])));
    let slack =
        1.0 - f64::from(FitScorer::new(Strategy::Binpack).score(cpu, memory)) / f64::from(UNIT);
    let loss = (loss + FIT_WEIGHT * slack).max(0.0);
    (f64::from(UNIT) * HALVING_LOSS / (HALVING_LOSS + loss)) as i32
}
