"""The record of what has happened in a cluster, and why."""

from collections.abc import Iterable
from typing import Literal

import msgspec
from msgspec import Struct

from fairpack.errors import EventsExpiredError
from fairpack.results import Answer
from fairpack.wire import prepare_decoding

EventKind = Literal[
    "submitted",
    "job_stopped",
    "placed",
    "started",
    "healthy",
    "unhealthy",
    "eviction_requested",
    "stopped",
    "evicted",
    "completed",
    "failed",
    "lost",
    "deployment_started",
    "deployment_promoted",
    "deployment_successful",
    "deployment_failed",
    "deployment_reverted",
    "deployment_cancelled",
    "move_requested",
    "moved",
    "move_dropped",
    "node_added",
    "node_updated",
    "node_removed",
    "node_status",
    "node_mode",
    "rescued",
]


class Event(Answer, frozen=True, gc=False):
    """Something that happened to a job, an allocation or a node.

    Attributes:
        number: Its place among the cluster's events, counted from 1. It is never reused.
        time: The cluster's time then, in seconds, or 0 if it had yet to be given one.
        kind: What happened, such as "submitted", "placed", "stopped" or "node_status".
        job: The id of the job that it is about, or None.
        allocation: The id of the allocation that it is about, or None.
        node: The id of the node that it is about or happened on, or None.
        reason: Why it happened, in words.
    """

    number: int
    time: float
    kind: EventKind
    job: str | None
    allocation: int | None
    node: str | None
    reason: str


class Events(list[Event]):
    """A list of events, oldest first.

    Attributes:
        last: The number of the cluster's latest event, of any job. Pass it as the next `since`.
        expired: With `since=0`, how many of the cluster's first events are no longer kept.
    """

    def __init__(self, events: Iterable[Event] = (), last: int = 0, expired: int = 0) -> None:
        super().__init__(events)
        self.last = last
        self.expired = expired


class _Listed(Struct):
    events: list[Event]
    last_expired: int
    last: int


prepare_decoding(_Listed)


def read_events(encoded: bytes, since: int) -> Events:
    listed = msgspec.msgpack.decode(encoded, type=_Listed)
    if 0 < since < listed.last_expired:
        cause = f"events {since + 1} to {listed.last_expired} are no longer kept"
        raise EventsExpiredError(cause, "since")
    # A reader may be ahead of a standby.
    return Events(listed.events, max(listed.last, since), max(listed.last_expired - since, 0))
