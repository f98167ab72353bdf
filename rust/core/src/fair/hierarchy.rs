//! Turns each pool's tree of accounts, and past use, into one weight and one guarantee for each owner.
//!
//! Demand curves are summed from the bottom up, and the pool is then divided from the top down. The
//! queue and preemption see only the flat result. It depends on running and waiting work together,
//! so a start or an eviction does not change it, and preemption still settles.

use std::collections::BTreeSet;

use super::demand_curve::{Capacity, DemandCurve};
use super::{History, OwnerPolicy, add_past_use};
use crate::containers::{Cursor, Feed};
use crate::model::{AccountId, Allowance, Load, Name, OwnerId, PoolId, Resource, Totals};
use crate::state::{Entry, PrefixSumTree, Rank, State};

/// Past use divides a weight by no more than this.
const MAX_PENALTY: f64 = 16.0;

/// The queue, as far as it bears on demand.
pub trait WaitingWork {
    /// What could run, and what only its own count limits rule out.
    fn work_of(&self, owner: OwnerId) -> [&PrefixSumTree; 2];
    fn changed_owners(&self) -> &Feed<OwnerId>;
}

/// The pool is divided twice: without past use, and with it.
#[derive(Clone, Copy, PartialEq)]
enum Basis {
    Flat,
    WithHistory,
}

/// A pool, an account or an owner.
#[derive(Default)]
struct Member {
    /// Siblings are in order of name, so that sums do not depend on ids.
    name: Name,
    pool: PoolId,
    parent: Option<usize>,
    children: Vec<usize>,
    /// `None` for a pool or an account.
    owner: Option<OwnerId>,
    weight: f64,
    own_guarantee: Option<Vec<f64>>,
    quota: Vec<(Resource, i64)>,

    /// From the bottom up. `wanted` is all running and waiting work, up to the quota.
    wanted: Totals,
    is_active: bool,
    past_use: Vec<f64>,
    /// What past use multiplies its weight by.
    history_factor: f64,
    /// By [`Basis`]. An owner has only the first.
    curves: [DemandCurve; 2],

    /// From the top down. By [`Basis`]: what its children's weights are multiplied by.
    scales: [f64; 2],
    guarantee: Option<Vec<f64>>,
}

pub(super) struct Hierarchy {
    /// The pools, then the accounts, then the owners. A parent comes before its children.
    members: Vec<Member>,
    first_account: usize,
    first_owner: usize,
    capacities: Vec<Capacity>,
    history: Option<History>,
    active_cursor: Cursor,
    waiting_cursor: Cursor,
}

impl Member {
    fn new(name: &Name, pool: PoolId, parent: usize, policy: &OwnerPolicy) -> Self {
        let own_limit = policy.limits.first().filter(|limit| limit.user == *name);
        Self {
            name: name.clone(),
            pool,
            parent: Some(parent),
            weight: policy.weight,
            own_guarantee: policy.guarantee.clone(),
            guarantee: policy.guarantee.clone(),
            quota: own_limit.map_or(Vec::new(), |limit| limit.quota.clone()),
            history_factor: 1.0,
            scales: [1.0; 2],
            ..Self::default()
        }
    }

    fn weight_on(&self, basis: Basis) -> f64 {
        match basis {
            Basis::Flat => self.weight,
            Basis::WithHistory => self.weight * self.history_factor,
        }
    }

    fn curve(&self, basis: Basis) -> &DemandCurve {
        &self.curves[if self.owner.is_some() {
            0
        } else {
            basis as usize
        }]
    }

    fn cap(&self, resource: Resource) -> i64 {
        let quota = self.quota.iter().find(|&&(capped, _)| capped == resource);
        quota.map_or(i64::MAX, |&(_, cap)| cap)
    }

    fn own_guarantee_of(&self, resource: Resource) -> f64 {
        self.own_guarantee
            .as_ref()
            .map_or(0.0, |amounts| amounts[resource.index()])
    }
}

