//! How many copies would fit, without placing any.

use rustc_hash::FxHashMap;

use super::Terms;
use crate::model::{CPU, NodeId, Policy, PortSpec, Resource, WHOLE_DEVICE};
use crate::search::Query;
use crate::state::{CountRuleKind, Room};

/// How many copies one node has room for, leaving limits aside. `u32::MAX` if nothing runs out.
pub fn copies_on(query: Query, node: NodeId, room: Room) -> u32 {
    if query.grant(node, room).is_none() {
        return 0;
    }
    let least = bounds_on(query, node, room).map(|(_, copies)| copies).min();
    least.and_then(|copies| copies.try_into().ok()).unwrap_or(u32::MAX)
}

/// Something on a node that can run out.
pub enum Bound<'a> {
    Amount(Resource),
    Port(&'a PortSpec),
}

/// How many copies each thing that they ask for would allow, on a node where one fits.
pub fn bounds_on(
    query: Query<'_>,
    node: NodeId,
    room: Room,
) -> impl Iterator<Item = (Bound<'_>, i64)> {
    let (load, ask) = (query.state.load(node), &*query.demand.ask);
    let by_amount = ask.iter().map(move |(resource, amount)| {
        let (amount, whole) = (i64::from(amount), i64::from(WHOLE_DEVICE));
        let is_endless = matches!(load.policy(resource), Policy::Unchecked(_))
            && load.request_cap(resource).is_none()
            && !load.has_devices(resource);
        let by_room = if is_endless { i64::MAX } else { load.room(resource, room) / amount };
        let devices = load.free_devices(resource, room.when, query.eligible.mask(node));
        match load.has_devices(resource) {
            true if amount < whole => devices.map(|(_, free)| free / amount).sum(),
            true => by_room
                .min(devices.filter(|&(_, free)| free == whole).count() as i64 * whole / amount),
            false if resource == CPU && ask.dedicated_cpu => {
                by_room.min(load.free(CPU, room.when) / amount)
            }
            false => by_room,
        }
    });
    let ports = &query.demand.selector.ports;
    let by_ports = ports.iter().map(move |port| match port.number {
        Some(_) => 1,
        None => {
            let sharing = ports.iter().filter(|other| other.network == port.network).count();
            (query.state.free_dynamic_ports(node, &port.network, room.when) / sharing).max(1) as i64
        }
    });
    let amounts = ask.iter().map(|(resource, _)| Bound::Amount(resource));
    amounts.chain(ports.iter().map(Bound::Port)).zip(by_amount.chain(by_ports))
}

/// Keeps a group's limits while copies are only imagined.
pub struct Limits<'a, 't> {
    terms: &'a Terms<'t>,
    /// By term, then by value.
    imagined: Vec<FxHashMap<u32, u32>>,
}

impl<'a, 't> Limits<'a, 't> {
    pub fn new(terms: &'a Terms<'t>) -> Self {
        Self { terms, imagined: vec![FxHashMap::default(); terms.each.len()] }
    }

    /// Imagines a copy of another group, which the rule at `term` also counts.
    pub fn assume(&mut self, term: usize, node: NodeId) {
        if let Some(key) = self.terms.each[term].key(node) {
            *self.imagined[term].entry(key).or_default() += 1;
        }
    }

    /// How many more copies each term would allow on a node.
    pub fn allowances(&self, node: NodeId) -> impl Iterator<Item = u32> {
        self.terms.each.iter().zip(&self.imagined).map(move |(term, imagined)| {
            let here =
                term.key(node).map(|key| term.census.count(key) + imagined.get(&key).unwrap_or(&0));
            match term.rule {
                CountRuleKind::AtMost(limit) => here.map_or(0, |here| limit.saturating_sub(here)),
                CountRuleKind::Same if term.score(node, 0).is_none() => 0,
                CountRuleKind::Same if here == Some(0) && !imagined.is_empty() => 0,
                _ => u32::MAX,
            }
        })
    }

    /// Imagines as many of `wanted` copies on a node as the limits allow, and returns how many.
    pub fn take(&mut self, node: NodeId, wanted: u32) -> u32 {
        let taken = self.allowances(node).fold(wanted, u32::min);
        for (term, imagined) in self.terms.each.iter().zip(&mut self.imagined) {
            if let Some(key) = term.key(node).filter(|_| taken > 0) {
                *imagined.entry(key).or_default() += taken;
            }
        }
        taken
    }
}

/// How many copies `nodes` have room for within the limits, counting no further than `enough`.
///
/// With two limits that cut across each other, a cleverer order might fit more.
pub fn count_copies(
    query: Query,
    terms: &Terms,
    nodes: impl Iterator<Item = NodeId>,
    room: Room,
    enough: u32,
) -> u32 {
    let (mut limits, mut short) = (Limits::new(terms), enough);
    for node in nodes {
        if short == 0 {
            break;
        }
        let fitting = copies_on(query, node, room).min(short);
        if fitting > 0 {
            short -= limits.take(node, fitting);
        }
    }
    enough - short
}
