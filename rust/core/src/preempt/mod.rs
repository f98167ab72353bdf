//! Who makes room. Finds the node whose lowest victim DRU is highest, and its fewest victims.

mod rules;
mod victims;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::fair::{Prices, Standings};
use crate::model::{AccountId, AllocationId, Demand, NodeId, Preemption};
use crate::place::{Placer, Request, Terms};
use crate::state::{CountRule, Effect, Rank, Room, State, Status, When};
pub use rules::Claim;
use rules::Court;
pub use victims::Victim;
use victims::Victims;

/// The state of preemption during one round.
pub struct Preemptor {
    settings: Preemption,
    /// By account: what ranks before this was within its guarantee when the round began.
    shelters: Vec<Rank>,
    /// What the round itself places is not evicted by it.
    first_new: AllocationId,
    /// How many more allocations may be evicted.
    pub allowance: u32,
    /// When a victim that had to be passed over could be taken.
    pub retry_at: Option<f64>,
    /// The highest DRU in the pool that is being served.
    top_dru: f64,
    /// Searches that failed, and that a weaker claim need not repeat.
    failures: FxHashMap<(Demand, bool), Claim>,
}

/// What a search looks at and does not change.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub standings: &'a Standings,
    pub prices: &'a Prices,
    pub claim: &'a Claim,
}

impl Preemptor {
    pub fn new(state: &State, standings: &Standings) -> Option<Self> {
        let settings = state.facts().config.preemption?;
        let accounts = (0..).map(AccountId).zip(&state.tallies().accounts);
        Some(Self {
            settings,
            shelters: accounts
                .map(|(id, tally)| rules::shelter(&standings[id], &tally.ledger))
                .collect(),
            first_new: state.facts().allocations.next_id(),
            allowance: settings.max_victims.unwrap_or(u32::MAX),
            retry_at: None,
            top_dru: f64::INFINITY,
            failures: FxHashMap::default(),
        })
    }

    pub fn begin_pool(
        &mut self,
        state: &State,
        standings: &Standings,
        prices: &Prices,
        accounts: impl Iterator<Item = AccountId>,
    ) {
        let drus = accounts
            .map(|id| standings[id].dru(&state.tallies().accounts[id.index()].active, prices));
        self.top_dru = drus.fold(0.0, f64::max);
        self.failures.clear();
    }

    /// A quick test. If it fails, it also does for all that the claimant has further back.
    pub fn could_help(&self, state: &State, claim: &Claim) -> bool {
        claim.is_guaranteed
            || self.top_dru > (1.0 + self.settings.margin) * claim.dru
            || claim.outranks_own_work(state)
    }

    /// The node and the victims for one copy. With `only`, no other node will do.
    pub fn find(
        &mut self,
        state: &mut State,
        placer: &mut Placer,
        setting: Setting,
        request: &Request,
        only: Option<NodeId>,
    ) -> Option<(NodeId, Vec<Victim>)> {
        let rules = request.group.map_or(&[][..], |(job, lane)| &state.job(job).group(lane).rules);
        let is_plain =
            only.is_none() && !setting.claim.is_gang && !rules.iter().any(CountRule::is_limit);
        let key = (request.demand.clone(), request.may_take_held);
        let court = Court {
            settings: self.settings,
            shelters: &self.shelters,
            first_new: self.first_new,
            setting,
        };
        if is_plain
            && self
                .failures
                .get(&key)
                .is_some_and(|failed| court.is_no_stronger_than(state, failed))
        {
            return None;
        }
        let mut hunt =
            Hunt { court, request, allowance: self.allowance, retry_at: None, found: Vec::new() };
        let result = hunt.run(state, placer, only);
        self.retry_at = self.retry_at.into_iter().chain(hunt.retry_at).reduce(f64::min);
        match &result {
            Some((_, victims)) => {
                self.allowance -=
                    victims.iter().map(|victim| victim.members.len() as u32).sum::<u32>();
                self.failures.clear();
            }
            None if is_plain => _ = self.failures.insert(key, *setting.claim),
            None => {}
        }
        result
    }
}

/// One search for victims.
struct Hunt<'a> {
    court: Court<'a>,
    request: &'a Request<'a>,
    allowance: u32,
    retry_at: Option<f64>,
    found: Vec<Victim>,
}

/// Places in `Hunt::found`, in order of falling DRU.
type Pile = SmallVec<[u32; 4]>;

