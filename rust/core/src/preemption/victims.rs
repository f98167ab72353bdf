//! Which of the work on a node a claimant may evict, and what each victim would cost.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::loss::{Cost, Loss, LossMeter};
use super::policy::{EvictionPolicy, Exemption, VictimKey};
use crate::fair::{Dru, resources_asked};
use crate::model::{AllocationId, GroupRef, JobId, NodeId, OwnerId, Time, Totals};
use crate::state::{Allocation, Ground, Rank, State};

/// One allocation, or a whole gang.
pub struct Victim {
    pub allocations: Vec<AllocationId>,
    pub ground: Ground,
    pub dru: f64,
    pub(super) cost: Cost,
    pub(super) owner: OwnerId,
    pub(super) rank: Rank,
}

/// Work that the claimant may evict.
pub(super) struct PotentialVictim {
    pub key: VictimKey,
    pub owner: OwnerId,
    ground: Ground,
    gang: Option<JobId>,
    /// Its allocations among those that were looked at.
    pub here: SmallVec<[AllocationId; 1]>,
    /// How many allocations it has on all nodes.
    pub size: u32,
    pub cost: Cost,
}

/// What is the same for a gang on each of its nodes.
#[derive(Clone, Copy)]
struct WholeGang {
    exemption_from_dru: Exemption,
    exemption: Exemption,
    loss: Loss,
    size: u32,
}

/// Applies an [`EvictionPolicy`] to running work.
pub(super) struct VictimFinder<'a> {
    pub state: &'a State,
    pub policy: EvictionPolicy<'a>,
    pub meter: LossMeter,
    gangs: FxHashMap<JobId, WholeGang>,
    /// The first time at which some work that was passed over stops being exempt.
    pub next_evictable_at: Option<Time>,
}

impl<'a> VictimFinder<'a> {
    pub fn new(state: &'a State, policy: EvictionPolicy<'a>) -> Self {
        let pool = state.owner(policy.context.claimant.owner).pool;
        Self {
            state,
            policy,
            meter: LossMeter::new(state, pool),
            gangs: FxHashMap::default(),
            next_evictable_at: None,
        }
    }

    /// Those whose key is above `threshold`, in order of falling DRU.
    pub fn on_node(&mut self, node: NodeId, threshold: Option<VictimKey>) -> Vec<PotentialVictim> {
        let state = self.state;
        self.among(
            state
                .usage(node)
                .allocations
                .iter()
                .rev()
                .map(|&id| state.allocation(id)),
            threshold,
        )
    }

    /// As [`Self::on_node`]. Of an elastic gang's members, as many as it can spare are victims in their
    /// own right, taken in the order given. The rest stand for the whole gang.
    pub fn among(
        &mut self,
        allocations: impl Iterator<Item = &'a Allocation>,
        threshold: Option<VictimKey>,
    ) -> Vec<PotentialVictim> {
        let (state, policy) = (self.state, self.policy);
        let mut potential = Vec::<PotentialVictim>::new();
        let mut spared = FxHashMap::<GroupRef, Vec<&Allocation>>::default();
        let mut positions = FxHashMap::<JobId, Option<usize>>::default();
        for allocation in allocations.filter(|allocation| policy.is_evictable(state, allocation)) {
            let member = allocation
                .replica()
                .filter(|origin| state.job(origin.job).spec.gang);
            let Some(group) = member.map(|origin| origin.group_ref()) else {
                potential.extend(self.single(allocation));
                continue;
            };
            let spared = spared.entry(group).or_default();
            if state.can_spare(group, spared.iter().copied().chain([allocation])) {
                potential.extend(self.spare_member(allocation, group, spared.len() as u32));
                spared.push(allocation);
            } else if let Some(known) = positions.get(&group.job) {
                known.inspect(|&position| potential[position].here.push(allocation.id));
            } else {
                let gang = self.whole_gang(allocation, group.job);
                positions.insert(group.job, gang.as_ref().map(|_| potential.len()));
                potential.extend(gang);
            }
        }
        potential.retain(|victim| Some(victim.key) > threshold && !self.is_exempt(victim));
        potential.sort_unstable_by_key(|victim| Reverse(victim.key));
        potential
    }

    fn single(&self, allocation: &Allocation) -> Option<PotentialVictim> {
        let rank = Rank::of_allocation(self.state.stored(), allocation);
        let mut cumulative = Totals::of(&allocation.ask);
        self.state
            .active_work(allocation.owner)
            .add_before(rank, &mut cumulative);
        self.judge(allocation, None, rank, &cumulative)
    }

