//! Whether a demand fits in what one node has left.
//!
//! [`NodeCheck::check`] is the definition. The placer stops it at the first [`Misfit`], and
//! `explain` lets it run to the end.

use std::ops::ControlFlow;

use fixedbitset::FixedBitSet;

use super::Precedence;
use crate::model::{AdmissionPolicy, CPU, Demand, MEMORY, Resource, WHOLE_DEVICE};
use crate::state::{Node, NodeUsage, When};

pub(super) const WHOLE: i64 = WHOLE_DEVICE as i64;

/// Which of a node's capacity counts as free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CapacityView {
    pub when: When,
    /// Whether what a backfill reservation keeps counts as free.
    pub includes_reserved: bool,
}

impl CapacityView {
    pub const NOW: Self = Self {
        when: When::Now,
        includes_reserved: false,
    };
    pub const AFTER_EXITS: Self = Self {
        when: When::AfterExits,
        includes_reserved: false,
    };
    pub const EMPTY: Self = Self {
        when: When::Empty,
        includes_reserved: true,
    };

    pub const fn with_reserved(self) -> Self {
        Self {
            includes_reserved: true,
            ..self
        }
    }
}

/// The devices of a node that a demand may use, by index; `None` for all of them.
pub type DeviceMask<'a> = Option<&'a FixedBitSet>;

/// One way in which a demand does not fit a node.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Misfit {
    /// Its status or its mode keeps new work away.
    Closed,
    /// Moves are emptying it, or making room on it for a job.
    ClosedByMoves,
    /// Measured use is past capacity.
    Overloaded(Resource),
    /// More is charged than the node has, as after adoption or a change to the node.
    Overfull(Resource),
    Insufficient(Resource),
    Ports,
}

/// One demand on one node.
#[derive(Clone, Copy)]
pub(super) struct NodeCheck<'a> {
    pub node: &'a Node,
    pub usage: &'a NodeUsage,
    pub demand: &'a Demand,
    pub devices: DeviceMask<'a>,
    pub precedence: Precedence<'a>,
}

impl NodeCheck<'_> {
    #[inline]
    pub fn fits(&self, view: CapacityView) -> bool {
        self.check(view, |_| ControlFlow::Break(())).is_continue()
    }

    /// Reports each misfit, until `report` breaks.
    #[inline]
    pub fn check(
        &self,
        view: CapacityView,
        mut report: impl FnMut(Misfit) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        check_open(self.usage, view.when, self.precedence, &mut report)?;
        let ask = &*self.demand.ask;
        // A passed cap on CPU or memory shuts out even work that asks for none.
        let unasked = [CPU, MEMORY]
            .into_iter()
            .filter(|&resource| ask.get(resource) == 0);
        for (resource, asked) in ask.iter().chain(unasked.map(|resource| (resource, 0))) {
            if self.obtainable(resource, view) < asked.into() {
                report(Misfit::Insufficient(resource))?;
            }
        }
        if !self.has_ports(view.when) {
            report(Misfit::Ports)?;
        }
        ControlFlow::Continue(())
    }

    /// The part of [`Self::check`] that [`available`] and [`is_open`] leave undecided.
    pub fn fits_besides_amounts(&self, when: When) -> bool {
        let ask = &*self.demand.ask;
        let has_devices = |(resource, asked): (Resource, i32)| {
            !self.usage.has_devices(resource)
                || self.largest_device_ask(resource, when) >= asked.into()
        };
        self.dedicated_cpu(when)
            .is_none_or(|free| free >= ask.get(CPU).into())
            && ask.iter().all(has_devices)
            && self.has_ports(when)
    }

    /// The largest amount of a resource that this demand could be given. May be negative.
    #[inline]
    pub fn obtainable(&self, resource: Resource, view: CapacityView) -> i64 {
        let available = self.available(resource, view);
        if resource == CPU {
            self.dedicated_cpu(view.when)
                .map_or(available, |free| free.min(available))
        } else if self.devices.is_some() && self.usage.has_devices(resource) {
            self.largest_device_ask(resource, view.when).min(available)
        } else {
            available
        }
    }

    /// As [`available`], with the demand's precedence.
    #[inline]
    pub fn available(&self, resource: Resource, view: CapacityView) -> i64 {
        available_with(self.usage, resource, view, self.precedence)
    }

    /// If the demand's CPU is dedicated: how much is uncharged, since it cannot be overcommitted.
    pub fn dedicated_cpu(&self, when: When) -> Option<i64> {
        self.demand.ask.dedicated_cpu.then(|| {
            self.usage.resource(CPU).usable - self.precedence.charged(self.usage, CPU, when)
        })
    }

    /// The index of each device of a kind that the demand may use, and how much of it is free.
    pub fn free_devices(&self, kind: Resource, when: When) -> impl Iterator<Item = (usize, i64)> {
        let is_allowed =
            |(index, _): &(usize, i64)| self.devices.is_none_or(|mask| mask.contains(*index));
        let before = self.precedence.first_ignored_move();
        self.usage
            .free_devices_for(kind, when, before)
            .filter(is_allowed)
    }

    fn largest_device_ask(&self, kind: Resource, when: When) -> i64 {
        let free = FreeDevices::of(self.free_devices(kind, when));
        free.largest_share.max(free.untouched * WHOLE)
    }

    #[inline]
    pub fn has_ports(&self, when: When) -> bool {
        let ports = &self.demand.selector.ports;
        ports.is_empty() || self.pick_ports(ports, when).is_some()
    }
}

