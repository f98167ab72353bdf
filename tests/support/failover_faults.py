"""Three services on one cluster, each behind a proxy, and the faults that befall them."""

import itertools
import json
import multiprocessing
import os
import random
import signal
import tempfile
import time
import uuid
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import fairpack as fp
from support.cutting_proxy import CuttingProxy
from support.failover_checks import violations
from support.failover_service import BIG_NODE, serve
from support.postgres_server import TRUSTED

# The roles' defaults, which the store must override.
_DEFAULTS = {"synchronous_commit": "off", "default_transaction_isolation": "serializable"}

# What the store sends for a commit, a part of a large one or of a snapshot, and a claim.
COMMIT = b"fairpack_prepared_"
PART = b"INSERT INTO fairpack_parts"
CLAIM = b"SET writer = $2"

TIMEOUT = 0.3
_PATIENCE = 60
_ALL_EVENTS = fp.Retention(max_events=10_000_000)

_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["fairpack", "psycopg"])


@dataclass
class Member:
    proxy: CuttingProxy
    user: str
    name: str = ""
    process: Any = None
    orders: Any = None
    role: str = "starting"  # or "standby", "candidate" or "writer", as far as it knows itself
    last_success: float = 0  # when its last call that returned began
    notes: dict[str, dict] = field(default_factory=dict)  # the latest of each kind


@dataclass
class Outcome:
    counts: Counter
    violations: list[tuple[str, str]]


