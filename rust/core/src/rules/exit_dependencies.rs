//! Which stopping allocations must exit before a new one can start in their place.

use std::collections::BTreeMap;

use super::Precedence;
use super::fit::{WHOLE, under_request_cap};
use crate::model::{AllocationId, Ask, Name, Resource};
use crate::state::{
    Allocation, Assignment, BoundPort, NodeUsage, State, Status, When, share_per_device,
};
use crate::usage::Track;

/// Anything of which a node has a limited amount.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Limited {
    Charge(Resource),
    Request(Resource),
    Device(u16),
    Port(Name, u16),
}

/// How much an allocation takes of each, where that is more than nothing.
type Footprint = BTreeMap<Limited, i64>;

/// A set of exits that makes room for `ask`, and from which none can be left out.
pub(super) fn exits_needed(
    state: &State,
    ask: &Ask,
    assignment: &Assignment,
    precedence: Precedence,
) -> Vec<AllocationId> {
    let usage = state.usage(assignment.node);
    let mut lacking = footprint(usage, ask, &assignment.devices, &assignment.ports, &[]);
    for (limited, amount) in &mut lacking {
        *amount -= free_now(usage, limited) - kept_for_moves(usage, limited, precedence);
    }
    let footprint_of = |allocation: &Allocation| {
        let details = allocation.details();
        let tracks = state.stored().tracks(allocation.id);
        footprint(
            usage,
            &allocation.ask,
            &details.devices,
            &details.ports,
            tracks,
        )
    };
    let with_status = |status| {
        state
            .allocations_on(assignment.node)
            .filter(move |other| other.status == status)
    };
    let mut stopping: BTreeMap<_, _> = with_status(Status::Stopping)
        .map(|other| (other.id, footprint_of(other)))
        .collect();

    // A pending allocation and those it waits for never run together, so their overlap counts once.
    for pending in with_status(Status::Pending) {
        for (limited, mut unmatched) in footprint_of(pending) {
            for id in &pending.details().after {
                let Some(freed) = stopping.get_mut(id).and_then(|all| all.get_mut(&limited)) else {
                    continue;
                };
                let overlap = unmatched.min(*freed);
                unmatched -= overlap;
                *freed -= overlap;
                if let Some(lacking) = lacking.get_mut(&limited) {
                    *lacking -= overlap;
                }
            }
        }
    }

    // Count on every exit, and then do without each that can be spared, newest first.
    for freed in stopping.values() {
        count_on(&mut lacking, freed);
    }
    let mut needed = Vec::new();
    for (&id, freed) in stopping.iter().rev() {
        let is_needed = freed.iter().any(|(limited, amount)| {
            lacking
                .get(limited)
                .is_some_and(|lacking| lacking + amount > 0)
        });
        if is_needed {
            needed.push(id);
        } else {
            subtract_freed(&mut lacking, freed);
        }
    }
    needed.reverse();
    needed
}

fn count_on(lacking: &mut Footprint, freed: &Footprint) {
    for (limited, amount) in lacking {
        *amount -= freed.get(limited).unwrap_or(&0);
    }
}

fn subtract_freed(lacking: &mut Footprint, freed: &Footprint) {
    for (limited, amount) in lacking {
        *amount += freed.get(limited).unwrap_or(&0);
    }
}

fn footprint(
    usage: &NodeUsage,
    ask: &Ask,
    devices: &[u16],
    ports: &[BoundPort],
    tracks: &[Track],
) -> Footprint {
    let mut footprint = Footprint::new();
    // What was never requested may still be used, and charged.
    let resources = ask
        .iter()
        .map(|(resource, _)| resource)
        .chain(tracks.iter().map(|track| track.resource));
    for resource in resources.filter(|&resource| !usage.has_devices(resource)) {
        footprint.insert(
            Limited::Charge(resource),
            usage.charge(ask, resource, tracks),
        );
        if usage.request_cap(resource).is_some() {
            footprint.insert(Limited::Request(resource), ask.get(resource).into());
        }
    }
    for &index in devices {
        let kind = usage.devices[usize::from(index)].kind;
        footprint.insert(Limited::Device(index), share_per_device(ask.get(kind)));
    }
    for port in ports {
        footprint.insert(Limited::Port(port.network.clone(), port.number), 1);
    }
    footprint.retain(|_, amount| *amount > 0);
    footprint
}

/// A move's room is free now, and must stay so.
fn kept_for_moves(usage: &NodeUsage, limited: &Limited, precedence: Precedence) -> i64 {
    match limited {
        Limited::Charge(resource) | Limited::Request(resource) => {
            precedence.kept_for_moves(usage, *resource, When::Now)
        }
        Limited::Device(index) => {
            usage.share_kept_for_moves(usize::from(*index), precedence.first_ignored_move())
        }
        Limited::Port(..) => 0,
    }
}

fn free_now(usage: &NodeUsage, limited: &Limited) -> i64 {
    match limited {
        Limited::Charge(resource) => usage.free(*resource, When::Now),
        Limited::Request(resource) => {
            under_request_cap(usage, *resource, When::Now).expect("requests count only under a cap")
        }
        Limited::Device(index) => WHOLE - usage.devices[usize::from(*index)].taken.at(When::Now),
        Limited::Port(network, number) => 1 - usage.port_users(network, *number, When::Now),
    }
}
