//! What evictions for DRU could free on each node, kept from a search that failed.
//!
//! Claimants come in order of rising DRU, so each may evict less than the last. In a pool that is
//! shared fairly, most can be told from this that no node would do, without a search of their own.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::freeable::most_free;
use super::policy::{Context, EvictionPolicy};
use super::user_cursor::UserCursor;
use crate::fair::Claimant;
use crate::model::{AllocationId, Ask, CPU, Demand, MEMORY, NodeId, OwnerId, Selector, Shared};
use crate::state::State;

/// A selector's [`Reach`] costs about as much to find as this many scans.
const SCANS_BEFORE_SUMMARY: u32 = 4;

/// It holds while no room comes free, for claimants whose DRU is no less than that of `strongest`.
pub(super) struct Prospects {
    strongest: Claimant,
    positions: FxHashMap<NodeId, usize>,
    /// By position. These columns rule out most nodes, several at a time.
    cpu: Vec<i32>,
    memory: Vec<i32>,
    highest_dru: Vec<f32>,
    victims: Vec<(NodeId, SmallVec<[Prospect; 2]>)>,
    /// The owners whose work may have a higher DRU than when it was read.
    unread: Vec<OwnerId>,
    reach: FxHashMap<Shared<Selector>, Reach>,
}

/// What is known of the nodes that one selector accepts.
enum Reach {
    Scanned(u32),
    /// The most that any of them could have free.
    AtMost {
        cpu: i32,
        memory: i32,
    },
}

struct Prospect {
    id: AllocationId,
    dru: f64,
    ask: Shared<Ask>,
}

/// Whether all that a claimant could evict, it could evict for DRU.
pub(super) fn claims_only_by_dru(state: &State, claimant: &Claimant) -> bool {
    !claimant.is_guaranteed && !claimant.is_system && !claimant.outranks_own_work(state)
}

impl Prospects {
    /// It reads no work until it is first asked.
    pub fn new(state: &State, failed: &Claimant) -> Self {
        Self {
            // It may evict from every owner, and at any prices.
            strongest: Claimant {
                owner: OwnerId::MAX,
                flat_dru: 0.0,
                ..*failed
            },
            positions: FxHashMap::default(),
            cpu: Vec::new(),
            memory: Vec::new(),
            highest_dru: Vec::new(),
            victims: Vec::new(),
            unread: state.owners_in(state.owner(failed.owner).pool).collect(),
            reach: FxHashMap::default(),
        }
    }

    pub fn note_raised_drus(&mut self, owner: OwnerId) {
        if self.unread.last() != Some(&owner) {
            self.unread.push(owner);
        }
    }

    pub fn covers(&self, state: &State, claimant: &Claimant) -> bool {
        claimant.dru >= self.strongest.dru && claims_only_by_dru(state, claimant)
    }

    /// False only if a claimant that it covers could be given room on no node that `is_eligible` for
    /// the demand and `is_allowed` by its count limits.
    pub fn could_free(
        &mut self,
        state: &State,
        policy: EvictionPolicy,
        demand: &Demand,
        is_eligible: impl Fn(NodeId) -> bool,
        is_allowed: impl Fn(NodeId) -> bool,
    ) -> bool {
        const LANES: usize = 32;
        while let Some(owner) = self.unread.pop() {
            self.read(state, policy, owner);
            self.reach.clear();
        }
        if !self.is_within_reach(demand, &is_eligible) {
            return false;
        }
        let (ask, suits) = (&demand.ask, |node| is_eligible(node) && is_allowed(node));
        let least_dru = (1.0 + policy.settings.margin) * policy.context.claimant.dru;
        let (cpu, memory, dru) = (ask.get(CPU), ask.get(MEMORY), least_dru as f32);
        let is_enough = |(node, victims): &(NodeId, SmallVec<[Prospect; 2]>)| {
            ask.iter().all(|(resource, asked)| {
                let evictable = victims.iter().filter(|victim| victim.dru >= least_dru);
                let freed: i64 = evictable
                    .map(|victim| i64::from(victim.ask.get(resource)))
                    .sum();
                freed + i64::from(most_free(state.usage(*node), resource)) >= asked.into()
            })
        };
        let columns = self
            .cpu
            .chunks(LANES)
            .zip(self.memory.chunks(LANES))
            .zip(self.highest_dru.chunks(LANES));
        columns
            .zip(self.victims.chunks(LANES))
            .any(|(((cpus, memories), drus), victims)| {
                let passes = || {
                    let lanes = cpus.iter().zip(memories).zip(drus);
                    lanes.map(|((&c, &m), &d)| (c >= cpu) & (m >= memory) & (d >= dru))
                };
                passes().fold(false, |any, passes| any | passes)
                    && passes()
                        .zip(victims)
                        .any(|(passes, on_node)| passes && suits(on_node.0) && is_enough(on_node))
            })
    }

