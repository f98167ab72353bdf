//! A quick bound on what evictions could free on each node.

use crate::model::{Ask, NodeId, Policy, Resource};
use crate::state::{Cursor, Load, State, When};

/// What each node will have free once all that is stopping has exited, by resource. Derived.
#[derive(Default)]
pub struct Vacancies {
    /// Only for the resources that have been asked about.
    columns: Vec<(Resource, Vec<i32>)>,
    cursor: Cursor,
}

impl Vacancies {
    fn column(&mut self, state: &State, resource: Resource) -> &[i32] {
        let loads = &state.tallies().loads;
        match state.tallies().changed_nodes.follow(&mut self.cursor) {
            Some(changed) if changed.len() <= loads.len() => {
                for (resource, column) in &mut self.columns {
                    column.resize(loads.len(), 0);
                    for at in changed.iter().map(|node| node.index()).filter(|&at| at < loads.len())
                    {
                        column[at] = vacancy(&loads[at], *resource);
                    }
                }
            }
            _ => self.columns.clear(),
        }
        let known = self.columns.iter().position(|&(other, _)| other == resource);
        let at = known.unwrap_or_else(|| {
            self.columns.push((resource, loads.iter().map(|l| vacancy(l, resource)).collect()));
            self.columns.len() - 1
        });
        &self.columns[at].1
    }
}

/// Where charges are not requests, only a hearing can tell what an eviction frees.
fn vacancy(load: &Load, resource: Resource) -> i32 {
    match load.policy(resource) {
        Policy::Reserved => {
            load.free(resource, When::AfterExits).clamp(i32::MIN.into(), i32::MAX.into()) as i32
        }
        _ => i32::MAX,
    }
}

/// What each node lacks of the ask, if all that has been credited to it were evicted.
pub(super) struct Credit {
    resources: Vec<Resource>,
    /// By node, then by resource.
    lacking: Vec<i32>,
}

impl Credit {
    pub fn new(state: &State, vacancies: &mut Vacancies, ask: &Ask) -> Self {
        let resources: Vec<_> = ask.iter().map(|(resource, _)| resource).collect();
        let mut lacking = vec![0; resources.len() * state.tallies().loads.len()];
        for (at, (resource, wanted)) in ask.iter().enumerate() {
            let rows = lacking.chunks_exact_mut(resources.len());
            for (row, &vacant) in rows.zip(vacancies.column(state, resource)) {
                row[at] = wanted.saturating_sub(vacant);
            }
        }
        Self { resources, lacking }
    }

    /// Returns whether the node now lacks nothing.
    #[inline]
    pub fn add(&mut self, node: NodeId, freed: &Ask) -> bool {
        let row = &mut self.lacking[node.index() * self.resources.len()..];
        row.iter_mut().zip(&self.resources).fold(true, |covers, (lacking, &resource)| {
            *lacking = lacking.saturating_sub(freed.get(resource));
            covers & (*lacking <= 0)
        })
    }
}
