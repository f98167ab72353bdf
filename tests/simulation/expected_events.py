"""The events that a call must leave, from its arguments, its answer and the model before it.

Those of deployments, and the ends of moves, are not here: the caller learns of them by asking.
"""

from typing import NamedTuple

from msgspec.structs import replace

from simulation.rules import seconds


class Expected(NamedTuple):
    kind: str
    job: str | None = None
    allocation: int | None = None
    node: str | None = None
    words: str = ""  # that its reason must have
    is_sure: bool = True


def expected_events(model, call):
    for name in call.collected_nodes:
        yield Expected("node_removed", node=name, words="collected")
    if of_call := _BY_METHOD.get(call.method):
        yield from of_call(model, call.answer, *call.arguments, **call.keywords)


def _of_allocation(kind, allocation, words=""):
    return Expected(kind, allocation.job, allocation.id, allocation.node, words)


def _of_copy(kind, copy, is_sure=True):
    return Expected(kind, copy.job and copy.job.id, copy.id, copy.node.id, is_sure=is_sure)


def _add_nodes(model, answer, nodes):
    return [Expected("node_added", node=node.id) for node in nodes]


def _update_nodes(model, answer, node):
    if node != model.nodes[node.id].spec:
        yield Expected("node_updated", node=node.id)


def _remove_nodes(model, lost, name, now):
    yield Expected("node_removed", node=name)
    yield from (_of_allocation("lost", a, "node lost") for a in lost)


def _set_node_status(model, lost, name, status, now):
    if status != model.nodes[name].status:
        yield Expected("node_status", node=name, words=status)
    yield from (_of_allocation("lost", a, "node lost") for a in lost)


def _set_node_mode(model, answer, names, mode, now, deadline):
    for node in map(model.nodes.get, names):
        is_sooner = mode == "draining" and deadline is not None and now + deadline < node.deadline
        if mode != node.mode or is_sooner:
            yield Expected("node_mode", node=node.id, words=mode)


def _in_seconds(spec):
    """A delay that is the default is read back as text."""

    def of_group(group):
        delay = seconds(group.reschedule.delay)
        return replace(group, reschedule=replace(group.reschedule, delay=delay))

    return replace(spec, groups=list(map(of_group, spec.groups)))


def _submit(model, answer, spec, now):
    job = model.jobs.get(spec.id)
    if job is None or job.is_stopped or job.spec != spec:
        # A job that was read back is not equal to the one that was written, even if it is the same.
        is_sure = job is None or job.is_stopped
        is_sure = is_sure or not (job.is_read_back or _in_seconds(job.spec) == _in_seconds(spec))
        yield Expected("submitted", spec.id, is_sure=is_sure)


def _stop(model, answer, name, now):
    yield Expected("job_stopped", name)


def _schedule(model, plan, now):
    placed, stopped, _, _ = plan
    for a in placed:
        yield _of_allocation("placed", a, a.reason)
    for a in stopped:
        kind = "evicted" if a.eviction or a.reason == "evicted" else "stopped"
        yield _of_allocation(kind, a, a.eviction.job if a.eviction else a.reason)


def _place(model, rows, resources, **rules):
    return [Expected("placed", None, row.id, row.node) for row in rows if row.id > model.last_id]


def _finish(model, started, ids, status, now):
    kind = {"complete": "completed", "failed": "failed"}[status]
    yield from (_of_copy(kind, model.copies[number]) for number in ids)
    yield from (_of_allocation("started", a) for a in started)


def _mark_healthy(model, answer, ids, now):
    for copy in map(model.copies.get, ids):
        if not copy.is_stopped and (copy.taken_out or not copy.is_marked):
            # One that is to be evicted may have been marked unhealthy before that.
            yield _of_copy("healthy", copy, copy.taken_out != "evicted" or not copy.is_marked)


def _mark_unhealthy(model, answer, ids, now):
    for copy in map(model.copies.get, ids):
        if copy.status == "running" and not copy.taken_out:
            yield _of_copy("unhealthy", copy)


def _evict(model, answer, ids, now):
    for copy in map(model.copies.get, ids):
        if not copy.is_stopped and copy.taken_out != "evicted":
            yield _of_copy("eviction_requested", copy)


def _move(model, answer, moves, now, progress_deadline):
    for told in answer:
        if not model.moves.is_repeat(told):
            job = model.job_of.get(told.allocation)
            yield Expected("move_requested", job, told.allocation, told.source, told.target)


_BY_METHOD = {
    "add_nodes": _add_nodes,
    "update_nodes": _update_nodes,
    "remove_nodes": _remove_nodes,
    "set_node_status": _set_node_status,
    "set_node_mode": _set_node_mode,
    "submit": _submit,
    "stop": _stop,
    "schedule": _schedule,
    "place": _place,
    "finish": _finish,
    "mark_healthy": _mark_healthy,
    "mark_unhealthy": _mark_unhealthy,
    "evict": _evict,
    "move": _move,
}
