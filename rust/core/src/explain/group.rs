//! How one group of a job stands, and the one word for it.

use serde::Serialize;

use super::headroom::Headroom;
use super::judge::Judge;
use super::need::{Need, outdated, retries, seats};
use super::queue::{QueueEntry, Standing, hold_in};
use super::reason::Reason;
use super::survey::{NODES_SHOWN, NodeFit, Survey};
use crate::cluster::Cluster;
use crate::model::{AllocationId, JobId, LaneId, Name, NameMap, NodeId, Quantity, Result, Totals};
use crate::place::{Request, Terms};
use crate::state::{Phase, Room, State, Status, When};

#[derive(Clone, Copy)]
pub struct Inquiry {
    pub id: JobId,
    pub lane: LaneId,
    pub only: Option<NodeId>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Placed,
    Done,
    Stopped,
    Template,
    GaveUp,
    Gated,
    Fits,
    NeverFits,
    BackingOff,
    Exiting,
    OverQuota,
    Limited,
    Held,
    NoRoom,
    Gang,
    Behind,
}

#[derive(Serialize)]
pub struct GroupExplanation {
    pub group: Name,
    pub verdict: Verdict,
    pub copies: Copies,
    pub retry_at: Option<f64>,
    pub queue: Option<QueueEntry>,
    /// The job for which room is held that this group may not take.
    pub held_for: Option<Name>,
    /// How many nodes were judged, and how many of them would take a copy.
    pub nodes: u32,
    pub fitting: u32,
    pub reasons: Vec<Reason>,
    pub best: Vec<NodeFit>,
    pub nearest: Vec<NodeFit>,
    pub placements: Vec<NodeFit>,
    /// Given if some copies fit, but fewer than wait.
    pub room: Option<Headroom>,
    pub charges: NameMap<Charge>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Copies {
    pub running: u32,
    pub waiting: u32,
    pub done: u32,
    pub given_up: u32,
    pub backing_off: u32,
    pub exiting: u32,
    /// Running, but due to be replaced.
    pub outdated: u32,
    /// Replacements that have yet to be marked healthy.
    pub gated: u32,
}

/// One resource, summed over a group's running copies.
#[derive(Serialize)]
pub struct Charge {
    pub requested: Quantity,
    /// `None` if no copy has a fresh measurement.
    pub used: Option<Quantity>,
    pub charged: Quantity,
}

impl Cluster {
    pub(super) fn explain_group(
        &mut self,
        inquiry: Inquiry,
        queue: Option<QueueEntry>,
    ) -> Result<GroupExplanation> {
        let Inquiry { id, lane, only } = inquiry;
        let need = self.need(id, lane);
        let copies = copies(&self.state, id, lane, need);
        let held_for = self.holder_against(id, queue.as_ref());
        let room = Room { when: When::AfterExits, ignores_hold: held_for.is_none() };
        let (mut survey, headroom) = self.survey_next(inquiry, need, room);
        let verdict = verdict(&self.state, inquiry, copies, queue.as_ref(), &survey, &headroom);
        let mut placements = self.placements(inquiry, room);
        if only.is_some() {
            survey = self.supposing(|cluster| {
                cluster.make_way(inquiry, need);
                cluster.survey(inquiry, room, only)
            });
        }
        for fit in survey.best.iter_mut().chain(&mut survey.nearest).chain(&mut placements) {
            fit.utilisation = self.utilisation(Some(&fit.node), None)?;
        }
        Ok(GroupExplanation {
            group: self.state.job(id).lanes[lane.index()].name.clone(),
            verdict,
            copies,
            retry_at: retries(&self.state, id, lane).reduce(f64::min),
            queue,
            held_for,
            nodes: survey.nodes,
            fitting: survey.fitting,
            reasons: survey.reasons,
            best: survey.best,
            nearest: survey.nearest,
            placements,
            room: headroom,
            charges: charges(&self.state, inquiry),
        })
    }

