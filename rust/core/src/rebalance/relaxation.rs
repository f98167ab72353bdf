//! A linear programme that every plan to empty nodes satisfies. It gives a bound, and says which to try.
//!
//! Emptying a node costs a move for each allocation on it. And for any set of nodes, the work that can
//! run only there must fit, as a fluid, on those of them that stay in use.

use std::cmp::Reverse;

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use super::simplex::Programme;
use super::trial::Trial;
use crate::model::{
    AdmissionPolicy, NodeId, Progress, Resource, ResourceSet, Result, WHOLE_DEVICE,
};
use crate::state::{Allocation, NodeUsage, State, When, share_per_device};

/// Leaving rows out only loosens the bound.
const MAX_NODE_SETS: usize = 8;
const MAX_MEASURES: usize = 24;
const WHOLE: i64 = WHOLE_DEVICE as i64;

pub struct Relaxation {
    /// The first row counts moves.
    programme: Programme,
    limits: Vec<f64>,
    /// What the first row has been divided by.
    most_moves: f64,
    /// For each variable, the nodes that it stands for.
    classes: Vec<Vec<NodeId>>,
}

/// The nodes that are in use, in the order in which they are worth emptying.
pub struct Ranking {
    pub nodes: Vec<NodeId>,
    /// So many of the first can be emptied together, as far as the programme can tell.
    pub together: usize,
}

/// A way to weigh work so that no node can take more than a known weight.
#[derive(Clone, Copy)]
enum Measure {
    Charge(Resource),
    /// A device holds at most `parts` shares that are above 1 / (`parts` + 1) of it, and so on. These are
    /// Fekete and Schepers' dual feasible functions. With 0, a share counts as it is.
    Shares {
        kind: Resource,
        parts: i64,
    },
}

/// Where work can run.
struct Confinement {
    sets: Vec<FixedBitSet>,
    /// By node, for each allocation on it: a bit for each of those sets that it cannot leave or, if it is
    /// outside, must move into. `None` if it stays put.
    work: Vec<Vec<Option<u32>>>,
}

impl Relaxation {
    /// `candidates` are the nodes that count when empty and on which nothing must stay, empty ones too.
    pub fn new(trial: &mut Trial, candidates: &[NodeId]) -> Result<Self> {
        let confinement = Confinement::of(trial)?;
        let moves = candidates
            .iter()
            .map(|&node| trial.work_on(node).count() as f64);
        let mut rows = vec![(moves.collect::<Vec<_>>(), trial.max_moves as f64)];
        for measure in Measure::all(trial) {
            for (row, limit) in confinement.rows(trial, measure, candidates)? {
                let is_new = !rows.iter().any(|other| other.0 == row && other.1 <= limit);
                if is_new && row.iter().sum::<f64>() > limit {
                    rows.push((row, limit));
                }
            }
        }
        let mut positions = FxHashMap::default();
        let (mut classes, mut first_members) = (Vec::<Vec<NodeId>>::new(), Vec::new());
        for (member, &node) in candidates.iter().enumerate() {
            let column: Vec<_> = rows.iter().map(|(row, _)| row[member].to_bits()).collect();
            let class = *positions.entry(column).or_insert_with(|| {
                classes.push(Vec::new());
                first_members.push(member);
                classes.len() - 1
            });
            classes[class].push(node);
        }
        let most_moves = scale_of(&rows[0].0);
        let scaled = rows.iter().map(|(row, limit)| {
            let scale = scale_of(row);
            (
                first_members
                    .iter()
                    .map(|&member| row[member] / scale)
                    .collect(),
                limit / scale,
            )
        });
        let (rows, limits) = scaled.unzip();
        let most = classes.iter().map(|class| class.len() as f64).collect();
        Ok(Self {
            programme: Programme { rows, most },
            limits,
            most_moves,
            classes,
        })
    }

    /// No plan ends with more empty nodes than there are now and this many.
    pub fn bound(&self, progress: &mut Progress) -> Result<usize> {
        let solution = self.programme.solve(&self.limits, progress)?;
        let empty: usize = self
            .empty_classes()
            .map(|class| self.classes[class].len())
            .sum();
        Ok(((solution.bound * (1.0 + 1e-9) + 1e-6) as usize).saturating_sub(empty))
    }

