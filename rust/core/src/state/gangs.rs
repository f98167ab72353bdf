//! How a gang stands against its minimum. Only an elastic gang has members to spare.

use std::iter::once;

use super::{Allocation, GroupStatus, State, Status};
use crate::model::{AllocationId, GroupId, GroupRef, JobId, ReplicaIndex, Totals};

impl State {
    /// The members that count towards a group's minimum: those that are active or done.
    pub fn members(&self, group: GroupRef) -> u32 {
        let counts = self.group_status(group).counts;
        counts.active - counts.surplus + counts.done
    }

    /// How many members a gang's group could lose without the gang breaking.
    pub fn spare_members(&self, group: GroupRef) -> u32 {
        let job = self.job(group.job);
        let (minimum, wanted) = (job.minimum(group.group), job.wanted(group.group));
        if minimum == wanted {
            return 0;
        }
        self.members(group).saturating_sub(minimum)
    }

    /// As [`Self::spare_members`], of those that run. One that is pending cannot stand in for them.
    fn spare_running_members(&self, group: GroupRef) -> u32 {
        let pending = self.group_status(group).counts.pending;
        self.spare_members(group).saturating_sub(pending)
    }

    /// Whether a gang's group could lose all of these members together.
    pub fn can_spare<'a>(
        &self,
        group: GroupRef,
        members: impl Iterator<Item = &'a Allocation>,
    ) -> bool {
        let (mut all, mut running) = (0, 0);
        for member in members {
            all += 1;
            running += u32::from(member.status == Status::Running);
        }
        all <= self.spare_members(group) && running <= self.spare_running_members(group)
    }

    /// Whether enough of a group's members are running or done.
    pub fn has_minimum(&self, group: GroupRef) -> bool {
        let pending = self.group_status(group).counts.pending;
        self.members(group) >= self.job(group.job).minimum(group.group) + pending
    }

    /// The gang that would break if an active allocation stopped.
    pub fn gang_needing(&self, allocation: &Allocation) -> Option<JobId> {
        let origin = allocation.replica()?;
        let is_needed =
            self.job(origin.job).spec.gang && !self.can_spare(origin.group_ref(), once(allocation));
        is_needed.then_some(origin.job)
    }

    /// The gang whose pending members an allocation must start with.
    pub fn gang_starting_with(&self, allocation: &Allocation) -> Option<JobId> {
        let job = allocation.job()?;
        (allocation.status == Status::Pending && self.job(job).spec.gang).then_some(job)
    }

    /// They start together, once every exit that any of them waits for has come.
    pub fn pending_members(&self, gang: JobId) -> impl DoubleEndedIterator<Item = &Allocation> {
        let groups = self
            .job_status(gang)
            .groups
            .iter()
            .filter(|group| group.counts.pending > 0);
        let members = groups
            .flat_map(GroupStatus::active_allocations)
            .map(|id| self.allocation(id));
        members.filter(|member| member.status == Status::Pending)
    }

    /// Which it is depends only on the state, and is scattered. If all members leave in turn, each
    /// exit is then handed over only a few times.
    pub(super) fn other_pending_member(
        &self,
        gang: JobId,
        member: &Allocation,
    ) -> Option<AllocationId> {
        let is_other = |it: &&Allocation| it.status == Status::Pending && it.id != member.id;
        let group = member.replica()?.group_ref();
        let current = self.job(gang).group(group.group).current;
        let count = current.map_or(0, |current| current.count);
        let status = self.group_status(group);
        let scattered = (member.id.0..).take(count as usize).filter_map(|probe| {
            let fibonacci_hash = probe.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
            status.allocation(ReplicaIndex(
                ((fibonacci_hash * u64::from(count)) >> 32) as u32,
            ))
        });
        let found = scattered.map(|id| self.allocation(id)).find(is_other);
        Some(
            found
                .or_else(|| self.pending_members(gang).find(is_other))?
                .id,
        )
    }

    /// The exits that any of its pending members waits for, in order.
    pub fn exits_awaited_by(&self, gang: JobId) -> Vec<AllocationId> {
        let members = self.pending_members(gang);
        let mut exits: Vec<_> = members
            .flat_map(|member| &member.details().after)
            .copied()
            .collect();
        exits.sort_unstable();
        exits.dedup();
        exits
    }

    /// For a job that ceases to be a gang. Its pending members were told to wait for all the gang's
    /// exits, and one that needs none itself would otherwise have nothing to start it.
    pub fn give_each_member_all_exits(&mut self, gang: JobId) {
        let exits = self.exits_awaited_by(gang);
        let members: Vec<_> = self.pending_members(gang).map(|member| member.id).collect();
        for id in members {
            self.edit_allocation(id, |member| member.details_mut().after.clone_from(&exits));
        }
    }

    /// Whether it is a gang that has its minimum, and so starts further members one by one.
    pub fn is_growing(&self, id: JobId) -> bool {
        let job = self.job(id);
        job.spec.is_elastic()
            && self
                .groups(id)
                .all(|group| self.members(group) >= job.minimum(group.group))
    }

    /// Whether its waiting replicas must start together.
    pub fn starts_whole(&self, id: JobId) -> bool {
        self.job(id).spec.gang && !self.is_growing(id)
    }

    /// Whether it is a gang that has too few replicas left which have not given up.
    pub fn is_failed_gang(&self, id: JobId) -> bool {
        let job = self.job(id);
        job.spec.gang
            && self.groups(id).any(|group| {
                let given_up = self.group_status(group).counts.given_up;
                job.wanted(group.group) - given_up < job.minimum(group.group)
            })
    }

    /// Adds what a gang's running members request, up to the minimum of each group that is `counted`.
    ///
    /// In its owner's order, all of an elastic gang's minimum comes before any of its spare members.
    pub fn add_running_minimum(
        &self,
        id: JobId,
        counted: impl Fn(GroupId) -> bool,
        sum: &mut Totals,
    ) {
        for group in self.groups(id).filter(|group| counted(group.group)) {
            let running = self.group_status(group).counts.active;
            let needed = running.saturating_sub(self.spare_members(group));
            sum.add_ask(&self.demand(group.current()).ask, needed.into());
        }
    }
}
