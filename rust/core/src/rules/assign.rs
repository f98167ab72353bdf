//! Which devices and ports an allocation gets on its node.

use super::exit_dependencies::exits_needed;
use super::fit::NodeCheck;
use super::{CapacityView, DeviceMask, Precedence, Query, available};
use crate::model::{Ask, Name, NodeId, PortSpec, Resource, Result, WHOLE_DEVICE, require};
use crate::state::{Allocation, Assignment, BoundPort, State, When, share_per_device};

impl Query<'_> {
    /// For a node that fits.
    #[inline]
    pub fn assign(&self, node: NodeId, when: When) -> Assignment {
        self.assign_among(node, self.eligible.allowed_devices(node), when)
    }

    /// As [`Self::assign`], for a caller that has narrowed the choice of devices.
    #[inline]
    pub fn assign_among(&self, node: NodeId, devices: DeviceMask, when: When) -> Assignment {
        let check = NodeCheck {
            devices,
            ..self.on(node)
        };
        let mut assignment = check.assign(node, when);
        if when != When::Now {
            assignment.after =
                exits_needed(self.state, &self.demand.ask, &assignment, check.precedence);
        }
        assignment
    }
}

impl NodeCheck<'_> {
    /// Its devices and ports, with no exit to wait for.
    #[inline]
    pub fn assign(&self, node: NodeId, when: When) -> Assignment {
        let mut assignment = Assignment {
            node,
            devices: Vec::new(),
            ports: Vec::new(),
            after: Vec::new(),
        };
        if !self.usage.devices.is_empty() {
            assignment.devices = self.pick_devices(when);
        }
        let ports = &self.demand.selector.ports;
        if !ports.is_empty() {
            assignment.ports = self.pick_ports(ports, when).expect("it fits");
        }
        assignment
    }

    /// Best fit: the fullest device that takes a share, or the first untouched ones. A device that
    /// is free now beats one that must wait for an exit.
    fn pick_devices(&self, when: When) -> Vec<u16> {
        let mut picked = Vec::new();
        for (kind, amount) in self.demand.ask.iter() {
            if !self.usage.has_devices(kind) {
                continue;
            }
            let share = share_per_device(amount);
            let must_wait = |index: usize| {
                i64::from(WHOLE_DEVICE) - self.usage.devices[index].taken.at(When::Now) < share
            };
            let mut fitting: Vec<_> = self
                .free_devices(kind, when)
                .filter(|&(_, free)| free >= share)
                .collect();
            fitting.sort_unstable_by_key(|&(index, free)| (must_wait(index), free, index));
            picked.extend(
                fitting[..device_count(amount)]
                    .iter()
                    .map(|&(index, _)| index as u16),
            );
        }
        picked.sort_unstable();
        picked
    }

    /// A number for each of `wanted`, in its order. `None` if one cannot be had.
    pub fn pick_ports(&self, wanted: &[PortSpec], when: When) -> Option<Vec<BoundPort>> {
        let spec = &*self.node.spec;
        let mut bound: Vec<BoundPort> = Vec::with_capacity(wanted.len());
        for PortSpec {
            label,
            number,
            network,
        } in wanted
        {
            if !spec.networks.contains(network) {
                return None;
            }
            let is_free = |number: u16, when: When| {
                spec.reserved_ports.binary_search(&number).is_err()
                    && self.usage.port_users(network, number, when) == 0
                    && !self
                        .precedence
                        .is_port_reserved(self.usage, network, number, when)
            };
            let is_ours = |number: u16| {
                wanted
                    .iter()
                    .any(|other| other.number == Some(number) && other.network == *network)
                    || bound
                        .iter()
                        .any(|other| other.number == number && other.network == *network)
            };
            let (low, high) = spec.dynamic_ports;
            let first_dynamic =
                |when| (low..=high).find(|&number| is_free(number, when) && !is_ours(number));
            let number = match *number {
                Some(number) => is_free(number, when).then_some(number),
                None if when == When::AfterExits => {
                    first_dynamic(When::Now).or_else(|| first_dynamic(when))
                }
                None => first_dynamic(when),
            };
            bound.push(BoundPort {
                label: label.clone(),
                network: network.clone(),
                number: number?,
            });
        }
        Some(bound)
    }

    pub fn free_dynamic_ports(&self, network: &Name, when: When) -> usize {
        let spec = &*self.node.spec;
        let (low, high) = spec.dynamic_ports;
        let reserved = spec
            .reserved_ports
            .iter()
            .filter(|port| (low..=high).contains(port))
            .count();
        let taken = (self.usage.ports.iter())
            .flat_map(|ports| ports.range((network.clone(), low)..=(network.clone(), high)))
            // A port may have been reserved after it was bound.
            .filter(|((_, port), _)| spec.reserved_ports.binary_search(port).is_err())
            .filter(|(_, taken)| taken.at(when) > 0)
            .count();
        (low..=high).len().saturating_sub(taken + reserved)
    }
}