impl Hierarchy {
    /// `policies` are the accounts'.
    pub fn new(state: &State, policies: &[OwnerPolicy]) -> Self {
        let pool_member = |pool| Member {
            pool,
            scales: [1.0; 2],
            ..Member::default()
        };
        let members: Vec<_> = state.pool_ids().map(pool_member).collect();
        let mut new = Self {
            first_account: members.len(),
            first_owner: members.len() + policies.len(),
            members,
            capacities: state
                .pool_ids()
                .map(|pool| Capacity::new(&state.capacity(pool)))
                .collect(),
            history: None,
            active_cursor: Cursor::default(),
            waiting_cursor: Cursor::default(),
        };
        for (account, policy) in state.accounts().all().iter().zip(policies) {
            let parent = new.position_of(account.parent, account.pool);
            new.add(Member::new(&account.user, account.pool, parent, policy));
        }
        new
    }

    fn position_of(&self, account: Option<AccountId>, pool: PoolId) -> usize {
        account.map_or(pool.index(), |account| self.first_account + account.index())
    }

    fn add(&mut self, member: Member) {
        let parent = member.parent.expect("only a pool has none");
        let siblings = &self.members[parent].children;
        let at = siblings.partition_point(|&sibling| self.members[sibling].name < member.name);
        let position = self.members.len();
        self.members[parent].children.insert(at, position);
        self.members.push(member);
    }

    /// Sums demand again on the paths above the owners whose work changed, and divides their pools.
    /// Returns whether any policy changed.
    pub fn update(
        &mut self,
        state: &State,
        waiting: &impl WaitingWork,
        policies: &mut [OwnerPolicy],
    ) -> bool {
        let known = self.members.len() - self.first_owner;
        for (id, policy) in OwnerId::all(policies.len()).zip(&*policies).skip(known) {
            let owner = state.owner(id);
            let parent = self.position_of(state.accounts().of_owner(id), owner.pool);
            self.add(Member {
                owner: Some(id),
                ..Member::new(&owner.user, owner.pool, parent, policy)
            });
        }
        let mut stale = BTreeSet::new();
        for owner in self.changed_owners(state, waiting, known) {
            let position = self.first_owner + owner.index();
            if self.read_demand(state, waiting, owner, &policies[owner.index()])
                || owner.index() >= known
            {
                stale.extend(self.members[position].parent);
            }
        }
        let history = History::of(state);
        if let Some(history) = history.filter(|_| history != self.history || known < policies.len())
        {
            let unread = if Some(history) == self.history {
                known
            } else {
                0
            };
            for member in &mut self.members[self.first_owner + unread..] {
                member.past_use =
                    history.past_use(state, member.owner.expect("the rest are owners"));
                stale.extend(member.parent);
            }
        }
        self.history = history;

        let mut changed_pools = Vec::new();
        while let Some(position) = stale.pop_last() {
            self.sum_children(state, position);
            match self.members[position].parent {
                Some(parent) => {
                    stale.insert(parent);
                }
                None => changed_pools.push(self.members[position].pool),
            }
        }
        let mut has_changed = false;
        for position in 0..self.first_owner {
            if changed_pools.contains(&self.members[position].pool) {
                has_changed |= self.divide(position, policies);
            }
        }
        has_changed
    }

    /// Without repeats. Those from `known` on are new.
    fn changed_owners(
        &mut self,
        state: &State,
        waiting: &impl WaitingWork,
        known: usize,
    ) -> Vec<OwnerId> {
        let active = state
            .aggregates()
            .changed_owners
            .follow(&mut self.active_cursor);
        let waiting = waiting.changed_owners().follow(&mut self.waiting_cursor);
        let Some((active, waiting)) = active.zip(waiting) else {
            return state.owner_ids().collect();
        };
        let changed = active
            .iter()
            .chain(waiting)
            .copied()
            .filter(|owner| owner.index() < known);
        let mut owners: Vec<_> = changed.chain(state.owner_ids().skip(known)).collect();
        owners.sort_unstable();
        owners.dedup();
        owners
    }

