//! What rules across jobs mean beyond one placement: for exits, evictions, moves and updates.

use rustc_hash::FxHashMap;

use super::kinds::Occupancy;
use super::{BoundRule, Topology};
use crate::model::CountRuleKind::{self, ApartFrom, Near};
use crate::model::{AllocationId, CountRule, GroupRef, NodeId, Version};
use crate::state::{Allocation, CounterId, State, When};

impl<'a> Topology<'a> {
    /// Without the rules that count other jobs' work.
    pub fn within_job(mut self) -> Self {
        self.rules.retain(|rule| !rule.counts_peers());
        self.peer = None;
        self
    }

    /// Without the rules that running replicas may break, or that [`Self::broken_by`] judges.
    pub(in crate::rules) fn for_running_replicas(mut self) -> Self {
        self.rules.retain(|rule| !rule.binds_only_new_work());
        self.within_job()
    }

    /// The counters whose changes may let it on a node where no room has come free.
    pub fn awaited_counters(&self) -> impl Iterator<Item = CounterId> {
        let awaited = self
            .rules
            .iter()
            .filter(|rule| rule.is_limit() && (rule.counts_peers() || rule.max_skew().is_some()));
        awaited.map(BoundRule::counter_id)
    }

    /// The counters of the peers that it must be near.
    pub fn needed_peers(&self) -> impl Iterator<Item = CounterId> {
        self.of_kind(Near).map(BoundRule::counter_id)
    }

    /// The counters of rules across jobs in which it is counted.
    pub fn counted_in(&self) -> impl Iterator<Item = CounterId> {
        let each = self.peer.iter();
        each.flat_map(|peer| peer.aggregates.peer_counters(peer.labels, peer.membership))
    }

    /// Whether a rule across jobs binds it, or counts it for a group that has work. The rules of a job
    /// that has ended do not count, so that collecting the job changes nothing.
    pub fn has_peers(&self, state: &State) -> bool {
        let has_work = |&group: &GroupRef| {
            let counts = state.group_status(group).counts;
            let has_yet_to_run =
                state.job(group.job).wanted(group.group) > counts.done + counts.given_up;
            counts.active > 0 || (has_yet_to_run && !state.is_failed_gang(group.job))
        };
        let binds = |rule: &BoundRule| {
            let is_in_force =
                !rule.is_reverse || rule.counter.total() > 0 || rule.counter.has_stopping();
            rule.is_limit() && rule.counts_peers() && is_in_force
        };
        self.rules.iter().any(binds)
            || self.peer.is_some_and(|peer| {
                let mut selections = peer.aggregates.labels.selections_of(peer.labels);
                selections.any(|selection| selection.readers.iter().any(has_work))
            })
    }

    pub fn has_own_limits(&self) -> bool {
        (self.rules.iter()).any(|rule| rule.is_limit() && !rule.is_reverse)
    }

    /// The only nodes that it may use, if it must share one with a peer. May repeat.
    pub fn nodes_of_peers(&self) -> Option<impl Iterator<Item = NodeId>> {
        let by_node =
            (self.of_kind(Near)).find(|rule| !rule.counts_by_property() && !rule.goes_first);
        by_node.map(BoundRule::occupied_nodes)
    }

    /// The stopping peers that must exit before it starts on a node. May repeat.
    pub fn exits_before(&self, node: NodeId) -> impl Iterator<Item = AllocationId> {
        let to_avoid = self.of_kind(ApartFrom).flat_map(move |rule| {
            let domain = rule.domain_of(node).into_iter();
            domain.flat_map(|domain| rule.counter.stopping_in(domain))
        });
        // It is the first of its kind only once the last have gone.
        let elsewhere = (self.of_kind(Near))
            .filter(move |rule| rule.goes_first && !rule.allows_at(node, When::Now));
        to_avoid.chain(elsewhere.flat_map(|rule| rule.counter.stopping().map(|(_, id)| id)))
    }

    /// Whether a node on which nothing is stopping may be allowed only after exits.
    pub fn awaits_exits_elsewhere(&self) -> bool {
        self.rules.iter().any(|rule| {
            let reaches_further = rule.rule.kind == ApartFrom && rule.counts_by_property();
            (reaches_further || rule.goes_first) && rule.counter.has_stopping()
        })
    }

