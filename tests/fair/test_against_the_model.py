"""The queue's heads, blocked shapes and ledgers, and the victim search, against the plain rules."""

import random

import pytest

import fairpack as fp
from support.builders import group, job, node, run
from support.fair_model import Model

pytestmark = pytest.mark.filterwarnings("ignore:.*may go unmet")

USERS = ["ana", "ben", "cy", "dee"]


def random_cluster(rng, nodes):
    cluster = fp.Cluster(fp.Config(fair_share=fp.FairShare(hold_after=None)))
    cluster.add_nodes(
        node(f"n{at}", rng.choice([6, 8, 12]), rng.choice([8, 16]), meta={"zone": "ab"[at % 2]})
        for at in range(nodes)
    )
    for user in USERS:
        settings = {
            "weight": rng.choice([0.5, 2, 3]),
            "guarantee": {rng.choice(["cpu", "memory"]): rng.randint(1, 4 * nodes)},
            "quota": {"cpu": rng.randint(3, 6 * nodes)},
            "safe_threshold": rng.choice([0.5, 1.5]),
            "share": {"cpu": 6 * nodes, "memory": 9 * nodes},
        }
        cluster.set_user(user, **{k: v for k, v in settings.items() if rng.random() < 0.3})
    return cluster


def random_job(rng, name, users, **fields):
    def random_group(at):
        cpu, memory = rng.choice([(1, 1), (1, 4), (2, 2), (3, 1), (5, 6), (8, 2), (20, 1)])
        zone = [fp.Constraint("${meta.zone}", "=", "a")] * (rng.random() < 0.2)
        return group(f"g{at}", cpu, {"memory": memory}, count=rng.randint(1, 3), constraints=zone)

    groups = [random_group(at) for at in range(1 if fields.get("gang") else rng.randint(1, 2))]
    priority, preemptible = rng.choice([40, 50, 50, 60]), rng.random() < 0.9
    user = rng.choice(users)
    return fp.Job(name, groups, "batch", user, priority, preemptible=preemptible, **fields)


def checked_round(cluster, now):
    cluster.finish([], now=now)  # so that the model reads the round's prices
    model = Model(cluster, now)
    check_scores(cluster.dru(), model)
    plan = cluster.schedule(now=now)
    model.check(plan)
    cluster._engine.audit()
    return plan


def check_scores(scores, model):
    running = sorted((w for w in model.work if w.node), key=lambda w: w.id)
    assert scores["id"].tolist() == [w.id for w in running]
    assert scores["user"].tolist() == [w.user for w in running]
    assert scores["dru"].tolist() == pytest.approx([model.dru(w) for w in running])
    assert scores["protected"].tolist() == [model.is_protected(w) for w in running]


@pytest.mark.parametrize("seed", range(4))
def test_long_ledgers_are_scored_with_their_gangs_whole(seed):
    rng = random.Random(seed)
    cluster = random_cluster(rng, nodes=90)
    cluster.set_user("ana", guarantee={"cpu": 70}, quota={})
    for at in range(30):
        fields = {"user": rng.choice(USERS[:2]), "priority": rng.choice([40, 50])}
        count, gang = rng.choice([1, 2, 9, 40]), rng.random() < 0.5
        cluster.submit(job(f"j{at}", 1, count=count, type="batch", gang=gang, **fields), now=0)
        cluster.schedule(now=0)
    cluster.finish(rng.sample(cluster.allocations().ids.tolist(), 20), now=0)
    scores = cluster.dru()
    check_scores(scores, Model(cluster))
    (ana,) = (user for user in cluster.shares()["default"].users if user.user == "ana")
    assert ana.at_risk.get("cpu", 0) == sum((scores["user"] == "ana") & ~scores["protected"])


def test_scores_of_ids_that_lie_far_apart():
    cluster = random_cluster(random.Random(0), nodes=4)
    cluster.place({"cpu": [1, 2]}, user="old", now=0)
    for _ in range(30):
        cluster.finish(cluster.place({"cpu": [1, 1]}, user="brief", now=0).ids, now=0)
    cluster.gc(force=True, now=0)
    cluster.place({"cpu": 3}, user="new", now=0)
    scores, capacity = cluster.dru(), cluster.shares()["default"].capacity["cpu"]
    assert (scores["id"].tolist(), scores["user"].tolist()) == ([1, 2, 63], ["old", "old", "new"])
    assert scores["dru"].tolist() == [1 / capacity, 3 / capacity, 3 / capacity]


