//! Makes, renews and ends the reservations of jobs that have a grant.

use std::cell::LazyCell;
use std::sync::Arc;

use super::Round;
use super::backfill::{Sought, renewal_interval};
use super::gang::{Gang, depends_on_order};
use super::placement::PlacementOptions;
use super::turns::repaid_at_after;
use crate::forecast::{
    ExpectedExit, Forecast, Forecaster, expected_exit, nodes_with_exits, will_come_free,
};
use crate::model::{GroupRef, NodeId, OwnerId, PoolId, Result, Seconds, Time, Totals};
use crate::queue::{QueuedWork, hardest_first, members_of};
use crate::rules::{Request, Tentative, Topology};
use crate::state::{AllocationReason, Grant, QuotaReservation, Reservation, State, Status, When};

/// A grant lapses this long after its job was expected to start or, with no such time, after it was
/// given. Each lapse doubles that, so that one of them outlasts any work that ends.
const PATIENCE: Seconds = Seconds(86_400.0);

impl Round<'_, '_> {
    /// Ends the grants whose job no longer waits or whose time is up, and the reservations of quota
    /// that no longer serve their job.
    pub(super) fn review_grants(&mut self, pool: PoolId) {
        self.sync_queue();
        let has_holds = self.state.stored().config.fair_share.hold_after.is_some();
        let now = self.state.now();
        self.grant_reservation_from_format_1(pool);
        for owner in self.state.granted_owners(pool).collect::<Vec<_>>() {
            let grant = self
                .state
                .owner(owner)
                .grant()
                .expect("it is listed for that");
            let granted_at = grant.granted_at;
            let Some(work) = self.granted_work(owner).filter(|_| has_holds) else {
                self.end_grant(owner);
                continue;
            };
            if grant.lapses_at <= now {
                self.end_grant(owner);
                self.restart_timer(owner);
                self.edit_timer(owner, |blocked| {
                    blocked.lapses = blocked.lapses.saturating_add(1);
                    blocked.lapsed_from = Some(granted_at);
                });
            } else {
                self.release_useless_quota(owner, work);
            }
        }
    }

    /// That format had reservations but no grants.
    fn grant_reservation_from_format_1(&mut self, pool: PoolId) {
        let state = &*self.state;
        let Some(reservation) = state.reservation(pool) else {
            return;
        };
        let has_it = |owner| {
            let grant = state.owner(owner).grant();
            grant.is_some_and(|grant| grant.submit_seq == reservation.submit_seq)
        };
        if state.granted_owners(pool).any(has_it) {
            return;
        }
        let holder = self
            .queue
            .contenders(pool)
            .filter(|&owner| {
                state.owner(owner).blocked.is_some() && state.owner(owner).grant().is_none()
            })
            .flat_map(|owner| self.queue.heads(owner, None))
            .find(|work| work.rank.submit_seq == reservation.submit_seq);
        match holder {
            Some(work) => self.edit_grant(work, reservation.start, |_| {}),
            None => self.set_reservation(pool, None),
        }
    }

    /// Since it was reserved, the job may have changed or left the account, the quota may have been
    /// lowered, or services may have taken it.
    fn release_useless_quota(&mut self, owner: OwnerId, work: QueuedWork) {
        let state = &*self.state;
        let request = &self.queue.shapes[work.shape].request;
        let limits = &self.policies[owner].limits;
        let is_useful = |reserved: &&QuotaReservation| {
            let limit = limits.iter().find(|limit| limit.user == reserved.user);
            reserved.request == *request
                && limit.is_some_and(|limit| limit.will_allow(state, owner, request))
        };
        let held = state.owner(owner).quota_reservations();
        let useful: Vec<_> = held.iter().filter(is_useful).cloned().collect();
        if useful.len() < held.len() {
            self.has_released = true;
            self.edit_grant(work, None, |grant| grant.quotas = useful);
        }
    }

