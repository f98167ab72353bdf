//! Everything that keeps one more copy of a group from a node, where placing stops at the first.

use fixedbitset::FixedBitSet;

use super::reason::{Kind, Obstacle, Shortage};
use super::spelling::{spell_constraint, spell_limit, spell_port};
use crate::matching::Test;
use crate::model::{
    CPU, MEMORY, Name, NodeId, NodeMode, NodeSpec, NodeStatus, PortSpec, Quantity, Resource, SWAP,
    WHOLE_DEVICE,
};
use crate::place::Terms;
use crate::search::Query;
use crate::state::{CountRuleKind, DeviceMask, Load, Room, When};
use crate::tight::Tight;

const WHOLE: i64 = WHOLE_DEVICE as i64;
const MISSING: &str = "not set there";

pub struct Judge<'a, 't> {
    pub query: Query<'a>,
    pub terms: &'a Terms<'t>,
    pub room: Room,
    /// Present if it, and not the query, gives a node's fit.
    pub tight: Option<&'a Tight>,
    /// As their author would write them: the selector's constraints, and the terms.
    constraints: Vec<Name>,
    pub limits: Vec<Name>,
}

impl<'a, 't> Judge<'a, 't> {
    pub fn new(query: Query<'a>, terms: &'a Terms<'t>, room: Room) -> Self {
        let constraints = query.demand.selector.constraints.iter().map(spell_constraint).collect();
        let limits = terms.each.iter().map(spell_limit).collect();
        Self { query, terms, room, tight: None, constraints, limits }
    }

    pub fn obstacles(&self, node: NodeId) -> Vec<Obstacle> {
        let mut found = Vec::new();
        if !self.query.eligible.contains(node) {
            self.rules(self.spec(node), &mut found);
        }
        self.condition(node, &mut found);
        self.amounts(node, &mut found);
        self.ports(node, &mut found);
        self.count_rules(node, &mut found);
        found
    }

    fn spec(&self, node: NodeId) -> &NodeSpec {
        &self.query.state.node(node).spec
    }

    fn name(&self, resource: Resource) -> Name {
        self.query.state.facts().catalog.name(resource).clone()
    }

    fn rules(&self, spec: &NodeSpec, found: &mut Vec<Obstacle>) {
        let (tests, selector) = (self.query.eligible.tests(), &self.query.demand.selector);
        if !tests.allows_pool(&spec.pool) {
            let obstacle = Obstacle::permanent(Kind::Pool, selector.pool.clone());
            found.push(obstacle.finding(Some(&spec.pool)));
        }
        if !tests.allows_datacenter(&spec.datacenter) {
            let obstacle = Obstacle::permanent(Kind::Datacenter, selector.datacenters.join(", "));
            found.push(obstacle.finding(Some(&spec.datacenter)));
        }
        for (at, test) in tests.on_nodes.iter().filter(|(_, test)| !test.holds_for(spec)) {
            let sides = (test.left.of_node(spec), test.right.of_node(spec));
            found.push(self.refusal(Kind::Constraint, *at, test, sides));
        }
        if selector.avoid_swap && spec.allow_swap {
            let obstacle = Obstacle::permanent(Kind::Swap, "avoid_swap");
            found.push(obstacle.noting(Some("the node allows swap")));
        }
    }

    fn refusal(&self, kind: Kind, at: usize, test: &Test, sides: Sides) -> Obstacle {
        let operator = &*self.query.demand.selector.constraints[at].operator;
        let takes_the_release = || {
            sides.0.and_then(release_of).is_some_and(|release| test.holds(Some(release), sides.1))
        };
        let note = match operator {
            _ if sides.0.is_none() => Some(MISSING),
            "version" if takes_the_release() => {
                Some("a pre-release, which version accepts only if the range names it; see semver")
            }
            "semver" if takes_the_release() => Some("a pre-release, which precedes its release"),
            _ => None,
        };
        Obstacle::permanent(kind, self.constraints[at].clone()).finding(sides.0).noting(note)
    }