    fn is_within_reach(&mut self, demand: &Demand, is_eligible: impl Fn(NodeId) -> bool) -> bool {
        let reach = self.reach.entry(demand.selector.clone());
        match reach.or_insert(Reach::Scanned(0)) {
            Reach::AtMost { cpu, memory } => {
                return *cpu >= demand.ask.get(CPU) && *memory >= demand.ask.get(MEMORY);
            }
            Reach::Scanned(scans) if *scans < SCANS_BEFORE_SUMMARY => *scans += 1,
            reach => {
                let (mut cpu, mut memory) = (-1, -1);
                for (position, &(node, _)) in self.victims.iter().enumerate() {
                    if is_eligible(node) {
                        cpu = cpu.max(self.cpu[position]);
                        memory = memory.max(self.memory[position]);
                    }
                }
                *reach = Reach::AtMost { cpu, memory };
            }
        }
        true
    }

    fn read(&mut self, state: &State, policy: EvictionPolicy, owner: OwnerId) {
        let strongest = self.strongest;
        let policy = EvictionPolicy {
            context: Context {
                claimant: &strongest,
                ..policy.context
            },
            ..policy
        };
        let Some(mut cursor) = UserCursor::new(state, &policy, owner) else {
            return;
        };
        while let Some(dru) = cursor.dru()
            && !cursor.leaf().is_empty()
        {
            let entry = &cursor.step(&policy)[0];
            let job = state.allocation(entry.rank.allocation).job();
            let spec = job.map(|job| &state.job(job).spec);
            if spec.is_some_and(|spec| !spec.preemptible || spec.kind.is_per_node()) {
                continue;
            }
            let prospect = Prospect {
                id: entry.rank.allocation,
                dru,
                ask: entry.ask.clone(),
            };
            self.add(
                state,
                entry.node.expect("running work has a node"),
                prospect,
            );
        }
    }

    fn add(&mut self, state: &State, node: NodeId, prospect: Prospect) {
        let position = *self.positions.entry(node).or_insert_with(|| {
            // Work that asks for none of a resource fits even where that is overfull.
            let free = |resource| most_free(state.usage(node), resource).max(0);
            self.cpu.push(free(CPU));
            self.memory.push(free(MEMORY));
            self.highest_dru.push(0.0);
            self.victims.push((node, SmallVec::new()));
            self.victims.len() - 1
        });
        self.highest_dru[position] = self.highest_dru[position].max(prospect.dru as f32);
        let (_, victims) = &mut self.victims[position];
        if let Some(known) = victims.iter_mut().find(|known| known.id == prospect.id) {
            known.dru = known.dru.max(prospect.dru);
            return;
        }
        self.cpu[position] = self.cpu[position].saturating_add(prospect.ask.get(CPU));
        self.memory[position] = self.memory[position].saturating_add(prospect.ask.get(MEMORY));
        victims.push(prospect);
    }
}