    /// For each domain with peers that it must be apart from: what `add` makes of them. The result
    /// gives that for each domain that a node is in.
    pub fn summarise_peers<'t, T: Default + Copy + 't>(
        &'t self,
        state: &'t State,
        add: impl Fn(T, &Allocation) -> T,
    ) -> impl Fn(NodeId) -> Vec<T> + 't {
        let mut by_domain = FxHashMap::<_, T>::default();
        for rule in self.of_kind(ApartFrom) {
            for id in state
                .aggregates()
                .allocations_counted(state.stored(), rule.counter_id)
            {
                let allocation = state.allocation(id);
                if let Some(domain) = rule.domain_of(allocation.node) {
                    let summary = by_domain.entry((rule.counter_id, domain)).or_default();
                    *summary = add(*summary, allocation);
                }
            }
        }
        move |node| {
            let of_rule =
                |rule: &BoundRule| by_domain.get(&(rule.counter_id, rule.domain_of(node)?));
            self.of_kind(ApartFrom)
                .filter_map(of_rule)
                .copied()
                .collect()
        }
    }

    /// The active allocations whose eviction would ease a limit. May repeat.
    pub fn peers_in_the_way<'s>(
        &'s self,
        state: &'s State,
    ) -> impl Iterator<Item = &'s Allocation> {
        let eased = self
            .rules
            .iter()
            .filter(|rule| rule.is_eased_by_evictions() && rule.counter.total() > 0);
        (eased.flat_map(|rule| {
            state
                .aggregates()
                .allocations_counted(state.stored(), rule.counter_id)
        }))
        .map(|id| state.allocation(id))
        .filter(|peer| peer.status.is_active())
    }

    /// False only if the limits rule a node out whatever is evicted from it.
    pub fn may_allow_by_evicting(&self, node: NodeId) -> bool {
        (self.rules.iter()).all(|rule| rule.is_eased_by_evictions() || rule.allows(node))
    }

    /// Whether the limits would allow a node, once these active allocations on it were told to stop.
    pub fn allows_without(&self, state: &State, node: NodeId, victims: &[AllocationId]) -> bool {
        let mut eased = self
            .rules
            .iter()
            .filter(|rule| rule.is_eased_by_evictions());
        eased.all(|rule| {
            let is_counted = |&&id: &&AllocationId| rule.counts_peer(state, state.allocation(id));
            let gone = victims.iter().filter(is_counted).count() as u32;
            let occupancy = rule.occupancy(node).map(|here| here.without(gone));
            !rule.allowance(occupancy).is_zero()
        })
    }

    /// The allocations on a node that it cannot do without: one for each `near` rule whose domain
    /// has no peer elsewhere.
    pub fn indispensable_on(&self, state: &State, node: NodeId) -> Vec<AllocationId> {
        let last_peer = |rule: &BoundRule| Some(rule.only_peers_on(state, node)?.first()?.id);
        self.of_kind(Near).filter_map(last_peer).collect()
    }

    /// As [`Self::indispensable_on`], for work that waits for exits: the peer that exits last. Work
    /// that is its own peer needs none, if it can be the first of its kind once these have gone.
    pub fn must_outlast_wait_on<T: Ord>(
        &self,
        state: &State,
        node: NodeId,
        exit_of: impl Fn(&Allocation) -> T,
    ) -> Vec<AllocationId> {
        let last_peer = |rule: &BoundRule| {
            let peers = rule.only_peers_on(state, node)?;
            let may_go_first = rule.counts_itself && rule.counter.total() as usize == peers.len();
            let last = peers.into_iter().max_by_key(|peer| exit_of(peer))?;
            (!may_go_first).then_some(last.id)
        };
        self.of_kind(Near).filter_map(last_peer).collect()
    }

    /// Whether the limits let a victim run on. `near` and `max_skew` bind only a new placement.
    pub fn lets_stay(&self, node: NodeId) -> bool {
        (self.rules.iter()).all(|rule| rule.binds_only_new_work() || rule.allows(node))
    }

    /// Whether its hard spreads still hold for replicas that are new on `nodes`, if a victim runs on.
    pub fn keeps_skew_with(
        &self,
        state: &State,
        victim: &Allocation,
        nodes: impl Iterator<Item = NodeId> + Clone,
    ) -> bool {
        self.rules.iter().all(|rule| {
            let is_beside = |node| rule.domain_of(node) == rule.domain_of(victim.node);
            let counted = rule
                .max_skew()
                .filter(|_| rule.counts(state, victim) && nodes.clone().any(is_beside));
            (counted.zip(rule.occupancy(victim.node)))
                .is_none_or(|(max_skew, here)| here.in_domain < here.least.saturating_add(max_skew))
        })
    }

    /// Whether an allocation may move now. Until the move is over it counts on both nodes.
    pub fn allows_move(&self, from: NodeId, to: NodeId) -> bool {
        let allows = |rule: &BoundRule| match (rule.max_skew(), rule.occupancy(from)) {
            (Some(_), Some(source)) if rule.counts_itself => {
                let least = source.without(1).least;
                let target = rule.occupancy(to).map(|here| Occupancy { least, ..here });
                rule.domain_of(to) == Some(source.domain) || !rule.allowance(target).is_zero()
            }
            _ => rule.allows_at(to, When::Now),
        };
        self.rules.iter().all(allows) && !self.would_abandon(from, to)
    }

    /// Whether a move would take the last peer from a domain that has work which must be near one.
    fn would_abandon(&self, from: NodeId, to: NodeId) -> bool {
        let Some(peer) = self.peer else {
            return false;
        };
        let aggregates = peer.aggregates;
        aggregates
            .labels
            .selections_of(peer.labels)
            .any(|selection| {
                let mut rules = selection.reverse_rules.iter();
                rules.any(|(rule, holders)| {
                    let column = aggregates.counts[*holders].column();
                    let domain_of = |node| aggregates.domain_for(*holders, node);
                    let Some(source) = domain_of(from).filter(|_| rule.kind == Near) else {
                        return false;
                    };
                    let is_holder = peer
                        .membership
                        .is_some_and(|it| it.rule_holders.contains(holders));
                    let mut selected = selection.counters.iter().map(|&id| &aggregates.counts[id]);
                    let peers = selected.find(|counter| counter.column() == column);
                    domain_of(to) != Some(source)
                        && aggregates.counts[*holders].get(source) > is_holder.into()
                        && peers.is_some_and(|peers| peers.get(source) == 1)
                })
            })
    }

    /// The counters that must be still while it moves, because a move adds to one domain before it
    /// takes from another.
    pub fn balanced_counters(&self) -> impl Iterator<Item = CounterId> {
        let own = self.rules.iter().filter(|rule| rule.binds_only_new_work());
        let reverse = self.peer.into_iter().flat_map(|peer| {
            let selections = peer.aggregates.labels.selections_of(peer.labels);
            let binds = move |(rule, holders): &(CountRule, CounterId)| {
                rule.kind == Near && peer.aggregates.counts[*holders].total() > 0
            };
            let needed =
                selections.filter(move |selection| selection.reverse_rules.iter().any(binds));
            needed.flat_map(|selection| selection.counters.iter().copied())
        });
        own.map(BoundRule::counter_id).chain(reverse)
    }

    /// For all of the group's active allocations, in the order in which they get to stay: whether
    /// each breaks a required `apart_from` or `near` that `is_judged` for it.
    pub(in crate::rules) fn broken_by(
        &self,
        allocations: &[&Allocation],
        is_judged: impl Fn(&CountRule, &Allocation) -> bool,
    ) -> Vec<bool> {
        let mut is_broken = vec![false; allocations.len()];
        for rule in self.of_kind(ApartFrom).chain(self.of_kind(Near)) {
            // By domain: the group's own allocations that have yet to be judged, or that leave.
            let mut uncounted = FxHashMap::<_, u32>::default();
            for allocation in allocations.iter().filter(|_| rule.counts_itself) {
                *uncounted
                    .entry(rule.domain_of(allocation.node))
                    .or_default() += 1;
            }
            for (allocation, is_broken) in allocations.iter().zip(&mut is_broken) {
                let here = rule.occupancy(allocation.node);
                let own = uncounted.entry(here.map(|here| here.domain)).or_default();
                let breaks = if rule.rule.kind == Near {
                    let is_only_one = |here: Occupancy| rule.counts_itself && here.total == 1;
                    let itself = u32::from(rule.counts_itself);
                    let has_stopping =
                        |here: Occupancy| rule.counter.stopping_in(here.domain).next().is_some();
                    here.is_none_or(|here| {
                        here.in_domain == itself && !is_only_one(here) && !has_stopping(here)
                    })
                } else {
                    here.is_some_and(|here| here.in_domain > *own)
                };
                *is_broken |= breaks && !rule.is_reverse && is_judged(rule.rule, allocation);
                *own = own.saturating_sub((!*is_broken).into());
            }
        }
        is_broken
    }

    fn of_kind(&self, kind: CountRuleKind) -> impl Iterator<Item = &BoundRule<'a>> {
        self.rules.iter().filter(move |rule| rule.rule.kind == kind)
    }
}