    fn condition(&self, id: NodeId, found: &mut Vec<Obstacle>) {
        let (node, load) = (self.query.state.node(id), self.query.state.load(id));
        let status = match node.status {
            NodeStatus::Ready => None,
            NodeStatus::Down => Some("down"),
            NodeStatus::Disconnected => Some("disconnected"),
        };
        let mode = match node.mode {
            NodeMode::Eligible => None,
            NodeMode::Ineligible => Some("ineligible"),
            NodeMode::Draining => Some("draining"),
        };
        found.extend(status.into_iter().chain(mode).map(|s| Obstacle::passing(Kind::Status, s)));
        for resource in load.resources() {
            let line = load.line(resource);
            if load.is_overloaded() && line.used > line.usable && line.usable > 0 {
                found.push(Obstacle::passing(Kind::Overloaded, self.name(resource)));
            }
            let is_asked = self.query.demand.ask.get(resource) > 0;
            if load.free(resource, When::AfterExits) < 0 && !is_asked {
                found.push(Obstacle::passing(Kind::Overfull, self.name(resource)));
            }
        }
    }

    fn amounts(&self, node: NodeId, found: &mut Vec<Obstacle>) {
        let (spec, load, ask) =
            (self.spec(node), self.query.state.load(node), &self.query.demand.ask);
        for (resource, asked) in ask.iter().map(|(resource, asked)| (resource, i64::from(asked))) {
            if resource == SWAP && !spec.allow_swap {
                self.swap(spec, asked, found);
                continue;
            }
            let mask = self.devices(spec, load, resource, found);
            found.extend(self.shortage(load, resource, asked, mask.as_ref()));
        }
        // A cap that has been passed shuts out even work that asks for none.
        for resource in [CPU, MEMORY].into_iter().filter(|&resource| ask.get(resource) == 0) {
            if load.free(resource, When::AfterExits) >= 0 {
                found.extend(self.shortage(load, resource, 0, None));
            }
        }
    }

    /// Names the opt-in only where it would be enough.
    fn swap(&self, spec: &NodeSpec, asked: i64, found: &mut Vec<Obstacle>) {
        let [total, reserved] = [&spec.resources, &spec.reserved]
            .map(|amounts| amounts.get("swap").map_or(0, Quantity::as_whole));
        let usable = total - reserved;
        found.push(if usable >= asked {
            Obstacle::permanent(Kind::Swap, "allow_swap")
                .noting(Some("the node has the swap, but has not opted in"))
        } else {
            let shortage = Some(Shortage { resource: Some(SWAP), asked, free: usable, usable });
            Obstacle { shortage, ..Obstacle::permanent(Kind::Resource, "swap") }
                .noting(Some("allow_swap is off, too"))
        });
    }

    /// The devices of a kind that the rules allow, if only some. If none, the rules are obstacles.
    fn devices(
        &self,
        spec: &NodeSpec,
        load: &Load,
        kind: Resource,
        found: &mut Vec<Obstacle>,
    ) -> Option<FixedBitSet> {
        let (tests, name) = (self.query.eligible.tests(), self.name(kind));
        if tests.on_devices.is_empty() || !load.has_devices(kind) {
            return None;
        }
        let devices = spec.each_device().enumerate().filter(|(_, (device, _))| device.kind == name);
        let allowed = devices.filter(|(_, (device, _))| tests.refusals(spec, device).count() == 0);
        let mask: FixedBitSet = allowed.map(|(at, _)| at).collect();
        if !mask.is_clear() {
            return Some(mask);
        }
        for (at, test) in &tests.on_devices {
            let mut of_kind = spec.devices.iter().filter(|device| device.kind == name);
            if let Some(device) = of_kind.find(|d| tests.refusals(spec, d).any(|r| r == *at)) {
                let sides = (test.left.of_device(spec, device), test.right.of_device(spec, device));
                found.push(self.refusal(Kind::Device, *at, test, sides));
            }
        }
        None
    }

    fn shortage(
        &self,
        load: &Load,
        resource: Resource,
        asked: i64,
        mask: DeviceMask,
    ) -> Option<Obstacle> {
        let [free, unheld, usable] =
            [self.room, Room { ignores_hold: true, ..self.room }, Room::EMPTY]
                .map(|room| self.available(load, resource, mask, room));
        if free >= asked {
            return None;
        }
        let requested = load.claim(resource, self.room.when).requested;
        let is_capped = load.request_cap(resource).is_some_and(|cap| cap - requested == unheld);
        let (kind, free) = match () {
            _ if unheld >= asked => (Kind::Held, free),
            _ if is_capped => (Kind::Overcommit, unheld),
            _ => (Kind::Resource, unheld),
        };
        let is_broken =
            load.devices.iter().any(|device| device.kind == resource && !device.healthy);
        let note = match () {
            _ if kind != Kind::Resource => None,
            _ if mask.is_some_and(|_| load.room(resource, self.room) >= asked) => {
                Some("counting only the devices that the rules allow")
            }
            _ if load.has_devices(resource) && load.free(resource, self.room.when) >= asked => {
                Some("enough is free in all, but split over devices")
            }
            _ if is_broken => Some("some devices are unhealthy"),
            _ => None,
        };
        let permanent = usable < asked;
        let usable = if permanent { usable } else { load.line(resource).usable };
        let shortage = Some(Shortage { resource: Some(resource), asked, free, usable });
        Some(Obstacle { permanent, shortage, note, ..Obstacle::passing(kind, self.name(resource)) })
    }

