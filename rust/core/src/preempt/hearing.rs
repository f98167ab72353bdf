//! Which of one node's work a claim would evict.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::rules::{Court, Exposure};
use crate::model::{AllocationId, JobId, NodeId, Totals};
use crate::place::Terms;
use crate::search::Query;
use crate::state::{Allocation, Ground, Room, State, Trial};

/// One allocation, or a whole gang.
pub struct Victim {
    pub members: Vec<AllocationId>,
    pub ground: Ground,
    pub dru: f64,
}

pub(super) struct Verdict {
    pub node: NodeId,
    pub victims: Vec<Victim>,
    /// That of the victim with the lowest DRU.
    pub exposure: Exposure,
}

/// Work on the node that the claim may evict.
struct Candidate {
    exposure: Exposure,
    ground: Ground,
    gang: Option<JobId>,
    /// Its members on the node, and how many it has anywhere.
    here: SmallVec<[AllocationId; 1]>,
    size: u32,
}

/// One claim for one copy, heard node by node.
pub(super) struct Hearing<'a> {
    pub court: &'a Court<'a>,
    pub query: Query<'a>,
    terms: Terms<'a>,
    may_take_held: bool,
    allowance: u32,
    /// Until when each gang is exempt; a large one is met on many nodes.
    gang_exemptions: FxHashMap<JobId, f64>,
    /// The first time at which some work that was passed over stops being exempt.
    pub exempt_until: Option<f64>,
    /// Whether some node needed more victims than the allowance.
    pub met_cap: bool,
}

impl<'a> Hearing<'a> {
    pub fn new(
        court: &'a Court<'a>,
        query: Query<'a>,
        terms: Terms<'a>,
        may_take_held: bool,
        allowance: u32,
    ) -> Self {
        let (gang_exemptions, exempt_until, met_cap) = Default::default();
        Self {
            court,
            query,
            terms,
            may_take_held,
            allowance,
            gang_exemptions,
            exempt_until,
            met_cap,
        }
    }

    /// Takes candidates from the highest DRU down until the copy fits, then spares all it can.
    ///
    /// `None` if that is impossible, or needs a victim that is not above `bar`.
    pub fn hear(&mut self, node: NodeId, bar: Option<Exposure>) -> Option<Verdict> {
        let Query { state, demand, eligible } = self.query;
        self.terms.extra(node)?;
        self.query.grant(node, Room::EMPTY)?;
        let candidates = self.candidates(node, bar);
        let mut trial = (!candidates.is_empty()).then(|| Trial::new(state, node))?;
        let fits = |trial: &Trial| trial.fits(demand, eligible.mask(node), self.may_take_held);
        for (at, last) in candidates.iter().enumerate() {
            last.stop(&mut trial);
            if !fits(&trial) {
                continue;
            }
            // The first to be offered its room back is the largest gang, then the lowest DRU.
            let mut taken: Vec<_> = candidates[..=at].iter().rev().collect();
            taken.sort_by_key(|candidate| Reverse(candidate.size));
            let (needed, spared): (Vec<_>, Vec<_>) = taken.into_iter().partition(|candidate| {
                candidate.here.iter().for_each(|&id| trial.spare(id));
                let is_needed = !fits(&trial);
                if is_needed {
                    candidate.stop(&mut trial);
                }
                is_needed
            });
            if needed.iter().map(|candidate| candidate.size).sum::<u32>() <= self.allowance {
                let victims = needed.into_iter().map(|needed| needed.victim(state)).collect();
                return Some(Verdict { node, victims, exposure: last.exposure });
            }
            self.met_cap = true;
            spared.into_iter().for_each(|candidate| candidate.stop(&mut trial));
        }
        None
    }

    /// In order of falling DRU.
    fn candidates(&mut self, node: NodeId, bar: Option<Exposure>) -> Vec<Candidate> {
        let (state, court) = (self.query.state, self.court);
        let mut candidates = Vec::<Candidate>::new();
        for allocation in state.allocations_on(node).filter(|a| court.may_try(state, a)) {
            let gang = allocation.copy().map(|copy| copy.job).filter(|&j| state.job(j).spec.gang);
            match gang.and_then(|gang| candidates.iter_mut().find(|c| c.gang == Some(gang))) {
                Some(known) => known.here.push(allocation.id),
                None => candidates.extend(self.candidate(allocation, gang)),
            }
        }
        candidates.retain(|candidate| Some(candidate.exposure) > bar && !self.is_exempt(candidate));
        candidates.sort_unstable_by_key(|candidate| Reverse(candidate.exposure));
        candidates
    }

    fn candidate(&self, allocation: &Allocation, gang: Option<JobId>) -> Option<Candidate> {
        let state = self.query.state;
        let rank = state.facts().rank(allocation);
        let ledger = &state.tallies().accounts[allocation.account.index()].ledger;
        let (rank, mut sum) = match gang {
            Some(_) => (rank.end_of_turn(), Totals::default()),
            None => (rank, Totals::of(&allocation.ask, 1)),
        };
        ledger.add_before(rank, &mut sum);
        let (ground, dru) = self.court.judge(allocation.account, rank, &sum)?;
        let size =
            gang.map_or(1, |gang| state.job_tally(gang).rosters.iter().map(|r| r.active).sum());
        let here = [allocation.id].into();
        Some(Candidate { exposure: Exposure::new(dru, rank), ground, gang, here, size })
    }

    fn is_exempt(&mut self, candidate: &Candidate) -> bool {
        let state = self.query.state;
        let until = |id| self.court.exempt_until(state.allocation(id), candidate.ground);
        let until = match candidate.gang {
            None => until(candidate.here[0]),
            Some(gang) => *self
                .gang_exemptions
                .entry(gang)
                .or_insert_with(|| members(state, gang).map(until).fold(0.0, f64::max)),
        };
        if until > state.now() && until.is_finite() {
            self.exempt_until = Some(self.exempt_until.map_or(until, |first| first.min(until)));
        }
        until > state.now()
    }
}

impl Candidate {
    fn stop(&self, trial: &mut Trial) {
        self.here.iter().for_each(|&id| trial.stop(id));
    }

    fn victim(&self, state: &State) -> Victim {
        let members = self.gang.map_or(self.here.to_vec(), |gang| members(state, gang).collect());
        Victim { members, ground: self.ground, dru: self.exposure.dru() }
    }
}

fn members(state: &State, gang: JobId) -> impl Iterator<Item = AllocationId> {
    let rosters = state.job_tally(gang).rosters.iter();
    rosters.flat_map(|roster| roster.occupants().map(|(_, member)| member))
}
