//! When blocked work would come within a quota, if running work ended as expected and nothing else came.

use super::{ExpectedExit, Forecaster};
use crate::fair::{Capped, Limit};
use crate::model::{Load, OwnerId};

impl Forecaster<'_> {
    /// The last exit that `request` must wait for under one of the limits on `owner`.
    pub fn wait_for_quota(&self, owner: OwnerId, limit: &Limit, request: &Load) -> ExpectedExit {
        let state = self.state;
        let owners = limit.account.map_or(vec![owner], |_| {
            state
                .owner_ids()
                .filter(|&other| limit.covers(state, owner, other))
                .collect()
        });
        let mut exits: Vec<_> = owners
            .into_iter()
            .flat_map(|owner| state.active_work(owner).iter())
            .map(|entry| {
                (
                    self.exit_of(state.allocation(entry.rank.allocation)),
                    &entry.ask,
                )
            })
            .collect();
        exits.sort_unstable_by_key(|&(exit, _)| exit);
        let asked = |capped: Capped| capped.in_load(request);
        let mut active = limit.active(state, owner).clone();
        let last_needed = exits.into_iter().find(|(_, ask)| {
            active.add_ask(ask, -1);
            limit.exceeded(&active, asked).is_none()
        });
        last_needed.map_or(ExpectedExit::Never, |(exit, _)| exit)
    }
}
