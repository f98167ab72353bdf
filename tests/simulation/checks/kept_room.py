"""While moves are under way, other work keeps off the room that they need and that they make."""

from simulation.checks.registry import after
from simulation.room import device_loads, has_quota, is_bursting, most_requested, system_claims
from simulation.users import requested


def _newcomers(update):
    copies = update.played.placed + update.played.rows if update.played else update.rows
    return [copy for copy in copies if not (copy.job and copy.job.is_per_node)]


def _intrusion(model, copy, kept):
    """What the copy has that is not left once the moves to and from its node have been made."""
    node, leaving = copy.node, {move.copy for move in model.moves.live}
    beside = [c for c in node.staying() if c not in leaving and c.id < copy.id] + kept
    for resource in node.usable:
        if requested([copy, *beside], resource) > most_requested(model, node, resource):
            return resource
    loads = device_loads([copy, *beside])
    if any(loads[number] > 1 for number in copy.devices):
        return "device"
    if {port for move in kept for port in move.ports.values()} & set(copy.ports.values()):
        return "port"
    return None


@after("moves")
def target_keeps_its_room(run, update):
    model = run.model
    for copy in _newcomers(update):
        if not copy.move and (kept := model.moves.kept_on(copy.node)):
            model.note("placement on the target of a waiting move")
            if what := _intrusion(model, copy, kept):
                yield f"{copy} takes the {what} of {kept}"


@after("moves")
def node_being_emptied_takes_no_work(run, update):
    model = run.model
    for call in model.moves.calls():
        for name in () if call.is_cancelled or call.may_have_lapsed else call.emptied:
            moves = [move for move in call.moves if move.source == name]
            statuses = {move.status for move in moves}
            is_over = all(move.allocation not in model.copies for move in moves)
            if "dropped" not in statuses and not is_over:
                for copy in _newcomers(update):
                    model.note("placement while a node is being emptied")
                    if copy.node.id == name:
                        yield f"{copy} is placed during {moves}"


@after("moves")
def room_goes_to_its_job(run, update):
    model = run.model
    for call in {move.call: None for move in model.moves.listed if move.call.room_for}:
        job, nodes = call.room_for, model.nodes.values()
        if not update.played or not call.copies_owed or call.may_have_lapsed:
            continue
        if has_quota(model, job.spec.user) or any(
            is_bursting(model, node) or system_claims(model, node) for node in nodes
        ):
            call.copies_owed = 0
            continue
        placed = sum(copy.job is job and not copy.move for copy in update.played.placed)
        call.copies_owed = max(0, call.copies_owed - placed)
        model.note("job that starts in the room made for it", not call.copies_owed)
        if call.copies_owed and all(move.status == "done" for move in call.moves):
            yield f"{call.moves} are done, and {job.id} lacks {call.copies_owed} copies"