    /// The entry that an owner's grant is for, if it still waits.
    pub(super) fn granted_work(&self, owner: OwnerId) -> Option<QueuedWork> {
        let grant = self.state.owner(owner).grant()?;
        self.state
            .granted_job(grant)
            .filter(|job| job.owner == owner)?;
        let mut entries = self.queue.placeable_entries(grant.job);
        entries.find(|work| work.rank.group == grant.group)
    }

    /// With all that was reserved under it.
    pub(super) fn end_grant(&mut self, owner: OwnerId) {
        let Some(grant) = self.state.owner(owner).grant() else {
            return;
        };
        let pool = self.state.owner(owner).pool;
        self.has_released |= !grant.quotas.is_empty();
        if self
            .state
            .reservation(pool)
            .is_some_and(|reservation| reservation.submit_seq == grant.submit_seq)
        {
            self.set_reservation(pool, None);
        }
        self.edit_timer(owner, |blocked| blocked.grant = None);
    }

    /// For an entry that is within its quotas, in a pool whose reservation no other job has.
    pub(super) fn reserve_on_nodes(&mut self, work: QueuedWork) -> Result<Sought> {
        let job = self.state.job(work.job).clone();
        let pool = self.state.pool_of(work.job);
        let former = self.state.pool(pool).reservation.clone();
        if former.is_some_and(|former| {
            former.version == job.version
                && self.is_still_valid(&former)
                && self.still_suits(&former, work)
        }) {
            return Ok(Sought::Reserved);
        }
        let Some(Forecast { amounts, start, .. }) = self.forecast_room(work)? else {
            return Ok(Sought::InVain);
        };
        self.edit_grant(work, start, |_| {});
        let reservation = Reservation {
            submit_seq: job.submit_seq,
            version: job.version,
            made_at: self.state.now(),
            start,
            amounts,
            made_before: self.state.next_allocation_id(),
            exits_before: self.state.stored().terminal_counts.exits(),
        };
        self.set_reservation(pool, Some(reservation));
        Ok(Sought::Reserved)
    }

    /// It is not yet due for renewal, and nothing has happened on its nodes that exits will not mend.
    fn is_still_valid(&self, reservation: &Reservation) -> bool {
        let state = &*self.state;
        let is_intact = |(node, amounts): &(NodeId, Totals)| {
            let usage = state.usage(*node);
            let mut newer = usage
                .allocations
                .iter()
                .rev()
                .take_while(|&&id| id >= reservation.made_before);
            let has_shrunk = usage.policies.is_none()
                && amounts
                    .iter()
                    .any(|(resource, amount)| amount > usage.resource(resource).usable);
            usage.takes_work
                && !has_shrunk
                && will_come_free(state, *node, amounts)
                && newer
                    .all(|&id| expected_exit(state, state.allocation(id)) != ExpectedExit::Never)
        };
        state.now() < renewal_on_nodes(state, reservation)
            && reservation.amounts.iter().all(is_intact)
    }

    /// Whether each of its nodes, as it is described now and with the job's replicas and peers
    /// where they are now, is one that the entry could use.
    fn still_suits(&mut self, reservation: &Reservation, work: QueuedWork) -> bool {
        let state = &*self.state;
        let forecaster = forecaster(state, work.owner);
        let later = Tentative::once_peers_have_exited();
        let mut unsuitable: Vec<_> = reservation.nodes().collect();
        for (group, _) in members_of(state, work.group()) {
            let request = Request::for_group(state, state.queued(group));
            let eligibility = &mut self.placer.eligibility;
            let topology = Topology::for_request(state, eligibility, &request, When::Empty);
            let query = self.placer.query(state, request.demand);
            let for_peers = LazyCell::new(|| forecaster.last_exit_of_peers(&topology));
            unsuitable.retain(|&node| {
                let suits = query.eligible.contains(node)
                    && later.allows(&topology, node)
                    && (topology.allows(node) || for_peers(node) != Some(ExpectedExit::Never));
                !suits
            });
        }
        unsuitable.is_empty()
    }

