"""The answers tell a caller all that happens to its allocations."""

from simulation.checks.registry import after


@after("answer")
def plan_names_known_things(run, answers):
    model, (placed, stopped, _, _) = run.model, answers[0]
    for a in stopped:
        was = model.copies[a.id].status if a.id in model.copies else None
        if (was, a.status) not in (("running", "stopping"), ("pending", "complete")):
            yield f"#{a.id} was {was}, and is stopped as {a.status}"
    for a in placed:
        is_known = a.job in model.jobs or (a.job is None and a.moved_from in model.copies)
        if a.id in model.copies or a.node not in model.nodes or not is_known:
            yield f"{a} is placed"


@after("answer")
def dry_run_is_the_round(run, answers):
    real, dry = answers
    if dry is not None and dry != real:
        yield f"the dry run gave {dry}"


@after("lost")
def node_loses_its_work(run, loss):
    node, lost = loss
    if [a.id for a in lost] != sorted(node.copies):
        yield f"{node.id} had {sorted(node.copies)}, and lost {[a.id for a in lost]}"


@after("start")
def copy_starts_after_its_exits(run, started):
    for copy in started:
        if left := [each for each in copy.after if each in run.model.copies]:
            yield f"{copy} starts before {left} have exited"


@after("inspection")
def listing_is_what_the_caller_knows(run, played):
    listed = {(a.id, a.status) for a in run.cluster.allocations()}
    known = {(copy.id, copy.status) for copy in run.model.copies.values()}
    if listed != known:
        yield f"listed but not known: {listed - known}; known but not listed: {known - listed}"
