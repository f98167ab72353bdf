//! Who may use the room that is reserved on a node. A system job has first call, and then a move.

use crate::model::{AdmissionPolicy, GroupRef, JobType, MoveId, Name, Resource};
use crate::state::{MoveReservation, MoveTotals, NodeUsage, Rank, State, SystemReservation, When};

/// How a replica stands towards the reservations and the measured use on one node.
#[derive(Clone, Copy)]
pub(super) enum Precedence<'a> {
    /// It keeps out of the room of every system job and every move.
    Ordinary,
    /// It may use its own room and that of later moves, even on a node that moves have closed.
    Move(MoveTurn<'a>),
    System {
        rank: Rank,
        /// It takes the room that it ran in until it exited.
        is_restart: bool,
        /// False for a sysbatch job, which can wait until the node is quieter.
        ignores_use: bool,
    },
}

/// A move's place among those that wait for the same target.
#[derive(Clone, Copy)]
pub struct MoveTurn<'a> {
    pub id: MoveId,
    /// Of the ones before it.
    pub earlier: &'a MoveTotals,
}

impl<'a> Precedence<'a> {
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
            Self::Ordinary | Self::Move(_) => false,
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
            .chain(
                self.respected_moves(usage, when)
                    .flat_map(|kept| &kept.ports),
            )
            .any(|port| port.1 == number && port.0 == *network)
    }

    /// How much of a resource, other than a device, is kept for the moves that go before it.
    #[inline]
    pub fn kept_for_moves(self, usage: &NodeUsage, resource: Resource, when: When) -> i64 {
        let totals = self.totals_of_moves(usage).filter(|_| when != When::Empty);
        totals.map_or(0, |totals| totals.charged.get(resource))
    }

    /// What the moves that go before it will bring.
    #[inline]
    pub fn totals_of_moves(self, usage: &'a NodeUsage) -> Option<&'a MoveTotals> {
        let all = &usage.moves.as_ref()?.totals;
        match self {
            Self::Ordinary => Some(all),
            Self::Move(turn) => Some(turn.earlier),
            Self::System { .. } => None,
        }
    }

    /// It keeps out of the room of the moves before this one.
    #[inline]
    pub fn first_ignored_move(self) -> MoveId {
        match self {
            Self::Ordinary => MoveId::MAX,
            Self::Move(turn) => turn.id,
            Self::System { .. } => MoveId::MIN,
        }
    }

    fn respected_moves(
        self,
        usage: &NodeUsage,
        when: When,
    ) -> impl Iterator<Item = &MoveReservation> {
        let all = usage.incoming_moves(self.first_ignored_move());
        all.filter(move |_| when != When::Empty)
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
                Self::Ordinary | Self::Move(_) => true,
                Self::System {
                    rank, is_restart, ..
                } => other != rank && (reservation.is_for_restart || (!is_restart && other < rank)),
            })
            .map(|(_, reservation)| &**reservation)
    }
}
