//! Spares victims that the rest of the round made unnecessary.
//!
//! Each decision takes no more than it needs, but a later one may free so much on the same node
//! that an earlier victim fits again. Nobody has been told yet, so it simply stays.

use super::Round;
use crate::model::WHOLE_DEVICE;
use crate::place::Terms;
use crate::state::{Allocation, Effect, Phase, Reason, Room, Status, When};

impl Round<'_, '_> {
    pub(super) fn reprieve(&mut self) {
        let evicted = self.preemptor.as_mut().map(|p| std::mem::take(&mut p.evicted));
        // The later a victim was taken, the lower its DRU.
        for members in evicted.into_iter().flatten().rev() {
            let start = self.state.savepoint();
            if !members.into_iter().all(|member| self.reinstate(member)) {
                self.state.roll_back(start);
            }
        }
    }

    /// `former` is the allocation as it was before its eviction.
    fn reinstate(&mut self, former: Allocation) -> bool {
        let (id, node, copy) = (former.id, former.node, former.copy());
        let active = &self.state.tallies().accounts[former.account.index()].active;
        let group = copy.map(|copy| (copy.job, copy.lane));
        let Allocation { status, reason, .. } = *self.state.allocation(id);
        let may_stay = (status, reason) == (Status::Stopping, Reason::Preempted)
            && self.has_its_room(&former)
            && self.standings[former.account]
                .over_quota(active, |r| former.ask.get(r).into())
                .is_none()
            && Terms::new(self.state, group, &[]).extra(node).is_some();
        if !may_stay {
            return false;
        }
        copy.inspect(|copy| self.state.edit_seat(copy.place(), |seat| seat.phase = Phase::Open));
        self.state.apply(Effect::Allocation(id, Some(Box::new(former))));

        let leaving = self.state.allocations_on(node).filter(|a| a.status == Status::Stopping);
        let leaving: Vec<_> = leaving.map(|allocation| allocation.id).collect();
        for heir in self.state.heirs_of(id).collect::<Vec<_>>() {
            self.state.edit_allocation(heir, |heir| {
                let after = &mut heir.details.get_or_insert_default().after;
                after.retain(|other| *other != id && !leaving.contains(other));
                after.extend(&leaving);
                after.sort_unstable();
                if after.is_empty() {
                    heir.status = Status::Running;
                }
            });
        }
        true
    }

    /// Whether nobody has been promised its amounts, its devices or its ports.
    fn has_its_room(&self, victim: &Allocation) -> bool {
        let (load, details) = (self.state.load(victim.node), victim.details());
        let tracks = self.state.facts().tracks(victim.id);
        let has_amounts = victim.ask.iter().all(|(resource, request)| {
            let charge = load.charge(&victim.ask, resource, request, tracks);
            load.room(resource, Room::AFTER_EXITS) >= charge.max(request.into())
        });
        let has_devices = details.devices.iter().map(|&index| usize::from(index)).all(|index| {
            let kind = load.devices[index].kind;
            let share = i64::from(victim.ask.get(kind).min(WHOLE_DEVICE));
            load.free_devices(kind, When::AfterExits, None)
                .any(|(at, free)| at == index && free >= share)
        });
        let has_ports = details.ports.iter().all(|port| {
            let taken = load.ports[&(port.network.clone(), port.number)];
            taken.all == taken.leaving
        });
        has_amounts && has_devices && has_ports
    }
}
