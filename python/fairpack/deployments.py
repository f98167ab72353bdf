"""How a job's update stands. `str()` puts it into words."""

import math
from collections.abc import Iterator
from typing import Literal

from fairpack.messages.wording import as_text, counted, duration
from fairpack.results import Answer

Wait = Literal["room", "availability", "health", "promotion", "round"]


class GroupDeployment(Answer, frozen=True):
    """One group's part in an update.

    Attributes:
        group: The group's name.
        count: How many copies should run. For a system job, the nodes that have or await one.
        min_available: The floor that the update keeps to.
        available: The copies that run and do not await health, of any version, canaries included.
        updated: The copies of the new version that have taken their place and are available.
        outdated: The copies that the update has yet to replace.
        awaiting_health: The update's copies that have yet to be marked healthy.
        canaries: How many canaries the update asks for. It is 0 after promotion.
        healthy_canaries: How many of them are healthy.
        waits_for: "room" for a new copy, the "availability" of copies that are down, the "health"
            of new ones, "promotion", or only the next "round". None if the group is up to date.
        deadline: When the update fails unless this group makes progress, or None.
    """

    group: str
    count: int
    min_available: int
    available: int
    updated: int
    outdated: int
    awaiting_health: int
    canaries: int
    healthy_canaries: int
    waits_for: Wait | None
    deadline: float | None


class Deployment(Answer, frozen=True):
    """How a job's latest update stands. `str()` gives it as text.

    Attributes:
        job: The job's id.
        version: The job's version, which counts the submissions that changed it, from 0.
        stable_version: The last version that was rolled out whole, or None if there is none to go
            back to. It is `version` once the update is complete.
        status: "running", "failed" or "complete".
        waits_for: The most serious of the groups' waits, or None if the update is not running.
        deadline: The earliest of the groups' deadlines, or None.
        stalled: Whether it has failed, finds no room, has a new copy that failed, or has made no
            progress for five minutes. An update that only waits for promotion has not stalled.
        failure: Why it failed, or why the version that it reverted did, as text. Otherwise None.
        reverted_from: The version that was given up for this one, or None.
        now: The cluster's time, in seconds.
        groups: The part of each of the job's groups.
    """

    job: str
    version: int
    stable_version: int | None
    status: Literal["running", "failed", "complete"]
    waits_for: Wait | None
    deadline: float | None
    stalled: bool
    failure: str | None
    reverted_from: int | None
    now: float
    groups: list[GroupDeployment]

    def __str__(self) -> str:
        return as_text(deployment_lines(self))


_WAITS = {
    "room": "waits for a place for its new copies",
    "availability": "waits for copies that are down, to keep min_available",
    "health": "waits for its new copies to be marked healthy",
    "promotion": "waits for promote",
    "round": "goes on in the next round",
}


def deployment_lines(deployment: Deployment) -> Iterator[str]:
    yield f"{deployment.job}: {summary(deployment)}"
    for group in deployment.groups:
        if group.waits_for is not None:
            yield f"  {group.group}: {_counts(group)}."


def summary(deployment: Deployment) -> str:
    """A sentence or two, without the job's id."""
    version = deployment.version
    if deployment.reverted_from is not None:
        cause = "" if deployment.failure is None else f" because {deployment.failure}"
        reverted = f"version {deployment.reverted_from} was reverted{cause}."
        return f"{reverted} The rollback (version {version}) {_progress(deployment)}."
    if deployment.status == "complete":
        return f"version {version} is rolled out."
    stable = deployment.stable_version
    versions = f"to version {version}" if stable is None else f"from version {stable} to {version}"
    if deployment.status == "failed":
        remedy = "a new submission" if stable is None else "revert or a new submission"
        return f"the update {versions} failed, because {deployment.failure}. It waits for {remedy}."
    return f"the update {versions} {_progress(deployment)}."


def _progress(deployment: Deployment) -> str:
    if deployment.waits_for is None:
        return "is complete"
    words = ("has stalled: it " if deployment.stalled else "") + _WAITS[deployment.waits_for]
    if deployment.deadline is None:
        return words
    left = math.ceil(deployment.deadline - deployment.now)
    return words + (f", and fails in {duration(left)}" if left > 0 else ", and is overdue")


def _counts(group: GroupDeployment) -> str:
    parts = [f"{group.updated:,} of {counted(group.count, 'copy', 'copies')} updated"]
    if group.awaiting_health:
        parts.append(f"{group.awaiting_health:,} awaiting health")
    parts.append(f"{group.available:,} available (at least {group.min_available:,})")
    canaries = f"{group.healthy_canaries:,} of {group.canaries:,} canaries healthy; "
    return (canaries if group.canaries else "") + ", ".join(parts)
