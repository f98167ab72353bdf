//! What fits on one node, and which devices and ports it would get. The plain definition of fit.

use fixedbitset::FixedBitSet;

use super::load::{Use, per_device};
use super::{BoundPort, Claim, Load, State};
use crate::model::{
    Ask, CPU, Demand, MEMORY, Name, NodeId, NodeSpec, Policy, PortSpec, Resource, WHOLE_DEVICE,
};

/// Which of a node's allocations to count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    Now,
    /// Once all that is stopping has exited.
    AfterExits,
    Empty,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Room {
    pub when: When,
    /// Counts held room as free.
    pub ignores_hold: bool,
}

impl Room {
    pub const NOW: Self = Self { when: When::Now, ignores_hold: false };
    pub const AFTER_EXITS: Self = Self { when: When::AfterExits, ignores_hold: false };
    pub const EMPTY: Self = Self { when: When::Empty, ignores_hold: true };
}

/// The devices of a node that an ask may use; `None` for all of them.
pub type DeviceMask<'a> = Option<&'a FixedBitSet>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Grant {
    pub devices: Vec<u16>,
    pub ports: Vec<BoundPort>,
}

const WHOLE: i64 = WHOLE_DEVICE as i64;

impl Use {
    fn at(self, when: When) -> i64 {
        match when {
            When::Now => self.all,
            When::AfterExits => self.all - self.leaving,
            When::Empty => 0,
        }
    }
}

impl Load {
    #[inline]
    pub fn claim(&self, resource: Resource, when: When) -> Claim {
        let line = self.line(resource);
        match when {
            When::Now => line.all,
            When::AfterExits => Claim {
                requested: line.all.requested - line.leaving.requested,
                charged: line.all.charged - line.leaving.charged,
            },
            When::Empty => Claim::default(),
        }
    }

    pub fn has_devices(&self, kind: Resource) -> bool {
        self.devices.iter().any(|device| device.kind == kind)
    }

    /// Usable less charged. What runs on an unhealthy device takes nothing from the others.
    pub fn free(&self, resource: Resource, when: When) -> i64 {
        if self.has_devices(resource) {
            return self.free_devices(resource, when, None).map(|(_, free)| free).sum();
        }
        self.line(resource).usable - self.claim(resource, when).charged
    }

    /// What is free of each healthy device of a kind.
    pub fn free_devices(
        &self,
        kind: Resource,
        when: When,
        mask: DeviceMask,
    ) -> impl Iterator<Item = (usize, i64)> {
        let devices = self.devices.iter().enumerate();
        devices
            .filter(move |(at, d)| {
                d.kind == kind && d.healthy && mask.is_none_or(|m| m.contains(*at))
            })
            .map(move |(at, device)| (at, WHOLE - device.taken.at(when)))
    }

    /// The largest amount of `resource` that one more ask could have. May be negative.
    #[inline]
    pub fn room(&self, resource: Resource, room: Room) -> i64 {
        if self.devices.is_empty() && self.held.is_none() && self.policies.is_none() {
            return self.line(resource).usable - self.claim(resource, room.when).charged;
        }
        self.room_in_general(resource, room)
    }

    fn room_in_general(&self, resource: Resource, room: Room) -> i64 {
        let held = self.held.as_ref().filter(|_| !room.ignores_hold).map_or(0, |h| h.get(resource));
        if self.has_devices(resource) {
            // One number serves both kinds of ask, as any share fits an untouched device.
            let free = self.free_devices(resource, room.when, None).map(|(_, free)| free);
            let (untouched, most) =
                free.fold((0, 0), |(n, most), f| (n + i64::from(f == WHOLE), f.max(most)));
            return match untouched - (held + WHOLE - 1) / WHOLE {
                spare if spare > 0 => spare * WHOLE,
                _ if held > 0 => 0,
                _ => most,
            };
        }
        let (usable, claim) = (self.line(resource).usable, self.claim(resource, room.when));
        let mut left = usable - claim.charged;
        if self.policies.is_some() && usable > 0 {
            let under_cap = self.request_cap(resource).map(|cap| cap - claim.requested);
            left = match self.policy(resource) {
                Policy::Unchecked(_) => under_cap.unwrap_or(i32::MAX.into()),
                _ => left.min(under_cap.unwrap_or(left)),
            };
        }
        (left - held).max(left.min(0))
    }

    /// The most that may be requested in all, if overcommit is capped.
    pub fn request_cap(&self, resource: Resource) -> Option<i64> {
        let times = self.policy(resource).max_overcommit()?;
        Some((times * self.line(resource).usable as f64 + 1e-6) as i64)
    }

    /// Whether it may be given anything. A node that is past capacity in any resource may not.
    pub fn is_open(&self, when: When) -> bool {
        let is_overfull = || match self.devices.is_empty() {
            true => {
                self.lines.iter().any(|line| line.all.charged - line.leaving.charged > line.usable)
            }
            false => self.resources().any(|resource| self.free(resource, When::AfterExits) < 0),
        };
        self.takes_work && (when == When::Empty || !(self.is_overloaded() || is_overfull()))
    }