    /// The most that this group could be given.
    fn available(&self, load: &Load, resource: Resource, mask: DeviceMask, room: Room) -> i64 {
        let most = load.room(resource, room);
        if resource == CPU && self.query.demand.ask.dedicated_cpu {
            return most.min(load.free(CPU, room.when));
        }
        if mask.is_none() {
            return most;
        }
        let free = || load.free_devices(resource, room.when, mask).map(|(_, free)| free);
        let untouched = free().filter(|&free| free == WHOLE).sum::<i64>();
        most.min(untouched.max(free().max().unwrap_or(0)))
    }

    fn ports(&self, node: NodeId, found: &mut Vec<Obstacle>) {
        let (state, ports) = (self.query.state, &*self.query.demand.selector.ports);
        if state.pick_ports(node, ports, self.room.when).is_ok() {
            return;
        }
        let fails = |ports: &[PortSpec], when| state.pick_ports(node, ports, when).is_err();
        let mut networks: Vec<_> = ports.iter().map(|port| &port.network).collect();
        networks.sort_unstable();
        networks.dedup();
        for network in networks {
            if !self.spec(node).networks.contains(network) {
                let obstacle = Obstacle::permanent(Kind::Port, format!("ports on {network}"));
                found.push(obstacle.noting(Some("the node has no such network")));
                continue;
            }
            let on_network = ports.iter().filter(|port| port.network == *network).cloned();
            let (fixed, dynamic): (Vec<_>, Vec<_>) = on_network.partition(|p| p.number.is_some());
            let (taken, free): (Vec<_>, Vec<_>) =
                fixed.into_iter().partition(|p| fails(std::slice::from_ref(p), self.room.when));
            found.extend(taken.iter().map(|port| {
                let permanent = fails(std::slice::from_ref(port), When::Empty);
                let note = Some(if permanent { "reserved" } else { "in use" });
                Obstacle { permanent, note, ..Obstacle::passing(Kind::Port, spell_port(port)) }
            }));
            let rest = [&free[..], &dynamic].concat();
            if fails(&rest, self.room.when) {
                let (low, high) = self.spec(node).dynamic_ports;
                let own =
                    free.iter().filter(|p| p.number.is_some_and(|n| (low..=high).contains(&n)));
                let own = own.count() as i64;
                let [free, usable] = [self.room.when, When::Empty]
                    .map(|when| state.free_dynamic_ports(node, network, when) as i64 - own);
                let asked = dynamic.len() as i64;
                let shortage = Some(Shortage { resource: None, asked, free, usable });
                let obstacle = Obstacle::passing(Kind::Port, spell_port(&dynamic[0]));
                found.push(Obstacle { permanent: usable < asked, shortage, ..obstacle });
            }
        }
    }

    fn count_rules(&self, node: NodeId, found: &mut Vec<Obstacle>) {
        let terms = self.terms.each.iter().zip(&self.limits);
        for (term, subject) in terms.filter(|(term, _)| term.score(node, 0).is_none()) {
            let obstacle = Obstacle::passing(Kind::Limit, subject.clone());
            let value = term.column.and_then(|c| Some(&*c.values()[c.of(node)? as usize]));
            found.push(match (term.key(node), term.rule) {
                (None, _) => Obstacle { permanent: true, ..obstacle }.noting(Some(MISSING)),
                (_, CountRuleKind::Same) => {
                    obstacle.finding(value).noting(Some("the other copies are elsewhere"))
                }
                _ => obstacle.finding(value).noting(Some("the limit is reached")),
            });
        }
    }
}

/// The values of a test's two sides.
type Sides<'a> = (Option<&'a str>, Option<&'a str>);

/// The 1.4.0 of 1.4.0-beta1. `None` if it is no pre-release.
fn release_of(version: &str) -> Option<&str> {
    let suffix = version
        .trim_start_matches('v')
        .trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    (!suffix.is_empty() && !suffix.starts_with('+'))
        .then(|| &version[..version.len() - suffix.len()])
}
