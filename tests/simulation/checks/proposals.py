"""`rebalance` proposes only what may be done, in a safe order, and changes nothing."""

from collections import Counter
from math import ceil

from simulation.checks.registry import after
from simulation.movable import pin, spec_of
from simulation.peers import Survey
from simulation.residents import is_bound, left_without_a_peer, maybe_as, surely_as
from simulation.room import device_loads, most_requested
from simulation.rules import seconds, value_of
from simulation.users import requested


@after("question")
def question_changes_nothing(run, snapshot):
    if run.cluster.snapshot() != snapshot:
        yield "the state is not as it was"


@after("proposal")
def proposal_leaves_pinned_work_alone(run, proposal):
    model, plan, min_age = run.model, proposal.plan, proposal.min_age
    if min_age is None:
        min_age = seconds(model.config.preemption.min_runtime) if model.config.preemption else 0
    model.note(f"proposal with moves, to {plan.goal}", bool(plan.moves))
    if len({move.allocation for move in plan.moves}) != min(len(plan.moves), proposal.max_moves):
        yield f"with max_moves={proposal.max_moves}, it has {plan.moves}"
    for move in plan.moves:
        copy = model.copies.get(move.allocation)
        if why := pin(model, copy):
            yield f"{move}, although {why}"
        elif model.now < copy.started_at + min_age:
            yield f"{move}, although it started at {copy.started_at}"
        elif model.moves.of(copy):
            yield f"{move}, although it is moving already"


def _breach(model, move, copy, nodes):
    """`nodes` has the node of each copy that counts, which includes the old one."""
    spec, target = spec_of(copy), model.nodes[move.target]
    if not (target.takes_work and spec.suits(target)) or target is copy.node:
        return "its target will not do"
    beside = [other for other, node in nodes.items() if node is target]
    for resource in target.usable:
        if requested([copy, *beside], resource) > most_requested(model, target, resource):
            return f"it overfills {resource}"
    gpu, loads = copy.resources.get("gpu", 0), device_loads(beside)
    free = {number for number in spec.devices_on(target) if loads[number] + min(gpu, 1) <= 1}
    if len(free & set(move.devices)) != ceil(gpu):
        return "its devices are not free"
    taken = {port for other in beside for port in other.ports.values()}
    if any(port.static in {*taken, *target.spec.reserved_ports} for port in spec.ports):
        return "its port is taken"
    for limit in spec.limits:
        counted = [
            node
            for other, node in nodes.items()
            if other.job is copy.job and (limit.on_job or other.group is copy.group)
        ]
        there = Counter(value_of(node.spec, limit.attribute) for node in counted)[
            value_of(target.spec, limit.attribute)
        ]
        if not there if limit.most is None else there >= limit.most:
            return f"it breaks {limit}"
    return None


class _Arrival:
    def __init__(self, copy, devices):
        self.job, self.group, self.resources = copy.job, copy.group, copy.resources
        self.devices, self.ports = devices, copy.ports


@after("proposal")
def proposal_is_safe_at_every_step(run, proposal):
    model = run.model
    leaving = {move.copy for move in model.moves.live}
    nodes = {
        c: c.node for c in model.copies.values() if c.status != "stopping" and c not in leaving
    }
    for move in proposal.plan.moves:
        if (copy := model.copies.get(move.allocation)) in nodes:
            if breach := _breach(model, move, copy, nodes):
                yield f"{move}: {breach}"
            del nodes[copy]
            nodes[_Arrival(copy, move.devices)] = model.nodes[move.target]


@after("proposal")
def proposal_keeps_the_rules_across_jobs(run, proposal):
    """The old copy is a peer of the new one, as it is while it stops. No spread counts it."""
    model = run.model
    leaving = {move.copy for move in model.moves.live}
    against = {c: surely_as(c) for c in model.staying() if c not in leaving}
    stayed = {copy: maybe_as(copy) for copy in model.copies.values()}
    arrived = [
        maybe_as(move.copy, model.nodes[move.target])
        for move in model.moves.waiting()
        if move.copy and move.target in model.nodes
    ]
    for move in proposal.plan.moves:
        if (copy := model.copies.get(move.allocation)) in against:
            spec, target = spec_of(copy), model.nodes[move.target]
            stayed[copy] = stayed[copy]._replace(is_stopping=True)
            if is_bound(model, spec):
                in_favour = [*stayed.values(), *arrived]
                model.note("proposed move under rules across jobs")
                survey = Survey(spec, copy.group, model.nodes.values(), against.values(), in_favour)
                if kinds := survey.obstacles(target.spec, copy.node.spec):
                    yield f"{move} breaks {sorted(kinds)}"
            against[copy] = surely_as(copy, target)
            arrived.append(maybe_as(copy, target))


@after("proposal")
def proposal_moves_no_last_peer(run, proposal):
    model = run.model
    nodes = {copy: copy.node for copy in model.staying()}
    moving = [move for move in model.moves.live if move.copy and move.target in model.nodes]
    arriving = [maybe_as(move.copy, model.nodes[move.target]) for move in moving]
    leaving = [move.copy for move in moving]
    for move in proposal.plan.moves:
        if (copy := model.copies.get(move.allocation)) in nodes:
            del nodes[copy]
            target = model.nodes[move.target]
            followers = [
                (node.spec, rule)
                for other, node in nodes.items()
                if other.group and not other.maybe_outdated and other not in leaving
                for rule in other.group.spec.near
            ]
            peers = [maybe_as(*each) for each in nodes.items()] + arriving if followers else ()
            if left := left_without_a_peer(maybe_as(copy), target.spec, followers, peers):
                yield f"{move} leaves work on {left[0][0].id} with no peer"
            nodes[copy] = target


@after("moves")
def fresh_proposal_is_accepted(run, update):
    if update.call and update.call.is_fresh:
        for move in update.ended:
            if move.call is update.call:
                yield f"{move} is {move.status}: {move.reason}"
