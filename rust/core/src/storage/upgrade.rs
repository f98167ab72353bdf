//! What an older format's records leave to be worked out once they have all been read.

use crate::model::Version;
use crate::state::{HealthWait, State};

/// Format 1 says only of a replica that it awaits health, and not of its allocation.
pub(super) fn from_format_1(state: &mut State) {
    let groups: Vec<_> = state.job_ids().flat_map(|job| state.groups(job)).collect();
    for group in groups {
        for index in state.group_status(group).sets().awaiting_health.clone() {
            if let Some(id) = state.group_status(group).allocation(index) {
                state.edit_allocation(id, |allocation| {
                    allocation.health_wait = Some(HealthWait::Update)
                });
            } else if state.job(group.job).uses_health_checks(group.group) {
                state.edit_replica(group.replica(index), |replica| {
                    replica.restarts_as = Some(Version::Current)
                });
            }
        }
    }
    state.commit();
}
