"""What `deployment` says is true, and deadlines, `promote` and `revert` do what they should."""

from simulation.checks.registry import after
from simulation.rules import Spec


def _versions(job):
    return {group.name: Spec(job, group).version for group in job.groups}


def _deadlines(job):
    return [group for group in job.wanted() if group.spec.health_deadline]


def _is_rollback(report):
    """Whether each group is as in the stable version, or unchanged, or has no earlier version."""
    stable, last = _versions(report.old_stable), _versions(report.old_spec or report.old_stable)
    new = _versions(report.job.spec)
    idle = {group.name for group in report.job.spec.groups if not group.count}
    goes_back = any(new.get(name) == stable[name] != last.get(name) for name in stable)
    goes_back |= report.before.stable_version == report.before.version and stable == last
    goes_back &= report.before.status != "complete"
    return goes_back and all(
        name not in stable or name in idle or version in (stable[name], last.get(name))
        for name, version in new.items()
    )


def _is_reverted(report):
    return report.call != "submit" and report.after.version != report.before.version


@after("deployment")
def available_copies_are_counted(run, report):
    now = report.after.now
    for line in report.after.groups:
        group = report.job.groups[line.group]
        if group.spec.keeps_up:
            least = sum(
                c.surely_available(run.model.last_round) and run.model.wants(c)
                for c in group.active.values()
            )
            most = sum(copy.maybe_available(now) for copy in group.active.values())
            if not least <= line.available <= most:
                yield f"{group} has {least} to {most} available, not {line.available}"


@after("deployment")
def complete_update_is_whole(run, report):
    is_complete = report.after.status == "complete" and report.call == "schedule"
    if is_complete and not run.model.is_whole(report.job):
        yield f"{report.job.id} is complete with {report.job.active()}"


@after("deployment")
def stable_version_was_rolled_out(run, report):
    job, after = report.job, report.after
    if after.status == "complete" or after.stable_version is None or not report.old_stable:
        return
    if after.stable_version == after.version and _is_rollback(report):
        return
    allowed = [report.old_stable] + [report.old_spec] * report.was_whole
    if job.stable is None or (
        job.stable not in allowed and _versions(job.stable) not in map(_versions, allowed)
    ):
        yield f"{job.id} has the stable version {after.stable_version}, after {report.before}"


@after("deployment")
def revert_restores_the_stable_version(run, report):
    job = report.job
    if not _is_reverted(report):
        was_under_way = report.call == "revert" and report.before.status != "complete"
        if was_under_way and not job.is_going_back and report.before.reverted_from is None:
            yield f"revert left {job.id} as it was"
        return
    if report.old_stable is None or _versions(job.spec) != _versions(report.old_stable):
        yield f"{job.id} is reverted to {job.spec}"
    if report.call != "revert" and not any(g.auto_revert for g in report.old_spec.groups):
        yield f"{job.id} is reverted without auto_revert"


@after("deployment")
def overdue_update_fails(run, report):
    job, now, nodes = report.job, run.model.now, run.model.nodes
    if report.call != "schedule" or job.is_going_back:
        return
    if report.after.status == "failed":
        groups = _deadlines(job)
        if job.stable and groups and all(group.spec.auto_revert for group in groups):
            yield f"{job.id} has failed, and is not reverted"
    elif report.after.status == "running":
        if report.after.deadline is not None and report.after.deadline <= now:
            yield f"{job.id} is past its deadline of {report.after.deadline}"
        for group in _deadlines(job):
            for place, slot in group.slots.items():
                if job.is_per_node and not (place in nodes and nodes[place].takes_work):
                    continue
                since = max(slot.on_trial_since, job.changed_at)
                if (
                    slot.on_trial == group.spec.version
                    and since + group.spec.health_deadline <= now
                ):
                    yield f"{group}[{place}] has awaited health since {since}"


@after("deployment")
def update_fails_only_for_a_cause(run, report):
    job, before = report.job, report.before
    if before is None or before.status == "failed" or report.call in ("submit", "revert"):
        return
    if report.after.status == "failed" or _is_reverted(report):
        deadlines = [g.health_deadline for g in report.old_spec.groups if g.health_deadline]
        is_late = deadlines and report.began_at + min(deadlines) <= run.model.now
        gave_up = any(g.maybe_gave_up(s) for g in job.groups.values() for s in g.slots.values())
        if not deadlines or not (is_late or gave_up):
            yield f"{job.id} failed, because {report.after.failure}"


@after("refusal")
def call_with_something_to_act_on_is_accepted(run, refusal):
    method, job = refusal
    deployment = job.deployment
    if method == "promote" and deployment.waits_for == "promotion":
        yield f"promote is refused: {deployment}"
    if method == "revert" and job.is_updating and deployment.stable_version is not None:
        yield f"revert is refused: {deployment}"