    /// Judges all nodes for the next copy or, if none waits, for the last one again.
    fn survey_next(
        &mut self,
        inquiry: Inquiry,
        need: Need,
        room: Room,
    ) -> (Survey, Option<Headroom>) {
        let (inquiry, Inquiry { id, lane, .. }) = (Inquiry { only: None, ..inquiry }, inquiry);
        self.supposing(|cluster| {
            cluster.make_way(inquiry, need);
            let survey = cluster.survey(inquiry, room, None);
            let is_counted = !cluster.state.job(id).spec.kind.is_per_node() && survey.fitting > 0;
            let headroom =
                (is_counted && need.total() > 1).then(|| cluster.room_for(id, lane, room, false));
            let at_once = if cluster.state.job(id).spec.gang { need.total() } else { need.vacant };
            (survey, headroom.filter(|headroom| headroom.count < at_once.into()))
        })
    }

    /// Takes away the copies whose room the copy in question may have.
    fn make_way(&mut self, Inquiry { id, lane, only }: Inquiry, need: Need) {
        let (state, job) = (&self.state, self.state.job(id));
        let copies = || active(state, Inquiry { id, lane, only });
        let gone: Vec<_> = match () {
            _ if job.spec.kind.is_per_node() && only.is_some() => copies().collect(),
            _ if job.spec.kind.is_per_node() => outdated(state, id, lane).collect(),
            _ if need.total() == 0 => copies().next_back().into_iter().collect(),
            _ if job.spec.gang => {
                job.lane_ids().flat_map(|lane| outdated(state, id, lane)).collect()
            }
            _ => outdated(state, id, lane).take(need.replacements.min(1) as usize).collect(),
        };
        gone.into_iter().for_each(|copy| self.lift(copy));
    }

    fn lift(&mut self, copy: AllocationId) {
        self.state.edit_allocation(copy, |copy| copy.status = Status::Complete);
    }

    /// The first few running copies, each judged as if it were placed again now.
    fn placements(&mut self, inquiry: Inquiry, room: Room) -> Vec<NodeFit> {
        let shown: Vec<_> = active(&self.state, inquiry).take(NODES_SHOWN).collect();
        let surveys = shown.into_iter().map(|copy| {
            self.supposing(|cluster| {
                let node = cluster.state.allocation(copy).node;
                cluster.lift(copy);
                cluster.survey(inquiry, room, Some(node))
            })
        });
        surveys.flat_map(|survey| survey.best.into_iter().chain(survey.nearest)).collect()
    }

    fn survey(
        &mut self,
        Inquiry { id, lane, .. }: Inquiry,
        room: Room,
        only: Option<NodeId>,
    ) -> Survey {
        let (state, record) = (&self.state, self.state.facts().job(id));
        let (job, roster) = (&record.job, state.roster(id, lane));
        let prefer = state.find_nodes(&job.group_spec(lane).prefer);
        let mut history =
            seats(state, id, lane).filter(|seat| matches!(seat.phase, Phase::BackingOff(_)));
        let next = record.seats.get(&(lane, roster.next_vacancy(0))).or_else(|| history.next());
        let request = Request {
            group: Some((id, lane)),
            prefer: &prefer,
            failed_on: next.map_or(&[], |seat| &seat.failed_on),
            may_take_held: room.ignores_hold,
            ..Request::new(&job.group(lane).demand)
        };
        let terms = Terms::new(state, request.group, request.failed_on);
        let (query, tight) = self.indexes.placer.scoring(state, request.demand);
        let mut judge = Judge::new(query, &terms, room);
        judge.tight = tight;
        let is_served =
            |n: &NodeId| job.spec.kind.is_per_node() && roster.filled.contains(n.index());
        match only {
            Some(node) => Survey::of(&judge, &request, [node].into_iter()),
            None => Survey::of(&judge, &request, state.node_ids().filter(|node| !is_served(node))),
        }
    }

