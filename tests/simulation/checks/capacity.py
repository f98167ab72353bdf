"""No node is overfull, and no user is over quota."""

from collections import Counter

from simulation.checks.registry import after
from simulation.room import device_loads, has_quota, most_requested, owned, requested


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


def _over_quota(model, user, pool):
    for resource, most in model.users[user].get("quota", {}).items():
        if (total := requested(owned(model, user, pool), resource)) > most:
            yield f"{user} runs {total} {resource}, with a quota of {most}"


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
    yield from _over_quota(run.model, row.user, "default")
    if not row.node.takes_work or row.node.spec.pool != "default":
        yield f"{row} is on a node that it may not use"


@after("round")
def quotas_hold(run, played):
    growing = {
        (group.job.spec.user, group.job.spec.pool): None
        for group, change in played.changes.items()
        if change.placed and has_quota(run.model, group.job.spec.user)
        if requested(change.placed, "cpu") > requested(change.stopped, "cpu")
    }
    for user, pool in growing:
        yield from _over_quota(run.model, user, pool)