    /// Whether the amounts fit. CPU and memory always count, even for an ask without them.
    pub fn has_room(&self, ask: &Ask, room: Room) -> bool {
        let fits = |(resource, amount): (Resource, i32)| self.room(resource, room) >= amount.into();
        self.is_open(room.when) && ask.iter().all(fits) && fits((CPU, 0)) && fits((MEMORY, 0))
    }

    /// The fullest device that takes a share, or the first untouched ones.
    fn pick_devices(
        &self,
        kind: Resource,
        amount: i32,
        when: When,
        mask: DeviceMask,
    ) -> Option<Vec<u16>> {
        let (each, count) = (per_device(amount), (amount / WHOLE_DEVICE).max(1) as usize);
        let mut fitting: Vec<_> =
            self.free_devices(kind, when, mask).filter(|&(_, free)| free >= each).collect();
        let must_wait =
            |at: usize| when != When::Empty && WHOLE - self.devices[at].taken.all < each;
        fitting.sort_unstable_by_key(|&(at, free)| (must_wait(at), free, at));
        Some(fitting.get(..count)?.iter().map(|&(at, _)| at as u16).collect())
    }
}

impl State {
    /// The devices and ports that `demand` would get, or `None` if it does not fit.
    pub fn grant(
        &self,
        node: NodeId,
        demand: &Demand,
        mask: DeviceMask,
        room: Room,
    ) -> Option<Grant> {
        let load = self.load(node);
        load.has_room(&demand.ask, room)
            .then(|| self.grant_given_room(node, demand, mask, room.when))?
    }

    /// As [`Self::grant`], for a caller that knows that the amounts fit.
    #[inline]
    pub fn grant_given_room(
        &self,
        node: NodeId,
        demand: &Demand,
        mask: DeviceMask,
        when: When,
    ) -> Option<Grant> {
        let load = self.load(node);
        if load.devices.is_empty() && !demand.ask.dedicated_cpu && demand.selector.ports.is_empty()
        {
            return Some(Grant::default());
        }
        load.grant(&self.node(node).spec, demand, mask, when)
    }

    pub fn free_dynamic_ports(&self, node: NodeId, network: &Name, when: When) -> usize {
        let spec = &self.node(node).spec;
        let (low, high) = spec.dynamic_ports;
        let bound = self.load(node).ports.range((network.clone(), low)..=(network.clone(), high));
        // A port may have been reserved after it was bound.
        let bound = bound.filter(|((_, port), _)| spec.reserved_ports.binary_search(port).is_err());
        let taken = bound.filter(|(_, taken)| taken.at(when) > 0).count();
        let reserved =
            spec.reserved_ports.iter().filter(|port| (low..=high).contains(port)).count();
        (low..=high).len().saturating_sub(taken + reserved)
    }

    /// Numbers for `wanted`, in its order, or the first port for which there is none.
    pub fn pick_ports<'a>(
        &self,
        node: NodeId,
        wanted: &'a [PortSpec],
        when: When,
    ) -> Result<Vec<BoundPort>, &'a PortSpec> {
        self.load(node).pick_ports(&self.node(node).spec, wanted, when)
    }
}

impl Load {
    pub(super) fn grant(
        &self,
        spec: &NodeSpec,
        demand: &Demand,
        mask: DeviceMask,
        when: When,
    ) -> Option<Grant> {
        let ask = &*demand.ask;
        if ask.dedicated_cpu && self.free(CPU, when) < ask.get(CPU).into() {
            return None;
        }
        let mut grant = Grant::default();
        for (kind, amount) in ask.iter().filter(|&(kind, _)| self.has_devices(kind)) {
            grant.devices.extend(self.pick_devices(kind, amount, when, mask)?);
        }
        grant.devices.sort_unstable();
        if !demand.selector.ports.is_empty() {
            grant.ports = self.pick_ports(spec, &demand.selector.ports, when).ok()?;
        }
        Some(grant)
    }

    fn pick_ports<'a>(
        &self,
        spec: &NodeSpec,
        wanted: &'a [PortSpec],
        when: When,
    ) -> Result<Vec<BoundPort>, &'a PortSpec> {
        let mut bound: Vec<BoundPort> = Vec::with_capacity(wanted.len());
        for port in wanted {
            let PortSpec { label, network, .. } = port;
            let is_free = |number: u16, when: When| {
                spec.reserved_ports.binary_search(&number).is_err()
                    && self
                        .ports
                        .get(&(network.clone(), number))
                        .is_none_or(|taken| taken.at(when) == 0)
            };
            let is_ours = |number: u16| {
                wanted.iter().any(|other| other.number == Some(number) && other.network == *network)
                    || bound.iter().any(|other| other.number == number && other.network == *network)
            };
            let (low, high) = spec.dynamic_ports;
            let dynamic =
                |when| (low..=high).find(|&number| is_free(number, when) && !is_ours(number));
            let number = match port.number {
                _ if !spec.networks.contains(network) => None,
                Some(number) => is_free(number, when).then_some(number),
                None if when == When::AfterExits => dynamic(When::Now).or_else(|| dynamic(when)),
                None => dynamic(when),
            };
            bound.push(BoundPort {
                label: label.clone(),
                network: network.clone(),
                number: number.ok_or(port)?,
            });
        }
        Ok(bound)
    }
}
