//! Why work waits, how much more would fit, and who is next.
//!
//! Answers come from the code that makes plans, run on changes that are then undone.

mod group;
mod headroom;
mod judge;
mod need;
mod outlook;
mod queue;
mod reason;
mod spelling;
mod survey;

use serde::Serialize;

use crate::cluster::Cluster;
use crate::model::{At, Name, Pulse, Result};
pub use group::GroupExplanation;
use group::Inquiry;
pub use headroom::Headroom;
pub use queue::QueueEntry;

#[derive(Serialize)]
pub struct Explanation {
    pub job: Name,
    pub user: Name,
    pub gang: bool,
    /// The one node that was asked about.
    pub node: Option<Name>,
    pub now: f64,
    pub groups: Vec<GroupExplanation>,
}

impl Cluster {
    /// How each group of a job stands: with all nodes, or with one.
    pub fn explain(
        &mut self,
        job: &str,
        node: Option<&str>,
        pulse: &mut Pulse,
    ) -> Result<Explanation> {
        let id = self.job_id(job).at("job")?;
        let only = node.map(|name| self.node_id(name).at("node")).transpose()?;
        let job = self.state.facts().job(id).job.clone();
        let mut entries = self.queue_of(id, pulse)?;
        let mut groups = Vec::new();
        for (lane, group) in job.groups() {
            pulse.beat(lane.index() as u64)?;
            let entry = entries.remove(&lane);
            let inquiry = Inquiry { id, lane, only };
            groups.push((group.position, self.explain_group(inquiry, entry)?));
        }
        groups.sort_by_key(|(position, _)| *position);
        Ok(Explanation {
            job: job.spec.id.clone(),
            user: job.spec.user.clone(),
            gang: job.spec.gang,
            node: node.map(Name::from),
            now: self.state.now(),
            groups: groups.into_iter().map(|(_, group)| group).collect(),
        })
    }

    /// Runs `question`, and undoes whatever it changed.
    fn supposing<T>(&mut self, question: impl FnOnce(&mut Self) -> T) -> T {
        self.begin();
        let answer = question(self);
        self.roll_back();
        answer
    }
}