    /// Members are alike, so it stands where its group's last does, once `earlier` others have gone.
    fn spare_member(
        &self,
        allocation: &Allocation,
        group: GroupRef,
        earlier: u32,
    ) -> Option<PotentialVictim> {
        let end_of_group = Rank::of_waiting(self.state.job(group.job), group.group);
        let mut cumulative = Totals::default();
        self.state
            .active_work(allocation.owner)
            .add_before(end_of_group, &mut cumulative);
        cumulative.add_ask(&allocation.ask, -i64::from(earlier));
        self.state
            .add_running_minimum(group.job, |other| other > group.group, &mut cumulative);
        self.judge(
            allocation,
            None,
            Rank {
                allocation: allocation.id,
                ..end_of_group
            },
            &cumulative,
        )
    }

    /// A gang stands where the last member of its minimum does.
    fn whole_gang(&mut self, member: &Allocation, gang: JobId) -> Option<PotentialVictim> {
        let state = self.state;
        let rank = Rank::of_allocation(state.stored(), member);
        let mut cumulative = Totals::default();
        let rank = if state.job(gang).spec.is_elastic() {
            state.add_running_minimum(gang, |_| true, &mut cumulative);
            rank.start_of_job()
        } else {
            rank.end_of_job()
        };
        state
            .active_work(member.owner)
            .add_before(rank, &mut cumulative);
        let victim = self.judge(member, Some(gang), rank, &cumulative)?;
        let WholeGang { loss, size, .. } = self.gang(gang);
        Some(PotentialVictim {
            size,
            cost: Cost {
                loss,
                bystanders: size - 1,
            },
            ..victim
        })
    }

    fn judge(
        &self,
        allocation: &Allocation,
        gang: Option<JobId>,
        rank: Rank,
        cumulative: &Totals,
    ) -> Option<PotentialVictim> {
        let owner = allocation.owner;
        let (ground, dru) = self.policy.ground_for(owner, rank, cumulative)?;
        let asked = || resources_asked(self.state, gang, &allocation.ask);
        (!self.policy.is_protected(owner, rank, cumulative, asked)).then(|| PotentialVictim {
            key: VictimKey {
                dru: Dru(dru),
                rank,
            },
            owner,
            ground,
            gang,
            here: [allocation.id].into(),
            size: 1,
            cost: self.meter.of(allocation).into(),
        })
    }

    fn gang(&mut self, id: JobId) -> WholeGang {
        let Self {
            state,
            policy,
            meter,
            ..
        } = self;
        *self.gangs.entry(id).or_insert_with(|| {
            let members = || {
                state
                    .job_status(id)
                    .active_allocations()
                    .map(|id| state.allocation(id))
            };
            let exemption_on = |ground| {
                let each = members().map(|member| policy.exemption(member, ground));
                each.max().expect("one of its members was met")
            };
            WholeGang {
                exemption_from_dru: exemption_on(Ground::Dru),
                exemption: exemption_on(Ground::Priority),
                loss: members().map(|member| meter.of(member)).sum(),
                size: members().count() as u32,
            }
        })
    }

    fn is_exempt(&mut self, victim: &PotentialVictim) -> bool {
        let exemption = match victim.gang {
            None => self
                .policy
                .exemption(self.state.allocation(victim.here[0]), victim.ground),
            Some(gang) if victim.ground == Ground::Dru => self.gang(gang).exemption_from_dru,
            Some(gang) => self.gang(gang).exemption,
        };
        match exemption {
            Exemption::ThisRound => true,
            Exemption::Until(time) if time > self.state.now() => {
                self.next_evictable_at = Time::earliest(self.next_evictable_at, Some(time));
                true
            }
            Exemption::Until(_) => false,
        }
    }

    /// With each gang's members on other nodes. Spare members go with their gang, if that is taken.
    pub fn whole(&self, taken: &[&PotentialVictim]) -> Vec<Victim> {
        let state = self.state;
        let gangs: Vec<_> = taken.iter().filter_map(|victim| victim.gang).collect();
        let is_in_a_gang = |id| {
            state
                .allocation(id)
                .job()
                .is_some_and(|job| gangs.contains(&job))
        };
        let distinct = taken
            .iter()
            .filter(|victim| victim.gang.is_some() || !is_in_a_gang(victim.here[0]));
        distinct
            .map(|victim| Victim {
                allocations: match victim.gang {
                    Some(gang) => state.job_status(gang).active_allocations().collect(),
                    None => victim.here.to_vec(),
                },
                ground: victim.ground,
                dru: victim.key.dru.0,
                cost: victim.cost,
                owner: victim.owner,
                rank: victim.key.rank,
            })
            .collect()
    }
}
