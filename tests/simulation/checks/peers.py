"""Rules across jobs hold whenever a copy is placed or moved, and keep nothing waiting in vain."""

from simulation.checks.registry import after
from simulation.movable import spec_of
from simulation.peers import Survey, must_part, outlasts
from simulation.residents import is_bound, maybe_as, surely_allowed, surely_as
from simulation.room import nodes_with_room

KINDS = ("apart_from", "near", "max_skew")


def _versions(copy):
    """Those as which it may have been placed. Its labels are the current ones in any case."""
    if not copy.group:
        return [spec_of(copy)]
    specs = [spec for spec in copy.group.specs if spec.revision == copy.revision]
    return [spec.labelled(copy.labels) for spec in specs]


def _maybe_there(earlier, stopped, old):
    """A plan does not say which stops came before a placement. A move's `old` copy has gone."""
    there = [maybe_as(other) for other in earlier if other not in stopped and other is not old]
    there += [maybe_as(other)._replace(is_stopping=False) for other in stopped if other is not old]
    return there + ([maybe_as(old)._replace(is_stopping=True)] if old else [])


def _obstacles(model, group, spec, node, earlier, stopped=(), old=None):
    """Those that surely remain once what is stopping has exited."""
    against = [surely_as(other) for other in earlier if not other.is_stopped]
    survey = Survey(spec, group, model.nodes.values(), against, _maybe_there(earlier, stopped, old))
    return survey.obstacles(node.spec, old and old.node.spec)


def _breaches(model, copies, stopped=()):
    for copy in copies:
        specs = _versions(copy)
        if specs and all(is_bound(model, spec) for spec in specs):
            for kind, rules in zip(KINDS, specs[0].rules_across_jobs, strict=True):
                model.note(f"{'move' if copy.move else 'placement'} under {kind}", bool(rules))
            model.note("placement that only other work's rules bind", not specs[0].has_peers)
            earlier = [other for other in model.copies.values() if other.id < copy.id]
            old = copy.move and copy.move.copy
            found = [
                _obstacles(model, copy.group, spec, copy.node, earlier, stopped, old)
                for spec in specs
            ]
            if model.config.preemption and all(set(kinds) == {"max_skew"} for kinds in found):
                # A victim may have been reprieved, since later placements evened the spread.
                others = [other for other in model.copies.values() if other is not copy]
                found = [
                    _obstacles(model, copy.group, spec, copy.node, others, stopped, old)
                    for spec in specs
                ]
            if all(found):
                yield f"{copy} breaks {sorted(found[0])}"


@after("round")
def rules_across_jobs_hold(run, played):
    yield from _breaches(run.model, played.placed + played.rows, played.stopped)


@after("row")
def row_keeps_away_from_work_that_shuns_it(run, row):
    model = run.model
    for other in model.copies.values() if model.apart_rules and not row.move else ():
        if must_part(spec_of(row), row.node.spec, surely_as(other)):
            yield f"{row} is beside {other}"


@after("round")
def nothing_starts_beside_a_stopping_peer(run, played):
    """`copy_starts_after_its_exits` holds a pending copy to its `after`."""
    model = run.model
    stopping = [copy for copy in model.copies.values() if copy.is_stopped]
    for copy in played.placed + played.rows if model.apart_rules and stopping else ():
        specs = _versions(copy)
        for peer in stopping:
            if specs and all(must_part(spec, copy.node.spec, surely_as(peer)) for spec in specs):
                model.note("placement that waits for a peer's exit")
                if peer.id not in copy.after:
                    yield f"{copy} does not wait for {peer}"


@after("round")
def copy_goes_first_only_once_its_peers_have_exited(run, played):
    model = run.model
    for copy in played.placed:
        if len(specs := _versions(copy)) == 1 and specs[0].near:
            others = [c for c in (*model.copies.values(), *played.stopped) if c.id < copy.id]
            residents = [maybe_as(other) for other in others]
            for peer in (other for other in others if other.status == "stopping"):
                if outlasts(specs[0], copy.node.spec, surely_as(peer), residents):
                    model.note("copy that goes first after its peers")
                    if peer.id not in copy.after:
                        yield f"{copy} does not wait for {peer}"


def is_due_a_copy(model, group):
    """Whether the queue surely has a copy of the group that nothing but a place holds back."""
    job, spec = group.job, group.spec
    if job.is_per_node or job.spec.gang or job.is_updating or group.was_worst_first:
        return False
    taken = group.places() | {copy.place for copy in group.stopping.values()}
    slots = (group.slots.get(index) for index in range(spec.count) if index not in taken)
    return any(
        slot is None
        or not (slot.was_done or slot.retry_by > model.now or group.maybe_gave_up(slot))
        for slot in slots
    )


@after("round")
def nothing_waits_for_peers_that_has_a_place(run, played):
    """So whatever gives it one wakes it, in the same round."""
    model = run.model
    fair_share = model.config.fair_share
    if fair_share.hold_after is not None or not fair_share.overtake:
        return
    for group in model.groups():
        if is_bound(model, group.spec) and is_due_a_copy(model, group):
            model.note("round in which a copy waits under rules across jobs")
            if nodes := nodes_with_room(model, group, group.spec):
                yield f"{group} waits, and could start on {nodes[0].id}"


@after("inspection")
def explain_names_the_rules_in_the_way(run, played):
    model = run.model
    for group in model.groups():
        spec = group.spec
        if not (is_bound(model, spec) and is_due_a_copy(model, group)):
            continue
        if any(
            copy.maybe_outdated or copy.node.mode == "draining" for copy in group.active.values()
        ):
            continue  # The copy that is explained may be a replacement.
        (told,) = (g for g in run.cluster.explain(group.job.id).groups if g.group == group.name)
        is_allowed = surely_allowed(model, group, spec)
        for node in model.nodes.values():
            if node.takes_work and spec.suits(node):
                named = {why.kind for why in told.reasons if node.id in why.nodes} & set(KINDS)
                sure = _obstacles(model, group, spec, node, model.copies.values())
                model.note("node that explain rules out for a rule across jobs", bool(named))
                if not named >= sure or (named and is_allowed(node)):
                    yield f"{group} on {node.id}: explain has {named}, and the model {sure}"
