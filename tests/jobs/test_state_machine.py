"""Random calls through the public interface, checked after each against a plain model.

The model knows where a copy may go. Services that wait for health are left to `tests/simulation`.

Hypothesis cuts a failure down to a short script. FAIRPACK_SEEDS=500 runs that many seeds on small
clusters, and a third as many on large ones.
"""

import os
from collections import Counter
from functools import cache
from unittest import mock

import hypothesis
import pytest
from msgspec.structs import replace

import fairpack as fp
from support.draws import ONE_RANDOM_CASE, draw_script, made_by
from support.job_model import FINISHING, PER_NODE, Model, devices_of
from support.job_steps import MOST_NODES_WITHOUT_INDEXES, Scale, draw_setting, draw_step

SEEDS = int(os.environ.get("FAIRPACK_SEEDS", "9"))
LARGE_SEEDS = SEEDS // 3
STEPS = 440
LARGE_STEPS = 160


def item_at(position, items):
    items = list(items)
    return items[position % len(items)]


def essence(a):
    return a.id, a.node, a.status, a.healthy, a.devices, a.ports


class Machine:
    """Makes each call on a cluster and on its twins, and tells the model.

    With `preempts`, it also holds room for blocked jobs. `seen` counts what has happened.
    """

    def __init__(self, setting, preempts, seen):
        self.model = Model(preempts)
        self.seen = seen
        self.config = fp.Config(
            strategy=setting.strategy,
            preemption=fp.Preemption() if preempts else None,
            fair_share=fp.FairShare(hold_after=10 if preempts else None),
            retention=fp.Retention(interval=None),
        )
        self.cluster = fp.Cluster(self.config)
        self.twins = [self.twin_without_indexes()]
        self.job_types = {f"j{at}": kind for at, kind in enumerate(setting.job_types)}
        self.names = [f"n{at}" for at in range(setting.nodes)]
        for at, name in enumerate(self.names):
            self.model.nodes[name] = replace(item_at(at, setting.shapes), id=name)
        self.call("add_nodes", list(self.model.nodes.values()), timed=False)
        self.unsound = set()

    def twin_without_indexes(self):
        with mock.patch.dict(os.environ, FAIRPACK_INDEXES="off"):
            return fp.Cluster.restore(self.cluster.snapshot())

    def call(self, method, *arguments, timed=True, **options):
        options |= {"now": self.model.now} if timed else {}
        answer = getattr(self.cluster, method)(*arguments, **options)
        for twin in self.twins:
            assert getattr(twin, method)(*arguments, **options) == answer
        return answer

    def take(self, step):
        model = self.model
        live, nodes = dict(model.live), dict(model.nodes)
        specs = {name: (work.spec, work.stopped) for name, work in model.jobs.items()}
        getattr(self, step.method)(*step.arguments)
        self.cluster._engine.audit()
        expected = sorted(map(essence, model.live.values()))
        assert list(map(essence, self.cluster.allocations())) == expected

        # The rest of the checks are slow, so they are made only on what has changed.
        altered = {name for name, node in model.nodes.items() if nodes.get(name) is not node}
        changed = [a for a in live.values() if a.id not in model.live]
        changed += [a for a in model.live.values() if live.get(a.id) is not a or a.node in altered]
        jobs = {name for name, w in model.jobs.items() if specs.get(name) != (w.spec, w.stopped)}
        model.note_suspects(jobs | {a.job for a in changed if a.job})
        for name in sorted(altered | ({a.node for a in changed} & model.nodes.keys())):
            self.check_node(name, may_overfill=step.method in ("adopt", "update_node"))

    def check_node(self, name, may_overfill):
        if self.model.is_sound(name):
            self.unsound.discard(name)
        else:
            assert may_overfill or name in self.unsound, f"{name} has been overfilled"
            self.unsound.add(name)
        free, expected = self.cluster.free(name), self.model.free(name)
        assert {what: free.get(what, 0) for what in expected} == expected

    # Nodes

    def add_node(self, shape):
        for name in [name for name in self.names if name not in self.model.nodes][:1]:
            self.model.nodes[name] = node = replace(shape, id=name)
            self.call("add_nodes", node, timed=False)

    def update_node(self, position, shape, unhealthy):
        old = item_at(position, self.model.nodes.values())
        devices = [replace(d, unhealthy=sorted(unhealthy.of(range(d.count)))) for d in old.devices]
        node = replace(shape, id=old.id, devices=devices)
        self.call("update_nodes", node, timed=False)
        self.model.update_node(node)

    def remove_node(self, position):
        if len(self.model.nodes) > 1:
            name = item_at(position, self.model.nodes)
            self.model.lose(name, self.call("remove_nodes", name))
            self.model.forget_node(name)

    def node_in_use(self, position):
        """Most nodes of a large cluster may be idle, and to change one of those tests little."""
        busy = {a.node for a in self.model.live.values()}
        is_large = len(self.names) > MOST_NODES_WITHOUT_INDEXES
        return item_at(position, sorted(busy) if busy and is_large else self.model.nodes)

    def set_status(self, position, status):
        name = self.node_in_use(position)
        lost = self.call("set_node_status", name, status)
        self.model.nodes[name] = replace(self.model.nodes[name], status=status)
        if status == "down":
            self.model.lose(name, lost)
        else:
            assert not lost

    def set_mode(self, position, mode, deadline):
        """On one node, or on a few of a large cluster."""
        positions = range(position, position + 1 + len(self.names) // 50)
        names = sorted(set(map(self.node_in_use, positions)))
        self.call("set_node_mode", names, mode, deadline=deadline)
        for name in names:
            self.model.set_mode(name, mode, deadline)

    def repair_nodes(self, part):
        for node in part.of(n for n in self.model.nodes.values() if not self.model.takes_work(n)):
            self.call("set_node_status", node.id, "ready")
            self.call("set_node_mode", node.id, "eligible")
            self.model.nodes[node.id] = replace(node, status="ready")
            self.model.set_mode(node.id, "eligible", None)

    # Work

    def submit(self, position, drawn, job_fields, group_fields):
        """A job that is known takes only the given fields from the one that was drawn."""
        name, kind = item_at(position, self.job_types.items())
        job = replace(drawn, id=name, type=kind, user=f"user{int(name[1:]) % 3}")
        if kind in PER_NODE:
            groups = [replace(group, count=min(group.count, 1)) for group in job.groups]
            job = replace(job, groups=groups, gang=False)
        if known := self.model.jobs.get(name):
            first, *others = known.spec.groups
            first = replace(first, **{key: getattr(job.groups[0], key) for key in group_fields})
            changes = {"groups": [first, *others]} | {key: getattr(job, key) for key in job_fields}
            job = replace(known.spec, **changes)
        if kind not in FINISHING:
            job = replace(job, groups=[replace(group, max_parallel=0) for group in job.groups])
        self.call("submit", job)
        self.model.submit(job)

    def stop(self, part):
        for name in part.of(self.model.jobs):
            self.call("stop", name)
            self.model.stop(name)

    def schedule(self):
        before = self.cluster.snapshot()
        dry_run = self.cluster.schedule(self.model.now, dry_run=True)
        assert self.cluster.snapshot() == before
        plan = self.call("schedule")
        assert plan == dry_run
        self.model.follow(plan)
        self.count(plan)
        if plan.due != self.model.now:
            again = self.cluster.schedule(self.model.now, dry_run=True)
            assert (again.placed, again.stopped, again.waiting) == ([], [], plan.waiting)

    def count(self, plan):
        """On a large cluster, a round counts only while enough of its nodes take work."""
        usable = sum(map(self.model.takes_work, self.model.nodes.values()))
        if usable <= MOST_NODES_WITHOUT_INDEXES < len(self.names):
            return
        placed = list(plan.placed)
        self.seen.update(a.reason.split(" for ")[0] for a in [*placed, *plan.stopped])
        self.seen.update(a.status for a in placed)
        self.seen.update("gang" for a in placed if self.model.jobs[a.job].spec.gang)
        if self.model.preempts and placed and any(entry.held for entry in self.cluster.queue()):
            self.seen["placed during a hold"] += 1

    def finish(self, ids, status):
        self.model.finish(ids, status, self.call("finish", ids, status))

    def confirm_exits(self, part, status):
        stopping = [a.id for a in self.model.live.values() if a.status == "stopping"]
        self.finish(part.of(stopping), status)

    def exit(self, part, status, position):
        """The last id may be of one that has already ended."""
        any_id = [1 + position % self.model.last_id] if self.model.last_id else []
        self.finish(part.of(self.model.live) + any_id, status)

    def mark_healthy(self, part):
        ids = part.of(self.model.live)
        self.call("mark_healthy", ids)
        self.model.mark_healthy(ids)

    def place(self, resources, count, user):
        """No two rows ask for the same, so that no search can reuse the one before."""
        asks = resources | {"cpu": [resources["cpu"] + row for row in range(count)]}
        ids = set(self.call("place", asks, user=user).ids.tolist())
        for a in self.cluster.allocations():
            if a.id in ids:
                self.model.place_row(a)

    def adopt(self, node_position, job_position, copy_position, is_stopping):
        node = item_at(node_position, self.model.nodes.values())
        work = self.model.jobs.get(item_at(job_position, self.job_types))
        status, adoption = "stopping" if is_stopping else "running", None
        if work is None:
            adoption = fp.Adoption(node.id, resources={"cpu": 1500}, status=status)
        elif node.id not in [a.node for a in self.model.active(work)]:
            group = item_at(copy_position, work.spec.groups)
            if group.resources.get("gpu", 0) <= len(devices_of(node)):
                index = item_at(copy_position, [None, 0, 2])
                adoption = fp.Adoption(node.id, work.spec.id, group.name, index, status=status)
        if adoption and node.status != "down":
            self.model.adopt(*self.call("adopt", adoption))

    # The cluster as a whole

    def wait(self, seconds):
        self.model.now += seconds

    def reconfigure(self, strategy):
        self.call("configure", replace(self.config, strategy=strategy), timed=False)

    def refuse(self, which):
        """A call that goes wrong only after it has done part of its work."""
        cluster, later, nodes = self.cluster, self.model.now + 1000, list(self.model.nodes)
        known = [work.spec for work in self.model.jobs.values()]
        good = [replace(job, groups=[fp.Group("new", 1, {"cpu": 9})]) for job in known]
        good.append(fp.Job("new", [fp.Group("new", 2, {"new": 1})], user="new"))
        bad = replace(good[0], id="bad", constraints=[fp.Constraint("${meta.a}", "regexp", "(")])
        row = fp.Adoption(nodes[0], resources={"new": 1}, user="new")
        calls = [
            lambda: cluster.submit([*good, bad], later),
            lambda: cluster.add_nodes([fp.Node("x", {"new": 1}, pool="new"), fp.Node("")]),
            lambda: cluster.update_nodes([replace(cluster.node(nodes[0]), meta={}), fp.Node("x")]),
            lambda: cluster.finish([*self.model.live, 10**9], "failed", later),
            lambda: cluster.mark_healthy([*self.model.live, 0], later),
            lambda: cluster.stop([*self.model.jobs, "unknown"], later),
            lambda: cluster.remove_nodes([*nodes, "unknown"], later),
            lambda: cluster.place({"cpu": [1, 1, -1]}, user="new", now=later),
            lambda: cluster.adopt([row, fp.Adoption(nodes[0])], later),
        ]
        before = cluster.snapshot()
        with pytest.raises(fp.InputError):
            item_at(which, calls)()
        assert cluster.snapshot() == before

    def make_twins(self):
        snapshot = self.cluster.snapshot()
        assert all(twin.snapshot() == snapshot for twin in self.twins)
        self.twins = [
            self.twin_without_indexes(),
            fp.Cluster.restore(snapshot),
            self.cluster.fork(),
        ]


@cache
def events_of(seed, is_large):
    seen = Counter()
    scale = Scale(is_large, is_crowded=seed % 3 != 0 if is_large else seed % 3 == 2)
    scripts = made_by(draw_script, made_by(draw_step, scale), LARGE_STEPS if is_large else STEPS)

    @hypothesis.seed(seed)
    @ONE_RANDOM_CASE
    @hypothesis.given(made_by(draw_setting, scale), scripts)
    def run(setting, script):
        machine = Machine(setting, scale.is_crowded, seen)
        for step in script:
            machine.take(step)
            seen["steps"] += 1

    run()
    return seen


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_calls_keep_every_invariant(seed):
    assert events_of(seed, is_large=False)["steps"]


@pytest.mark.parametrize("seed", range(LARGE_SEEDS))
def test_random_calls_on_a_cluster_large_enough_for_indexes(seed):
    assert events_of(seed, is_large=True)["steps"]


def never_seen(events, is_large):
    """The first few seeds are enough, but which cases they give depends on Hypothesis' version."""
    for seed in range(20):
        if not (events := events - set(events_of(seed, is_large=is_large))):
            break
    return events


def test_the_random_calls_reach_every_transition():
    events = {
        *("pending", "placed", "rescheduled", "replacement", "job stopped", "scaled down"),
        *("updated", "rules changed", "drained", "gang broken", "preempted"),
        *("gang", "placed during a hold"),
    }
    assert never_seen(events, is_large=False) == set()


def test_the_indexes_meet_drains_gangs_and_holds():
    events = {"drained", "gang", "placed during a hold", "preempted", "pending", "updated"}
    assert never_seen(events, is_large=True) == set()