    /// The job whose held room this one may not take.
    fn holder_against(&self, id: JobId, entry: Option<&QueueEntry>) -> Option<Name> {
        let (state, job) = (&self.state, self.state.job(id));
        let (hold, entry) = hold_in(state, job).zip(entry)?;
        if hold.admits(job, entry.guaranteed, state.now()) || job.spec.kind.is_per_node() {
            return None;
        }
        let mut jobs = state.job_ids().map(|id| state.job(id));
        jobs.find(|job| job.turn == hold.turn).map(|job| job.spec.id.clone())
    }
}

fn active(state: &State, inquiry: Inquiry) -> impl DoubleEndedIterator<Item = AllocationId> {
    let copies = state.roster(inquiry.id, inquiry.lane).occupants().map(|(_, copy)| copy);
    copies.filter(move |&copy| inquiry.only.is_none_or(|node| state.allocation(copy).node == node))
}

fn copies(state: &State, id: JobId, lane: LaneId, need: Need) -> Copies {
    let roster = state.roster(id, lane);
    let backing_off = retries(state, id, lane).count() as u32;
    Copies {
        running: roster.active,
        waiting: need.total(),
        done: seats(state, id, lane).filter(|seat| seat.phase == Phase::Done).count() as u32,
        given_up: roster.given_up,
        backing_off,
        exiting: roster.deferred.saturating_sub(backing_off),
        outdated: roster.moving.len() as u32,
        gated: roster.gated,
    }
}

fn verdict(
    state: &State,
    inquiry: Inquiry,
    copies: Copies,
    entry: Option<&QueueEntry>,
    survey: &Survey,
    headroom: &Option<Headroom>,
) -> Verdict {
    let (job, rosters) = (state.job(inquiry.id), &state.job_tally(inquiry.id).rosters);
    let Some(entry) = entry else {
        let is_lost = job.spec.gang && rosters.iter().any(|roster| roster.given_up > 0);
        return match () {
            _ if job.stopped => Verdict::Stopped,
            _ if job.spec.template => Verdict::Template,
            _ if copies.given_up > 0 || is_lost => Verdict::GaveUp,
            _ if copies.outdated > 0 => Verdict::Gated,
            _ if copies.done > 0 && copies.running == 0 => Verdict::Done,
            _ if job.spec.kind.is_per_node() && copies.running + survey.suitable == 0 => {
                Verdict::NeverFits
            }
            _ => Verdict::Placed,
        };
    };
    // The queue also leaves out what only limits or closed nodes keep away.
    let is_hopeless = entry.status == Standing::Unplaceable && survey.closed == 0;
    let is_too_big = job.spec.gang && is_hopeless && (survey.fitting == 0 || headroom.is_some());
    let is_deferred = copies.backing_off + copies.exiting >= copies.waiting
        || (job.spec.gang && copies.backing_off + copies.exiting > 0);
    match () {
        _ if entry.next_round > 0 => Verdict::Fits,
        _ if survey.suitable == 0 || is_too_big => Verdict::NeverFits,
        _ if is_deferred && copies.exiting > 0 => Verdict::Exiting,
        _ if is_deferred && retries(state, inquiry.id, inquiry.lane).all(|at| at > state.now()) => {
            Verdict::BackingOff
        }
        _ if entry.quota.is_some() => Verdict::OverQuota,
        _ if survey.limited == survey.suitable => Verdict::Limited,
        _ if survey.fitting == 0 && survey.held > 0 => Verdict::Held,
        _ if survey.fitting == 0 || (job.spec.gang && headroom.is_some()) => Verdict::NoRoom,
        _ if job.spec.gang && job.spec.groups.len() > 1 => Verdict::Gang,
        _ => Verdict::Behind,
    }
}

fn charges(state: &State, inquiry: Inquiry) -> NameMap<Charge> {
    let [mut requested, mut charged, mut used, mut measured] = <[Totals; 4]>::default();
    for copy in active(state, inquiry).map(|copy| state.allocation(copy)) {
        let (load, tracks) = (state.load(copy.node), state.facts().tracks(copy.id));
        requested.add_ask(&copy.ask, 1);
        for (resource, amount) in copy.ask.iter() {
            charged.add(resource, load.charge(&copy.ask, resource, amount, tracks));
        }
        for track in tracks.iter().filter(|track| !track.reading.stale) {
            used.add(track.resource, track.reading.latest.into());
            measured.add(track.resource, 1);
        }
    }
    let catalog = &state.facts().catalog;
    let lines = requested.iter().map(|(r, requested)| {
        let [requested, charged, used] =
            [requested, charged.get(r), used.get(r)].map(|amount| catalog.quantity(r, amount));
        let used = (measured.get(r) > 0).then_some(used);
        (catalog.name(r).clone(), Charge { requested, used, charged })
    });
    lines.collect()
}