class Episode:
    """A new cluster, which suffers faults one after another and is then checked."""

    def __init__(self, server, seed, defect=None):
        self.server = server
        self.random = random.Random(seed)
        self.defect = defect
        self.cluster = uuid.uuid4().hex
        self.journal = []
        self.unanswered = {}  # calls with a key, which the next writer repeats
        self.answered = []  # and the latest of those that returned, which it repeats too
        self.snapshots = set()
        self.started = 0

    def run(self, faults):
        url = f"{self.server.url()}?cluster={self.cluster}"
        with fp.Cluster.open(url, fp.Config(retention=_ALL_EVENTS)) as cluster:
            cluster.add_nodes(fp.Node("big", BIG_NODE))
        self.create_roles()
        with ExitStack() as resources:
            self.path = Path(resources.enter_context(tempfile.TemporaryDirectory()), "journal")
            self.path.touch()
            self.file = resources.enter_context(self.path.open("rb"))
            proxies = [resources.enter_context(CuttingProxy(self.server.port)) for _ in range(3)]
            self.members = list(map(Member, proxies, itertools.cycle(TRUSTED)))
            for member in self.members:
                self.start(member)
                resources.callback(self.kill, member)
            self.recover()
            for fault in faults:
                time.sleep(self.random.uniform(0, 0.03))
                FAULTS[fault](self, self.having("writer")[0])
                self.recover()
                self.count_snapshot()
            self.collect_reports()
        counts = Counter(note["what"] for note in self.journal)
        counts["compactions"] = len(self.snapshots - {0})
        calls = Counter(note["call"] for note in self.journal if note["what"] == "began")
        counts["repeated"] = calls.total() - len(calls)
        return Outcome(counts, list(violations(self.journal, fp.Cluster.load(url))))

    # The services

    def create_roles(self):
        """One role cannot end the other's sessions, so a take-over between them only fences."""
        for role in TRUSTED:
            if not self.server.execute("SELECT FROM pg_roles WHERE rolname = %s", role):
                self.server.execute(f"CREATE ROLE {role} LOGIN")
                for name, value in _DEFAULTS.items():
                    self.server.execute(f"ALTER ROLE {role} SET {name} = {value}")
            privileges = "SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public"
            self.server.execute(f"GRANT {privileges} TO {role}")

    def start(self, member):
        self.started += 1
        member.name, member.role, member.notes = f"s{self.started}", "starting", {}
        url = self.server.url(port=member.proxy.port, user=member.user)
        url += f"?cluster={self.cluster}&timeout={TIMEOUT}"
        theirs, member.orders = _processes.Pipe(duplex=False)
        arguments = (member.name, url, self.path, self.random.random(), self.defect, theirs)
        member.process = _processes.Process(target=serve, args=arguments, daemon=True)
        member.process.start()
        theirs.close()

    def kill(self, member):
        member.process.kill()
        member.process.join()
        member.orders.close()
        self.read_journal()

    def having(self, role):
        return [member for member in self.members if member.role == role]

    def read_journal(self):
        roles = {"following": "standby", "refused": "standby", "took over": "writer"}
        roles["stepped down"] = "starting"
        members = {member.name: member for member in self.members}
        for line in self.file.readlines():
            if not line.endswith(b"\n"):
                self.file.seek(-len(line), os.SEEK_CUR)
                break
            self.journal.append(note := json.loads(line))
            member = members[note["by"]]
            member.role = roles.get(note["what"], member.role)
            member.notes[note["what"]] = note
            if note["what"] == "began" and note["key"]:
                self.unanswered[note["call"]] = {name: note[name] for name in _CALL}
            elif note["what"] == "returned":
                member.last_success = member.notes["began"]["time"]
                if call := self.unanswered.pop(member.notes["began"]["call"], None):
                    self.answered = [call]

    def wait_until(self, condition, what):
        deadline = time.monotonic() + _PATIENCE
        while self.read_journal() or not condition():
            if dead := [member.name for member in self.members if not member.process.is_alive()]:
                raise AssertionError(f"{dead} crashed while waiting until {what}")
            if time.monotonic() > deadline:
                raise AssertionError(f"not in {_PATIENCE} s: {what}. Last: {self.journal[-3:]}")
            time.sleep(0.003)

    def take_over(self, candidates, *, force):
        """They try at the same moment. Returns the winners, which have yet to begin work."""
        at = time.monotonic() + 0.005
        for member in candidates:
            member.role = "candidate"
            member.orders.send(("take_over", force, at))
        self.wait_until(lambda: not self.having("candidate"), "the take-over ends")
        return [member for member in candidates if member.role == "writer"]

    def set_to_work(self, winners):
        for member in winners:
            member.orders.send(("work", [*self.answered, *self.unanswered.values()]))

    def replace_writer(self):
        standby = self.random.choice(self.having("standby"))
        winners = self.take_over([standby], force=True)
        time.sleep(self.random.choice([0, 0.01]))  # a chance for the old writer to be first
        self.set_to_work(winners)

    def recover(self):
        """Returns once there are two standbys, and a writer whose calls return."""
        since = time.monotonic()

        def is_well():
            writers, standbys = self.having("writer"), self.having("standby")
            return len(standbys) == 2 and len(writers) == 1 and writers[0].last_success > since

        def needs_writer():
            return not self.having("writer") and len(self.having("standby")) >= 2

        for _ in range(20):
            self.wait_until(lambda: is_well() or needs_writer(), "a writer makes progress")
            if is_well():
                return
            racers = self.having("standby")[:2]
            winners = self.take_over(racers, force=False)
            # The server may not know yet that a writer's connection is gone.
            self.set_to_work(winners or self.take_over(racers[:1], force=True))
        raise AssertionError(f"no writer lasts. Last: {self.journal[-3:]}")

    def count_snapshot(self):
        statement = "SELECT snapshot_commit FROM fairpack_clusters WHERE name = %s"
        self.snapshots.add(self.server.execute(statement, self.cluster)[0][0])

    def collect_reports(self):
        for order, answer in (("rest", "resting"), ("report", "memory")):
            for member in self.members:
                member.orders.send((order,))
            self.wait_until(lambda a=answer: all(a in m.notes for m in self.members), order)

    # Faults

    def kill_writer(self, writer):
        self.kill(writer)
        self.start(writer)

    def pause_writer(self, writer):
        os.kill(writer.process.pid, signal.SIGSTOP)
        self.replace_writer()
        time.sleep(self.random.uniform(0, 0.03))
        os.kill(writer.process.pid, signal.SIGCONT)

    def cut(self, member, marker, moment, *, tells_client=None):
        if tells_client is None:
            tells_client = self.random.random() < 0.85
        tells_server = self.random.random() < 0.7
        return member.proxy.cut(
            marker, moment, tells_client=tells_client, tells_server=tells_server
        )

    def cut_writer(self, writer, marker, moment, **tells):
        cut = self.cut(writer, marker, moment, **tells)
        self.wait_until(lambda: cut.happened.is_set() or writer.role != "writer", "the cut")
        writer.proxy.cancel_cuts()
        return cut

    def cut_before_commit(self, writer):
        self.cut_writer(writer, COMMIT, self.random.choice(["before", "midway"]))

    def delay_commit(self, writer):
        """It reaches the server while its writer is finding out, or after it has."""
        cut = self.cut_writer(writer, COMMIT, "late")
        time.sleep(self.random.choice([0, 0.002, 0.005, 0.01, 0.05]))
        if cut.happened.is_set():
            cut.deliver()

    def replace_writer_in_doubt(self, writer):
        cut = self.cut_writer(
            writer, COMMIT, self.draw_moment("late", "midway"), tells_client=False
        )
        self.replace_writer()
        if cut.moment == "late" and cut.happened.is_set():
            cut.deliver()

    def cut_claim(self, writer):
        standby = self.random.choice(self.having("standby"))
        self.cut(standby, CLAIM, self.draw_moment(), tells_client=True)
        self.set_to_work(self.take_over([standby], force=True))
        standby.proxy.cancel_cuts()

    def black_hole(self, writer):
        with writer.proxy.black_hole():
            if self.random.random() < 0.5:
                self.replace_writer()
            time.sleep(self.random.uniform(0, 3 * TIMEOUT))

    def pause_server(self, writer):
        with self.server.paused():
            time.sleep(self.random.uniform(0, 3 * TIMEOUT))

    def race(self, writer):
        self.set_to_work(self.take_over(self.having("standby"), force=True))

    def draw_moment(self, *more):
        return self.random.choice(["before", "after", *more])


_CALL = ("call", "rows", "is_transaction", "padding", "key")

FAULTS = {
    "writer killed, and two standbys race": Episode.kill_writer,
    "writer paused, replaced and resumed": Episode.pause_writer,
    "cut before a commit reaches the server": Episode.cut_before_commit,
    "cut after a commit, before its reply": lambda e, w: e.cut_writer(w, COMMIT, "after"),
    "cut, and the commit arrives late": Episode.delay_commit,
    "cut around a commit, and its writer replaced": Episode.replace_writer_in_doubt,
    "cut in a compaction or a large commit": lambda e, w: e.cut_writer(w, PART, e.draw_moment()),
    "cut around a standby's claim": Episode.cut_claim,
    "black hole": Episode.black_hole,
    "database paused": Episode.pause_server,
    "database restarted": lambda episode, _: episode.server.restart("fast"),
    "database crashed": lambda episode, _: episode.server.restart("immediate"),
    "two standbys force a take-over at once": Episode.race,
}


def draw_faults(count, seed):
    """Every kind comes once before any comes again."""
    draws, faults = random.Random(seed), []
    while len(faults) < count:
        faults += draws.sample(list(FAULTS), len(FAULTS))
    return faults[:count]
