//! What a caller must know to play rounds out in a trial, and to judge where they ended.

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::{Cluster, Listing};
use crate::model::{JobId, LaneId, Name, NameMap, Quantity, Result, Target};
use crate::place::{Terms, copies_on, count_copies};
use crate::state::{Room, Status};

/// A group that does not run as it should.
#[derive(Serialize)]
pub struct Shortfall {
    pub job: Name,
    pub group: Name,
    /// Copies that do not run.
    pub missing: u32,
    /// Copies that run, and should have been replaced.
    pub outdated: u32,
    /// What each asks for.
    pub resources: NameMap<Quantity>,
}

impl Cluster {
    /// The nodes that are not down, by their value of a property, or `None` for want of one.
    pub fn nodes_by(&self, property: &str) -> Result<Vec<(Option<String>, Vec<&str>)>> {
        let target = Target::property(property)?;
        let (mut groups, mut positions) = (Vec::new(), FxHashMap::default());
        for node in self.state.facts().nodes.iter().filter(|node| node.is_present()) {
            let value = target.of_node(&node.spec);
            let at = *positions.entry(value).or_insert_with(|| {
                groups.push((value.map(String::from), Vec::new()));
                groups.len() - 1
            });
            groups[at].1.push(&*node.spec.id);
        }
        Ok(groups)
    }

    pub fn draining_nodes(&self) -> Vec<&str> {
        self.state.tallies().draining.iter().map(|&id| &*self.state.node(id).spec.id).collect()
    }

    /// The allocations whose exit the cluster waits for, and those whose health it waits for.
    pub fn awaited(&self) -> [Vec<u64>; 2] {
        let state = &self.state;
        let stopping = state.facts().allocations.iter().filter(|a| a.status == Status::Stopping);
        let gated = state.job_ids().flat_map(|id| {
            let seats = state.facts().job(id).seats.iter().filter(|(_, seat)| seat.gated);
            seats.filter_map(move |(&(lane, seat), _)| state.roster(id, lane).occupant(seat))
        });
        [
            stopping.take(state.tallies().stopping).map(|allocation| allocation.id.0).collect(),
            gated.map(|id| id.0).collect(),
        ]
    }

    /// Those in a listing of this cluster's that have no job behind them.
    pub fn rows_among(&self, listing: &Listing) -> Listing {
        let rows = listing.rows.iter().filter(|row| row.revision.is_none()).map(|row| row.id);
        self.listing(rows.filter(|&id| self.state.facts().allocations.get(id).is_some()))
    }

    /// In order of submission.
    pub fn shortfalls(&mut self) -> Vec<Shortfall> {
        let state = &self.state;
        let is_open = |&id: &JobId| state.facts().job(id).open_evaluation().is_some();
        let mut jobs: Vec<_> = state.job_ids().filter(is_open).collect();
        jobs.sort_unstable_by_key(|&id| state.job(id).turn);
        let groups = jobs.iter().flat_map(|&id| state.job(id).groups().map(move |g| (id, g.0)));
        let groups: Vec<_> = groups.collect();
        groups.into_iter().filter_map(|(id, lane)| self.shortfall(id, lane)).collect()
    }

    fn shortfall(&mut self, id: JobId, lane: LaneId) -> Option<Shortfall> {
        let missing = self.need(id, lane).vacant;
        let (job, outdated) = (self.state.job(id), self.state.roster(id, lane).moving.len() as u32);
        (missing + outdated > 0).then(|| {
            let ask = job.group(lane).demand.ask.iter().map(|(r, amount)| (r, amount.into()));
            Shortfall {
                job: job.spec.id.clone(),
                group: job.group_spec(lane).name.clone(),
                missing,
                outdated,
                resources: self.state.facts().catalog.quantities(ask),
            }
        })
    }

    /// For each group of the jobs, in order, and each node: how many more copies that node alone
    /// could take.
    pub fn copies_by_node(&mut self, jobs: &[Name]) -> Result<Vec<u32>> {
        let mut copies = Vec::new();
        for name in jobs {
            let (state, id) = (&self.state, self.job_id(name)?);
            let job = state.job(id);
            for spec in &job.spec.groups {
                let lane = job.lane_named(&spec.name).expect("each group has a lane");
                let terms = Terms::new(state, Some((id, lane)), &[]);
                let query = self.indexes.placer.query(state, &job.group(lane).demand);
                copies.extend(state.node_ids().map(|node| {
                    let room = copies_on(query, node, Room::NOW);
                    count_copies(query, &terms, std::iter::once(node), Room::NOW, room)
                }));
            }
        }
        Ok(copies)
    }
}
