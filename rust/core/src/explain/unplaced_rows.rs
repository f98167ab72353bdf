//! Why rows were not placed.
//!
//! A full cluster refuses many rows, so this costs a few searches and not a look at every node. It
//! judges by the room that is left once the call has placed all it can.

use rustc_hash::FxHashMap;
use smallvec::smallvec;

use crate::containers::Cursor;
use crate::fair::{Capped, Limit};
use crate::model::{Ask, Demand, Name, NodeId, Resource, ResourceSet, Selector, Shared};
use crate::place::Placer;
use crate::rules::{
    CapacityView, Diagnosis, RejectionKind, available, is_open, is_overloaded_or_overfull,
};
use crate::state::{Refusals, State, When};

/// The cache of largest nodes begins again at this size.
const MAX_SIZES_KEPT: usize = 4096;

/// What was known of a row when it was passed over.
pub enum Unplaced<'a> {
    /// With whether it is within the limit but for what is reserved of that.
    OverLimit(&'a Limit, Capped, bool),
    NoNode(Demand),
}

#[derive(Default)]
pub struct RowExplainer {
    /// The most of a resource on any node that passes a selector.
    largest: FxHashMap<(Shared<Selector>, Resource), i64>,
    updated_nodes: Cursor,
}

/// Rows with the same get the same words.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Cause {
    Limit(Name, Name, bool),
    NoEligibleNode(Shared<Selector>),
    NoRoom(Shared<Selector>, Lack),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Lack {
    /// No node has any of these.
    Absent(ResourceSet),
    TooLarge(ResourceSet),
    OpenNodes,
    /// No node has enough of any one of these free.
    Each(ResourceSet),
    /// Each is free somewhere, but on no node all.
    Together(ResourceSet),
    /// There is room, but only near work that must be apart from it.
    Distance,
}

impl RowExplainer {
    pub fn explain(&mut self, state: &State, placer: &mut Placer, rows: &[Unplaced]) -> Refusals {
        if rows.is_empty() {
            return Refusals::default();
        }
        let updated = state
            .aggregates()
            .updated_nodes
            .follow(&mut self.updated_nodes);
        if updated.is_none_or(|nodes| !nodes.is_empty()) || self.largest.len() >= MAX_SIZES_KEPT {
            self.largest.clear();
        }
        let mut inquiry = Inquiry {
            state,
            placer,
            largest: &mut self.largest,
            free: FxHashMap::default(),
            is_open: FxHashMap::default(),
        };
        let mut refusals = Refusals::default();
        let mut positions = FxHashMap::default();
        for row in rows {
            let position = positions
                .entry(inquiry.cause(row))
                .or_insert_with_key(|cause| {
                    refusals.reasons.push(inquiry.describe(cause).into());
                    refusals.reasons.len() as u32 - 1
                });
            refusals.of_rows.push(*position);
        }
        refusals
    }
}

struct Inquiry<'a> {
    state: &'a State,
    placer: &'a mut Placer,
    largest: &'a mut FxHashMap<(Shared<Selector>, Resource), i64>,
    /// An amount that some node has free, and one that none has.
    free: FxHashMap<(Shared<Selector>, Resource), (i64, i64)>,
    /// Whether some node takes work, and is neither overloaded nor overfull.
    is_open: FxHashMap<Shared<Selector>, bool>,
}

