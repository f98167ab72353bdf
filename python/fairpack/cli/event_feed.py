"""Reads a stored cluster's events in order, and says on standard error where some are missing."""

import io
import select
import sys
import time
from collections.abc import Iterator
from contextlib import suppress

from fairpack.cli import terminal
from fairpack.cluster import Cluster
from fairpack.errors import EventsExpiredError, StoreError
from fairpack.events import Events
from fairpack.messages.wording import counted, duration
from fairpack.units import parse_seconds

_POLL_SECONDS = 0.2
_RETRY_SECONDS = 1.0


def retention(cluster: Cluster) -> str:
    kept = cluster.config.retention
    if not kept.max_events:
        return "this cluster keeps no events, as its retention.max_events is 0"
    age = duration(parse_seconds(kept.event, "retention.event"))
    return f"this cluster keeps up to {counted(kept.max_events, 'event')}, for {age}"


def tell_of_gap(kind: str, cluster: Cluster, since: int, expired: int) -> None:
    """If some of the events after `since` have expired."""
    if expired > since:
        first = since + 1
        which = f"event {first} is" if first == expired else f"events {first} to {expired} are"
        terminal.tell(kind, f"{which} no longer kept; {retention(cluster)}")


class Feed:
    """The events that a writer commits, as they come. It outlasts any failure of the store.

    Attributes:
        cluster: The standby that they are read from. Another takes its place if the store is
            replaced, as by a backup.
    """

    def __init__(self, state: str) -> None:
        self.cluster = Cluster.follow(state)
        self._state = state
        self._last = 0

    def close(self) -> None:
        self.cluster.close()

    def after(self, since: int) -> Iterator[Events]:
        """Never ends, but raises `BrokenPipeError` once nothing reads standard output."""
        self._last = since
        while True:
            _wait(_POLL_SECONDS)
            try:
                self.cluster.catch_up()
            except StoreError as error:
                self._recover(error)
            try:
                events = self.cluster.events(self._last)
            except EventsExpiredError:
                events = self.cluster.events()
            tell_of_gap("warning", self.cluster, self._last, events.expired)
            self._last = events.last
            if events:
                yield events

    def _recover(self, error: StoreError) -> None:
        terminal.tell("warning", f"{error}; will keep trying")
        while not self._reconnect():
            _wait(_RETRY_SECONDS)

    def _reconnect(self) -> bool:
        if self._catches_up():
            return True
        try:
            fresh = Cluster.follow(self._state)
        except StoreError:
            return False
        if self._catches_up():  # The store has only just come back.
            fresh.close()
            return True
        kept = fresh.events()
        shared = set(self.cluster.events()).intersection(kept)
        self._last = max((event.number for event in shared), default=kept.expired)
        self.cluster.close()
        self.cluster = fresh
        terminal.tell("note", f"the state has been replaced; going on from event {self._last + 1}")
        return True

    def _catches_up(self) -> bool:
        try:
            self.cluster.catch_up()
        except StoreError:
            return False
        terminal.tell("note", "the state can be read again")
        return True


def _wait(seconds: float) -> None:
    """A closed pipe would otherwise go unnoticed until the next event."""
    if hasattr(select, "poll"):
        with suppress(io.UnsupportedOperation):
            output = select.poll()
            output.register(sys.stdout.fileno(), 0)
            if any(flags & (select.POLLERR | select.POLLHUP) for _, flags in output.poll(0)):
                raise BrokenPipeError
    time.sleep(seconds)
