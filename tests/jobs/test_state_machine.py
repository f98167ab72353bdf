"""Random calls through the public interface, checked after each against a plain model.

FAIRPACK_SEEDS=500 runs that many seeds.
"""

import os
import random
from collections import Counter
from functools import cache
from unittest import mock

import pytest
from msgspec.structs import replace

import fairpack as fp
from support.job_model import PER_NODE, Model, devices_of

SEEDS = int(os.environ.get("FAIRPACK_SEEDS", "9"))
STEPS = 300
TYPES = ["service"] * 3 + ["batch"] * 2 + ["system", "sysbatch"]
NODE_RULES = [
    fp.Constraint("${meta.disk}", "=", "ssd"),
    fp.Constraint("${meta.rack}", "!=", "r0"),
    fp.Constraint(operator="distinct_hosts"),
    fp.Constraint("${meta.rack}", "distinct_property"),
    fp.Constraint("${meta.rack}", "distinct_property", "2"),
    fp.Constraint("${node.datacenter}", "distinct_property", "3"),
    fp.Constraint("${meta.rack}", "same_property"),
    fp.Constraint("${node.datacenter}", "same_property"),
]
SPREADS = [fp.Spread("${meta.rack}"), fp.Spread("${node.datacenter}", 80, {"dc1": 70})]
PORTS = [fp.Port("a"), fp.Port("b"), fp.Port("http", 80), fp.Port("inside", 9001)]


