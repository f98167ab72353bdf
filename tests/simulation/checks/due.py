"""`plan.due` is exact. The lazy twin holds the rest of this promise."""

from simulation.checks.registry import after


@after("round")
def round_before_due_does_nothing(run, played):
    if played.is_extra and (played.placed or played.rows or played.stopped):
        yield f"it places {played.placed} and stops {played.stopped}"


@after("round")
def empty_plan_asks_for_no_round_at_once(run, played):
    is_empty, now = not played.placed and not played.stopped, run.model.now
    if played.due is not None and (played.due < now or (played.due == now and is_empty)):
        yield f"due is {played.due} at {now}"


@after("deployment")
def due_covers_health_deadlines(run, report):
    deadline, due = report.after.deadline, run.model.due
    if report.call == "schedule" and deadline is not None and (due is None or deadline < due):
        yield f"{report.job.id} fails at {deadline}, and due is {due}"