    /// Returns whether it changed.
    fn read_demand(
        &mut self,
        state: &State,
        waiting: &impl WaitingWork,
        owner: OwnerId,
        policy: &OwnerPolicy,
    ) -> bool {
        let member = &mut self.members[self.first_owner + owner.index()];
        let (active, [waiting, at_limits]) = (state.active_work(owner), waiting.work_of(owner));
        let is_active = active.len() + waiting.len() + at_limits.len() > 0;
        let mut has_changed = std::mem::replace(&mut member.is_active, is_active) != is_active;
        if state.accounts().is_empty() {
            return has_changed;
        }
        let room = |load: &Load, entry: &Entry| {
            let each = policy
                .limits
                .iter()
                .filter_map(|limit| limit.headroom(load, &entry.ask));
            each.min()
                .map_or(Allowance::Unlimited, |(allowed, _)| allowed)
                .cap(entry.replicas)
        };
        let capacity = &self.capacities[member.pool.index()];
        let work = active.merged_with(waiting.merged_with(at_limits.iter()));
        let curve = DemandCurve::of_work(capacity, work, room);
        let mut wanted = state.active_total(owner).clone();
        waiting.add_before(Rank::LAST, &mut wanted);
        at_limits.add_before(Rank::LAST, &mut wanted);
        wanted.lower_to(|resource| member.cap(resource));
        has_changed |= curve != member.curves[0] || wanted != member.wanted;
        (member.curves[0], member.wanted) = (curve, wanted);
        has_changed
    }