    fn forecast_room(&mut self, work: QueuedWork) -> Result<Option<Forecast>> {
        let owner = self.state.job(work.job).owner;
        let members = hardest_first(self.state, &mut self.placer.eligibility, work.group());
        let greedy = self.forecast_greedily(owner, &members);
        // The forecast only adds up amounts. If it sees nothing in the way of a gang that has just been
        // blocked, the members may not fit together on the nodes' devices or ports.
        let is_credible = greedy.as_ref().is_some_and(|greedy| greedy.awaits_exits);
        if is_credible || !depends_on_order(self.state, &members) {
            return Ok(greedy);
        }
        let replicas = self.arrange_after_exits(owner, &members)?;
        let forecaster = forecaster(self.state, owner);
        Ok(replicas
            .and_then(|replicas| forecaster.forecast_on(&mut self.placer.eligibility, &replicas)))
    }

    fn forecast_greedily(
        &mut self,
        owner: OwnerId,
        members: &[(GroupRef, u32)],
    ) -> Option<Forecast> {
        let changes = self.changes();
        self.nodes_with_exits.take_if(|(at, _)| *at != changes);
        let forecaster = Forecaster {
            nodes_with_exits: self.nodes_with_exits.as_ref().map(|(_, nodes)| nodes),
            ..forecaster(self.state, owner)
        };
        let forecast = forecaster.forecast(&mut self.placer.eligibility, members);
        if forecast.is_none() {
            (self.nodes_with_exits).get_or_insert_with(|| (changes, nodes_with_exits(self.state)));
        }
        forecast
    }

    /// Where a search would put a gang once all the work that ends has ended.
    fn arrange_after_exits(
        &mut self,
        owner: OwnerId,
        members: &[(GroupRef, u32)],
    ) -> Result<Option<Vec<(GroupRef, NodeId)>>> {
        let start = self.checkpoint_with_victims();
        let forecaster = forecaster(self.state, owner);
        let ending: Vec<_> = self
            .state
            .node_ids()
            .flat_map(|node| self.state.allocations_on(node))
            .filter(|allocation| {
                allocation.job() != Some(members[0].0.job)
                    && forecaster.exit_of(allocation) != ExpectedExit::Never
            })
            .map(|allocation| allocation.id)
            .collect();
        for id in ending {
            self.before_change(self.state.allocation(id).owner);
            self.state
                .edit_allocation(id, |allocation| allocation.status = Status::Complete);
        }
        let first_member = self.state.next_allocation_id();
        let gang = Gang {
            members,
            reason: AllocationReason::Placed,
        };
        let options = PlacementOptions {
            may_use_reservation: true,
            ..PlacementOptions::new(members[0].0.current())
        };
        let replicas = self.place_by_backtracking(gang, &options)?.then(|| {
            let placed = self
                .placed_since(first_member)
                .map(|id| self.state.allocation(id));
            placed
                .filter_map(|member| Some((member.replica()?.group_ref(), member.node)))
                .collect()
        });
        self.roll_back_with_victims(start);
        Ok(replicas)
    }

    /// For an entry that is over a quota: reserves each that is in its way and that no other job has.
    pub(super) fn reserve_quota(&mut self, work: QueuedWork) -> Sought {
        let state = &*self.state;
        let (owner, pool) = (state.job(work.job).owner, state.pool_of(work.job));
        let request = &self.queue.shapes[work.shape].request;
        let held = state.owner(owner).quota_reservations();
        let mut made = Vec::new();
        for limit in self.policies[owner].exceeded_limits(state, owner, request) {
            let holder = state
                .aggregates()
                .quota_reservations
                .get(&(limit.user.clone(), pool));
            let is_current = |former: &QuotaReservation| {
                former.user == limit.user && state.now() < renewal_time(state, former.made_at)
            };
            if holder.is_some_and(|&holder| holder != owner) || held.iter().any(is_current) {
                continue;
            }
            let exit = forecaster(state, owner).wait_for_quota(owner, limit, request);
            if exit == ExpectedExit::Never {
                return Sought::InVain;
            }
            made.push(QuotaReservation {
                user: limit.user.clone(),
                request: request.clone(),
                made_at: state.now(),
                start: exit.time(),
            });
        }
        if made.is_empty() {
            return if held.is_empty() {
                Sought::NotYet
            } else {
                Sought::Reserved
            };
        }
        // Quota is of no use to a job that the nodes will never have room for.
        let members = hardest_first(state, &mut self.placer.eligibility, work.group());
        let had_any = !held.is_empty();
        let forecast = self.forecast_greedily(owner, &members);
        if forecast.is_none() && !depends_on_order(self.state, &members) {
            return Sought::InVain;
        }
        self.has_released |= had_any;
        let start = made
            .iter()
            .filter_map(|reservation| reservation.start)
            .max();
        self.edit_grant(work, start, |grant| {
            grant
                .quotas
                .retain(|former| made.iter().all(|new| new.user != former.user));
            grant.quotas.extend(made);
        });
        Sought::Reserved
    }

