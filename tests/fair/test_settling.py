"""With no new input, preemption stops for good; and no round takes a victim that it should not."""

import random
from collections import Counter

import pytest

import fairpack as fp
from support.builders import group, node

pytestmark = pytest.mark.filterwarnings("ignore:.*may go unmet")

USERS = ["ana", "ben", "cy", "dee"]
MAX_PREEMPTING_ROUNDS = 10
QUIET_ROUNDS = 8


def random_nodes(rng):
    for at in range(rng.randint(2, 7)):
        devices = [fp.Device(count=rng.randint(1, 2), model=m) for m in "AB" if rng.random() < 0.4]
        size = rng.choice([6, 8, 12]), rng.choice([8, 16])
        yield node(f"n{at}", *size, devices=devices, meta={"zone": "ab"[at % 2]})


def random_job(rng, name, users):
    def random_group(at):
        resources = {"memory": rng.randint(1, 6), "gpu": rng.choice([0, 0, 0, 0, 0.3, 0.5, 1, 2])}
        rules = [
            fp.Constraint("${meta.zone}", "=", rng.choice("ab")),
            fp.Constraint(operator="distinct_hosts"),
            *[fp.Constraint("${device.model}", "=", "A")] * (resources["gpu"] > 0),
        ]
        return group(
            f"g{at}",
            rng.choice([1, 1, 2, 3, 6]),
            resources,
            count=rng.randint(1, 4),
            constraints=[rule for rule in rules if rng.random() < 0.15],
            ports=[fp.Port("http", 80)] * (rng.random() < 0.1),
        )

    groups = [random_group(at) for at in range(rng.randint(1, 2))]
    user, priority = rng.choice(users), rng.choice([10, 50, 50, 90])
    gang, preemptible = rng.random() < 0.25, rng.random() < 0.95
    return fp.Job(name, groups, "batch", user, priority, gang, preemptible=preemptible)


def random_state(rng):
    cluster = fp.Cluster()
    cluster.add_nodes(random_nodes(rng))
    for user in USERS:
        settings = {
            "weight": rng.choice([0.5, 2, 3]),
            "guarantee": {rng.choice(["cpu", "memory"]): rng.randint(1, 20)},
            "quota": {"cpu": rng.randint(3, 30)},
            "safe_threshold": rng.choice([0.5, 1.5]),
        }
        cluster.set_user(user, **{k: v for k, v in settings.items() if rng.random() < 0.35})
    for wave in range(4):
        users = rng.sample(USERS, 2)
        cluster.submit([random_job(rng, f"j{wave}.{at}", users) for at in range(4)], now=0)
        if wave < 2:
            cluster.schedule(now=0)
    preemption = fp.Preemption(rng.choice([0, 0.05]), max_victims=rng.choice([None, None, 8]))
    cluster.configure(fp.Config(preemption=preemption, fair_share=fp.FairShare(half_life="1h")))
    return cluster


def amounts(work):
    total = Counter()
    for resources, copies in work:
        total.update({name: round(1000 * amount) * copies for name, amount in resources.items()})
    return total


class Ranks:
    """(Outside its guarantee, DRU at prices of 1 counting waiting work, its owner's order)."""

    def __init__(self, cluster):
        self.jobs = {job.id: (turn, job) for turn, job in enumerate(cluster.jobs())}
        pool = cluster.shares()["default"]
        self.capacity = amounts([(pool.capacity, 1)])
        self.users = {user.user: user for user in pool.users}
        self.counted = {
            (job.id, each.name)
            for _, job in self.jobs.values()
            for each in job.groups
            if self.could_run(cluster, job, each)
        }

    def could_run(self, cluster, job, each):
        alone = fp.Cluster()
        alone.add_nodes(cluster.nodes())
        alone.set_user(job.user, quota=self.users[job.user].quota)
        alone.submit(fp.Job("j", job.groups if job.gang else [each], user=job.user, gang=job.gang))
        return len(alone.schedule().placed) > 0

    def order(self, job, name):
        turn, spec = self.jobs[job]
        return -spec.priority, turn, 0 if spec.gang else [g.name for g in spec.groups].index(name)

    def rank(self, job, name, copies, running):
        """Of a group's copy number `copies`. `running` counts each group's running copies."""
        spec, work = self.jobs[job][1], []
        for _, other in self.jobs.values():
            for each in other.groups if other.user == spec.user else []:
                key = other.id, each.name
                # Copies that its limits or the pool rule out do not count as waiting.
                count = each.count if key in self.counted else running[key]
                if key == (job, name) and not spec.gang:
                    work.append((each.resources, copies))
                elif self.order(*key) <= self.order(job, name):
                    work.append((each.resources, count))
        used, user = amounts(work), self.users[spec.user]
        limit = amounts([(user.guarantee, 1)]) & amounts([(user.protected, 1)])
        dru = max(used[name] / total for name, total in self.capacity.items()) / user.weight
        return not used <= limit, dru, self.order(job, name)


