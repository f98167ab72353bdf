"""A steady stream of small jobs, which would starve large ones if nothing were held."""

from dataclasses import dataclass
from itertools import takewhile
from math import ceil
from typing import Any, NamedTuple

from msgspec.structs import replace

from simulation.records import pick_of
from simulation.room import could_start_in_the_end
from simulation.rules import seconds

# A small copy runs for at most so many ticks. Their ends are staggered.
TICKS_TO_RUN = 3
# A hold is worked out again at least this seldom, or every `hold_after`.
LEAST_RENEWAL = 60
# How many times `hold_out_of_turn_after` work waits that is behind only its owner's batch work.
TIMES_LONGER_BEHIND_OWN_WORK = 4


class Stream(NamedTuple):
    small: list  # jobs, each of which is submitted afresh whenever it has nothing waiting
    large: list  # jobs that are submitted once the small ones have filled the cluster
    tells_runtimes: bool


@dataclass
class Wait:
    """Of one large job."""

    job: Any
    bound: float
    waited: float = 0  # in a row, while it could have run and was its owner's first
    has_started: bool = False


def play(runner, stream):
    """Returns a `Wait` for each large job, once they have all started or waited too long."""
    model, settings = runner.model, runner.model.config.fair_share
    hold_after = seconds(settings.hold_after)
    out_of_turn = TIMES_LONGER_BEHIND_OWN_WORK * seconds(settings.hold_out_of_turn_after)
    until_turn, renewal = max(hold_after, out_of_turn), max(hold_after, LEAST_RENEWAL)
    tick = ceil(max(until_turn / 8, renewal / 2))
    runtime = TICKS_TO_RUN * tick if stream.tells_runtimes else None
    # Each other owner may be ahead once. It may wait for quota and then for nodes, and then run.
    owners = len({job.user for job in (*stream.small, *stream.large)})
    bound = until_turn + owners * (3 * (TICKS_TO_RUN + 1) * tick + renewal)

    small = [replace(job, expected_runtime=runtime) for job in stream.small]
    feed = _Feed(runner, small, tick)
    feed.advance()
    for job in stream.large:
        runner.submit(replace(job, expected_runtime=runtime))
    waits = [Wait(model.jobs[job.id], bound) for job in stream.large]
    # Work within a guarantee may use what is held, for as long as it keeps coming.
    is_guaranteed = any(model.users.may_have_guarantee(job.user) for job in small)
    give_up_at = model.now + bound if is_guaranteed else model.now + (1 + len(waits)) * bound
    while model.now < give_up_at and (waiting := [w for w in waits if not w.has_started]):
        placed = feed.advance()
        # A service's copy that restarts may take what is held, and the hold then begins anew.
        has_restarts = any(job.spec.type == "service" for job in placed)
        for wait in waiting:
            wait.has_started = wait.job in placed
            is_due = _is_next(model, wait.job) and not (is_guaranteed or has_restarts)
            wait.waited = wait.waited + tick if is_due else 0
        if any(wait.waited > bound for wait in waiting):
            break
        if not any(could_start_in_the_end(model, wait.job) for wait in waiting):
            break
    for job in (*feed.submitted, *(job.id for job in stream.large)):
        runner.stop(job)
    return waits


def has_waiting(job):
    return not job.is_stopped and any(
        len(group.active) + sum(slot.was_done for slot in group.slots.values()) < group.spec.count
        for group in job.wanted()
    )


def _is_next(model, job):
    """Whether it could run, and its owner has no earlier batch work waiting."""
    earlier = takewhile(lambda other: other is not job, model.jobs.values())
    own = (other for other in earlier if other.spec.user == job.spec.user and other.finishes)
    return could_start_in_the_end(model, job) and not any(map(has_waiting, own))


class _Feed:
    def __init__(self, runner, jobs, tick):
        self.runner, self.model, self.jobs, self.tick = runner, runner.model, jobs, tick
        self.latest, self.submitted = {}, []

    def advance(self):
        """One tick. Returns the jobs that were given a copy."""
        runner, model = self.runner, self.model
        model.now += self.tick
        for job in self.jobs:
            latest = model.jobs.get(self.latest.get(job.id))
            if latest is None or not has_waiting(latest):
                self.latest[job.id] = name = f"{job.id}-{len(self.submitted)}"
                self.submitted.append(name)
                runner.submit(replace(job, id=name))
        runner.finish([pick_of(copy) for copy in self._ending()], "complete")
        placed = set()
        while True:
            placed.update(copy.job for copy in runner.schedule().placed)
            stopping = [copy for copy in model.copies.values() if copy.status == "stopping"]
            if not stopping:
                return placed
            runner.finish([pick_of(copy) for copy in stopping], "complete")

    def _ending(self):
        """The oldest third on each node, and all that have had their time."""
        last_start = self.model.now - TICKS_TO_RUN * self.tick
        for node in self.model.nodes.values():
            running = [c for c in node.copies.values() if c.status == "running" and c.ends]
            oldest = running[: ceil(len(running) / TICKS_TO_RUN)]
            yield from (c for c in running if c in oldest or c.started_at <= last_start)
