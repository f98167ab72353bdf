"""`rows.why` is true of the cluster as the call leaves it."""

import re

import fairpack as fp
from simulation.checks.registry import after
from simulation.movable import row_spec
from simulation.residents import is_bound, surely_allowed
from simulation.room import counted, is_bursting, is_overcommitted, occupants, system_claims
from simulation.rules import passes
from simulation.users import requested

NODE = "(?P<node>node|node that its rules allow)"
OPEN_NODE = f"{NODE}(?:, of those that take work,)?"
HELD = "(?P<held>, .*held.*)?"


@after("placing")
def row_has_a_reason_exactly_if_it_is_not_placed(run, placing):
    for row in placing.rows or ():
        if hasattr(fp.Rows, "why") and (row.id >= 0) != (row.why is None):
            yield f"it gave {row}"


@after("placed rows")
def reason_for_a_row_is_true(run, placing):
    request = placing.request
    for resources, row in zip(request.resources(), placing.rows, strict=True):
        if row.id < 0 and row.why:
            refusal = Refusal(run, request, resources)
            if (objections := refusal.objections(row.why)) is None:
                yield f"{row.why!r} is no known reason"
            elif objections:
                yield f"{resources} is told {row.why!r}, but see {objections}"


class Refusal:
    """Each method of `CLAIMS` lists what surely contradicts its sentence."""

    def __init__(self, run, request, resources):
        self.run, self.model, self.user = run, run.model, request.user
        self.spec = row_spec(resources, request.labels, request.constraints)
        self.nodes = list(run.model.nodes.values())

    def objections(self, why):
        for pattern, judge in CLAIMS.items():
            if match := re.fullmatch(pattern, why):
                self.model.note(f"row that is refused: {judge.__name__.replace('_', ' ')}")
                parts = match.groupdict()
                if parts.get("held") and self.model.may_have_stale_holds:
                    return []
                if parts.pop("node", "node") != "node":
                    self.nodes = [node for node in self.nodes if self.spec.suits(node)]
                return judge(self, **parts)
        return None

    def over_a_limit(self, user, resource, held):
        caps = [cap for cap in self.model.users.caps_on(self.user) if cap[:2] == (user, resource)]
        if not caps:
            return ["no such limit"]
        if held:
            waiting = (job.spec.user for job in self.model.jobs.values() if not job.is_stopped)
            return [] if any(user in self.model.users.lineage(each) for each in waiting) else caps
        works = [self.spec, *counted(self.model, caps[0], "default")]
        return caps if requested(works, resource) <= caps[0].most else []

    def no_nodes(self):
        return [node.id for node in self.nodes]

    def empty_pool(self):
        return [node.id for node in self.nodes if self.spec.may_use(node.spec)]

    def tainted(self):
        allowed = [node for node in self._in_pool() if self._meets_constraints(node)]
        return [node.id for node in allowed if self.spec.tolerates(node.spec)]

    def unmet_constraint(self):
        allowed = [node for node in self._in_pool() if self.spec.tolerates(node.spec)]
        return [node.id for node in allowed if self._meets_constraints(node)]

    def too_large(self, names):
        return [
            node.id
            for node in self.nodes
            if any(node.usable[name] >= self.spec.resources[name] for name in names.split(" or "))
        ]

    def no_open_node(self):
        return [node.id for node in self._surely_open()]

    def no_room(self, names, held):
        return [node.id for name in names.split(" or ") for node in self._with_free([name], held)]

    def no_room_at_once(self, names, held):
        return [node.id for node in self._with_free(names.split(" and "), held)]

    def kept_apart(self, held):
        if held:
            return [] if any(entry.held for entry in self.run.cluster.queue()) else ["no hold"]
        if not is_bound(self.model, self.spec):
            return ["no rule selects it"]
        is_allowed = surely_allowed(self.model, None, self.spec)
        nodes = self._with_free(self.spec.resources, may_be_held=True)
        return [node.id for node in nodes if is_allowed(node)]

    def _in_pool(self):
        return [node for node in self.nodes if self.spec.may_use(node.spec)]

    def _meets_constraints(self, node):
        return all(passes(node.spec, rule) for rule in self.spec.filters)

    def _surely_open(self):
        nodes = (node for node in self.nodes if node.takes_work and not is_overcommitted(node))
        return [node for node in nodes if not is_bursting(self.model, node)]

    def _with_free(self, names, may_be_held):
        model, found = self.model, []
        for node in self._surely_open():
            works = [self.spec, *node.copies.values()]
            if may_be_held:
                works = [self.spec, *occupants(model, node), *system_claims(model, node)]
            is_closed = may_be_held and model.moves.may_close(node)
            if not is_closed and all(requested(works, name) <= node.usable[name] for name in names):
                found.append(node)
        if found and may_be_held:
            held = {name for entry in self.run.cluster.queue() for name in entry.held or ()}
            return [node for node in found if node.id not in held]
        return found


CLAIMS = {
    f'"(?P<user>.+)" has reached its (?P<resource>max_running){HELD}': Refusal.over_a_limit,
    f'it would exceed the (?P<resource>.+) quota of "(?P<user>.+)"{HELD}': Refusal.over_a_limit,
    "the cluster has no nodes": Refusal.no_nodes,
    'pool "default" has no nodes': Refusal.empty_pool,
    "every node that its other rules allow has a taint .+": Refusal.tainted,
    "no node that its other rules allow meets the constraint .+": Refusal.unmet_constraint,
    f"no {NODE} has that much (?P<names>.+), even empty": Refusal.too_large,
    f"every {NODE} is down, .+": Refusal.no_open_node,
    f"no {OPEN_NODE} has enough free (?P<names>.+) at once{HELD}": Refusal.no_room_at_once,
    f"no {OPEN_NODE} has enough free (?P<names>[a-z ]+){HELD}": Refusal.no_room,
    f"other work's apart_from keeps it from every {NODE} that has room{HELD}": Refusal.kept_apart,
}
