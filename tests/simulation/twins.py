"""Clusters that get the same calls as the main one by another route, and must answer the same."""

import os
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

from msgspec.structs import replace

import fairpack as fp
from fairpack import _core
from simulation.event_log import read_news
from simulation.script import Failure

QUESTIONS = ("rebalance", "moves", "disruption_budgets")


def _difference(own, mains):
    if own == mains:
        return None
    ours, theirs = next(pair for pair in zip_longest(own, mains) if pair[0] != pair[1])
    return f"it has {ours}, and the main cluster {theirs}"


class Twin:
    """`disturb` is called after a step with the chance `rate`. `source` says the same in Python."""

    rate = 0
    compares_due = True
    creation = "twin = fp.Cluster(config)"
    source = ""
    last_event = 0

    def __init__(self, config):
        self.cluster = fp.Cluster(config)

    def call(self, method, arguments, keywords):
        return getattr(self.cluster, method)(*arguments, **keywords)

    def skips_round(self, now):
        return False

    def difference_in_news(self, news):
        """Between its events since the last look and the main cluster's, in words, or None."""
        return _difference(self._read_news().events, news.events)

    def difference_in_kept(self, kept):
        return _difference(self.cluster.events(), kept)

    def _read_news(self):
        news = read_news(self.cluster, self.last_event)
        self.last_event = news.last
        return news

    def knows(self, job):
        return any(job == known.id for known in self.cluster.jobs())

    def follow_collection(self, collection, is_input):
        """The main cluster has deleted these records."""

    def close(self):
        self.cluster.close()


class Restored(Twin):
    rate = 0.05
    source = "twin = fp.Cluster.restore(twin.snapshot())"

    def disturb(self, now):
        self.cluster = fp.Cluster.restore(self.cluster.snapshot())


class Forked(Twin):
    rate = 0.1
    source = "twin = twin.fork()"

    def disturb(self, now):
        self.cluster = self.cluster.fork()


class Reopened(Twin):
    rate = 0.005
    creation = (
        'path = tempfile.mkdtemp() + "/state"\ntwin = fp.Cluster.open(path, config, sync=False)'
    )
    source = "twin.close()\ntwin = fp.Cluster.open(path, sync=False)"

    def __init__(self, config):
        self.folder = TemporaryDirectory()
        self.path = Path(self.folder.name, "state")
        self.cluster = fp.Cluster.open(self.path, config, sync=False)

    def disturb(self, now):
        self.cluster.close()
        self.cluster = fp.Cluster.open(self.path, sync=False)

    def close(self):
        super().close()
        self.folder.cleanup()


class Standby(Reopened):
    """A writer with a standby, which catches up now and then and sometimes takes over.

    The log is compacted as soon as it is as large as the snapshot, in small steps. So a standby
    is often left behind by one compaction or by two.
    """

    rate = 0.02
    creation = (
        "fp.store.compaction._MIN_LOG_BYTES = fp.store.compaction._STEP_BYTES = 1024\n"
        f"{Reopened.creation}\nstandby = fp.Cluster.follow(path, sync=False)"
    )

    def __init__(self, config):
        sizes = {"_MIN_LOG_BYTES": 1024, "_STEP_BYTES": 1024}
        self.small_compactions = mock.patch.multiple("fairpack.store.compaction", **sizes)
        self.small_compactions.start()
        super().__init__(config)
        self.standby = fp.Cluster.follow(self.path, sync=False)
        self.looks = 0

    @property
    def takes_over_next(self):
        return self.looks % 3 == 2

    @property
    def source(self):
        if not self.takes_over_next:
            return "standby.catch_up()\nstandby.queue()"
        return "standby.take_over()\ntwin, standby = standby, fp.Cluster.follow(path, sync=False)"

    def disturb(self, now):
        if self.takes_over_next:
            self.standby.take_over()
            self._compare()
            self._retire_the_writer()
        else:
            self.standby.catch_up()
            self._compare()
        self.looks += 1

    def _compare(self):
        for question in ("snapshot", "events", "queue", "moves", "disruption_budgets"):
            if getattr(self.standby, question)() != getattr(self.cluster, question)():
                raise Failure("the standby differs from its writer", f"in {question}")

    def _retire_the_writer(self):
        with suppress(fp.StoreError):
            self.cluster.set_user("late", weight=2)
            raise Failure("there are two writers", "the old one commits after take_over")
        self.cluster.close()
        self.cluster, self.standby = self.standby, fp.Cluster.follow(self.path, sync=False)

    def close(self):
        self.standby.close()
        super().close()
        self.small_compactions.stop()


