"""Ways to make `Cluster` break a promise, so that tests can show that each check can fail.

Each returns a patch. It tells the engine one thing and the model another, or changes an answer.
"""

from contextlib import nullcontext
from unittest import mock

from msgspec.structs import replace

import fairpack as fp


def _wrap(method, wrapper):
    real = getattr(fp.Cluster, method, None)
    return mock.patch.object(fp.Cluster, method, lambda *a, **k: wrapper(real, *a, **k))


def given(method, change):
    """Changes the method's first argument."""
    return _wrap(method, lambda real, self, first, *a, **k: real(self, change(first), *a, **k))


def called_with(method, **keywords):
    return _wrap(method, lambda real, *a, **k: real(*a, **k | keywords))


def answering(method, change):
    return _wrap(method, lambda real, *a, **k: change(real(*a, **k)))


def ignoring(method):
    return _wrap(method, lambda *a, **k: None)


def refusing(method):
    def refuse(*a, **k):
        raise fp.InputError("there is nothing to act on", "job")

    return _wrap(method, refuse)


def jobs_with(change):
    return given("submit", change)


def ignoring_updates():
    def submit(real, self, job, now):
        if all(known.id != job.id for known in self.jobs()):
            real(self, job, now)

    return _wrap("submit", submit)


def groups_with(**fields):
    """Sets fields of every group, where that is valid. A function is given the group."""

    def changed(group):
        return replace(group, **{k: v(group) if callable(v) else v for k, v in fields.items()})

    def submit(real, self, job, now):
        try:
            real(self, replace(job, groups=[changed(group) for group in job.groups]), now)
        except fp.InputError:
            real(self, job, now)

    return _wrap("submit", submit)


def nodes_with(**fields):
    return given("add_nodes", lambda nodes: [replace(node, **fields) for node in nodes])


def config_with(**fields):
    return given("configure", lambda config: replace(config, **fields))


def plans_with(**fields):
    return answering("schedule", lambda plan: replace(plan, **fields))


def plans_whose(part, **fields):
    """Sets fields of each allocation in `placed` or `stopped`."""

    def change(plan):
        return replace(plan, **{part: [replace(a, **fields) for a in getattr(plan, part)]})

    return answering("schedule", change)


def plans_placing_new_work_on(node):
    def change(plan):
        placed = [a if a.moved_from else replace(a, node=node) for a in plan.placed]
        return replace(plan, placed=placed)

    return answering("schedule", change)


def moves_with(change):
    return answering("moves", lambda listing: [change(move) for move in listing])


def deployments_with(**fields):
    return answering("deployment", lambda deployment: replace(deployment, **fields))


def deployments_whose_groups_have(**fields):
    def change(deployment):
        return replace(deployment, groups=[replace(line, **fields) for line in deployment.groups])

    return answering("deployment", change)


def doing_too(method, more):
    """After each such call, `more` is given the cluster and the call's first argument."""

    def both(real, self, first, *a, **k):
        answer = real(self, first, *a, **k)
        more(self, first)
        return answer

    return _wrap(method, both)


def dry_runs_with(**fields):
    def schedule(real, self, now, dry_run=False):
        plan = real(self, now, dry_run)
        return replace(plan, **fields) if dry_run else plan

    return _wrap("schedule", schedule)


def events_with(change):
    """`change` is given the list, and the arguments of the call."""

    def events(real, self, since=0, job=None):
        listed = real(self, since, job)
        return fp.Events(change(listed, since, job), listed.last, listed.expired)

    return _wrap("events", events)


def each_event(change):
    return events_with(lambda events, *_: map(change, events))


def events_called(kind, other):
    return each_event(lambda event: replace(event, kind=other) if event.kind == kind else event)


def retention_with(**fields):
    return given("configure", lambda c: replace(c, retention=replace(c.retention, **fields)))


def never_telling_a_reader_who_is_behind():
    def events(real, self, since=0, job=None):
        kept = real(self, 0, job)
        return kept if since < kept.expired else real(self, since, job)

    return _wrap("events", events)


def rows_told(change):
    """Changes each entry of `why`."""

    def changed(rows):
        rows.__dict__["why"] = [change(why) for why in rows.why]
        return rows

    return answering("place", changed)


def take_overs_that_only_catch_up():
    return _wrap("take_over", lambda real, self: self.catch_up())


def trials_that_last():
    return _wrap("trial", lambda real, self: nullcontext())


def exits_at_once():
    """The engine is told that all which a plan stops has exited."""

    def schedule(real, self, now, dry_run=False):
        plan = real(self, now, dry_run)
        if not dry_run:
            self.finish(self.allocations(status="stopping").ids, now=now)
        return plan

    return _wrap("schedule", schedule)