def test_work_placed_by_a_lone_user_counts_once_there_is_a_rival():
    cluster = fp.Cluster()
    cluster.add_nodes(node("n", 4))
    run(cluster, job("first", 1, count=3, user="ana", type="batch"))
    cluster.submit([job("more", 1, user="ana"), job("rival", 1, user="ben")], now=0)
    assert [a.job for a in cluster.schedule(now=0).placed] == ["rival"]


@pytest.mark.parametrize("seed", range(12))
def test_the_queue_is_served_in_the_documented_order(seed):
    rng = random.Random(seed)
    cluster = random_cluster(rng, nodes=4)
    for step in range(4):
        now = step * 9000
        cluster.submit([random_job(rng, f"j{step}.{at}", USERS) for at in range(5)], now=now)
        checked_round(cluster, now)
        running = cluster.allocations().ids.tolist()
        cluster.finish(rng.sample(running, len(running) // 3), now=now)


@pytest.mark.parametrize("seed", range(24))
def test_preempting_rounds_take_the_victims_that_the_rules_give(seed):
    rng = random.Random(seed)
    cluster = random_cluster(rng, nodes=5)
    early = [random_job(rng, f"e{at}", USERS[:2], gang=rng.random() < 0.3) for at in range(14)]
    cluster.submit(early, now=0)
    started = {a.job for a in cluster.schedule(now=0).placed}
    cluster.stop([each.id for each in early if each.id not in started], now=0)
    preemption = fp.Preemption(margin=rng.choice([0, 0.05, 0.5]), max_lost_work=None)
    cluster.configure(fp.Config(preemption=preemption, fair_share=cluster.config.fair_share))
    for step in range(3):
        now = step * 9000
        cluster.submit([random_job(rng, f"j{step}.{at}", USERS) for at in range(3)], now=now)
        stopped = checked_round(cluster, now).stopped
        cluster.stop({a.job for a in stopped if cluster.job(a.job).gang}, now=now)
        cluster.finish(stopped.ids, now=now)


@pytest.mark.parametrize("users", [1, 3, 40])
def test_a_long_search_finds_the_node_whose_lowest_victim_is_highest(users):
    """Long ledgers and many victims, which are beyond what the model can do in good time."""
    rng = random.Random(users)
    cluster = fp.Cluster(fp.Config(preemption=fp.Preemption()))
    cluster.add_nodes(node(f"n{at}", 120) for at in range(40))
    homes = rng.sample([(f"n{at}", cpu) for at in range(40) for cpu in range(1, 16)], 600)
    work = [fp.Adoption(n, resources={"cpu": c}, user=f"u{rng.randrange(users)}") for n, c in homes]
    cluster.adopt(work, now=0)
    cluster.set_user("claimant", weight=1e6)
    for at in range(12):
        cpu, scores = rng.randint(20, 120), cluster.dru()
        running = {a.id: a for a in cluster.allocations() if a.user != "claimant"}
        free, piles = {n.id: cluster.free(n.id)["cpu"] for n in cluster.nodes()}, {}
        fits_somewhere = max(free.values()) >= cpu
        for _, id in sorted(zip(scores["dru"], scores["id"], strict=True), reverse=True):
            if victim := running.get(id):
                piles.setdefault(victim.node, []).append(victim)
                free[victim.node] += victim.resources["cpu"]
                if free[victim.node] >= cpu:
                    break
        spare, needed = free[victim.node] - cpu, []
        for each in reversed(piles[victim.node]):
            if each.resources["cpu"] <= spare:
                spare -= each.resources["cpu"]
            else:
                needed.append(each.id)
        plan = run(cluster, job(f"j{at}", cpu, user="claimant"))
        assert plan.stopped.ids.tolist() == ([] if fits_somewhere else sorted(needed))
        cluster.finish(plan.stopped.ids, now=0)
