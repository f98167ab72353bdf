//! Selects the victims that bring a claimant within its owner's limits. They are its owner's own.

use std::sync::Arc;

use super::cheapest::Offered;
use super::selection::{Selection, Shortfall, cost_of};
use super::victims::{Victim, VictimFinder};
use crate::fair::Limit;
use crate::model::{AllocationId, Ask, Load, OwnerId};
use crate::state::{Rank, State};

#[derive(Clone)]
struct RoomInQuota<'a> {
    state: &'a State,
    owner: OwnerId,
    limits: &'a [Arc<Limit>],
    ask: &'a Ask,
    freed: Load,
}

impl Shortfall for RoomInQuota<'_> {
    fn stop(&mut self, id: AllocationId) {
        self.freed.add_ask(&self.state.allocation(id).ask, 1);
    }

    fn reprieve(&mut self, id: AllocationId) {
        self.freed.add_ask(&self.state.allocation(id).ask, -1);
    }

    fn is_met(&self) -> bool {
        self.limits.iter().all(|limit| {
            let mut active = limit.active(self.state, self.owner).clone();
            active.add_all(&self.freed, -1);
            limit
                .exceeded(&active, |capped| capped.in_ask(self.ask))
                .is_none()
        })
    }
}

/// For one more allocation with this ask.
pub(super) fn victims_for_quota(
    finder: &mut VictimFinder,
    selection: &mut Selection,
    ask: &Ask,
) -> Option<Vec<Victim>> {
    let (state, context) = (finder.state, finder.policy.context);
    let owner = context.claimant.owner;
    let room = RoomInQuota {
        state,
        owner,
        limits: &context.policies[owner].limits,
        ask,
        freed: Load::default(),
    };
    let is_lesser = |rank: Rank| rank.priority > context.claimant.rank.priority;
    let lesser = state
        .active_work(owner)
        .iter_backwards()
        .take_while(|entry| is_lesser(entry.rank));
    let mut potential = finder.among(
        lesser.map(|entry| state.allocation(entry.rank.allocation)),
        None,
    );
    let (taken, _) = selection.in_order(&potential, room.clone())?;
    let (by_dru, cost) = (finder.whole(&taken), cost_of(&taken));
    let offered = Offered::new(state, &by_dru);
    potential.retain(|victim| offered.includes(owner, victim.key.rank));
    let cheaper = selection.cheapest(&potential, room, cost);
    Some(cheaper.map_or(by_dru, |taken| finder.whole(&taken)))
}
