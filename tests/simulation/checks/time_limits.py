"""`max_runtime` stops the work that overruns, on time and for good, and no other."""

from simulation.checks.registry import after
from simulation.rules import TIMED_OUT, seconds


def _running(model):
    return [copy for copy in model.copies.values() if copy.status == "running"]


@after("round")
def overrunning_work_is_stopped(run, played):
    for copy in _running(run.model):
        if copy.time_limit <= run.model.now:
            yield f"{copy} runs on after {copy.time_limit}"


@after("round")
def due_covers_time_limits(run, played):
    for copy in _running(run.model):
        if copy.time_limit < seconds(played.due):
            yield f"{copy} must stop at {copy.time_limit}, and due is {played.due}"


@after("round")
def only_overrunning_work_times_out(run, played):
    timed_out = [copy for copy in played.stopped if copy.reason == TIMED_OUT]
    late = [c for c in timed_out if c.was == "running" and c.time_limit <= run.model.now]
    for copy in timed_out:
        if copy not in late and not (copy.job.spec.gang and any(c.job is copy.job for c in late)):
            yield f"{copy} has until {copy.time_limit}"


@after("round")
def timed_out_work_is_not_run_again(run, played):
    for copy in played.placed:
        if copy.group.slots[copy.place].has_timed_out:
            yield f"{copy} has had its time"