impl BoundRule<'_> {
    fn counts_peer(&self, state: &State, allocation: &Allocation) -> bool {
        let mut counters = state.aggregates().peer_counters_of(allocation);
        counters.any(|id| id == self.counter_id)
    }

    /// As a peer, or as one of the job's own.
    fn counts(&self, state: &State, allocation: &Allocation) -> bool {
        if self.counts_peers() {
            return self.counts_peer(state, allocation);
        }
        allocation.group().is_some_and(|group| {
            let versions = [Version::Current, Version::Stable].into_iter();
            let mut used = versions.flat_map(|it| state.group_status(group).counters(it));
            used.any(|used| used.id == self.counter_id)
        })
    }

    /// The active peers on a node, if its domain has no others.
    fn only_peers_on<'s>(&self, state: &'s State, node: NodeId) -> Option<Vec<&'s Allocation>> {
        let is_peer =
            |other: &&Allocation| other.status.is_active() && self.counts_peer(state, other);
        let peers: Vec<_> = state.allocations_on(node).filter(is_peer).collect();
        (self.occupancy(node)?.in_domain as usize == peers.len()).then_some(peers)
    }

    fn is_eased_by_evictions(&self) -> bool {
        self.counts_peers() && (self.rule.kind == ApartFrom || self.max_skew().is_some())
    }

    pub(in crate::rules) fn binds_only_new_work(&self) -> bool {
        self.rule.kind == Near || self.max_skew().is_some()
    }
}

impl Occupancy {
    pub(super) fn without(self, replicas: u32) -> Self {
        let in_domain = self.in_domain.saturating_sub(replicas);
        Self {
            in_domain,
            total: self.total.saturating_sub(replicas),
            least: self.least.min(in_domain),
            ..self
        }
    }
}
