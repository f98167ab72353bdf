//! Checks what is read from outside, so that no bytes can make the engine panic or run away.
//!
//! | What | When | Where |
//! |---|---|---|
//! | A record holds possible values, and refers only to records that exist | Before it is counted | [`records`] |
//! | An effect fits the state | Before it is applied | [`effects`] |
//! | Records agree with each other | After a snapshot or a whole commit | [`agreement`] |
//!
//! A state that any release has written must pass. So these ask only for what the engine relies on,
//! and not for all that it asks of new input. `audit` runs them too, which holds the tests to that.

mod agreement;
mod effects;
mod records;

pub use effects::CommitChecker;
pub use records::{MAX_SEQUENCE, is_valid_ask, is_valid_spec};

use super::LogPosition;
use crate::model::StorageError;
use crate::state::{State, Stored};
use records::*;

/// An error names the first kind of record that is invalid.
type Checked = Result<(), StorageError>;

fn check(what: &'static str, is_valid: bool) -> Checked {
    if is_valid {
        Ok(())
    } else {
        Err(StorageError::InvalidRecord(what))
    }
}

/// The state that a snapshot's records make.
pub fn state_of(stored: Stored, position: Option<LogPosition>) -> Result<State, StorageError> {
    check(
        "a counter",
        position.is_none_or(|position| position.commit.0 < MAX_SEQUENCE),
    )?;
    check_records(&stored)?;
    let state = State::new(stored);
    agreement::check_all(&state)?;
    Ok(state)
}

/// The kind of record for which a snapshot of the state would be refused, if any.
pub fn first_invalid_record(state: &State) -> Option<&'static str> {
    match check_records(state.stored()).and_then(|()| agreement::check_all(state)) {
        Err(StorageError::InvalidRecord(what)) => Some(what),
        _ => None,
    }
}

fn check_records(stored: &Stored) -> Checked {
    check("its list of resources", is_valid_catalog(&stored.catalog))?;
    check("its configuration", is_valid_config(stored, &stored.config))?;
    check("its clock", is_moment(stored.clock.now))?;
    check("a counter", has_valid_counters(stored))?;
    let mut pools = stored.pools.iter();
    check("a hold", pools.all(|it| is_valid_pool(stored, it)))?;
    let mut nodes = stored.nodes.iter();
    check("a node", nodes.all(|it| is_valid_node(stored, it)))?;
    let mut owners = stored.owners.iter();
    check("a user", owners.all(|it| is_valid_owner(stored, it)))?;
    let mut users = stored.users.iter();
    check("a user", users.all(|(key, it)| is_valid_user(key, it)))?;
    check("its tree of accounts", has_shallow_accounts(stored))?;
    let mut jobs = stored.jobs.iter().flatten();
    check("a job", jobs.all(|it| is_valid_job_record(stored, it)))?;
    let ids = 1..=stored.allocations.last_id().0;
    let mut allocations = stored.allocations.iter();
    check(
        "an allocation",
        allocations.all(|it| ids.contains(&it.id.0) && is_valid_allocation(stored, it)),
    )?;
    let mut budgets = stored.budgets.iter();
    check(
        "a disruption budget",
        budgets.all(|(name, it)| is_valid_budget(name, it)),
    )?;
    check("a move", has_valid_moves(stored))?;
    let mut usage = stored.usage.iter();
    check(
        "a measurement",
        usage.all(|(&id, tracks)| are_valid_tracks(stored, id, tracks)),
    )?;
    check("an event", are_valid_events(stored, stored.events.iter()))?;
    let mut keyed = stored.keyed_rows.iter();
    check("a key", keyed.all(|it| is_valid_keyed_rows(it)))?;
    check(
        "its profile of work",
        is_valid_profile(stored, &stored.profile),
    )
}
