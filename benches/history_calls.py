"""A seeded history of calls on one cluster, with each answer as plain data, for `same_plans.py`.

A step depends only on the seed, its number and what the cluster holds. So another process can
take the cluster over at any step, and go on to make the same calls.
"""

import random
import warnings
from collections import Counter
from typing import Any, NamedTuple

from msgspec.structs import replace

import fairpack as fp
from history_inputs import USERS, Inputs, Profile
from plain_data import plain

SECONDS_PER_STEP = 6


class Record(NamedTuple):
    step: int
    category: str
    call: str
    answer: Any


def without_past_waits(answer):
    """Drop `after` from allocations that are not pending, of which it promises nothing."""
    if isinstance(answer, list):
        return [without_past_waits(each) for each in answer]
    if not isinstance(answer, dict):
        return answer
    is_kept = answer.get("status") == "pending"
    return {k: without_past_waits(v) for k, v in answer.items() if k != "after" or is_kept}


class History(Inputs):
    def __init__(self, seed, cluster, *, known_differences):
        super().__init__(Profile.of(seed, known_differences=known_differences), random.Random())
        self.seed = seed
        self.cluster = cluster
        self.known_differences = known_differences
        self.may_replace_cluster = True
        self.records = []
        self.situations = Counter()
        self.step = 0
        self.now = 0

    def run(self, steps):
        for self.step in steps:
            self.draw.seed(f"{self.seed}/{self.step}")
            self.now = SECONDS_PER_STEP * (self.step - self.step % 3)
            if self.step == 0:
                self.set_up()
            else:
                self.draw.choices(list(self.ODDS), list(self.ODDS.values()))[0](self)

    def call(self, category, method, *arguments, **options):
        """Record the answer and return it, or record the error and return None."""
        shown = [*map(repr, arguments), *(f"{name}={value!r}" for name, value in options.items())]
        call = f"{method}({', '.join(shown)})"
        answer, error, prose = None, None, []
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                answer = getattr(self.cluster, method)(*arguments, **options)
            except fp.FairpackError as raised:
                error = {"type": type(raised).__name__, "field": getattr(raised, "field", None)}
                prose.append(str(raised))
                self.situations[f"errors: {error['type']}"] += 1
        prose.extend(str(warning.message) for warning in caught)
        if isinstance(answer, fp.Explanation | fp.Headroom):
            prose.append(str(answer))
        if method == "metrics":
            del answer["rounds_total"], answer["round_seconds_total"]
        self.records += [
            Record(self.step, "errors", call, error),
            Record(self.step, category, call, without_past_waits(plain(answer, prose))),
            Record(self.step, "text", call, prose),
        ]
        return answer

    def change(self, method, *arguments, **options):
        return self.call("plans", method, *arguments, now=self.now, **options)

    def ids(self, odds, status=("pending", "running", "stopping")):
        return self.some(self.cluster.allocations(status=status).ids.tolist(), odds)

    def job_id(self):
        return f"j{self.draw.randrange(self.profile.jobs)}"

    def some_nodes(self):
        """A few of the cluster's nodes, in proportion to its size."""
        nodes = self.cluster.nodes()
        return self.draw.sample(nodes, min(len(nodes), self.pick(1, 1 + len(nodes) // 20)))

    # Settings and nodes

    def set_up(self):
        self.configure()
        self.add_nodes()
        self.change("submit", [self.job(number) for number in range(self.profile.jobs // 2)])
        self.situations["histories: above 96 nodes"] += self.profile.nodes > 96

    def configure(self):
        self.call("plans", "configure", self.config())

    def set_user(self):
        self.call("plans", "set_user", self.pick(*USERS, "*"), **self.user_settings())

    def add_nodes(self):
        known = {node.id for node in self.cluster.nodes()}
        ids = [f"n{number}" for number in range(self.profile.nodes)]
        self.call("plans", "add_nodes", [self.node(id) for id in ids if id not in known])

    def update_nodes(self):
        self.call("plans", "update_nodes", [self.node(node.id) for node in self.some_nodes()])

    def remove_nodes(self):
        lost = self.change("remove_nodes", [node.id for node in self.some_nodes()])
        self.situations["allocations: lost"] += len(lost or ())

    def set_status(self):
        ids = [node.id for node in self.some_nodes()]
        lost = self.change("set_node_status", ids, self.pick("down", "down", "disconnected"))
        self.situations["allocations: lost"] += len(lost or ())

    def set_mode(self):
        ids = [node.id for node in self.some_nodes()]
        mode = self.pick("draining", "draining", "ineligible")
        self.change("set_node_mode", ids, mode, deadline=self.pick(None, 0, 30, 200))

    def repair_nodes(self):
        nodes = self.cluster.nodes()
        ids = self.some([n.id for n in nodes if (n.status, n.mode) != ("ready", "eligible")], 0.7)
        self.change("set_node_status", ids, "ready")
        self.change("set_node_mode", ids, "eligible")

    # Work

    def submit(self):
        job = self.job(self.draw.randrange(self.profile.jobs))
        old = next((known for known in self.cluster.jobs() if known.id == job.id), None)
        self.change("submit", job if old is None or self.chance(0.3) else self.edited(old, job))

    def edited(self, job, other):
        """`job` with one field taken from `other`."""
        if self.chance(0.3):
            field = self.pick("priority", "constraints", "datacenters", "gang", "pool", "spreads")
            return replace(job, **{field: getattr(other, field)})
        fields = self.pick(["count"], ["payload"], ["ports"], ["resources", "constraints"], [])
        first = replace(job.groups[0], **{name: getattr(other.groups[0], name) for name in fields})
        return replace(job, groups=[first, *job.groups[1:]])

    def stop(self):
        self.change("stop", self.some([job.id for job in self.cluster.jobs()], 0.12))

    def schedule(self):
        held_before = self.held_nodes()
        plan = self.change("schedule")
        if plan is None:
            return
        self.count_plan(plan)
        held = held_before.items() & self.held_nodes().items()
        self.situations["rounds: with a hold"] += bool(held)
        holders = dict(held)
        for new in plan.placed:
            if holders.get(new.node, new.job) != new.job:
                has_runtime = self.cluster.job(new.job).expected_runtime is not None
                self.situations["placed: on a held node, with a run time (backfill)"] += has_runtime

    def held_nodes(self):
        queue = self.cluster.queue() if self.profile.holds else []
        return {node: entry.job for entry in queue for node in entry.held}

    def count_plan(self, plan):
        gangs = {job.id for job in self.cluster.jobs() if job.gang}
        count = self.situations
        count[f"rounds: {self.cluster.config.strategy}"] += 1
        for new in plan.placed:
            count[f"placed: {new.reason.split(' for ')[0]}"] += 1
            count["placed: pending"] += new.status == "pending"
            count["placed: in a gang"] += new.job in gangs
            count["placed: with ports"] += bool(new.ports)
            count["placed: with devices"] += bool(new.devices)
            count["placed: with a share of a GPU"] += 0 < new.resources.get("gpu", 0) < 1
            count["placed: with swap"] += "swap" in new.resources
        for old in plan.stopped:
            count[f"stopped: {old.reason.split(' for ')[0]}"] += 1
            if old.eviction:
                count[f"evicted: by {old.eviction.ground}"] += 1

    def dry_run(self):
        self.change("schedule", dry_run=True)

    def trial(self):
        with self.cluster.trial():
            self.pick(self.submit, self.set_mode, self.remove_nodes, self.set_user)()
            self.change("schedule")

    def confirm_exits(self):
        self.change("finish", self.ids(0.8, "stopping"), self.pick("complete", "failed"))

    def exit(self):
        self.change("finish", self.ids(self.pick(0.05, 0.2)), self.pick("complete", "failed"))

    def mark_healthy(self):
        self.change("mark_healthy", self.ids(0.7, "running"))

    def report_usage(self):
        running = self.some(self.cluster.allocations(status="running"), 0.9)
        most = self.pick(0.3, 0.3, 0.9, 2.5)
        used = {
            name: [int(a.resources.get(name, 0) * self.draw.uniform(0.1, most)) for a in running]
            for name in ("cpu", "memory")
        }
        self.change("report_usage", [a.id for a in running], used)

    def place(self):
        resources = self.resources()
        resources.pop("memory_max", None)
        constraints = self.constraints(resources, 0.04)
        count = self.pick(1, 3, self.profile.scale)
        resources["cpu"] = [self.pick(100, 700, 1500) for _ in range(count)]
        rows = self.change(
            "place",
            resources,
            constraints,
            self.pick(*USERS),
            pool=self.pick("default", "default", "default", "other", "all"),
            datacenters=self.pick(["*"], ["dc*"]),
            prefer=self.some([self.node_id()], 0.2),
        )
        self.situations["rows: placed"] += 0 if rows is None else int((rows.ids > 0).sum())

    def adopt(self):
        status = self.pick("running", "running", "stopping", "complete")
        job = self.pick(None, *self.cluster.jobs()[:3])
        if job is None:
            work = fp.Adoption(self.node_id(), resources=self.resources(), user=self.pick(*USERS))
        else:
            work = fp.Adoption(self.node_id(), job.id, job.groups[0].name, self.pick(None, 0, 2))
        adopted = self.change("adopt", replace(work, status=status, external_id=f"x{self.step}"))
        self.situations["allocations: adopted"] += len(adopted or ())

    def bad_call(self):
        good = self.job(0)
        bad = self.pick(
            fp.Constraint("${meta.a}", "regexp", "("),
            fp.Constraint("${node.nothing}", "=", "x"),
            fp.Constraint("${meta.a}", "distinct_property", "0"),
            fp.Constraint("${meta.a}", "like", "x"),
        )
        call = self.pick(
            ("submit", [good, replace(good, id="bad", constraints=[bad])]),
            ("submit", replace(good, groups=[fp.Group("g", -1)])),
            ("submit", replace(good, groups=[fp.Group("g", 1, {"cpu": "lots"})])),
            ("submit", replace(good, groups=[fp.Group("g"), fp.Group("g")])),
            ("submit", replace(good, priority="high")),
            ("finish", [*self.ids(0.2), 10**9]),
            ("stop", [self.job_id(), "unknown"]),
            ("remove_nodes", [self.node_id(), "unknown"]),
            ("set_node_status", self.node_id(), "asleep"),
            ("place", {"cpu": [1, -1]}),
            ("adopt", fp.Adoption(self.node_id())),
        )
        self.change(*call)

    # Garbage collection and state

    def some_record(self):
        finished = self.cluster.finished()
        if len(finished) and self.chance(0.7):
            row = self.draw.randrange(len(finished))
            return finished.kind[row], finished.id[row]
        return self.pick(("job", self.job_id()), ("node", self.node_id()))

    def gc(self):
        self.call("gc", "finished")
        self.call("gc", "why_kept", *self.some_record())
        gone = self.call("gc", "gc", self.now, force=self.chance(0.3), dry_run=self.chance(0.2))
        self.situations.update(f"collected: {record.kind}" for record in gone)

    def pin(self):
        pins = self.call("gc", "pins")
        kind, id = self.pick(*pins) if pins and self.chance(0.4) else self.some_record()
        self.call("gc", "unpin" if (kind, id) in pins else "pin", kind, [id])

    def replace_cluster(self):
        if not self.may_replace_cluster:
            return
        if self.chance(0.5):
            self.cluster = self.cluster.fork()
        else:
            self.cluster = fp.Cluster.restore(self.cluster.snapshot())

    # Questions

    def ask(self):
        for method in ("queue", "shares", "dru", "utilisation", "metrics", "overloaded"):
            answer = self.call("answers", method)
            if method == "queue":
                self.situations.update(f"queue: {entry.status}" for entry in answer)
            if method == "overloaded":
                self.situations["nodes: overloaded"] += len(answer)
        self.call("answers", "utilisation", self.node_id())
        self.call("answers", "free", self.node_id())
        self.call("answers", "job", self.job_id())

    def headroom(self):
        pool = self.pick("default", "default", "other", "all")
        self.call("answers", "headroom", self.group("g"), user=self.pick(*USERS), pool=pool)

    def explain(self):
        jobs = self.cluster.jobs()
        for job in self.draw.sample(jobs, min(3, len(jobs))):
            rules = [*job.constraints, *(rule for g in job.groups for rule in g.constraints)]
            if self.known_differences or all(rule.operator != "same_property" for rule in rules):
                node = self.pick(None, self.node_id())
                if not self.known_differences and self.held_nodes():
                    node = node or self.node_id()  # so that no held node is ranked
                answer = self.call("explain", "explain", job.id, node)
                for group in answer.groups if answer else ():
                    self.situations[f"verdict: {group.verdict}"] += 1
                    self.situations.update(f"rejected by: {why.kind}" for why in group.reasons)

    ODDS = {
        schedule: 24,
        submit: 16,
        confirm_exits: 9,
        exit: 7,
        mark_healthy: 5,
        report_usage: 5,
        explain: 5,
        ask: 3,
        headroom: 3,
        repair_nodes: 3,
        set_mode: 2,
        set_status: 1.5,
        add_nodes: 1.5,
        update_nodes: 1.5,
        remove_nodes: 0.7,
        stop: 2,
        place: 2,
        adopt: 2,
        dry_run: 1,
        trial: 1.5,
        bad_call: 1.5,
        gc: 2,
        pin: 1,
        set_user: 1.5,
        configure: 0.7,
        replace_cluster: 1,
    }
