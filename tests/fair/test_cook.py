"""The reference values in the tests of Cook (twosigma/Cook), which `share` must reproduce."""

import pytest

import fairpack as fp
from support.builders import cluster_of, job, node, run

pytestmark = pytest.mark.filterwarnings("ignore:.*may go unmet")

# User, host, memory and CPUs, in order of starting.
TASKS = {
    "t1": ("L", "A", 10, 10),
    "t2": ("L", "A", 5, 5),
    "t3": ("L", "B", 15, 25),
    "t4": ("L", "B", 25, 15),
    "t5": ("W", "A", 8, 8),
    "t6": ("W", "B", 10, 10),
    "t7": ("W", "A", 10, 10),
    "t8": ("W", "B", 10, 10),
}


def cook(tasks, share, spare=(0, 0)):
    """Hosts that the tasks fill, but for what is `spare` on B."""
    cluster = cluster_of()
    for host, (memory, cpu) in {"A": (0, 0), "B": spare}.items():
        here = [task for task in tasks.values() if task[1] == host]
        memory, cpu = memory + sum(t[2] for t in here), cpu + sum(t[3] for t in here)
        cluster.add_nodes(node(host, cpu, memory))
    cluster.set_user("*", share={"cpu": share, "memory": share})
    for name, (user, host, memory, cpu) in tasks.items():
        pin = fp.Constraint("${node.unique.id}", "=", host)
        run(cluster, job(name, cpu, {"memory": memory}, user=user, constraints=[pin]))
    return cluster


def test_dru_is_cumulative_use_over_the_share():
    expected = [0.4, 0.6, 1.6, 2.2, 0.32, 0.72, 1.12, 1.52]
    assert cook(TASKS, 25).dru()["dru"].tolist() == pytest.approx(expected, abs=1e-9)


def test_users_are_scored_apart():
    tasks = {name: TASKS[name] for name in ("t1", "t2", "t3", "t4", "t6")}
    scores = cook({**tasks, "s": ("S", "A", 10, 10)}, 10).dru()["dru"]
    assert sorted(scores) == pytest.approx([1, 1, 1, 1.5, 4, 5.5], abs=1e-9)


def test_a_share_of_gpus_scores_by_gpus_alone():
    cluster = cluster_of(node("n", devices=[fp.Device(count=75)]))
    for user, share, asks in [("L", 5, [10, 5, 25, 15]), ("W", 10, [10]), ("S", 2.5, [10])]:
        cluster.set_user(user, share={"gpu": share})
        cluster.place({"gpu": asks, "cpu": 1000}, user=user, now=0)
    scores = cluster.dru()
    ranked = sorted(zip(scores["dru"].round(9), scores["user"], strict=True))
    assert ranked == [(1, "W"), (2, "L"), (3, "L"), (4, "S"), (8, "L"), (11, "L")]


@pytest.mark.parametrize("has_guarantees", [False, True])
@pytest.mark.parametrize(
    ("user", "share", "spare", "placed", "victims"),
    [
        ("W", 25, (0, 0), 3, ["t4"]),
        ("W", 25, (0, 10), 5, ["t4"]),
        ("S", 25, (0, 0), 8, ["t3", "t4"]),
        ("S", 25, (25, 25), 8, ["t4"]),
        ("S", 50, (0, 0), 10, ["t3", "t4", "t8"]),
    ],
)
def test_a_whole_rebalancer_cycle(user, share, spare, placed, victims, has_guarantees):
    cluster = cook(TASKS, 25, spare)
    cluster.configure(fp.Config(preemption=fp.Preemption(margin=0, max_victims=128)))
    for name, amount in [("*", 25), (user, share)]:
        amounts = {"cpu": amount, "memory": amount}
        cluster.set_user(name, share=amounts, guarantee=amounts if has_guarantees else None)
    plan = run(cluster, *(job(f"j{at}", 5, {"memory": 5}, user=user) for at in range(10)))
    assert (len(plan.placed), [victim.job for victim in plan.stopped]) == (placed, victims)


def test_a_victim_that_cook_would_take_needlessly_is_spared():
    """Cook takes every task down to the one that suffices: here both."""
    cluster = cook({"big": ("L", "B", 20, 20), "small": ("L", "B", 1, 1)}, 5)
    cluster.configure(fp.Config(preemption=fp.Preemption(margin=0)))
    plan = run(cluster, job("claimant", 10, {"memory": 10}, user="S"))
    assert [victim.job for victim in plan.stopped] == ["big"]


def test_the_priorities_that_make_cook_loop_settle():
    cluster = cluster_of(node("n", 10), preemption=fp.Preemption(margin=0))
    cluster.set_user("X", share={"cpu": 2})
    cluster.set_user("Y", share={"cpu": 3})
    run(cluster, job("hi", 6, user="X", priority=60), job("lo", 4, user="X"))
    stopped = run(cluster, job("y", 7, user="Y")).stopped
    assert [victim.job for victim in stopped] == ["hi", "lo"]
    for victim in stopped:
        cluster.finish([victim.id], now=0)
        assert not run(cluster).stopped
    assert [a.job for a in cluster.allocations()] == ["y"]
