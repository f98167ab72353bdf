"""With no new input, preemption stops for good; and no round takes a victim that it should not."""

import random
from collections import Counter

import pytest

import fairpack as fp
from support.builders import changed, cluster_of, job, node, run, settle
from support.contended_clusters import (
    MAX_PREEMPTING_ROUNDS,
    moments,
    preempting_rounds,
    random_cluster,
)

pytestmark = pytest.mark.filterwarnings("ignore::fairpack.FairpackWarning")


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
        asked = amounts((g.resources, 1) for g in spec.groups if spec.gang or g.name == name)
        return any(used[each] > limit[each] for each in +asked), dru, self.order(job, name)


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
    for victim in evictions(plan):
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
    for victim in evictions(plan):
        claimant = next(a for a in plan.placed if a.job == victim.eviction.job)
        key = victim.job, victim.group
        copies = sum((a.job, a.group) == key and a.id <= victim.id for a in before.values())
        theirs = running[claimant.job, claimant.group] + 1
        ours = ranks.rank(*key, copies, running)
        assert ours > ranks.rank(claimant.job, claimant.group, theirs, running)


def evictions(plan):
    return [each for each in plan.stopped if each.eviction]


def checked_rounds(seed):
    """Returns how many rounds preempted."""
    rng = random.Random(seed)
    cluster, start = random_cluster(rng, is_flat=True)
    ranks, preempting = Ranks(cluster), 0
    for now in moments(rng, cluster, start):
        started = list(cluster.allocations(status=["running", "stopping"]))
        assert all(holds(n, [a for a in started if a.node == n.id]) for n in cluster.nodes())
        before = {a.id: a for a in cluster.allocations(status=["pending", "running"])}
        scores = cluster.dru()
        protected = set(scores["id"][scores["protected"]].tolist())
        plan = cluster.schedule(now=now)
        cluster._engine.audit()
        for victim in evictions(plan):
            assert victim.id not in protected or victim.eviction.user == victim.user
            assert cluster.job(victim.job).preemptible
        assert_victims_rank_below_claimants(ranks, plan, before)
        assert_victims_are_minimal(cluster, plan, before, had_hold=now >= 1800)
        preempting += bool(plan.stopped)
        assert preempting <= MAX_PREEMPTING_ROUNDS
    return preempting


def test_every_victim_ranks_below_its_claimant():
    assert sum(checked_rounds(seed) > 0 for seed in range(60)) > 30


def test_it_settles_where_a_start_leaves_other_copies_at_their_count_limit():
    cluster = cluster_of(node("n", 4000), preemption=fp.Preemption())
    cluster.set_user("lab", guarantee={"cpu": 8000})
    cluster.set_user("ben", parent="lab", safe_threshold=0.5)
    cluster.set_user("cy", weight=100)
    apart = [fp.Constraint(operator="distinct_hosts")]
    run(cluster, job("b", 3000, count=4, user="ben", constraints=apart), job("c", 3000, user="cy"))
    settle(cluster)
    assert [each.user for each in cluster.allocations()] == ["ben"]


def test_it_settles_where_only_the_stable_version_is_within_the_guarantee():
    cluster = cluster_of(preemption=fp.Preemption())
    cluster.set_user("ana", weight=0.5, guarantee={"cpu": 2000})
    web = job("web", 1000, {"memory": 250}, count=4, max_parallel=1, user="ana")
    cluster.add_nodes(node("old", 4000, 8000))
    run(cluster, web, job("other", 500, {"memory": 2000}, count=3, user="ben"))
    cluster.remove_nodes("old", now=0)
    cluster.add_nodes(node("n", 4000, 8000, {"licence": 2}))
    larger = changed(web, resources={"cpu": 500, "memory": 2000, "licence": 2})
    on_any_pool = job("filler", 1000, {"memory": 250}, count=2, user="ben", pool="all")
    small = [job(user, 250, {"memory": 1000}, user=user) for user in ("ana", "ops")]
    run(cluster, larger, on_any_pool, *small)
    plans = []
    for _ in range(20):
        cluster.finish(cluster.allocations(status="stopping").ids, now=0)
        plans.append(run(cluster))
    assert any(plan.stopped for plan in plans[:10])
    assert not any(plan.stopped for plan in plans[10:])


def test_it_settles_with_accounts_history_system_jobs_and_elastic_gangs():
    rounds = [preempting_rounds(seed) for seed in range(300)]
    assert max(rounds) <= MAX_PREEMPTING_ROUNDS
    assert sum(count > 0 for count in rounds) > 150
