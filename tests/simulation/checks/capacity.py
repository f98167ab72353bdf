"""No node is overfull, and no placement passes a user's or an account's quota."""

from collections import Counter

from simulation.checks.registry import after
from simulation.movable import spec_of
from simulation.room import counted, device_loads, most_requested
from simulation.users import requested


def _excess(model, copy, beside):
    node = copy.node
    for resource in node.usable:
        if (total := requested(beside, resource)) > most_requested(model, node, resource):
            yield f"{copy} makes {total} {resource} of {node.usable[resource]}"
    if copy.devices:
        loads = device_loads(beside)
        if any(loads[number] > 1 for number in copy.devices):
            yield f"{copy} overfills a device: {dict(loads)}"
    if copy.ports:
        users = Counter(port for other in beside for port in other.ports.values())
        if any(users[port] > 1 for port in copy.ports.values()):
            yield f"{copy} shares a port: {dict(users)}"


def _over_quota(model, placed):
    for user, pool in {(copy.user, copy.pool): None for copy in placed}:
        for cap in model.users.caps_on(user):
            total = requested(counted(model, cap, pool), cap.resource)
            whose = "own" if cap.user == user else "account's"
            model.note(
                f"placement that reaches its {whose} {cap.resource} limit", total == cap.most
            )
            if total > cap.most:
                yield f"work of {user} makes {total}, under {cap}"


@after("round")
def promised_room_exists(run, played):
    for copy in played.placed:
        yield from _excess(run.model, copy, copy.node.staying())


@after("start")
def processes_fit_their_node(run, started):
    for copy in started:
        if not (copy.after and copy.node.was_changed):
            beside = [other for other in copy.node.copies.values() if other.status != "pending"]
            yield from _excess(run.model, copy, beside)


@after("row")
def row_fits(run, row):
    yield from _excess(run.model, row, row.node.staying())
    yield from _over_quota(run.model, [] if row.move else [row])
    if not row.node.takes_work or not spec_of(row).suits(row.node):
        yield f"{row} is on a node that it may not use"


@after("round")
def quotas_hold(run, played):
    """A move adds nothing to what its owner runs, unless it surges."""
    added = [c for c in played.placed if not (c.move and c.move.copy in played.stopped)]
    yield from _over_quota(run.model, added)
