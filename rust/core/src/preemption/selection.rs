//! Chooses, from the potential victims, some whose eviction is enough. As in Kubernetes'
//! `SelectVictimsOnNode`, it evicts until the claimant fits, and then reprieves all that are not needed.

use std::cmp::Reverse;

use super::loss::Cost;
use super::victims::PotentialVictim;
use crate::model::{AllocationId, Allowance};

/// With no more potential victims than this, the greedy choice is improved by branch and bound,
/// for at most so many steps.
const MAX_SEARCHED: usize = 32;
const MAX_STEPS: u32 = 512;

/// What the claimant lacks, such as room on a node, as it would be if some work stopped.
pub(super) trait Shortfall {
    fn stop(&mut self, id: AllocationId);
    /// Takes back a [`Self::stop`].
    fn reprieve(&mut self, id: AllocationId);
    fn is_met(&self) -> bool;

    fn stop_victim(&mut self, victim: &PotentialVictim) {
        victim.here.iter().for_each(|&id| self.stop(id));
    }

    /// For a victim that is stopped. If it is needed, it stays so.
    fn try_reprieve(&mut self, victim: &PotentialVictim) -> bool {
        victim.here.iter().for_each(|&id| self.reprieve(id));
        let is_met = self.is_met();
        if !is_met {
            self.stop_victim(victim);
        }
        is_met
    }
}

pub(super) type Taken<'v> = Vec<&'v PotentialVictim>;

pub(super) fn cost_of(taken: &[&PotentialVictim]) -> Cost {
    taken.iter().map(|victim| victim.cost).sum()
}

fn size_of(taken: &[&PotentialVictim]) -> u32 {
    taken.iter().map(|victim| victim.size).sum()
}

pub(super) struct Selection {
    pub max_victims: Allowance,
    /// Whether some choice needed more than `max_victims`.
    pub needed_too_many: bool,
}

impl Selection {
    /// Goes no further down `potential` than it must. Also returns the last one that it reached.
    pub fn in_order<'v>(
        &mut self,
        potential: &'v [PotentialVictim],
        mut shortfall: impl Shortfall,
    ) -> Option<(Taken<'v>, &'v PotentialVictim)> {
        for (position, last) in potential.iter().enumerate() {
            shortfall.stop_victim(last);
            if !shortfall.is_met() {
                continue;
            }
            // The largest gang is offered its place back first, then the lowest DRU.
            let mut stopped: Vec<_> = potential[..=position].iter().rev().collect();
            stopped.sort_by_key(|victim| Reverse(victim.size));
            let (reprieved, needed): (Taken, Taken) = stopped
                .into_iter()
                .partition(|victim| shortfall.try_reprieve(victim));
            if self.max_victims.allows(size_of(&needed)) {
                return Some((needed, last));
            }
            self.needed_too_many = true;
            reprieved
                .into_iter()
                .for_each(|victim| shortfall.stop_victim(victim));
        }
        None
    }

    /// Those that cost least, if that is less than `bound`. `potential` is in order of falling DRU.
    pub fn cheapest<'v>(
        &self,
        potential: &'v [PotentialVictim],
        mut shortfall: impl Shortfall,
        bound: Cost,
    ) -> Option<Taken<'v>> {
        let mut victims: Taken = potential
            .iter()
            .rev()
            .filter(|victim| victim.cost < bound)
            .collect();
        victims.sort_by_key(|victim| Reverse(victim.cost));
        victims
            .iter()
            .for_each(|victim| shortfall.stop_victim(victim));
        if !shortfall.is_met() {
            return None;
        }
        let mut search = Search {
            shortfall,
            max_victims: self.max_victims,
            bound,
            best: None,
            taken: Vec::new(),
            steps_left: MAX_STEPS,
        };
        if victims.len() <= MAX_SEARCHED {
            search.branch(&victims);
        } else {
            victims.retain(|victim| !search.shortfall.try_reprieve(victim));
            search.taken = victims;
            search.branch(&[]);
        }
        search.best
    }
}

struct Search<'v, S> {
    shortfall: S,
    max_victims: Allowance,
    bound: Cost,
    best: Option<Taken<'v>>,
    taken: Taken<'v>,
    steps_left: u32,
}

impl<'v, S: Shortfall> Search<'v, S> {
    /// All of `undecided` are stopped, the costliest first. Reprieving is tried first, so the first
    /// choice that is reached is the greedy one, and no later one has a needless victim.
    fn branch(&mut self, undecided: &[&'v PotentialVictim]) {
        let cost = cost_of(&self.taken);
        if cost >= self.bound
            || !self.max_victims.allows(size_of(&self.taken))
            || self.steps_left == 0
        {
            return;
        }
        self.steps_left -= 1;
        let Some((&victim, rest)) = undecided.split_first() else {
            (self.bound, self.best) = (cost, Some(self.taken.clone()));
            return;
        };
        if self.shortfall.try_reprieve(victim) {
            self.branch(rest);
            self.shortfall.stop_victim(victim);
        }
        self.taken.push(victim);
        self.branch(rest);
        self.taken.pop();
    }
}