def _beyond_collection(events):
    """What these say whatever has been collected, and whenever."""
    told = []
    for e in events:
        is_of_versions = e.kind == "submitted" or e.kind.startswith("deployment")
        if e.kind != "job_stopped" and not (e.kind == "node_removed" and "collected" in e.reason):
            job = None if e.kind.startswith("move") else e.job
            told.append((e.time, e.kind, job, e.allocation, e.node, is_of_versions or e.reason))
    return told


class Collected(Twin):
    """It keeps the nodes that the main cluster keeps, as a collected node must be added again."""

    rate = 0.08
    source = 'twin.pin("node", [n.id for n in twin.nodes()])\ntwin.gc(twin.now or 0, force=True)'

    def call(self, method, arguments, keywords):
        if method == "stop" and not self.knows(arguments[0]):
            return self.cluster.mark_healthy([], **keywords)  # It only moves the clock.
        return super().call(method, arguments, keywords)

    def difference_in_news(self, news):
        own = self._read_news()
        if not (own.is_whole and news.is_whole):
            return None
        return _difference(_beyond_collection(own.events), _beyond_collection(news.events))

    def difference_in_kept(self, kept):
        """Its numbers are its own, and so is what has expired."""

    def disturb(self, now, but=()):
        nodes = [node.id for node in self.cluster.nodes() if node.id not in but]
        self.cluster.pin("node", nodes)
        self.cluster.gc(self.cluster.now or 0, force=True)
        self.cluster.unpin("node", nodes)

    def follow_collection(self, collection, is_input):
        if collection.nodes:
            self.disturb(None, but=collection.nodes)


class Lazy(Collected):
    """It runs a round only after input, or once its own `due` has come.

    With fewer calls it would collect at other times, so it collects when the main cluster does.
    """

    rate = 0
    compares_due = False

    def __init__(self, config):
        super().__init__(replace(config, retention=replace(config.retention, interval=None)))
        self.has_input, self.due, self.now = False, None, 0

    def call(self, method, arguments, keywords):
        if "now" not in keywords:
            # Such a call happens at the cluster's own time, which a skipped round has not moved.
            self.cluster.mark_healthy([], now=self.now)
        answer = super().call(method, arguments, keywords)
        if method == "schedule":
            self.has_input, self.due = False, answer.due
        elif method not in ("gc", *QUESTIONS):
            self.has_input = True
        return answer

    def follow_collection(self, collection, is_input):
        super().follow_collection(collection, is_input)
        self.has_input |= is_input

    def skips_round(self, now):
        self.now = now
        return not self.has_input and (self.due is None or now < self.due)


def _tuned(variable, value):
    class Tuned(Twin):
        creation = f"os.environ[{variable!r}] = {value!r}\n{Twin.creation}"

        def __init__(self, config):
            with mock.patch.dict(os.environ, {variable: value}):
                super().__init__(config)

    return Tuned


TWINS = {
    "restored": Restored,
    "forked": Forked,
    "reopened": Reopened,
    **({"standby": Standby} if hasattr(fp.Cluster, "follow") else {}),
    "collected": Collected,
    "lazy": Lazy,
    "unindexed": _tuned("FAIRPACK_INDEXES", "off"),
    **{level: _tuned("FAIRPACK_SIMD", level) for level in _core.simd_levels()},
}
