//! The order in which a scale-down takes equally good replicas, to keep their spreads even.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use rustc_hash::FxHashMap;

use super::{ScoreTerms, Topology};
use crate::model::{AllocationId, GroupRef, NodeId};
use crate::state::State;

/// Gives the allocation whose node scores lowest for its group, each time that one has been stopped.
pub struct MostCrowded {
    group: GroupRef,
    /// Allocations whose nodes agree in every property that is counted by. The next to go is last.
    classes: Vec<Vec<Member>>,
    /// Each class with a score that it once had. Stopping a replica never lowers a score.
    heap: BinaryHeap<(Reverse<i64>, Member, usize)>,
}

/// The greatest goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Member {
    /// How many of the candidates before it share its node.
    earlier_on_node: u32,
    position: usize,
    id: AllocationId,
}

impl MostCrowded {
    /// Of candidates that are alike in all else, the later goes first.
    pub fn new(state: &State, group: GroupRef, candidates: &[AllocationId]) -> Self {
        let topology = Topology::new(state, Some(group.current()));
        let mut on_node = FxHashMap::<NodeId, u32>::default();
        let mut classes = BTreeMap::<_, Vec<Member>>::new();
        for (position, &id) in candidates.iter().enumerate() {
            let node = state.allocation(id).node;
            let domains = topology.domains_of(node);
            let earlier_on_node = on_node.entry(node).or_default();
            classes.entry(domains).or_default().push(Member {
                earlier_on_node: *earlier_on_node,
                position,
                id,
            });
            *earlier_on_node += 1;
        }
        let mut classes: Vec<_> = classes.into_values().collect();
        let mut heap = BinaryHeap::new();
        for (class, members) in classes.iter_mut().enumerate() {
            members.sort_unstable();
            heap.extend(members.last().map(|&last| (Reverse(i64::MIN), last, class)));
        }
        Self {
            group,
            classes,
            heap,
        }
    }

    /// The caller must stop each before it asks for the next.
    pub fn pop(&mut self, state: &State) -> Option<AllocationId> {
        let topology = Topology::new(state, Some(self.group.current()));
        loop {
            let (Reverse(former_score), member, class) = self.heap.pop()?;
            let mut terms = ScoreTerms::default();
            topology.add_spreads(state.allocation(member.id).node, &mut terms);
            let score = Reverse(terms.spread);
            if terms.spread > former_score {
                self.heap.push((score, member, class));
                continue;
            }
            let members = &mut self.classes[class];
            members.pop();
            self.heap
                .extend(members.last().map(|&next| (score, next, class)));
            return Some(member.id);
        }
    }
}