class Machine:
    """Makes each call on a cluster and on its twins, and tells the model."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.model = Model(preempts=seed % 3 == 2)
        self.config = fp.Config(
            strategy=self.pick("binpack", "spread", "tight"),
            preemption=fp.Preemption() if self.model.preempts else None,
            fair_share=fp.FairShare(hold_after=60 if self.model.preempts else None),
            retention=fp.Retention(interval=None),
        )
        self.cluster, self.twins = fp.Cluster(self.config), []
        self.kinds = {f"j{at}": self.pick(*TYPES) for at in range(self.random.randint(2, 9))}
        self.seen = Counter()
        self.names = [f"n{at}" for at in range(self.random.randint(2, 9))]
        for _ in self.names:
            self.add_node()

    def pick(self, *options):
        return self.random.choice(options)

    def chance(self, odds):
        return self.random.random() < odds

    def some(self, options, odds):
        return [option for option in options if self.chance(odds)]

    def call(self, method, *arguments, timed=True, **options):
        options |= {"now": self.model.now} if timed else {}
        answer = getattr(self.cluster, method)(*arguments, **options)
        for twin in self.twins:
            assert getattr(twin, method)(*arguments, **options) == answer
        return answer

    # Descriptions

    def node(self, name):
        resources = {"cpu": self.pick(2000, 4000, 8000), "memory": self.pick(2048, 8192)}
        resources |= dict(self.some([("swap", 1024), ("licence", 2)], 0.5))
        gpus = [fp.Device("gpu", self.pick(1, 2), model) for model in self.some(["T4", "A10"], 0.5)]
        meta = {"rack": self.pick("r0", "r1", "r2"), "disk": self.pick("ssd", "ssd", "hdd")}
        return fp.Node(
            name,
            resources,
            reserved=self.pick({}, {"cpu": 500}),
            devices=gpus,
            allow_swap=self.chance(0.7),
            datacenter=self.pick("dc1", "dc1", "dc2", "eu"),
            pool="other" if self.chance(0.1) else "default",
            meta=dict(self.some(meta.items(), 0.9)),
            dynamic_ports=(9000, self.pick(9002, 9010)),
            reserved_ports=self.some([80, 9000], 0.15),
        )

    def resources(self):
        extras = [("gpu", self.pick(0.3, 0.5, 1, 2)), ("swap", 512), ("licence", 1)]
        resources = {"cpu": self.pick(250, 500, 1000, 2000), "memory": self.pick(128, 512, 1024)}
        return resources | dict(self.some(extras, 0.12))

    def group(self, name, kind):
        resources = self.resources()
        models = [fp.Constraint("${device.model}", "=", "T4")] * ("gpu" in resources)
        return fp.Group(
            name,
            count=self.pick(1, 1, 1, 1, 0) if kind in PER_NODE else self.pick(0, 1, 2, 3, 4, 7),
            resources=resources,
            constraints=self.some(NODE_RULES, 0.07) + self.some(models, 0.4),
            spreads=self.some(SPREADS, 0.15),
            affinities=self.some([fp.Affinity("${meta.disk}", "=", "hdd", -40)], 0.15),
            ports=self.some(PORTS, 0.1),
            prefer=self.some(self.names, 0.05),
            max_parallel=self.pick(0, 0, 1, 2),
            payload=self.pick(None, "v1", {"image": "v2"}),
            reschedule=fp.Reschedule(self.pick(None, None, 0, 1), "1000d", 20, "constant"),
        )

    def job(self, name):
        kind = self.kinds[name]
        return fp.Job(
            name,
            [self.group(group, kind) for group in self.pick("a", "a", "ab", "ba", "bc")],
            type=kind,
            user=f"user{int(name[1:]) % 3}",
            priority=self.pick(10, 50, 90),
            gang=kind not in PER_NODE and self.chance(0.25),
            constraints=self.some(NODE_RULES, 0.04),
            datacenters=self.pick(["*"], ["*"], ["*"], ["dc*"], ["dc1", "eu"]),
            pool=self.pick(*["default"] * 8, "all", "other"),
        )

    def edited(self, job):
        """With one thing changed, or nothing."""
        other = self.job(job.id)
        if self.chance(0.3):
            name = self.pick("priority", "constraints", "datacenters", "groups", "gang", "pool")
            return replace(job, **{name: getattr(other, name)})
        names = self.pick(["count"], ["payload"], ["ports"], ["max_parallel"], ["spreads"], [])
        names = ["resources", "constraints"] if self.chance(0.35) else names
        first = replace(job.groups[0], **{name: getattr(other.groups[0], name) for name in names})
        return replace(job, groups=[first, *job.groups[1:]])

    # Steps

    def add_node(self):
        for name in [name for name in self.names if name not in self.model.nodes][:1]:
            self.model.nodes[name] = node = self.node(name)
            self.call("add_nodes", node, timed=False)

    def update_node(self):
        old = self.pick(*self.model.nodes.values())
        devices = [replace(d, unhealthy=self.some(range(d.count), 0.3)) for d in old.devices]
        node = replace(self.node(old.id), devices=devices)
        self.call("update_nodes", node, timed=False)
        self.model.update_node(node)

    def remove_node(self):
        if len(self.model.nodes) > 1:
            name = self.pick(*self.model.nodes)
            self.model.lose(name, self.call("remove_nodes", name))
            self.model.forget_node(name)

    def set_status(self):
        name, status = self.pick(*self.model.nodes), self.pick("down", "disconnected", "ready")
        lost = self.call("set_node_status", name, status)
        self.model.nodes[name] = replace(self.model.nodes[name], status=status)
        if status == "down":
            self.model.lose(name, lost)
        else:
            assert not lost

    def set_mode(self):
        name, mode = self.pick(*self.model.nodes), self.pick("draining", "draining", "ineligible")
        deadline = self.pick(None, 0, 30, 200)
        self.call("set_node_mode", name, mode, deadline=deadline)
        self.model.set_mode(name, mode, deadline)

    def mend_node(self):
        unwell = [n for n in self.model.nodes.values() if not self.model.takes_work(n)]
        for node in self.some(unwell, 0.6):
            self.call("set_node_status", node.id, "ready")
            self.call("set_node_mode", node.id, "eligible")
            self.model.nodes[node.id] = replace(node, status="ready")
            self.model.set_mode(node.id, "eligible", None)

    def submit(self):
        name = self.pick(*self.kinds)
        known = self.model.jobs.get(name)
        job = self.edited(known.spec) if known else self.job(name)
        self.call("submit", job)
        self.model.submit(job)

    def stop(self):
        for name in self.some(self.model.jobs, 0.15):
            self.call("stop", name)
            self.model.stop(name)

    def schedule(self):
        before = self.cluster.snapshot()
        rehearsal = self.cluster.schedule(self.model.now, dry_run=True)
        assert self.cluster.snapshot() == before
        plan = self.call("schedule")
        assert plan == rehearsal
        self.model.follow(plan)
        self.seen.update(a.reason.split(" for ")[0] for a in [*plan.placed, *plan.stopped])
        self.seen.update(a.status for a in plan.placed)
        if not self.model.preempts:
            again = self.cluster.schedule(self.model.now, dry_run=True)
            assert (again.placed, again.stopped, again.waiting) == ([], [], plan.waiting)

    def finish(self, ids, status):
        self.random.shuffle(ids)
        self.model.finish(ids, status, self.call("finish", ids, status))

    def confirm_exits(self):
        stopping = [a.id for a in self.model.live.values() if a.status == "stopping"]
        self.finish(self.some(stopping, 0.6), self.pick("complete", "failed"))

    def exit(self):
        ended = [self.random.randint(1, self.model.last_id)] if self.model.last_id else []
        self.finish(self.some(self.model.live, 0.1) + ended, self.pick("complete", "failed"))

    def mark_healthy(self):
        ids = self.some(self.model.live, 0.6)
        self.call("mark_healthy", ids)
        self.model.mark_healthy(ids)

    def place(self):
        rows = self.call("place", self.resources(), user=self.pick("user0", "rows"))
        for a in self.cluster.allocations():
            if a.id in rows.ids:
                self.model.place_row(a)

    def adopt(self):
        node, status = self.pick(*self.model.nodes.values()), self.pick("running", "stopping")
        work, adoption = self.model.jobs.get(self.pick(*self.kinds)), None
        if work is None:
            adoption = fp.Adoption(node.id, resources={"cpu": 1500}, status=status)
        elif node.id not in [a.node for a in self.model.active(work)]:
            group = self.pick(*work.spec.groups)
            if group.resources.get("gpu", 0) <= len(devices_of(node)):
                index = self.pick(None, 0, 2)
                adoption = fp.Adoption(node.id, work.spec.id, group.name, index, status=status)
        if adoption and node.status != "down":
            self.model.adopt(*self.call("adopt", adoption))

    def wait(self):
        self.model.now += self.pick(1, 10, 20, 100)

    def reconfigure(self):
        strategy = self.pick("binpack", "spread", "tight")
        self.call("configure", replace(self.config, strategy=strategy), timed=False)

    def refuse(self):
        """A call that goes wrong only after it has done part of its work."""
        cluster, later = self.cluster, self.model.now + 1000
        good, nodes = self.job(self.pick(*self.kinds)), list(self.model.nodes)
        bad = replace(good, id="bad", constraints=[fp.Constraint("${meta.a}", "regexp", "(")])
        row = fp.Adoption(nodes[0], resources={"new": 1}, user="new")
        call = self.pick(
            lambda: cluster.submit([good, bad], later),
            lambda: cluster.add_nodes([fp.Node("x", {"new": 1}, pool="new"), fp.Node("")]),
            lambda: cluster.update_nodes([replace(cluster.node(nodes[0]), meta={}), fp.Node("x")]),
            lambda: cluster.finish([*self.model.live, 10**9], "failed", later),
            lambda: cluster.mark_healthy([*self.model.live, 0], later),
            lambda: cluster.stop([*self.model.jobs, "unknown"], later),
            lambda: cluster.remove_nodes([*nodes, "unknown"], later),
            lambda: cluster.place({"cpu": [1, 1, -1]}, user="new", now=later),
            lambda: cluster.adopt([row, fp.Adoption(nodes[0])], later),
        )
        before = cluster.snapshot()
        with pytest.raises(fp.InputError):
            call()
        assert cluster.snapshot() == before

    def make_twins(self):
        assert all(twin.snapshot() == self.cluster.snapshot() for twin in self.twins)
        with mock.patch.dict(os.environ, FAIRPACK_INDEXES="off"):
            plain = fp.Cluster.restore(self.cluster.snapshot())
        self.twins = [plain, fp.Cluster.restore(self.cluster.snapshot()), self.cluster.fork()]

    ODDS = (
        (schedule, 24), (submit, 18), (confirm_exits, 9), (exit, 7), (mark_healthy, 7), (wait, 6),
        (mend_node, 5), (set_status, 3), (set_mode, 3), (refuse, 3), (stop, 2), (add_node, 2),
        (update_node, 2), (adopt, 2), (place, 1), (remove_node, 1), (make_twins, 1),
        (reconfigure, 0.5),
    )  # fmt: skip

    def step(self):
        model = self.model
        (step,) = self.random.choices(*zip(*self.ODDS, strict=True))
        may_overfill = step in (Machine.adopt, Machine.update_node)
        sound = [name for name in model.nodes if not may_overfill and model.is_sound(name)]
        step(self)
        model.note_suspects()
        self.cluster._engine.audit()
        assert [name for name in sound if name in model.nodes and not model.is_sound(name)] == []

        def essence(a):
            return a.id, a.node, a.status, a.healthy, a.devices, a.ports

        expected = sorted(map(essence, model.live.values()))
        assert list(map(essence, self.cluster.allocations())) == expected
        name = self.pick(*model.nodes)
        free, expected = self.cluster.free(name), model.free(name)
        assert {what: free.get(what, 0) for what in expected} == expected


@cache
def transitions_of(seed):
    machine = Machine(seed)
    for _ in range(STEPS):
        machine.step()
    return set(machine.seen)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_calls_keep_every_invariant(seed):
    transitions_of(seed)


def test_the_random_calls_reach_every_transition():
    assert set().union(*map(transitions_of, range(SEEDS))) >= {
        *("pending", "placed", "rescheduled", "replacement", "job stopped", "scaled down"),
        *("updated", "rules changed", "drained", "gang broken", "preempted"),
    }
