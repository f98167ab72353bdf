//! The work that a claim may evict, from the highest DRU down.

use std::collections::BinaryHeap;

use smallvec::SmallVec;

use super::rules::Court;
use crate::model::{AccountId, AllocationId, Ask, NodeId, Shared, Totals};
use crate::state::{Ground, Ledger, Rank, State};

/// One allocation, or a whole gang.
#[derive(Clone)]
pub struct Victim {
    pub members: SmallVec<[Member; 1]>,
    pub ground: Ground,
    pub dru: f64,
}

#[derive(Clone)]
pub struct Member {
    pub id: AllocationId,
    pub node: NodeId,
    pub ask: Shared<Ask>,
}

/// Merges the users' ledgers, each walked from its end.
pub(super) struct Victims {
    /// The bits of a DRU, the rank that has it, and the walk that has come to it.
    next: BinaryHeap<(u64, Rank, usize)>,
    walks: Vec<Walk>,
    /// Whether each walk is only one step long.
    is_one_node: bool,
}

struct Walk {
    account: AccountId,
    /// Up to and including the entry that the walk has come to.
    sum: Totals,
    ground: Ground,
}

fn ledger(state: &State, account: AccountId) -> &Ledger {
    &state.tallies().accounts[account.index()].ledger
}

impl Victims {
    pub fn new(state: &State, court: &Court, only: Option<NodeId>) -> Self {
        let pool = state.account(court.setting.claim.account).pool;
        let mut victims =
            Self { next: BinaryHeap::new(), walks: Vec::new(), is_one_node: only.is_some() };
        let mut start = |account: AccountId, rank: Rank, sum: &Totals| {
            if state.account(account).pool == pool
                && let Some((ground, dru)) = court.judge(account, rank, sum)
            {
                victims.next.push((dru.to_bits(), rank, victims.walks.len()));
                victims.walks.push(Walk { account, sum: sum.clone(), ground });
            }
        };
        let Some(node) = only else {
            for (account, tally) in (0..).map(AccountId).zip(&state.tallies().accounts) {
                tally
                    .ledger
                    .last_before(Rank::LAST)
                    .inspect(|last| start(account, last.rank, &tally.active));
            }
            return victims;
        };
        let mut seen = Vec::new();
        for allocation in state.allocations_on(node).filter(|a| a.status.is_active()) {
            let (ledger, rank) =
                (ledger(state, allocation.account), state.facts().rank(allocation));
            let in_gang = allocation.copy().is_some_and(|copy| state.job(copy.job).spec.gang);
            let end = if in_gang {
                rank.end_of_turn()
            } else {
                Rank { allocation: AllocationId(allocation.id.0 + 1), ..rank }
            };
            if let Some(last) = ledger.last_before(end).filter(|_| !seen.contains(&end)) {
                let mut sum = Totals::default();
                ledger.add_before(end, &mut sum);
                start(allocation.account, last.rank, &sum);
                seen.push(end);
            }
        }
        victims
    }

    pub fn next(&mut self, state: &State, court: &Court) -> Option<Victim> {
        let (dru, rank, at) = self.next.pop()?;
        let walk = &mut self.walks[at];
        let mut victim =
            Victim { members: SmallVec::new(), ground: walk.ground, dru: f64::from_bits(dru) };
        let ledger = ledger(state, walk.account);
        let mut entry =
            ledger.last_before(Rank { allocation: AllocationId(rank.allocation.0 + 1), ..rank });
        while let Some(member) =
            entry.filter(|e| e.rank == rank || (e.in_gang && e.rank.turn == rank.turn))
        {
            walk.sum.add_ask(&member.ask, -1);
            victim.members.push(Member {
                id: member.rank.allocation,
                node: member.node?,
                ask: member.ask.clone(),
            });
            entry = ledger.last_before(member.rank);
        }
        if let Some(earlier) = entry.filter(|_| !self.is_one_node)
            && let Some((ground, dru)) = court.judge(walk.account, earlier.rank, &walk.sum)
        {
            walk.ground = ground;
            self.next.push((dru.to_bits(), earlier.rank, at));
        }
        Some(victim)
    }
}
