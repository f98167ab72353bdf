//! Checks a question about moving work, and hands it to the planner.

use fixedbitset::FixedBitSet;

use crate::cluster::Cluster;
use crate::model::{At, Name, Progress, Result, Seconds, require};
use crate::rebalance::{self, Goal, Question, RebalancePlan};

pub struct RebalanceSpec<'a> {
    pub goal: Goal,
    pub max_moves: usize,
    pub nodes: Option<Vec<Name>>,
    pub job: Option<&'a str>,
    pub min_age: Option<Seconds>,
}

impl Cluster {
    pub fn rebalance(
        &mut self,
        spec: &RebalanceSpec,
        progress: &mut Progress,
    ) -> Result<RebalancePlan> {
        let state = &mut self.state;
        if spec.goal == Goal::Fit {
            require!(
                spec.job.is_some(),
                "job",
                "must be given for the goal \"fit\""
            );
            require!(
                spec.nodes.is_none(),
                "nodes",
                "cannot be given for the goal \"fit\""
            );
        } else {
            require!(spec.job.is_none(), "job", "is only for the goal \"fit\"");
        }
        let job = spec
            .job
            .map(|name| state.job_id(name))
            .transpose()
            .at("job")?;
        require!(
            job.is_none_or(|job| !state.job(job).spec.kind.is_per_node()),
            "job",
            "must not be a system job, which has first call on its nodes as it is"
        );
        let mut nodes = FixedBitSet::with_capacity(state.stored().nodes.len());
        match &spec.nodes {
            None => nodes.insert_range(..),
            Some(names) => {
                for (row, name) in names.iter().enumerate() {
                    nodes.insert(state.node_id(name).at(("nodes", row))?.index());
                }
            }
        }
        let preemption = state.stored().config.preemption;
        let min_age = spec.min_age.or(preemption.map(|it| it.min_runtime));
        let question = Question {
            goal: spec.goal,
            max_moves: spec.max_moves,
            nodes,
            job,
            min_age: min_age.unwrap_or(Seconds(0.0)),
        };
        rebalance::plan(state, &mut self.indexes, &question, progress)
    }
}
