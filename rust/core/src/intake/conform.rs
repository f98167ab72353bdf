//! After an update: which copies may stay where they are.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::filter::Filters;
use crate::model::{AllocationId, JobId, LaneId, NodeId};
use crate::state::{CountRule, CountRuleKind, State};

struct Resident {
    id: AllocationId,
    lane: LaneId,
    node: NodeId,
    stays: bool,
}

/// Marks the copies that break the job's rules. Where a limit forces a choice, low indexes stay.
pub fn mark_misplaced(state: &mut State, filters: &mut Filters, id: JobId) {
    let job = state.facts().job(id).job.clone();
    let mut residents = Vec::new();
    for (lane, group) in job.groups().filter(|&(lane, _)| state.roster(id, lane).active > 0) {
        let (roster, eligible) =
            (state.roster(id, lane), filters.eligible(state, &group.demand.selector));
        for (_, allocation) in roster.occupants().take((roster.active - roster.surplus) as usize) {
            let (node, devices) = (
                state.allocation(allocation).node,
                &state.allocation(allocation).details().devices,
            );
            let devices_suit = eligible
                .mask(node)
                .is_none_or(|mask| devices.iter().all(|&d| mask.contains(d.into())));
            residents.push(Resident {
                id: allocation,
                lane,
                node,
                stays: eligible.contains(node) && devices_suit,
            });
        }
    }
    let key =
        |rule: &CountRule, node: NodeId| match state.job_tally(id).censuses[rule.counter].column {
            Some(column) => state.tallies().properties.columns[column].of(node),
            None => Some(node.0),
        };
    let limits =
        |resident: &Resident| job.group(resident.lane).rules.iter().filter(|rule| rule.is_limit());

    // For each `same_property`, the value with the most copies; the earliest copy breaks a tie.
    let mut votes = FxHashMap::<(usize, u32), (u32, Reverse<usize>)>::default();
    for (at, resident) in residents.iter().enumerate().filter(|(_, resident)| resident.stays) {
        let values =
            limits(resident).filter_map(|rule| Some((rule.counter, key(rule, resident.node)?)));
        values.for_each(|value| votes.entry(value).or_insert((0, Reverse(at))).0 += 1);
    }
    let mut anchors = vec![None; job.counters.len()];
    votes.iter().for_each(|(&(counter, value), &votes)| {
        anchors[counter] = anchors[counter].max(Some((votes, value)))
    });

    let mut kept = FxHashMap::<(usize, Option<u32>), u32>::default();
    for resident in residents.iter_mut().filter(|resident| resident.stays) {
        resident.stays =
            limits(resident).all(|rule| match (key(rule, resident.node), &rule.kind) {
                (None, _) => false,
                (value, CountRuleKind::AtMost(limit)) => {
                    kept.get(&(rule.counter, value)).unwrap_or(&0) < limit
                }
                (value, _) => anchors[rule.counter].map(|(_, anchor)| anchor) == value,
            });
        for rule in limits(resident).filter(|_| resident.stays) {
            *kept.entry((rule.counter, key(rule, resident.node))).or_default() += 1;
        }
    }
    for Resident { id, stays, .. } in residents {
        let allocation = state.allocation(id);
        let account = if stays { job.account } else { allocation.account };
        if (allocation.misplaced, allocation.account) != (!stays, account) {
            state.edit_allocation(id, |a| (a.misplaced, a.account) = (!stays, account));
        }
    }
}