/// Whether a node may be given anything. One that is past capacity in any resource may not.
#[inline]
pub fn is_open(usage: &NodeUsage, when: When) -> bool {
    check_open(usage, when, Precedence::Ordinary, &mut |_| {
        ControlFlow::Break(())
    })
    .is_continue()
}

pub fn is_overloaded_or_overfull(usage: &NodeUsage) -> bool {
    let mut report = |misfit| {
        if matches!(misfit, Misfit::Overloaded(_) | Misfit::Overfull(_)) {
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    };
    check_open(usage, When::Now, Precedence::Ordinary, &mut report).is_break()
}

#[inline]
fn check_open(
    usage: &NodeUsage,
    when: When,
    precedence: Precedence,
    report: &mut impl FnMut(Misfit) -> ControlFlow<()>,
) -> ControlFlow<()> {
    if !usage.takes_work {
        report(Misfit::Closed)?;
    }
    if when == When::Empty {
        return ControlFlow::Continue(());
    }
    if usage.is_closed_by_moves() && matches!(precedence, Precedence::Ordinary) {
        report(Misfit::ClosedByMoves)?;
    }
    for (resource, amounts) in usage.resource_ids().zip(&usage.resources) {
        if amounts.is_overloaded() && !precedence.ignores_use() {
            report(Misfit::Overloaded(resource))?;
        }
        // What runs on an unhealthy device is charged, but takes nothing from the healthy ones.
        if amounts.charged.at(When::AfterExits) > amounts.usable
            && usage.free(resource, When::AfterExits) < 0
            && precedence.charged(usage, resource, When::AfterExits) > amounts.usable
        {
            report(Misfit::Overfull(resource))?;
        }
    }
    ControlFlow::Continue(())
}

/// The largest amount of a resource that one more ask could have. May be negative.
#[inline]
pub fn available(usage: &NodeUsage, resource: Resource, view: CapacityView) -> i64 {
    available_with(usage, resource, view, Precedence::Ordinary)
}

#[inline]
fn available_with(
    usage: &NodeUsage,
    resource: Resource,
    view: CapacityView,
    precedence: Precedence,
) -> i64 {
    let has_reservations =
        usage.reservation.is_some() || usage.system_reservations.is_some() || usage.moves.is_some();
    if usage.devices.is_empty() && !has_reservations && usage.policies.is_none() {
        let amounts = usage.resource(resource);
        return amounts.usable - amounts.charged.at(view.when);
    }
    let held = match &usage.reservation {
        Some(amounts) if !view.includes_reserved => amounts.get(resource),
        Some(_) | None => 0,
    };
    let reserved = held + precedence.reserved(usage, resource, view.when);
    if usage.has_devices(resource) {
        let devices = usage.free_devices_for(resource, view.when, precedence.first_ignored_move());
        available_devices(FreeDevices::of(devices), reserved, held > 0)
    } else {
        let admitted = admitted(usage, resource, view.when, precedence);
        let reserved = reserved + precedence.kept_for_moves(usage, resource, view.when);
        // A reservation takes what there is, and never makes a node look overfull.
        (admitted - reserved).max(admitted.min(0))
    }
}

/// One number serves asks for whole devices and for a share, as any share fits an untouched device.
fn available_devices(free: FreeDevices, reserved: i64, is_held: bool) -> i64 {
    let reserved_devices = (reserved + WHOLE - 1) / WHOLE;
    if free.untouched > reserved_devices {
        (free.untouched - reserved_devices) * WHOLE
    } else if is_held {
        0
    } else {
        // Shares that are reserved for system jobs can all go on the device with the most room.
        (free.largest_share - reserved).max(0)
    }
}

/// How much more the admission policy lets a node take.
fn admitted(usage: &NodeUsage, resource: Resource, when: When, precedence: Precedence) -> i64 {
    let amounts = usage.resource(resource);
    let uncharged = amounts.usable - precedence.charged(usage, resource, when);
    if amounts.usable <= 0 {
        return uncharged;
    }
    let under_cap = under_request_cap(usage, resource, when);
    match usage.policy(resource) {
        AdmissionPolicy::Unchecked(_) => under_cap.unwrap_or(i32::MAX.into()),
        AdmissionPolicy::Reserved | AdmissionPolicy::Volatile(_) | AdmissionPolicy::Reclaim(_) => {
            under_cap.map_or(uncharged, |under_cap| under_cap.min(uncharged))
        }
    }
}

/// How much more may be requested, if `max_overcommit` caps the requests.
pub(super) fn under_request_cap(usage: &NodeUsage, resource: Resource, when: When) -> Option<i64> {
    Some(usage.request_cap(resource)? - usage.resource(resource).requested.at(when))
}

#[derive(Default)]
pub(super) struct FreeDevices {
    /// How many have nothing on them.
    pub untouched: i64,
    /// The most that is free on any one.
    pub largest_share: i64,
}

impl FreeDevices {
    pub fn of(devices: impl Iterator<Item = (usize, i64)>) -> Self {
        let mut summary = Self::default();
        for (_, free) in devices {
            summary.untouched += i64::from(free == WHOLE);
            summary.largest_share = summary.largest_share.max(free);
        }
        summary
    }
}