    fn bases(&self) -> &'static [Basis] {
        match self.history {
            Some(_) => &[Basis::Flat, Basis::WithHistory],
            None => &[Basis::Flat],
        }
    }

    fn children_of(&self, position: usize) -> impl Iterator<Item = &Member> + Clone {
        self.members[position]
            .children
            .iter()
            .map(|&child| &self.members[child])
    }

    fn sum_children(&mut self, state: &State, position: usize) {
        if self.history.is_some() {
            self.weigh_past_use(position);
        }
        let mut wanted = Totals::default();
        for child in self.children_of(position) {
            wanted.add_all(&child.wanted, 1);
        }
        wanted.lower_to(|resource| self.members[position].cap(resource));
        self.members[position].wanted = wanted;
        let is_active = self.children_of(position).any(|child| child.is_active);
        self.members[position].is_active = is_active;
        if state.accounts().is_empty() {
            return;
        }
        for &basis in self.bases() {
            let member = &self.members[position];
            let children: Vec<_> = self
                .children_of(position)
                .map(|child| (child.curve(basis), child.weight_on(basis)))
                .filter(|(curve, _)| !curve.is_empty())
                .collect();
            let capacity = &self.capacities[member.pool.index()];
            let curve = DemandCurve::of_children(capacity, &children, |resource| {
                member.cap(resource) as f64
            });
            self.members[position].curves[basis as usize] = curve;
        }
    }

    /// Slurm's classic fair-share factor, `2^(-U/S)`, with `U` and `S` a member's parts of the past
    /// use and of the weights of the siblings that have work.
    fn weigh_past_use(&mut self, position: usize) {
        let mut sum = Vec::new();
        for child in self.children_of(position) {
            add_past_use(&mut sum, &child.past_use);
        }
        self.members[position].past_use = sum;

        let capacity = &self.capacities[self.members[position].pool.index()];
        let used = |member: &Member| {
            capacity.dominant_share(|resource| {
                member
                    .past_use
                    .get(resource.index())
                    .copied()
                    .unwrap_or(0.0)
            })
        };
        let active = self.children_of(position).filter(|child| child.is_active);
        let all_used: f64 = active.clone().map(used).sum();
        let all_weights: f64 = active.map(|child| child.weight).sum();
        for child in self.members[position].children.clone() {
            let member = &mut self.members[child];
            member.history_factor = if all_used > 0.0 && member.is_active {
                let times_its_due = used(member) / all_used * all_weights / member.weight;
                libm::exp2(-times_its_due).max(1.0 / MAX_PENALTY)
            } else {
                1.0
            };
        }
    }

    /// Passes a member's part and guarantee on to its children. Returns whether that changed the
    /// policy of any owner that has work.
    fn divide(&mut self, position: usize, policies: &mut [OwnerPolicy]) -> bool {
        let bases = [Basis::Flat, self.bases()[self.bases().len() - 1]];
        let scales = self.members[position].scales;
        let mut guarantees = self.divided_guarantee(position).into_iter();
        let mut has_changed = false;
        for child in self.members[position].children.clone() {
            let member = &self.members[child];
            let weights = bases.map(|basis| scales[basis as usize] * member.weight_on(basis));
            let guarantee = guarantees.next().or_else(|| member.own_guarantee.clone());
            if let Some(owner) = member.owner {
                let policy = &mut policies[owner.index()];
                has_changed |= member.is_active
                    && ([policy.flat_weight, policy.effective_weight] != weights
                        || policy.guarantee != guarantee);
                [policy.flat_weight, policy.effective_weight] = weights;
                policy.guarantee = guarantee;
            } else {
                self.members[child].scales =
                    [0, 1].map(|at| self.scale_below(child, weights[at], bases[at]));
                self.members[child].guarantee = guarantee;
            }
        }
        has_changed
    }

    /// For an account whose own effective weight is `weight`.
    fn scale_below(&self, position: usize, weight: f64, basis: Basis) -> f64 {
        let member = &self.members[position];
        let pool_level = self.members[member.pool.index()].curve(basis).level_at(1.0);
        member.curve(basis).level_at(weight * pool_level) / pool_level
    }

    /// Each child's guarantee, or nothing if the member has none to divide. Resource by resource,
    /// what the children do not use of it through their own is shared by weight, up to their demand.
    fn divided_guarantee(&self, position: usize) -> Vec<Vec<f64>> {
        let Some(whole) = &self.members[position].guarantee else {
            return Vec::new();
        };
        let children: Vec<_> = self.children_of(position).collect();
        let mut divided = vec![vec![0.0; whole.len()]; children.len()];
        for (resource, &amount) in (0..).map(Resource).zip(whole) {
            let mut left = amount;
            let mut unmet = Vec::new();
            for (child, guarantee) in children.iter().zip(&mut divided) {
                let (own, wanted) = (
                    child.own_guarantee_of(resource),
                    child.wanted.get(resource) as f64,
                );
                guarantee[resource.index()] = own;
                left -= own.min(wanted);
                if wanted > own {
                    unmet.push((wanted - own, child.weight, &mut guarantee[resource.index()]));
                }
            }
            unmet.sort_by(|a, b| (a.0 / a.1).total_cmp(&(b.0 / b.1)));
            let mut weights: f64 = unmet.iter().map(|&(_, weight, _)| weight).sum();
            for (lacking, weight, guarantee) in unmet {
                let given = lacking.min(left.max(0.0) * (weight / weights.max(weight)));
                *guarantee += given;
                left -= given;
                weights -= weight;
            }
        }
        divided
    }

    /// Gives an account's policy its effective weights and guarantee.
    pub fn describe_account(&self, id: AccountId, policy: &mut OwnerPolicy) {
        let member = &self.members[self.first_account + id.index()];
        let parent = &self.members[member.parent.expect("an account is below its pool")];
        policy.flat_weight = parent.scales[0] * member.weight;
        policy.effective_weight = parent.scales[1] * member.weight_on(Basis::WithHistory);
        policy.guarantee.clone_from(&member.guarantee);
    }
}
