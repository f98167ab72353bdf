"""A reader of a cluster's events, which looks after every call and keeps all that it has seen."""

from math import inf
from typing import Any, NamedTuple

import fairpack as fp
from simulation.rules import seconds

HAS_EVENTS = hasattr(fp.Cluster, "events")


class Call(NamedTuple):
    """A call on the main cluster, before the model has followed it."""

    method: str
    arguments: tuple
    keywords: dict
    answer: Any
    collected_nodes: list  # by the pass that came with it


class News(NamedTuple):
    """The events since the last look."""

    events: list
    since: int
    last: int
    is_whole: bool  # False if some were gone before they could be read, or if events are off


def read_news(cluster, since):
    try:
        events = cluster.events(since)
    except fp.EventsExpiredError:
        events = cluster.events()
    is_whole = events.last > 0 and events.expired <= since
    return News(events, since, events.last, is_whole)


class EventLog:
    def __init__(self, retention):
        self.most, self.age = retention.max_events, seconds(retention.event)
        self.interval = seconds(retention.interval)
        self.seen = {}  # by number
        self.news = News([], 0, 0, True)
        self.time = None  # the cluster's
        self.last_undated = 0
        # When the last pass of garbage collection began, and the last that is surely over.
        self.pass_began_at = self.collected_at = -inf
        self.move_ends = []  # since `moves` was last read, or None if some may have been missed
        self.lives = {}  # by allocation: its events since the last gap
        self.deploying = {}  # by job: whether a deployment has started and not ended
        self.has_gaps = False

    def read(self, cluster):
        self.news = news = read_news(cluster, self.news.last)
        self.seen.update((event.number, event) for event in news.events)
        if self.time is None:
            self.last_undated = news.last
        if not news.is_whole:
            self.lives, self.deploying, self.move_ends, self.has_gaps = {}, {}, None, True
        elif self.move_ends is not None:
            self.move_ends += (e for e in news.events if e.kind in ("moved", "move_dropped"))
        return news

    def advance(self, now, collects):
        """After a call that was given the time."""
        if collects:
            self.collected_at = now
        elif now // self.interval > (self.time or 0) // self.interval:
            self.collected_at, self.pass_began_at = max(self.collected_at, self.pass_began_at), now
        self.time = now

    def about(self, job, kind):
        """Among the last call's events."""
        return [event for event in self.news.events if (event.job, event.kind) == (job, kind)]