    /// If the empty nodes stay so, and only so many moves and this part of the free room are used. Of
    /// nodes that are alike, those that come first among the candidates go first.
    pub fn rank(&self, moves: f64, room: f64, progress: &mut Progress) -> Result<Ranking> {
        let mut programme = self.programme.clone();
        let mut limits = self.limits.clone();
        for class in self.empty_classes() {
            for (row, limit) in programme.rows.iter_mut().zip(&mut limits) {
                *limit -= std::mem::take(&mut row[class]) * programme.most[class];
            }
        }
        for limit in &mut limits {
            *limit = limit.max(0.0) * room;
        }
        limits[0] = moves / self.most_moves;
        let solution = programme.solve(&limits, progress)?;
        let mut ranked = Vec::new();
        let classes = self.classes.iter().zip(&self.programme.rows[0]);
        for (((class, each_moves), value), cost) in classes.zip(solution.values).zip(solution.costs)
        {
            if *each_moves == 0.0 {
                continue;
            }
            let chosen = (value + 1e-6) as usize;
            let each = class.iter().enumerate();
            ranked.extend(each.map(|(position, &node)| (position >= chosen, cost, node)));
        }
        ranked.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        Ok(Ranking {
            together: ranked.partition_point(|&(is_left, ..)| !is_left),
            nodes: ranked.into_iter().map(|(.., node)| node).collect(),
        })
    }

    fn empty_classes(&self) -> impl Iterator<Item = usize> {
        (0..self.classes.len()).filter(|&class| self.programme.rows[0][class] == 0.0)
    }
}

impl Measure {
    fn all(trial: &Trial) -> Vec<Self> {
        let state = &*trial.state;
        let is_device = |&resource: &Resource| state.stored().catalog.is_device(resource);
        let (kinds, amounts): (Vec<_>, Vec<_>) = trial.room.resources().partition(is_device);
        let amounts = amounts
            .into_iter()
            .filter(|&it| is_charged_alike(state, it));
        let shares =
            (0..=4).flat_map(|parts| kinds.iter().map(move |&kind| Self::Shares { kind, parts }));
        amounts
            .map(Self::Charge)
            .chain(shares)
            .take(MAX_MEASURES)
            .collect()
    }

    fn weight(self, state: &State, allocation: &Allocation) -> f64 {
        match self {
            Self::Charge(resource) => {
                let tracks = state.stored().tracks(allocation.id);
                state
                    .usage(allocation.node)
                    .charge(&allocation.ask, resource, tracks) as f64
            }
            Self::Shares { kind, parts } => {
                let amount = allocation.ask.get(kind);
                let devices = (amount / WHOLE_DEVICE).max(1);
                f64::from(devices) * weight_of_share(share_per_device(amount), parts)
            }
        }
    }

    /// The most that a node's work can ever weigh, if it weighs `load` now.
    fn capacity(self, usage: &NodeUsage, load: f64) -> f64 {
        match self {
            Self::Charge(resource) => load.max(usage.resource(resource).usable as f64),
            Self::Shares { kind, .. } => {
                let devices = || {
                    usage
                        .devices
                        .iter()
                        .filter(move |device| device.kind == kind)
                };
                let healthy = devices().filter(|device| device.healthy).count() as f64;
                let is_sound = devices().all(|device| {
                    device.taken.at(When::AfterExits) <= i64::from(device.healthy) * WHOLE
                });
                if is_sound { healthy } else { healthy + load }
            }
        }
    }
}

/// Each row is divided by this, so that one tolerance suits them all.
fn scale_of(row: &[f64]) -> f64 {
    row.iter().copied().fold(1e-3, f64::max)
}

fn weight_of_share(share: i64, parts: i64) -> f64 {
    if parts == 0 || (parts + 1) * share % WHOLE == 0 {
        return share as f64 / WHOLE as f64;
    }
    ((parts + 1) * share / WHOLE) as f64 / parts as f64
}

/// Whether an allocation is charged the same for a resource on every node.
fn is_charged_alike(state: &State, resource: Resource) -> bool {
    let mut policies = state
        .present_nodes()
        .map(|node| state.usage(node).policy(resource));
    policies.next().is_none_or(|first| {
        let depends_on_node =
            matches!(first, AdmissionPolicy::Volatile(it) if it.memory_per_disk.is_some());
        !depends_on_node && policies.all(|other| other == first)
    })
}

