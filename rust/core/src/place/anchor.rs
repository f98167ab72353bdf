//! Where the first copy under a `same_property` may go, since it decides for all the others.

use super::{Request, Term, Terms, count_copies};
use crate::filter::Filters;
use crate::model::{JobId, LaneId, NodeId, Totals};
use crate::search::Query;
use crate::state::{Room, State, ValueId, When};

/// Narrows the finest such rule to the values that can hold the most of what is to come.
#[inline]
pub fn choose(
    state: &State,
    filters: &mut Filters,
    request: &Request,
    when: When,
    terms: &mut Terms,
) {
    if let Some(group) = request.group.filter(|_| terms.each.iter().any(Term::needs_anchor)) {
        narrow(state, filters, request, group, when, terms);
    }
}

fn narrow(
    state: &State,
    filters: &mut Filters,
    request: &Request,
    (id, own_lane): (JobId, LaneId),
    when: When,
    terms: &mut Terms,
) {
    let open = terms.each.iter().enumerate().filter(|(_, term)| term.needs_anchor());
    let columns = open.filter_map(|(at, term)| Some((at, term.column?)));
    // Counted on the nodes, as a column remembers values that are gone.
    let by_value = columns.map(|(at, column)| {
        let mut nodes = vec![Vec::new(); column.values().len()];
        for node in state.present_nodes() {
            column.of(node).inspect(|&value| nodes[value as usize].push(node));
        }
        (at, nodes)
    });
    let distinct = |nodes: &[Vec<NodeId>]| nodes.iter().filter(|nodes| !nodes.is_empty()).count();
    let Some((at, nodes)) = by_value.max_by_key(|(_, nodes)| distinct(nodes)) else { return };

    let (job, room) =
        (state.job(id), Room { when, ignores_hold: request.may_take_held || when == When::Empty });
    let counter = job.group(own_lane).rules[at].counter;
    let (mut held, mut needed) = (vec![0u64; nodes.len()], Totals::default());
    for (lane, group) in
        job.groups().filter(|(_, g)| g.rules.iter().any(|rule| rule.counter == counter))
    {
        let terms = Terms::new(state, Some((id, lane)), &[]);
        let eligible = filters.eligible(state, &group.demand.selector);
        let query = Query { state, demand: &group.demand, eligible };
        needed.add_ask(&group.demand.ask, terms.copies_to_come().into());
        for (held, nodes) in held.iter_mut().zip(&nodes) {
            *held += u64::from(count_copies(
                query,
                &terms,
                nodes.iter().copied(),
                room,
                terms.copies_to_come(),
            ));
        }
    }
    // Each group may fit a value by itself, and yet not all of them together.
    let has_the_sum = |nodes: &[NodeId]| {
        let free = |resource| nodes.iter().map(move |&n| state.load(n).free(resource, when).max(0));
        needed.iter().all(|(resource, amount)| free(resource).sum::<i64>() >= amount)
    };
    let fresh =
        (0..nodes.len()).filter(|&value| !request.spent_anchors.contains(&(value as ValueId)));
    let worth: Vec<_> =
        fresh.map(|value| (value as ValueId, (held[value], has_the_sum(&nodes[value])))).collect();
    let most = worth.iter().map(|(_, worth)| *worth).max();
    terms.each[at].anchors =
        Some(worth.iter().filter(|(_, w)| Some(*w) == most).map(|(value, _)| *value).collect());
}
