//! Remembers scores by remainder and ask. Many nodes are left alike, and few change at a time.

use rustc_hash::FxHashMap;

use super::outlook::Outlook;
use super::remainder::Remainder;
use crate::containers::Cursor;
use crate::model::{Ask, NodeId, Shared};
use crate::rules::CapacityView;
use crate::rules::UNFIT;
use crate::state::State;

const UNKNOWN: i32 = i32::MIN;
const CLOSED: u32 = u32::MAX;
const MAX_SCORES: usize = 1 << 22;

/// Holds for one outlook, and for [`CapacityView::NOW`].
#[derive(Default)]
pub struct Memo {
    /// Every remainder that has been seen, with its worth.
    remainders: Vec<(Remainder, f64)>,
    places: FxHashMap<Remainder, u32>,
    /// By node: the place of its remainder.
    current: Vec<u32>,
    /// By ask, then by remainder.
    scores: FxHashMap<Shared<Ask>, Vec<i32>>,
    cursor: Cursor,
}

impl Memo {
    /// Gives each node's score for an ask that may use any device, or [`UNFIT`].
    pub fn scorer<'a>(
        &'a mut self,
        state: &State,
        outlook: &'a Outlook,
        ask: &'a Shared<Ask>,
    ) -> impl FnMut(NodeId) -> i32 + use<'a> {
        self.catch_up(state, outlook);
        if self.scores.len() * self.remainders.len().max(1024) > MAX_SCORES {
            self.scores.clear();
        }
        let Self {
            remainders,
            current,
            scores,
            ..
        } = self;
        let scores = scores.entry(ask.clone()).or_default();
        scores.resize(remainders.len(), UNKNOWN);
        let (remainders, current, scores) = (&remainders[..], &current[..], &mut scores[..]);
        move |node| {
            let at = current[node.index()] as usize;
            let Some(score) = scores.get_mut(at) else {
                return UNFIT;
            };
            if *score == UNKNOWN {
                let (before, worth) = &remainders[at];
                *score = outlook
                    .judge(before, *worth, ask, |_| true)
                    .map_or(UNFIT, |v| v.score);
            }
            *score
        }
    }

    fn catch_up(&mut self, state: &State, outlook: &Outlook) {
        let count = state.stored().nodes.len();
        match state.aggregates().changed_nodes.follow(&mut self.cursor) {
            Some(changed) if self.remainders.len() <= 2 * count.max(1024) => {
                for &node in changed {
                    self.current[node.index()] = self.place_of(state, outlook, node);
                }
            }
            _ => {
                *self = Self {
                    cursor: self.cursor,
                    ..Self::default()
                };
                let nodes = (0..count).map(NodeId::at);
                self.current = nodes
                    .map(|node| self.place_of(state, outlook, node))
                    .collect();
            }
        }
    }

    fn place_of(&mut self, state: &State, outlook: &Outlook, node: NodeId) -> u32 {
        let Some(left) = outlook.remainder(state, node, CapacityView::NOW) else {
            return CLOSED;
        };
        *self.places.entry(left).or_insert_with_key(|left| {
            self.remainders.push((left.clone(), outlook.worth(left)));
            self.remainders.len() as u32 - 1
        })
    }
}
