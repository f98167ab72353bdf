//! Which stopping allocations must exit before a new one can start in their room.

use std::collections::BTreeMap;

use super::load::per_device;
use super::{Allocation, BoundPort, Grant, Load, State, Status, When};
use crate::model::{AllocationId, Ask, Name, NodeId, Resource, WHOLE_DEVICE};
use crate::usage::Track;

/// Anything of which a node has a limited amount.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Scarce {
    Charge(Resource),
    Request(Resource),
    Device(u16),
    Port(Name, u16),
}

type Footprint = BTreeMap<Scarce, i64>;

impl State {
    /// A set of exits that makes room for `ask`, and from which none can be left out.
    pub fn exits_needed(&self, node: NodeId, ask: &Ask, grant: &Grant) -> Vec<AllocationId> {
        let load = self.load(node);
        let mut short = footprint(load, ask, &grant.devices, &grant.ports, &[]);
        short.iter_mut().for_each(|(scarce, amount)| *amount -= free_now(load, scarce));
        let of = |a: &Allocation| {
            footprint(
                load,
                &a.ask,
                &a.details().devices,
                &a.details().ports,
                self.facts.tracks(a.id),
            )
        };
        let with_status = |status| self.allocations_on(node).filter(move |a| a.status == status);
        let mut leaving: BTreeMap<_, _> =
            with_status(Status::Stopping).map(|a| (a.id, of(a))).collect();

        // An earlier heir and those it waits for never run together, so their overlap counts once.
        for heir in with_status(Status::Pending) {
            for (scarce, mut amount) in of(heir) {
                for id in &heir.details().after {
                    let Some(left) = leaving.get_mut(id).and_then(|f| f.get_mut(&scarce)) else {
                        continue;
                    };
                    let overlap = amount.min(*left);
                    (amount, *left) = (amount - overlap, *left - overlap);
                    short.entry(scarce.clone()).and_modify(|short| *short -= overlap);
                }
            }
        }

        let give = |short: &mut Footprint, freed: &Footprint, sign: i64| {
            short.iter_mut().for_each(|(s, short)| *short -= sign * freed.get(s).unwrap_or(&0));
        };
        leaving.values().for_each(|freed| give(&mut short, freed, 1));
        let mut needed = Vec::new();
        for (&id, freed) in leaving.iter().rev() {
            give(&mut short, freed, -1);
            if freed.keys().any(|scarce| short.get(scarce).is_some_and(|&short| short > 0)) {
                give(&mut short, freed, 1);
                needed.push(id);
            }
        }
        needed.reverse();
        needed
    }
}

fn footprint(
    load: &Load,
    ask: &Ask,
    devices: &[u16],
    ports: &[BoundPort],
    tracks: &[Track],
) -> Footprint {
    let mut footprint = Footprint::new();
    // What was never requested may still be used, and charged.
    let measured = tracks.iter().map(|track| (track.resource, ask.get(track.resource)));
    for (resource, request) in ask.iter().chain(measured).filter(|&(r, _)| !load.has_devices(r)) {
        footprint.insert(Scarce::Charge(resource), load.charge(ask, resource, request, tracks));
        if load.request_cap(resource).is_some() {
            footprint.insert(Scarce::Request(resource), request.into());
        }
    }
    let share = |index: u16| per_device(ask.get(load.devices[usize::from(index)].kind));
    footprint.extend(devices.iter().map(|&index| (Scarce::Device(index), share(index))));
    footprint.extend(ports.iter().map(|port| (Scarce::Port(port.network.clone(), port.number), 1)));
    footprint.retain(|_, amount| *amount > 0);
    footprint
}

fn free_now(load: &Load, scarce: &Scarce) -> i64 {
    match scarce {
        Scarce::Charge(resource) => load.free(*resource, When::Now),
        Scarce::Request(resource) => {
            load.request_cap(*resource).unwrap_or(0) - load.line(*resource).all.requested
        }
        Scarce::Device(index) => {
            i64::from(WHOLE_DEVICE) - load.devices[usize::from(*index)].taken.all
        }
        Scarce::Port(network, number) => {
            1 - load.ports.get(&(network.clone(), *number)).map_or(0, |taken| taken.all)
        }
    }
}