def holds(node, allocations):
    """Whether these could all run on the node at once, with the devices and ports they have."""
    used = amounts((a.resources, 1) for a in allocations)
    things = Counter()
    for a in allocations:
        things.update({("gpu", at): min(a.resources["gpu"], 1) for at in a.devices})
        things.update(a.ports.values())
    has_amounts = all(used[name] <= 1000 * amount for name, amount in node.resources.items())
    return has_amounts and all(taken < 1.001 for taken in things.values())


def assert_victims_are_minimal(cluster, plan, before, had_hold):
    """No victim that had started could be put back, unless a rule other than room forbids it."""
    staying = [a for a in cluster.allocations() if a.status != "stopping"]
    users_with_new_work = {a.user for a in plan.placed}
    for victim in plan.stopped:
        job = cluster.job(victim.job)
        members = [a for a in plan.stopped if a.job == job.id] if job.gang else [victim]
        if job.gang:
            assert {a.id for a in members} == {a.id for a in before.values() if a.job == job.id}
        if had_hold or victim.status != "stopping" or victim.user in users_with_new_work:
            continue
        assert not all(
            holds(cluster.node(at), [a for a in staying + members if a.node == at])
            for at in {a.node for a in members}
        )


def assert_victims_rank_below_claimants(ranks, plan, before):
    running = Counter((a.job, a.group) for a in before.values())
    for victim in plan.stopped:
        claimant = next(a for a in plan.placed if a.job == victim.eviction.job)
        key = victim.job, victim.group
        copies = sum((a.job, a.group) == key and a.id <= victim.id for a in before.values())
        theirs = running[claimant.job, claimant.group] + 1
        ours = ranks.rank(*key, copies, running)
        assert ours > ranks.rank(claimant.job, claimant.group, theirs, running)


def settle(seed):
    """Returns how many rounds preempted."""
    rng = random.Random(seed)
    cluster, step = random_state(rng), rng.choice([0, 300, 3600])
    ranks, preempting, quiet, now = Ranks(cluster), 0, 0, 0
    while quiet < QUIET_ROUNDS:
        before = {a.id: a for a in cluster.allocations(status=["pending", "running"])}
        scores = cluster.dru()
        protected = set(scores["id"][scores["protected"]].tolist())
        plan = cluster.schedule(now=now)
        cluster._engine.audit()
        for victim in plan.stopped:
            assert victim.id not in protected or victim.eviction.user == victim.user
            assert cluster.job(victim.job).preemptible
        assert_victims_rank_below_claimants(ranks, plan, before)
        assert_victims_are_minimal(cluster, plan, before, had_hold=now >= 1800)
        preempting += bool(plan.stopped)
        assert preempting <= MAX_PREEMPTING_ROUNDS

        # Victims exit one by one, some only after the next round.
        stopping = cluster.allocations(status="stopping").ids.tolist()
        for id in rng.sample(stopping, rng.choice([len(stopping), (len(stopping) + 1) // 2])):
            cluster.finish([id], rng.choice(["complete", "failed"]), now=now)
            started = list(cluster.allocations(status=["running", "stopping"]))
            assert all(holds(n, [a for a in started if a.node == n.id]) for n in cluster.nodes())
        quiet = 0 if stopping or plan.placed or plan.stopped else quiet + 1
        now += step
    return preempting


def test_preemption_settles():
    rounds = [settle(seed) for seed in range(60)]
    assert sum(count > 0 for count in rounds) > 30