impl Inquiry<'_> {
    fn cause(&mut self, row: &Unplaced) -> Cause {
        match row {
            Unplaced::OverLimit(limit, capped, is_reserved) => {
                Cause::Limit(limit.user.clone(), capped.name(self.state), *is_reserved)
            }
            Unplaced::NoNode(demand) => {
                let selector = demand.selector.clone();
                if self.placer.query(self.state, demand).eligible.count == 0 {
                    Cause::NoEligibleNode(selector)
                } else {
                    Cause::NoRoom(selector, self.lack(demand))
                }
            }
        }
    }

    fn lack(&mut self, Demand { ask, selector }: &Demand) -> Lack {
        let short: ResourceSet = ask
            .iter()
            .filter(|&(resource, amount)| !self.is_free(selector, resource, amount))
            .map(|(resource, _)| resource)
            .collect();
        if short.is_empty() {
            let may_be_kept_apart = self.state.aggregates().labels.has_selectors();
            return if may_be_kept_apart && self.has_room(selector, Ask::clone(ask)) {
                Lack::Distance
            } else if ask.amounts.is_empty() {
                Lack::OpenNodes
            } else {
                Lack::Together(ask.resources().collect())
            };
        }
        if !self.has_open_node(selector) {
            return Lack::OpenNodes;
        }
        let sizes = ask.iter().filter(|&(resource, _)| short.contains(resource));
        let sizes =
            sizes.map(|(resource, asked)| (resource, asked, self.largest(selector, resource)));
        let too_small: Vec<_> = sizes
            .filter(|&(_, asked, most)| most < asked.into())
            .collect();
        let absent = too_small.iter().filter(|&&(.., most)| most == 0);
        let absent: ResourceSet = absent.map(|&(resource, ..)| resource).collect();
        if !absent.is_empty() {
            Lack::Absent(absent)
        } else if !too_small.is_empty() {
            Lack::TooLarge(too_small.iter().map(|&(resource, ..)| resource).collect())
        } else {
            Lack::Each(short)
        }
    }

    fn has_open_node(&mut self, selector: &Shared<Selector>) -> bool {
        let Self { state, placer, .. } = self;
        *self.is_open.entry(selector.clone()).or_insert_with(|| {
            let eligible = &placer.eligibility.eligible(state, selector).nodes;
            let mut open = eligible.intersection(&state.aggregates().open_nodes);
            open.any(|node| !is_overloaded_or_overfull(state.usage(NodeId::at(node))))
        })
    }

    /// Whether some node has this much free, and takes work. One that is overfull has nothing free.
    fn is_free(&mut self, selector: &Shared<Selector>, resource: Resource, amount: i32) -> bool {
        let key = (selector.clone(), resource);
        let (mut free, mut lacking) = self.free.get(&key).copied().unwrap_or((0, i64::MAX));
        if (free + 1..lacking).contains(&amount.into()) {
            let alone = Ask {
                amounts: smallvec![(resource, amount)],
                ..Ask::default()
            };
            if self.has_room(selector, alone)
                || self.is_free_beside_pending(selector, resource, amount)
            {
                free = amount.into();
            } else {
                lacking = amount.into();
            }
            self.free.insert(key, (free, lacking));
        }
        i64::from(amount) <= free
    }

    /// Pending and stopping work together may overdraw one resource of a node, so that no search finds
    /// it, and yet leave another free.
    fn is_free_beside_pending(
        &mut self,
        selector: &Shared<Selector>,
        resource: Resource,
        amount: i32,
    ) -> bool {
        let state = self.state;
        let eligible = self.placer.eligibility.eligible(state, selector);
        let pending = state.aggregates().pending.iter();
        pending.map(|&id| state.allocation(id).node).any(|node| {
            let usage = state.usage(node);
            eligible.contains(node)
                && is_open(usage, When::Now)
                && available(usage, resource, CapacityView::NOW) >= amount.into()
        })
    }

    fn has_room(&mut self, selector: &Shared<Selector>, ask: Ask) -> bool {
        let demand = Demand {
            ask: Shared::new(ask),
            selector: selector.clone(),
        };
        self.placer.has_room(self.state, &demand)
    }

    fn largest(&mut self, selector: &Shared<Selector>, resource: Resource) -> i64 {
        let Self { state, placer, .. } = self;
        let entry = self.largest.entry((selector.clone(), resource));
        *entry.or_insert_with(|| {
            let nodes = placer.eligibility.eligible(state, selector).iter();
            let sizes = nodes.map(|node| state.usage(node).resource(resource).usable);
            sizes.max().unwrap_or(0)
        })
    }

    fn describe(&mut self, cause: &Cause) -> String {
        match cause {
            Cause::Limit(user, capped, is_reserved) => {
                let held = if *is_reserved {
                    ", with what is held for a waiting job"
                } else {
                    ""
                };
                match &**capped {
                    "max_running" => format!("{user:?} has reached its max_running{held}"),
                    resource => format!("it would exceed the {resource} quota of {user:?}{held}"),
                }
            }
            Cause::NoEligibleNode(selector) => {
                let eligibility = &mut self.placer.eligibility;
                let last_obstacle = eligibility.why_none(self.state, selector);
                last_obstacle.map_or("the cluster has no nodes".into(), describe_rule)
            }
            Cause::NoRoom(selector, lack) => self.describe_lack(selector, *lack),
        }
    }

    fn describe_lack(&mut self, selector: &Shared<Selector>, lack: Lack) -> String {
        let (state, aggregates) = (self.state, self.state.aggregates());
        let eligible = self.placer.eligibility.eligible(state, selector);
        let node = if eligible.count == aggregates.node_ids.len() {
            "node"
        } else {
            "node that its rules allow"
        };
        let open_node = if eligible.nodes.is_subset(&aggregates.open_nodes) {
            node.into()
        } else {
            format!("{node}, of those that take work,")
        };
        let held = if state.reserved_nodes().any(|node| eligible.contains(node)) {
            ", apart from room that is held for a waiting job"
        } else if aggregates.system_reservations > 0 {
            ", apart from room that is held for a system job"
        } else if !aggregates.moves.batches_under_way.is_empty() {
            ", apart from room that is held for moves"
        } else {
            ""
        };
        let names = |resources: ResourceSet, conjunction: &str| {
            let catalog = &state.stored().catalog;
            let named = catalog.resources().filter(|&it| resources.contains(it));
            let named: Vec<_> = named.map(|resource| &**catalog.name(resource)).collect();
            named.join(conjunction)
        };
        match lack {
            Lack::Absent(of) => format!("no {node} has any {}", names(of, " or ")),
            Lack::TooLarge(of) => {
                format!("no {node} has that much {}, even empty", names(of, " or "))
            }
            Lack::OpenNodes => {
                format!(
                    "every {node} is down, disconnected, ineligible, draining, overloaded or overfull"
                )
            }
            Lack::Each(of) => format!("no {open_node} has enough free {}{held}", names(of, " or ")),
            Lack::Together(of) => format!(
                "no {open_node} has enough free {} at once{held}",
                names(of, " and ")
            ),
            Lack::Distance => {
                let held = match state.stored().reservations().next() {
                    Some(_) => ", counting work that room is held for",
                    None => "",
                };
                format!("other work's apart_from keeps it from every {node} that has room{held}")
            }
        }
    }
}

/// The rule that rules out the last of the nodes.
fn describe_rule(Diagnosis { kind, subject, .. }: Diagnosis) -> String {
    match kind {
        RejectionKind::Pool => format!("pool {subject:?} has no nodes"),
        RejectionKind::Datacenter => format!("no node of its pool is in datacenter {subject}"),
        RejectionKind::Taint => format!(
            "every node that its other rules allow has a taint that it does not tolerate, \
             such as {subject}"
        ),
        _ => format!("no node that its other rules allow meets the constraint {subject}"),
    }
}