/// How many devices an ask for this amount is spread over.
pub(super) fn device_count(amount: i32) -> usize {
    (amount / WHOLE_DEVICE).max(1) as usize
}

/// Whether an allocation that is stopping could go on running: nobody has been promised its
/// amounts, its devices or its ports.
pub fn can_keep_its_place(state: &State, allocation: &Allocation) -> bool {
    let usage = state.usage(allocation.node);
    let tracks = state.stored().tracks(allocation.id);
    let Allocation { ask, .. } = allocation;
    let has_amount = |(resource, request): (Resource, i32)| {
        let needed = usage.charge(ask, resource, tracks).max(request.into());
        available(usage, resource, CapacityView::AFTER_EXITS) >= needed
    };
    let has_device = |&index: &u16| {
        let kind = usage.devices[usize::from(index)].kind;
        usage
            .free_devices(kind, When::AfterExits)
            .any(|(other, free)| {
                other == usize::from(index) && free >= share_per_device(ask.get(kind))
            })
    };
    let has_port = |BoundPort {
                        network, number, ..
                    }: &BoundPort| {
        usage.port_users(network, *number, When::AfterExits) == 0
            && !Precedence::Ordinary.is_port_reserved(usage, network, *number, When::AfterExits)
    };
    ask.iter().all(has_amount)
        && allocation.details().devices.iter().all(has_device)
        && allocation.details().ports.iter().all(has_port)
}

/// The devices of work that already runs: those that were `listed` and, for the rest of the ask,
/// those that fit it best. It is given devices even if none fits.
pub fn devices_for_adoption(
    state: &State,
    node: NodeId,
    ask: &Ask,
    listed: &[u16],
) -> Result<Vec<u16>> {
    let usage = state.usage(node);
    let catalog = &state.stored().catalog;
    let mut chosen = Vec::new();
    for (kind, amount) in ask.iter().filter(|&(kind, _)| catalog.is_device(kind)) {
        let mut candidates: Vec<_> = (0u16..)
            .zip(&usage.devices)
            .filter(|(_, device)| device.kind == kind)
            .collect();
        candidates.sort_by_key(|(index, device)| {
            let spare =
                i64::from(WHOLE_DEVICE) - device.taken.at(When::Now) - share_per_device(amount);
            let misfit = device.healthy.then_some((spare < 0, spare.abs()));
            (!listed.contains(index), !device.healthy, misfit)
        });
        let count = device_count(amount);
        require!(
            candidates.len() >= count,
            "",
            "the node has {} of kind {:?}, not {count}",
            candidates.len(),
            catalog.name(kind)
        );
        chosen.extend(candidates[..count].iter().map(|&(index, _)| index));
    }
    for index in listed {
        require!(
            chosen.contains(index),
            "",
            "device {index} is not on the node, or is more than was asked for"
        );
    }
    chosen.sort_unstable();
    Ok(chosen)
}