impl Hunt<'_> {
    /// Piles victims on their nodes, highest DRU first. The first pile that suffices wins.
    fn run(
        &mut self,
        state: &mut State,
        placer: &mut Placer,
        only: Option<NodeId>,
    ) -> Option<(NodeId, Vec<Victim>)> {
        let anchors: Vec<_> = placer
            .terms(state, self.request, When::Empty)
            .each
            .into_iter()
            .map(|t| t.anchors)
            .collect();
        let mut victims = Victims::new(state, &self.court, only);
        let mut piles = FxHashMap::<NodeId, Pile>::default();
        while let Some(victim) = victims.next(state, &self.court) {
            let mut nodes: SmallVec<[_; 1]> =
                victim.members.iter().map(|member| member.node).collect();
            nodes.sort_unstable();
            nodes.dedup();
            self.found.push(victim);
            for node in nodes.into_iter().filter(|&node| only.is_none_or(|only| only == node)) {
                let pile = piles.entry(node).or_default();
                pile.push(self.found.len() as u32 - 1);
                if !self.might_suffice(state, node, pile)
                    || !self.allows(state, placer, node, &anchors)
                {
                    continue;
                }
                self.drop_exempt(state, pile);
                if self.might_suffice(state, node, pile)
                    && let Some(needed) = self.fewest(state, placer, node, pile)
                {
                    return Some((node, needed));
                }
            }
        }
        None
    }

    fn room(&self) -> Room {
        Room { when: When::AfterExits, ignores_hold: self.request.may_take_held }
    }

    /// A hopeful sum, which spares most piles a real trial.
    fn might_suffice(&self, state: &State, node: NodeId, pile: &Pile) -> bool {
        let load = state.load(node);
        let members = || {
            pile.iter().flat_map(|&at| &self.found[at as usize].members).filter(|m| m.node == node)
        };
        let is_met = |(resource, amount): (_, i32)| {
            let freed: i64 = members().map(|member| i64::from(member.ask.get(resource))).sum();
            load.free(resource, When::AfterExits) + freed >= amount.into()
        };
        !pile.is_empty() && (load.policies.is_some() || self.request.demand.ask.iter().all(is_met))
    }

    fn allows(
        &self,
        state: &State,
        placer: &mut Placer,
        node: NodeId,
        anchors: &[Option<Vec<u32>>],
    ) -> bool {
        let mut terms = Terms::new(state, self.request.group, &[]);
        terms
            .each
            .iter_mut()
            .zip(anchors)
            .for_each(|(term, anchors)| term.anchors.clone_from(anchors));
        terms.extra(node).is_some()
            && placer.query(state, self.request.demand).grant(node, Room::EMPTY).is_some()
    }

    /// Exemptions take a look at the record, so they wait until a pile is worth it.
    fn drop_exempt(&mut self, state: &State, pile: &mut Pile) {
        pile.retain(|at| {
            let until = self.court.exempt_until(state, &self.found[*at as usize]);
            self.retry_at =
                self.retry_at.into_iter().chain(until.filter(|t| t.is_finite())).reduce(f64::min);
            until.is_none()
        });
    }

    /// Tries the pile for real, then spares every victim that is not needed. Changes nothing.
    fn fewest(
        &mut self,
        state: &mut State,
        placer: &mut Placer,
        node: NodeId,
        pile: &Pile,
    ) -> Option<Vec<Victim>> {
        let mut victims: Vec<_> = pile.iter().rev().map(|&at| &self.found[at as usize]).collect();
        victims.sort_by_key(|victim| std::cmp::Reverse(victim.members.len()));
        let here = |victim: &Victim| {
            victim.members.iter().filter(|m| m.node == node).map(|m| m.id).collect::<Vec<_>>()
        };
        let evict = |state: &mut State, victim: &Victim| {
            here(victim)
                .into_iter()
                .for_each(|id| state.edit_allocation(id, |a| a.status = Status::Stopping));
        };
        let mut fits = |state: &State| {
            placer.query(state, self.request.demand).grant(node, self.room()).is_some()
        };
        let start = state.savepoint();
        let originals: Vec<Vec<_>> = victims
            .iter()
            .map(|v| here(v).iter().map(|&id| state.allocation(id).clone()).collect())
            .collect();
        victims.iter().for_each(|victim| evict(state, victim));
        let mut needed = fits(state).then(Vec::new);
        for (victim, originals) in victims.into_iter().zip(originals) {
            let Some(needed) = &mut needed else { break };
            originals
                .into_iter()
                .for_each(|a| state.apply(Effect::Allocation(a.id, Some(Box::new(a)))));
            if !fits(state) {
                evict(state, victim);
                needed.push(victim.clone());
            }
        }
        state.roll_back(start);
        let needed = needed?;
        if needed.iter().map(|victim| victim.members.len()).sum::<usize>() > self.allowance as usize
        {
            // The next round has a new allowance, which may be enough if this one has been spent.
            if Some(self.allowance) < self.court.settings.max_victims {
                self.retry_at = Some(state.now());
            }
            return None;
        }
        Some(needed)
    }
}
