//! Learns the workload profile: the demands that tend to arrive, with weights that decay.
//!
//! Demands are observed for a while and then merged in at once. Only the merged ones affect
//! placement, so whatever is computed from them stays valid until the next merge.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{Demand, GPU, Selector, Shared, Strategy};
use crate::state::{Effect, Job, State, WeightedDemand, WorkloadProfile};

const MAX_DEMANDS: usize = 512;
const MAX_OBSERVATIONS: usize = 1024;
/// Up to this many distinct selectors, a new one is merged in at once.
const FEW_SELECTORS: usize = 32;
/// The weight of one new replica. Older ones decay to fractions of it.
const REPLICA_WEIGHT: u64 = 1 << 10;
/// The weights never add up to more than this many replicas, and no observation counts for more.
const REMEMBERED_REPLICAS: u64 = 1 << 13;

/// Notes that replicas of a demand were asked for, whether or not they will be placed.
#[inline]
pub fn observe(state: &mut State, demand: &Demand, replicas: u32) {
    if state.stored().config.strategy == Strategy::Tight {
        add_observation(state, demand, replicas);
    }
}

/// Observes the replicas that `job` wants beyond those of its `former` version.
pub fn observe_job(state: &mut State, job: &Job, former: Option<&Job>) {
    for group in job.current_groups() {
        let demand = &job.compiled(group).demand;
        let had_the_demand = |former: &&Job| {
            former
                .groups
                .get(group.index())
                .is_some_and(|record| record.current.is_some())
                && former.compiled(group).demand == *demand
        };
        let observed_before = former
            .filter(had_the_demand)
            .map_or(0, |former| former.wanted(group));
        observe(
            state,
            demand,
            job.wanted(group).saturating_sub(observed_before),
        );
    }
}

/// Rebuilds the profile from the current jobs. Under any strategy but `tight` it is left empty.
pub fn rebuild(state: &mut State) {
    state.apply(Effect::Profile(Box::default()));
    // A finished job must not count, because garbage collection decides whether it is still there.
    let is_live = |&id: &_| {
        state.job_record(id).open_evaluation().is_some()
            || state.job_status(id).has_any(|counts| counts.active)
    };
    let mut jobs: Vec<_> = state
        .job_ids()
        .filter(is_live)
        .map(|id| state.job(id).clone())
        .collect();
    jobs.sort_unstable_by_key(|job| job.submit_seq);
    for job in jobs {
        observe_job(state, &job, None);
    }
}

fn add_observation(state: &mut State, demand: &Demand, replicas: u32) {
    // Work that needs no device and no custom resource does not compete for what is scarce.
    if replicas == 0 || demand.ask.iter().all(|(resource, _)| resource < GPU) {
        return;
    }
    let weight = u64::from(replicas).min(REMEMBERED_REPLICAS) * REPLICA_WEIGHT;
    let observation = WeightedDemand {
        demand: profile_key(demand),
        weight,
    };
    state.apply(Effect::Observation(Some(Box::new(observation))));
    let profile = &state.stored().profile;
    if is_merge_due(profile) {
        state.apply(Effect::Profile(Box::new(merged(profile))));
    }
}

/// Whether enough has been observed to make a difference.
fn is_merge_due(profile: &WorkloadProfile) -> bool {
    profile.observations.len() >= MAX_OBSERVATIONS
        || 4 * total_weight(&profile.observations) >= total_weight(&profile.demands)
        || profile
            .observations
            .last()
            .is_some_and(|last| is_novel(profile, &last.demand))
}

/// Whether a demand has rules or resources that no known one has, while that is still rare.
fn is_novel(profile: &WorkloadProfile, demand: &Demand) -> bool {
    let known = || profile.demands.iter().map(|weighted| &weighted.demand);
    let is_similar = |known: &Demand| {
        known.selector == demand.selector
            && demand
                .ask
                .iter()
                .all(|(resource, _)| resource < GPU || known.ask.get(resource) > 0)
    };
    profile.demands.len() < MAX_DEMANDS
        && !known().any(is_similar)
        && known()
            .map(|known| &known.selector)
            .collect::<FxHashSet<_>>()
            .len()
            < FEW_SELECTORS
}

fn merged(profile: &WorkloadProfile) -> WorkloadProfile {
    let mut demands = Vec::<WeightedDemand>::new();
    let mut positions = FxHashMap::default();
    // Newest first, so that of equally heavy demands the oldest is forgotten.
    for weighted in profile.observations.iter().rev().chain(&*profile.demands) {
        let position = *positions.entry(&weighted.demand).or_insert(demands.len());
        match demands.get_mut(position) {
            Some(known) => known.weight += weighted.weight,
            None => demands.push(weighted.clone()),
        }
    }
    let total = total_weight(&demands);
    let max_total = REMEMBERED_REPLICAS * REPLICA_WEIGHT;
    if total > max_total {
        for demand in &mut demands {
            demand.weight = demand.weight * max_total / total;
        }
    }
    demands.retain(|demand| demand.weight >= REPLICA_WEIGHT / 16);
    demands.sort_by_key(|demand| Reverse(demand.weight));
    demands.truncate(MAX_DEMANDS);
    WorkloadProfile {
        demands: demands.into(),
        observations: Vec::new(),
    }
}

fn total_weight(demands: &[WeightedDemand]) -> u64 {
    demands.iter().map(|demand| demand.weight).sum()
}

/// The demand without its affinities and ports, which the profile ignores.
fn profile_key(demand: &Demand) -> Demand {
    let Demand { ask, selector } = demand;
    if selector.affinities.is_empty() && selector.ports.is_empty() {
        return demand.clone();
    }
    let selector = Selector {
        affinities: Vec::new(),
        ports: Default::default(),
        ..(**selector).clone()
    };
    Demand {
        ask: ask.clone(),
        selector: Shared::new(selector),
    }
}
