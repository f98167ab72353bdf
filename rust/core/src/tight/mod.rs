//! The `tight` strategy: the node and devices that leave most for the work that tends to arrive.
//!
//! The [`market`] sets the learned mix against the nodes. From it, [`worth`] says how much use the
//! mix could make of a node's [`remainder`], and [`prices`] what each device's free part is worth.
//! The [`outlook`] scores a placement by what it loses of both, and a [`memo`] saves the scores.
//! Floats meet only IEEE's basic operations, in a fixed order, so every CPU gets the same bits.

mod market;
mod memo;
mod outlook;
mod prices;
mod remainder;
mod worth;

use std::sync::Arc;

use fixedbitset::FixedBitSet;

use crate::filter::Filters;
use crate::model::{NodeId, Strategy};
use crate::score::{Key, Merit, PREFERRED, UNFIT};
use crate::search::Query;
use crate::state::{Cursor, Room, State, Weighted, When};
use memo::Memo;
use outlook::Outlook;

/// Holds until the mix is next folded or a node is next described.
pub struct Tight {
    shapes: Arc<[Weighted]>,
    described: Cursor,
    outlook: Outlook,
    /// `None` if every score is to be worked out afresh.
    memo: Option<Memo>,
}

/// What the caller adds to a node's score.
pub struct Extras<'a, F> {
    /// `None` rules the node out.
    pub of: F,
    /// No node's extra is above this.
    pub ceiling: i64,
    /// Sorted.
    pub prefer: &'a [NodeId],
}

impl Tight {
    /// Brings `cache` up to date. `None` if the strategy is another, or has learned nothing.
    #[inline]
    pub fn refresh<'a>(
        cache: &'a mut Option<Box<Self>>,
        state: &State,
        filters: &mut Filters,
        remembers: bool,
    ) -> Option<&'a mut Self> {
        let (facts, described) = (state.facts(), state.tallies().described_nodes.end());
        if facts.config.strategy != Strategy::Tight || facts.mix.shapes.is_empty() {
            return None;
        }
        let shapes = &facts.mix.shapes;
        cache.take_if(|old| !Arc::ptr_eq(&old.shapes, shapes) || old.described != described);
        Some(cache.get_or_insert_with(|| {
            let (outlook, memo) = (Outlook::new(state, filters), remembers.then(Memo::default));
            Box::new(Self { shapes: shapes.clone(), described, outlook, memo })
        }))
    }

    /// Whether anything scarce is at stake. If not, `binpack` decides.
    pub fn cares_about(&self, query: Query) -> bool {
        !self.outlook.valued.is_disjoint(&query.eligible.nodes)
    }

    /// One node's key, in place of [`Query::key`].
    pub fn key(&self, query: Query, node: NodeId, room: Room) -> Option<Key> {
        let Query { state, demand, eligible } = query;
        query.grant(node, room)?;
        let (score, _) =
            self.outlook.judge_node(state, (node, room), &demand.ask, eligible.mask(node))?;
        Some(Key::new(score + eligible.bonus(node), node))
    }

    /// The best of all nodes in one kind of room, and the devices to take there.
    pub fn choose(
        &mut self,
        query: Query,
        room: Room,
        extras: &Extras<impl Fn(NodeId) -> Option<i64>>,
    ) -> Option<(NodeId, FixedBitSet)> {
        let (Query { state, demand, eligible }, outlook) = (query, &self.outlook);
        let judge =
            |node| outlook.judge_node(state, (node, room), &demand.ask, eligible.mask(node));
        let afresh = |node| judge(node).map_or(UNFIT, |(score, _)| score);
        let node = match &mut self.memo {
            Some(memo) if room == Room::NOW => {
                let mut known = memo.scorer(state, outlook, &demand.ask);
                let score = |n| if eligible.mask(n).is_some() { afresh(n) } else { known(n) };
                best(query, room, extras, score)
            }
            _ => {
                let score = |node| if is_new(state, node, room) { afresh(node) } else { UNFIT };
                best(query, room, extras, score)
            }
        }?;
        Some((node, judge(node)?.1))
    }
}

/// Whether a node may have more of this kind of room than of the kinds that were tried before.
fn is_new(state: &State, node: NodeId, room: Room) -> bool {
    let load = state.load(node);
    (room.when == When::Now || load.stopping > 0) && (!room.ignores_hold || load.held.is_some())
}

fn best(
    query: Query,
    room: Room,
    extras: &Extras<impl Fn(NodeId) -> Option<i64>>,
    mut score: impl FnMut(NodeId) -> i32,
) -> Option<NodeId> {
    let (mut best, mut bar) = (Merit::NONE, Key::NONE);
    let ceiling = extras.ceiling + if extras.prefer.is_empty() { 0 } else { PREFERRED.into() };
    for node in query.eligible.iter() {
        let score = score(node);
        let key = Key::new(score + query.eligible.bonus(node), node);
        if (score == UNFIT) | (key <= bar) {
            continue;
        }
        let Some(extra) = (extras.of)(node) else { continue };
        let preferred = if extras.prefer.binary_search(&node).is_ok() { PREFERRED } else { 0 };
        let merit = key.plus(extra + i64::from(preferred));
        if merit > best && query.grant(node, room).is_some() {
            (best, bar) = (merit, merit.bar(ceiling));
        }
    }
    best.node()
}