impl Confinement {
    /// The sets are all nodes that take work, and those that the most allocations are confined to.
    fn of(trial: &mut Trial) -> Result<Self> {
        let state = &*trial.state;
        let mut positions = FxHashMap::default();
        let mut kinds = Vec::new();
        let mut work = vec![Vec::new(); state.stored().nodes.len()];
        for node in state.node_ids() {
            for allocation in state.allocations_on(node) {
                work[node.index()].push(trial.shape_of(allocation.id).map(|shape| {
                    let demand = &shape.rules.demand;
                    let key = (
                        demand.selector.clone(),
                        demand.ask.resources().collect::<ResourceSet>(),
                    );
                    let kind = *positions.entry(key).or_insert_with(|| {
                        kinds.push((demand.clone(), 0usize));
                        kinds.len() - 1
                    });
                    kinds[kind].1 += 1;
                    kind as u32
                }));
            }
        }
        let open = &state.aggregates().open_nodes;
        let mut having = FxHashMap::<Resource, FixedBitSet>::default();
        let mut sets = vec![open.clone()];
        let mut order: Vec<_> = (0..kinds.len()).collect();
        order.sort_by_key(|&kind| Reverse(kinds[kind].1));
        let mut bits = vec![0; kinds.len()];
        for is_choosing_sets in [true, false] {
            for &kind in &order {
                trial.progress.check_interrupt(0)?;
                let demand = &kinds[kind].0;
                let mut nodes = trial
                    .indexes
                    .placer
                    .query(state, demand)
                    .eligible
                    .nodes
                    .clone();
                nodes.intersect_with(open);
                for resource in demand.ask.resources() {
                    let has_some =
                        |&node: &usize| state.usage(NodeId::at(node)).resource(resource).usable > 0;
                    nodes.intersect_with(
                        having
                            .entry(resource)
                            .or_insert_with(|| open.ones().filter(has_some).collect()),
                    );
                }
                if !is_choosing_sets {
                    let each = sets.iter().enumerate();
                    bits[kind] = each
                        .map(|(bit, set)| u32::from(nodes.is_subset(set)) << bit)
                        .sum();
                } else if sets.len() == MAX_NODE_SETS {
                    break;
                } else if !sets
                    .iter()
                    .any(|set| set.is_subset(&nodes) && nodes.is_subset(set))
                {
                    sets.push(nodes);
                }
            }
        }
        for kind in work.iter_mut().flatten().flatten() {
            *kind = bits[*kind as usize];
        }
        Ok(Self { sets, work })
    }

    /// For each set: how much of its free room each candidate would use up if emptied, and how much there is.
    fn rows(
        &self,
        trial: &mut Trial,
        measure: Measure,
        candidates: &[NodeId],
    ) -> Result<Vec<(Vec<f64>, f64)>> {
        let state = &*trial.state;
        let mut by_node = vec![[0.0; MAX_NODE_SETS]; self.work.len()];
        let mut limits = [0.0; MAX_NODE_SETS];
        for node in state.present_nodes() {
            trial.progress.check_interrupt(0)?;
            let (mut load, mut fixed) = (0.0, 0.0);
            let confined = &mut by_node[node.index()];
            let work = state.allocations_on(node).zip(&self.work[node.index()]);
            for (allocation, bits) in work.filter(|(it, _)| it.status.is_active()) {
                let weight = measure.weight(state, allocation);
                load += weight;
                fixed += if bits.is_none() { weight } else { 0.0 };
                for (bit, sum) in confined.iter_mut().enumerate() {
                    *sum += weight * f64::from(bits.unwrap_or(0) >> bit & 1);
                }
            }
            let room = measure.capacity(state.usage(node), load) - fixed;
            for (position, set) in self.sets.iter().enumerate() {
                if set.contains(node.index()) {
                    limits[position] += room - confined[position];
                    confined[position] = room;
                }
            }
        }
        let row = |set: usize| {
            let each = candidates
                .iter()
                .map(|node| by_node[node.index()][set].max(0.0));
            (each.collect(), limits[set].max(0.0))
        };
        Ok((0..self.sets.len()).map(row).collect())
    }
}
