//! Remembers a round that changed nothing. Until there is input or its `due` comes, so would the next.

use super::{Listing, Plan};
use crate::model::Time;
use crate::state::State;

#[derive(Clone, Copy)]
pub(super) struct IdleRound {
    /// That of the state, while it holds.
    pub effect_count: u64,
    pub waiting: u64,
    pub due: Option<Time>,
}

impl IdleRound {
    /// The plan of a round now, if it is known.
    pub fn plan(self, state: &State) -> Option<Plan> {
        let holds = self.effect_count == state.effect_count()
            && self.due.is_none_or(|due| state.now() < due);
        holds.then(|| Plan {
            placed: Listing::of(state, []),
            stopped: Listing::of(state, []),
            waiting: self.waiting,
            due: self.due,
        })
    }
}
