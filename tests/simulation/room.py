"""Whether there is surely room for a copy. Where the caller cannot be sure, the answer is no."""

from collections import Counter
from math import inf

import fairpack as fp
from simulation.peers import must_part
from simulation.residents import is_bound, maybe_as, surely_allowed
from simulation.rules import value_of
from simulation.users import requested


def device_loads(copies):
    loads = Counter()
    for copy in copies:
        for number in copy.devices:
            loads[number] += min(copy.resources["gpu"], 1)
    return loads


def most_requested(model, node, resource):
    """The bound that the admission policy sets on a node's requests."""
    policy = model.config.admission.get(resource)
    factor = 1 if policy is None or isinstance(policy, fp.Reserved) else policy.max_overcommit
    return inf if factor is None else factor * node.usable[resource]


def fits(spec, node, copies, rivals=()):
    """Whether the requests fit beside `copies`, and beside a copy of each of `rivals`."""
    for resource, usable in node.usable.items():
        if requested((spec, *copies, *rivals), resource) > usable:
            return False
    if gpu := spec.resources.get("gpu"):
        loads = device_loads(copies)
        free = sum(loads[number] + min(gpu, 1) <= 1 for number in spec.devices_on(node))
        if free < gpu or requested(rivals, "gpu"):
            return False
    if spec.ports:
        taken = {port for copy in copies for port in copy.ports.values()}
        taken.update(node.spec.reserved_ports)
        low, high = node.spec.dynamic_ports
        spare = high - low + 1 - sum(low <= port <= high for port in taken)
        if any(port.static in taken for port in spec.ports) or any(r.ports for r in rivals):
            return False
        return sum(port.static is None for port in spec.ports) <= spare
    return True


def counted(model, cap, pool):
    """The work that counts against a cap."""
    active = [copy for copy in model.copies.values() if copy.status != "stopping"]
    return model.users.counted(cap, active, pool)


def has_quota(model, user):
    return bool(model.users.caps_on(user))


def is_bursting(model, node):
    """Whether measured use may take more room than the requests do."""
    fresh_since = model.now - model.stale_after
    copies = [
        *node.copies.values(),
        *(move.copy for move in model.moves.kept_on(node) if move.copy),
    ]
    return any(copy.has_burst and copy.reported_at >= fresh_since for copy in copies)


def is_overcommitted(node):
    """Then it may be overfull, or overloaded by work that stays within its requests."""
    return any(requested(node.copies.values(), name) > most for name, most in node.usable.items())


def system_claims(model, node, but=None):
    """The asks of the system and sysbatch jobs for which room may be reserved on the node."""
    present = {copy.group for copy in node.staying() if copy.group and not copy.maybe_outdated}
    return [
        spec
        for job in model.jobs.values()
        if job.is_per_node
        for group in job.wanted()
        if group is not but and group not in present
        for spec in group.specs
        if spec.suits(node)
    ]


def occupants(model, node):
    """Its copies, and the moves for which its room is kept."""
    return [*node.copies.values(), *model.moves.kept_on(node)]


def limits_allow(group, spec, node):
    for limit in spec.limits:
        value = value_of(node.spec, limit.attribute)
        if limit.most is not None:
            if group.tally(limit)[value] >= limit.most:
                return False
            continue
        tied = group.counted_with(limit)
        # A drain moves them to another value only if that has room for them all.
        is_free_to_move = [(c.group, c.node.mode) for c in tied] == [(group, "draining")]
        is_free_to_move = is_free_to_move and not (group.job.finishes or spec.on_drain)
        if not is_free_to_move and group.tally(limit).keys() - {value}:
            return False
    return True


def nodes_with_room(model, group, spec, leaving=()):
    """The nodes that would take one more copy at once, if nothing is held.

    It may take the place of any of `leaving`.
    """
    for cap in model.users.caps_on(spec.job.user):
        if requested([spec, *counted(model, cap, spec.job.pool)], cap.resource) > cap.most:
            return []
    is_allowed = surely_allowed(model, group, spec.labelled(group.spec.labels), leaving)
    return [
        node
        for node in model.nodes.values()
        if is_allowed(node)
        if node.takes_work and spec.suits(node) and limits_allow(group, spec, node)
        if not is_bursting(model, node) and not model.moves.may_close(node)
        if fits(spec, node, occupants(model, node), system_claims(model, node))
    ]


def could_start_in_the_end(model, job):
    """Whether a job of one group, with no rules, would fit whole once all that ends had ended."""
    (spec,) = (group.spec for group in job.wanted())
    for cap in model.users.caps_on(job.spec.user):
        unending = [copy for copy in counted(model, cap, job.spec.pool) if not copy.ends]
        if requested([spec] * spec.count + unending, cap.resource) > cap.most:
            return False
    fitting = 0
    lasting = [maybe_as(c) for c in model.staying() if not c.ends] if is_bound(model, spec) else ()
    for node in model.nodes.values():
        is_barred = any(must_part(spec, node.spec, resident) for resident in lasting)
        if node.takes_work and spec.suits(node) and not (is_barred or is_bursting(model, node)):
            beside = [copy for copy in node.staying() if not copy.ends] + system_claims(model, node)
            while fits(spec, node, beside):
                beside.append(spec)
                fitting += 1
    return fitting >= spec.count
