//! A system job has first call on its nodes: the room that is reserved for it, and what it may use.

use crate::model::{AdmissionPolicy, GroupRef, JobType, Name, Resource};
use crate::state::{NodeUsage, Rank, State, SystemReservation, When};

/// How a replica stands towards the reservations and the measured use on one node.
#[derive(Clone, Copy)]
pub(super) enum Precedence {
    /// It keeps out of every system job's room.
    Ordinary,
    System {
        rank: Rank,
        /// It takes the room that it ran in until it exited.
        is_restart: bool,
        /// False for a sysbatch job, which can wait until the node is quieter.
        ignores_use: bool,
    },
}

impl Precedence {
    pub fn of_system_job(state: &State, group: GroupRef, usage: &NodeUsage) -> Self {
        let job = state.job(group.job);
        let rank = Rank::of_waiting(job, group.group);
        let own = usage
            .system_reservations
            .as_ref()
            .and_then(|all| all.get(&rank));
        Self::System {
            rank,
            is_restart: own.is_some_and(|own| own.is_for_restart),
            ignores_use: job.spec.kind == JobType::System,
        }
    }

    pub fn ignores_use(self) -> bool {
        match self {
            Self::Ordinary => false,
            Self::System { ignores_use, .. } => ignores_use,
        }
    }

    /// What the node's work counts for.
    #[inline]
    pub fn charged(self, usage: &NodeUsage, resource: Resource, when: When) -> i64 {
        let amounts = usage.resource(resource);
        let charged = amounts.charged.at(when);
        if !self.ignores_use() {
            return charged;
        }
        let is_measured = matches!(usage.policy(resource), AdmissionPolicy::Reclaim(_));
        // However much its neighbours have come to use, none was admitted to its room.
        if is_measured
            && matches!(
                self,
                Self::System {
                    is_restart: true,
                    ..
                }
            )
        {
            return 0;
        }
        charged.min(amounts.requested.at(when))
    }

    /// How much of a resource is reserved for the system jobs that go before it.
    #[inline]
    pub fn reserved(self, usage: &NodeUsage, resource: Resource, when: When) -> i64 {
        self.respected(usage, when)
            .map(|reservation| reservation.amounts.get(resource))
            .sum()
    }

    pub fn is_port_reserved(
        self,
        usage: &NodeUsage,
        network: &Name,
        number: u16,
        when: When,
    ) -> bool {
        self.respected(usage, when)
            .flat_map(|reservation| &reservation.ports)
            .any(|port| port.1 == number && port.0 == *network)
    }

    /// Restarts go first, and then system jobs by rank.
    #[inline]
    fn respected(self, usage: &NodeUsage, when: When) -> impl Iterator<Item = &SystemReservation> {
        let all = usage
            .system_reservations
            .as_deref()
            .filter(|_| when != When::Empty);
        all.into_iter()
            .flatten()
            .filter(move |&(&other, reservation)| match self {
                Self::Ordinary => true,
                Self::System {
                    rank, is_restart, ..
                } => other != rank && (reservation.is_for_restart || (!is_restart && other < rank)),
            })
            .map(|(_, reservation)| &**reservation)
    }
}