    /// Gives the entry its owner's grant first, if there is none.
    fn edit_grant(&mut self, work: QueuedWork, start: Option<Time>, edit: impl FnOnce(&mut Grant)) {
        let now = self.state.now();
        self.edit_timer(self.state.job(work.job).owner, |blocked| {
            let patience = Seconds(libm::ldexp(PATIENCE.0, blocked.lapses.min(32) as i32));
            blocked.retry_at = None;
            edit(blocked.grant.get_or_insert_with(|| Grant {
                job: work.job,
                submit_seq: work.rank.submit_seq,
                group: work.rank.group,
                granted_at: now,
                lapses_at: start.unwrap_or(now) + patience,
                quotas: Vec::new(),
            }));
        });
    }

    pub(super) fn set_reservation(&mut self, id: PoolId, reservation: Option<Reservation>) {
        let former = self.state.reservation(id);
        if reservation.is_none() && former.is_none() {
            return;
        }
        let repaid_at = former.map(|former| repaid_at_after(self.state, id, former));
        let is_alike = |(old, new): (&Reservation, &Reservation)| {
            (old.start, &old.amounts) == (new.start, &new.amounts)
        };
        self.has_released |=
            former.is_some() && !former.zip(reservation.as_ref()).is_some_and(is_alike);
        self.state.edit_pool(id, |pool| {
            pool.reservation = reservation.map(Arc::new);
            pool.reservations_repaid_at = repaid_at.unwrap_or(pool.reservations_repaid_at);
        });
        if let Some(preemptor) = &mut self.preemptor {
            preemptor.forget_failures();
        }
    }

    /// The first time at which a reservation is worked out again, or sought again.
    pub(super) fn next_reservation_review(&self) -> Option<Time> {
        let state = &*self.state;
        let owners = state
            .aggregates()
            .grants
            .iter()
            .map(|&(_, owner)| state.owner(owner));
        let quotas = owners
            .flat_map(|owner| owner.quota_reservations())
            .map(|quota| renewal_time(state, quota.made_at));
        let on_nodes = state
            .stored()
            .reservations()
            .map(|reservation| renewal_on_nodes(state, reservation));
        let renewals = quotas.chain(on_nodes);
        renewals
            .chain(self.outlook.next_retry)
            .filter(|&time| time > state.now())
            .min()
    }
}

fn forecaster(state: &State, owner: OwnerId) -> Forecaster<'_> {
    let blocked = state.owner(owner).blocked.as_ref();
    Forecaster {
        state,
        lapsed_from: blocked.and_then(|blocked| blocked.lapsed_from),
        nodes_with_exits: None,
    }
}

fn renewal_time(state: &State, made_at: Time) -> Time {
    made_at
        + renewal_interval(
            state
                .stored()
                .config
                .fair_share
                .hold_after
                .unwrap_or_default(),
        )
}

/// It is sooner once work has ended, so that the reservation moves to the room that has come free.
fn renewal_on_nodes(state: &State, reservation: &Reservation) -> Time {
    const AFTER_EXITS: Seconds = Seconds(300.0);
    let has_exits = state.stored().terminal_counts.exits() != reservation.exits_before;
    let early = has_exits.then(|| reservation.made_at + AFTER_EXITS);
    early
        .into_iter()
        .fold(renewal_time(state, reservation.made_at), Time::min)
}
