"""Whether a copy may move, and whether a target will do: docs/rebalancing.md."""

from collections import Counter
from functools import cache
from math import inf

import fairpack as fp
from simulation.residents import left_without_a_peer, maybe_as, surely_allowed
from simulation.room import device_loads, fits, is_bursting, system_claims
from simulation.rules import Spec, value_of
from simulation.streams import has_waiting


@cache
def _row_spec(amounts, labels, constraints):
    group = fp.Group("g", 1, dict(amounts), constraints=constraints)
    return Spec(fp.Job("row", type="batch"), group).labelled(dict(labels))


def row_spec(resources, labels, constraints):
    return _row_spec(tuple(resources.items()), tuple(labels.items()), constraints)


def spec_of(copy):
    if copy.group:
        return copy.group.spec or copy.placed_as
    return row_spec(copy.resources, copy.labels, copy.row_constraints)


def pin(model, copy):
    """Why the copy surely stays put, or None."""
    if copy is None or copy.status != "running":
        return "it is not running"
    if copy.node.status == "disconnected":
        return "its node is disconnected"
    if copy.taken_out:
        return "it is about to be stopped"
    if not copy.job:
        return None
    if copy.job.is_per_node or copy.job.spec.gang or not copy.job.spec.preemptible:
        return "its job does not move"
    if not copy.group.spec or copy.revision != copy.group.spec.revision:
        return "it is being replaced"
    if not copy.group.spec.is_replaced:
        return "it is never replaced"
    if copy.group.spec.keeps_up and not copy.maybe_available(model.now):
        return "it awaits health"
    return None


def may_be_pinned(model, copy):
    if pin(model, copy) or copy.node.mode == "draining":
        return True
    if not copy.job:
        return False
    may_await_health = copy.group.spec.keeps_up or copy.placed_as.max_parallel
    is_shared = any(
        other.place == copy.place and other is not copy and other.moved_from != copy.id
        for other in copy.group.active.values()
    )
    return (
        copy.job.is_updating
        or copy.maybe_outdated
        or copy.may_be_moving
        or is_shared
        or not model.wants(copy)
        or (may_await_health and not copy.surely_available(model.now))
    )


def is_closed_to(model, move):
    target = model.nodes.get(move.target)
    return not (target and target.takes_work and spec_of(move.copy).suits(target))


def has_room(model, move, beside):
    """Whether the target surely has room beside these copies, and for its system jobs."""
    target, spec = model.nodes[move.target], spec_of(move.copy)
    loads, share = device_loads(beside), min(move.resources.get("gpu", 0), 1)
    return (
        fits(spec, target, beside, system_claims(model, target))
        and all(n in spec.devices_on(target) and loads[n] + share <= 1 for n in move.devices)
        and not is_bursting(model, target)
        and not move.copy.has_burst
    )


def limits_allow(model, move, exiting=()):
    """Whether they surely do, whichever of the job's other moves come first.

    `exiting` are stopping copies that count too.
    """
    copy, target = move.copy, model.nodes[move.target]
    for limit in spec_of(copy).limits:
        counted = copy.group.counted_with(limit) + [c for c in exiting if c.job is copy.job]
        others = [m.target for m in model.moves.waiting() if m is not move and m.copy in counted]
        nodes = [each.node for each in counted if each is not move.replacement]
        nodes += [model.nodes[name] for name in others if name in model.nodes]
        values = Counter(value_of(node.spec, limit.attribute) for node in nodes)
        value = value_of(target.spec, limit.attribute)
        if values.keys() != {value} if limit.most is None else values[value] >= limit.most:
            return False
    return _peers_allow(model, move, target)


def _peers_allow(model, move, target):
    """Other moves may come before it or after, and so may all that the last round did."""
    others = [m for m in model.moves.waiting() if m is not move and m.copy]
    coming = [maybe_as(m.copy, model.nodes[m.target]) for m in others if m.target in model.nodes]
    coming += [maybe_as(copy)._replace(is_stopping=False) for copy in model.last_stopped]
    leaving = [move.copy, *(m.copy for m in others), *model.last_placed]
    is_allowed = surely_allowed(model, move.copy.group, spec_of(move.copy), leaving, coming)
    return is_allowed(target) and not _may_be_a_last_peer(model, move.copy, target, leaving)


def _may_be_a_last_peer(model, copy, target, leaving):
    others = [c for c in (*model.copies.values(), *model.last_stopped) if c.group and c is not copy]
    followers = [
        (other.node.spec, rule)
        for other in others
        for spec in (other.group.history[-1], other.group.stable or other.placed_as)
        for rule in spec.near
    ]
    # A follower is not its own peer.
    peers = [maybe_as(c) for c in model.staying() if c not in leaving and not spec_of(c).near]
    return followers and left_without_a_peer(maybe_as(copy), target.spec, followers, peers)


def _surely_waits(job):
    slots = ((group, slot) for group in job.wanted() for slot in group.slots.values())
    return has_waiting(job) and not any(slot.failures or g.maybe_gave_up(slot) for g, slot in slots)


def _may_have_lost_room(model, target, newcomers):
    """Whether work that left a move its room when it came may be in its way now."""
    return (
        target.was_changed
        or any(copy.reported_at > -inf for copy in target.copies.values())
        or any(copy.job and copy.job.is_per_node for copy in newcomers)
        or bool(system_claims(model, target))
    )


def may_be_stale(model, move):
    """Work that has come to the target since the call is by itself no excuse."""
    copy, new = move.copy, move.replacement
    if move.has_stopped_its_copy:
        return new is None or new.status not in ("running", "pending")
    if may_be_pinned(model, copy) or copy.node.id != move.source or move.source == move.target:
        return True
    if (job := move.call.room_for) and not _surely_waits(job):
        return True
    if new:
        return new.status != "running" or bool(new.taken_out) or is_closed_to(model, move)
    if is_closed_to(model, move) or not limits_allow(model, move):
        return True
    listed = model.moves.listed
    earlier = [other for other in listed[: listed.index(move)] if other.is_live]
    leaving = {other.copy for other in earlier if other.call is move.call}
    target = model.nodes[move.target]
    copies = [
        c for c in target.copies.values() if c.status != "stopping" or c in model.last_stopped
    ]
    newcomers = [c for c in copies if c.id > move.call.last_id and not c.move]
    # Dynamic ports are not kept.
    is_blameless = any(port.static is None for port in spec_of(copy).ports)
    is_blameless |= _may_have_lost_room(model, target, newcomers)
    beside = [c for c in copies if c not in leaving and (is_blameless or c not in newcomers)]
    beside += [other for other in earlier if other.target == move.target and not other.replacement]
    return not has_room(model, move, beside)
