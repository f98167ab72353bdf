//! Checks that facts from outside refer only to each other, and that their sizes are sane.

use crate::model::{
    Ask, Catalog, LaneId, MAX_COUNT, MAX_DEVICES_PER_NODE, MAX_RESOURCES, MAX_SECONDS, NodeId,
};
use crate::state::{Allocation, Facts, Job, JobRecord, Node};

/// Counters beyond this could overflow, and no cluster lives to reach it.
const MAX_COUNTER: u64 = 1 << 62;

/// The first kind of fact that is unsound, if any is.
pub fn fault_in(facts: &Facts) -> Option<&'static str> {
    let (kinds, built_in) = (&facts.catalog.0, Catalog::default().0);
    if !kinds.starts_with(&built_in) || kinds.len() > MAX_RESOURCES {
        return Some("its list of resources");
    }
    let mut held = facts.pools.iter().flat_map(|pool| &pool.hold).flat_map(|hold| &hold.amounts);
    let checks = [
        ("its configuration", facts.config.check().is_ok()),
        ("its clock", (0.0..=MAX_SECONDS).contains(&facts.clock.now)),
        ("a counter", (facts.counters.turn | facts.counters.record) < MAX_COUNTER),
        ("a counter", facts.allocations.last_id() < MAX_COUNTER),
        ("a node", facts.nodes.iter().all(|node| facts.is_sound_node(node))),
        ("a hold", held.all(|(node, _)| facts.has_node(*node))),
        ("an account", facts.accounts.iter().all(|a| a.pool.index() < facts.pools.len())),
        ("a job", facts.jobs.iter().flatten().all(|record| facts.is_sound_job(record))),
        ("an allocation", facts.allocations.iter().all(|a| facts.is_sound_allocation(a))),
        ("a measurement", facts.usage.keys().all(|&id| facts.allocations.get(id).is_some())),
    ];
    checks.into_iter().find(|&(_, is_sound)| !is_sound).map(|(what, _)| what)
}

impl Facts {
    fn has_node(&self, id: NodeId) -> bool {
        id.index() < self.nodes.len()
    }

    fn has_seat(&self, job: &Job, lane: LaneId, seat: u32) -> bool {
        let seats = if job.spec.kind.is_per_node() { self.nodes.len() } else { MAX_COUNT as usize };
        lane.index() < job.lanes.len() && (seat as usize) < seats
    }

    fn is_sound_ask(&self, ask: &Ask) -> bool {
        ask.amounts.is_sorted_by(|a, b| a.0 < b.0)
            && ask.iter().all(|(kind, amount)| kind.index() < self.catalog.0.len() && amount > 0)
    }

    fn is_sound_node(&self, node: &Node) -> bool {
        let devices: u64 = node.spec.devices.iter().map(|device| u64::from(device.count)).sum();
        let kinds = node.spec.devices.iter().map(|device| &device.kind);
        let mut names = node.spec.resources.iter().map(|(name, _)| name).chain(kinds);
        node.pool.index() < self.pools.len()
            && devices <= MAX_DEVICES_PER_NODE.into()
            && names.all(|name| self.catalog.find(name).is_some())
    }

    fn is_sound_job(&self, record: &JobRecord) -> bool {
        let job = &*record.job;
        let groups_are_sound = job.groups().all(|(lane, group)| {
            let revisions = &job.lanes[lane.index()].revisions;
            job.spec.groups.get(group.position).is_some_and(|g| (0..=MAX_COUNT).contains(&g.count))
                && revisions.iter().any(|revision| revision.number == group.revision)
                && self.is_sound_ask(&group.demand.ask)
                && group.rules.iter().all(|rule| rule.counter < job.counters.len())
        });
        groups_are_sound
            && job.account.index() < self.accounts.len()
            && job.lanes.iter().flat_map(|lane| &lane.revisions).all(|r| self.is_sound_ask(&r.ask))
            && record.evaluations.is_sorted_by(|a, b| a.id < b.id)
            && record.deployments.is_sorted_by(|a, b| a.id < b.id)
            && record.seats.iter().all(|(&(lane, number), seat)| {
                self.has_seat(job, lane, number) && seat.failed_on.iter().all(|&n| self.has_node(n))
            })
    }

    fn is_sound_allocation(&self, allocation: &Allocation) -> bool {
        let origin_is_sound = allocation.copy().is_none_or(|copy| {
            self.has_job(copy.job) && {
                let job = &self.job(copy.job).job;
                let revisions = || job.lanes[copy.lane.index()].revisions.iter();
                self.has_seat(job, copy.lane, copy.seat)
                    && revisions().any(|revision| revision.number == copy.revision)
            }
        });
        origin_is_sound
            && (1..=self.allocations.last_id()).contains(&allocation.id.0)
            && self.has_node(allocation.node)
            && allocation.account.index() < self.accounts.len()
            && self.is_sound_ask(&allocation.ask)
    }
}
