//! Makes `place` safe to repeat: a call with a known idempotency key gets the first call's answer.

use super::rows::{RowNodes, Rows};
use crate::model::{Name, Result, require};
use crate::state::{KeyedRows, RowsRequest, State};

/// The rows that a key was given, unless it is new or has expired.
pub(super) fn recall(state: &State, key: &Name, request: &RowsRequest) -> Result<Option<Rows>> {
    let Some(first) = state.keyed_rows(key) else {
        return Ok(None);
    };
    let difference = if first.request.user != request.user {
        "another user"
    } else if first.request.rules != request.rules {
        "other rules"
    } else {
        "other resources"
    };
    require!(
        first.request == *request,
        "key",
        "{key:?} was already used with {difference}"
    );
    Ok(Some(Rows {
        first_id: first.first_id,
        nodes: RowNodes::Names(first.nodes.clone()),
        devices: first.devices.clone(),
        refusals: first.refusals.clone(),
    }))
}

pub(super) fn remember(state: &mut State, key: Name, request: RowsRequest, rows: &Rows) {
    state.remember_rows(KeyedRows {
        key,
        expires_at: state.now() + state.stored().config.retention.key,
        request,
        first_id: rows.first_id,
        nodes: rows.nodes.iter().map(Option::<&Name>::cloned).collect(),
        devices: rows.devices.clone(),
        refusals: rows.refusals.clone(),
    });
}
