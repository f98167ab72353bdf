"""A process that follows a cluster, takes over when told to, and then makes calls without a pause.

It notes in a journal each call that it begins, and what it is told of it.
"""

import json
import logging
import os
import random
import time
import zlib

import fairpack as fp
from fairpack.store import postgres_log
from fairpack.store.committing import Committer

BIG_NODE = {"cpu": 2_000_000_000}


class Service:
    def __init__(self, name, url, journal, seed):
        self.name = name
        self.url = url
        self.journal = os.open(journal, os.O_WRONLY | os.O_APPEND)
        self.random = random.Random(seed)
        self.cluster = None
        self.term = None  # its name for the time from a take-over to the loss of the cluster
        self.is_busy = False
        self.count = 0
        self.last_event = 0
        self.retries = []

    def run(self, orders):
        while True:
            if self.cluster is None:
                self.follow()
            elif orders.poll(0 if self.is_busy else 0.02):
                order, *arguments = orders.recv()
                getattr(self, order)(*arguments)
            elif self.is_busy:
                self.make(self.retries.pop() if self.retries else self.draw_call())
            elif self.term is None:
                self.catch_up()

    def note(self, what, **facts):
        line = json.dumps({"what": what, "by": self.name, "time": time.monotonic(), **facts})
        os.write(self.journal, f"{line}\n".encode())

    def new_name(self):
        self.count += 1
        return f"{self.name}-{self.count}"

    def follow(self):
        try:
            self.cluster = fp.Cluster.follow(self.url)
        except fp.StoreError:
            time.sleep(0.02)
        else:
            self.note("following")

    def catch_up(self):
        try:
            self.cluster.catch_up()
        except fp.StoreError as error:
            if "follow it again" not in str(error):
                return False
            self.note("diverged", error=str(error))
            self.step_down()
        return True

    def draw_call(self):
        """Padding makes the log grow, so that it is compacted, and some commits need parts."""
        name, draw = self.new_name(), self.random.random()
        call = {"call": name, "rows": self.random.randint(1, 4), "is_transaction": draw < 0.25}
        call["padding"] = 300_000 if draw < 0.004 else 20_000 if draw < 0.06 else 0
        call["key"] = name if not call["is_transaction"] and draw > 0.6 else None
        return call

    def make(self, call):
        attempt = self.new_name()
        self.note("began", attempt=attempt, term=self.term, **call)
        try:
            ids = self.transact(call) if call["is_transaction"] else self.place(call)
        except fp.StoreError as error:
            is_absent = "unknown" not in str(error)
            self.note("not stored" if is_absent else "unknown", attempt=attempt, error=str(error))
            if not (is_absent and "repeat" in str(error)):
                self.step_down()
            elif call["key"]:
                self.retries.append(call)
        else:
            events = self.cluster.events(self.last_event)
            self.last_event = events.last
            seen = [(event.number, event.kind, event.allocation) for event in events]
            self.note("returned", attempt=attempt, ids=ids, events=seen)

    def place(self, call, rows=None):
        ask = {"cpu": [1] * (rows or call["rows"])}
        return self.cluster.place(ask, user=call["call"], now=0, key=call["key"]).ids.tolist()

    def transact(self, call):
        """Rows, and between them a node with the call's name."""
        with self.cluster.transaction():
            ids = self.place(call, 1)
            self.cluster.add_nodes(fp.Node(call["call"], {"cpu": 1}, pool="unused"))
            if call["padding"]:
                padding = self.random.randbytes(call["padding"] // 2).hex()
                self.cluster.update_nodes(fp.Node("big", BIG_NODE, meta={"padding": padding}))
            return ids + (self.place(call, call["rows"] - 1) if call["rows"] > 1 else [])

    def step_down(self):
        self.note("stepped down")
        self.cluster.close()
        self.cluster, self.term, self.is_busy, self.retries = None, None, False, []

    # Orders

    def take_over(self, force, at):
        time.sleep(max(at - time.monotonic(), 0))
        began = time.monotonic()
        try:
            self.cluster.take_over(force=force)
        except fp.StoreError as error:
            self.note("refused", error=str(error))
        else:
            self.term = self.new_name()
            self.note("took over", term=self.term, began=began, force=force, race=at)
            self.last_event = self.cluster.events().last

    def work(self, retries):
        self.is_busy, self.retries = self.term is not None, retries

    def rest(self):
        self.is_busy = False
        self.note("resting")

    def report(self):
        while self.term is None and not self.catch_up():
            time.sleep(0.02)
        while self.cluster is None:
            self.follow()
        self.note("memory", checksum=zlib.crc32(self.cluster.snapshot()))


def _break_fence():
    no_fence = "name = $1 AND $2::bigint + 0 * $3::bigint > 0"
    postgres_log._APPEND = postgres_log._APPEND.replace(postgres_log._FENCE, no_fence)


def _break_recovery():
    Committer._settle = lambda *_: False


def _break_durability():
    postgres_log._APPEND = postgres_log._APPEND_WITHOUT_WAITING


# Ways to break the store on purpose, to show that the checks can fail.
DEFECTS = {"fence": _break_fence, "recovery": _break_recovery, "durability": _break_durability}


def serve(name, url, journal, seed, defect, orders):
    logging.getLogger("fairpack").setLevel(logging.ERROR)  # a cut in a compaction is a warning
    if defect:
        DEFECTS[defect]()
    try:
        Service(name, url, journal, seed).run(orders)
    except EOFError:  # whoever gave the orders has gone
        return
