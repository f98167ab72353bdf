"""Picks out one job's events, and those of its nodes that explain them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress

from fairpack.cluster import Cluster
from fairpack.errors import NotFoundError
from fairpack.events import Event

_ENDS = ("completed", "failed", "lost", "stopped", "evicted")


class Story:
    """Is given all of a cluster's events in order, and so knows where the job had work at each.

    A node's status, mode and removal belong to the story while the job has work on the node. A
    change to its description does only once that costs the job a copy.
    """

    def __init__(self, job: str, cluster: Cluster, kept: Sequence[Event]) -> None:
        self._job = job
        self._work_on: defaultdict[str | None, set[int | None]] = defaultdict(set)
        self._left_out: dict[str | None, Event] = {}  # each node's last, which may yet be a cause
        # Work whose placement is no longer on record has been on its node from the start.
        own = [event for event in kept if event.job == job and event.allocation is not None]
        work = {event.allocation: event.node for event in own}
        with suppress(NotFoundError):
            work |= {each.id: each.node for each in cluster.allocations(job=job)}
        for id in work.keys() - {event.allocation for event in own if event.kind == "placed"}:
            self._work_on[work[id]].add(id)

    def pick(self, events: Iterable[Event]) -> list[Event]:
        picked = []
        for event in events:
            if event.job == self._job:
                if (cause := self._left_out.get(event.node)) and _explains(cause, event):
                    picked.append(self._left_out.pop(event.node))
                picked.append(event)
                self._track(event)
            elif event.kind == "rescued":
                picked.append(event)
            elif event.job is None and event.allocation is None:
                if event.kind != "node_updated" and self._work_on.get(event.node):
                    picked.append(event)
                else:
                    self._left_out[event.node] = event
        return sorted(picked, key=lambda event: event.number)

    def _track(self, event: Event) -> None:
        if event.kind == "submitted":
            self._left_out.clear()  # From now on, the job's own rules may be what has changed.
        elif event.kind == "placed":
            self._work_on[event.node].add(event.allocation)
        elif event.kind in _ENDS:
            self._work_on[event.node].discard(event.allocation)


def _explains(cause: Event, event: Event) -> bool:
    match event.kind:
        case "eviction_requested":
            return cause.kind == "node_updated" and "taint" in event.reason
        case "stopped":
            return cause.kind == "node_updated" and event.reason.startswith("rules changed")
        case "lost":  # while it was stopping
            return cause.kind in ("node_status", "node_removed") and cause.time == event.time
    return False
