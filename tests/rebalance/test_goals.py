"""What `rebalance` proposes for each goal, and what it says where it cannot help."""

from collections import Counter

import numpy as np
import pytest

import fairpack as fp
from support.builders import batch, cluster_of, job, node, per_rack, racks, run, settle
from support.interrupts import ctrl_c, needs_timers

RACK = "${meta.rack}"


def put(cluster, where, now=0):
    """Submit the jobs, and adopt each one's copies on the nodes that are given with it."""
    cluster.submit([each for each, _ in where], now=now)
    work = [fp.Adoption(name, each.id, "app") for each, names in where for name in names.split()]
    return cluster.adopt(work, now=now).ids.tolist()


def nodes(count, **fields):
    return [node(f"n{at}", **fields) for at in range(count)]


def carry_out(cluster, plan, now=1):
    cluster.move(plan.moves, now=now)
    settle(cluster, now)
    assert [move.status for move in cluster.moves()] == ["done"] * len(plan.moves)
    cluster._engine.audit()


def kinds(plan):
    return {blocker.node: blocker.kind for blocker in plan.blockers}


@pytest.mark.parametrize("goal", ["consolidate", "balance", "relieve", "fit"])
def test_a_question_changes_nothing(goal):
    cluster = cluster_of(*nodes(3))
    ids = put(cluster, [(job("a", 3000, count=4), "n0 n0 n1 n2")])
    cluster.add_nodes(node("small", 3500))
    cluster.report_usage(ids[:2], {"cpu": 4500}, now=0)
    run(cluster, job("big", 7000))
    before = cluster.snapshot()
    plan = cluster.rebalance(goal, job="big" if goal == "fit" else None)
    assert plan.moves
    assert cluster.snapshot() == before
    assert cluster.fork().rebalance(goal, job="big" if goal == "fit" else None) == plan
    cluster._engine.audit()


@pytest.mark.parametrize("goal", ["consolidate", "balance", "relieve"])
@pytest.mark.parametrize("count", [0, 2])
def test_an_empty_cluster_has_nothing_to_move(goal, count):
    plan = cluster_of(*nodes(count)).rebalance(goal)
    assert (plan.moves, plan.gain, plan.bound, plan.blockers) == ([], 0, 0, [])


def test_the_budget_goes_to_the_nodes_with_the_fewest_copies():
    cluster = cluster_of(*nodes(4))
    put(cluster, [(job("small", 100, count=5), "n0 " * 5), (job("a", 2000, count=3), "n1 n2 n3")])
    plan = cluster.rebalance("consolidate", max_moves=2)
    assert (plan.gain, plan.bound, len(plan.moves)) == (2, 2, 2)
    assert "n0" not in plan.freed
    assert cluster.rebalance("consolidate", max_moves=0).moves == []


def test_other_work_moves_aside_for_a_large_copy():
    cluster = cluster_of(*nodes(3))
    put(cluster, [(job("large", 6000), "n0"), (job("small", 4000, count=2), "n1 n2")])
    plan = cluster.rebalance("consolidate", nodes="n0")
    assert ([move.job for move in plan.moves], plan.freed[0]) == (["small", "large"], "n0")
    carry_out(cluster, plan)
    assert not cluster.allocations(node="n0")


def test_an_empty_node_is_filled_only_from_nodes_that_are_named():
    cluster = cluster_of(*nodes(2), node("large", 16_000))
    put(cluster, [(job("a", 7000, count=2), "n0 n1")])
    unnamed = cluster.rebalance("consolidate")
    assert (unnamed.moves, unnamed.bound) == ([], 1)
    assert cluster.rebalance("consolidate", nodes=["n0", "n1"]).freed == ["n0", "n1"]


def test_system_jobs_keep_no_node_in_use():
    cluster = cluster_of(*nodes(2))
    put(cluster, [(job("a", count=2), "n0 n1")])
    run(cluster, job("agent", 100, type="system"))
    plan = cluster.rebalance("consolidate")
    assert (plan.gain, [move.job for move in plan.moves]) == (1, ["a"])


def test_the_answer_says_what_keeps_each_named_node_in_use():
    cluster = cluster_of(*nodes(8), node("target", 20_000))
    here = [fp.Constraint("${node.unique.id}", "=", "n4")]
    put(cluster, [(job("gang", gang=True), "n0"), (job("fixed", preemptible=False), "n1")])
    put(cluster, [(job("tied", constraints=here), "n4"), (job("many", count=3), "n5 n5 n5")])
    sick, _ = put(cluster, [(job("sick"), "n6"), (job("away"), "n7")])
    cluster.adopt(fp.Adoption("n3", resources={"cpu": 1}), now=0)
    put(cluster, [(job("young"), "n2")], now=100)
    cluster.mark_unhealthy(sick, now=100)
    cluster.set_node_status("n7", "disconnected", now=100)
    plan = cluster.rebalance("consolidate", 2, nodes=[f"n{at}" for at in range(8)], min_age="1m")
    assert (plan.moves, plan.bound) == ([], 0)
    assert list(kinds(plan).values()) == [
        *("gang", "not_preemptible", "too_young", "unknown_rules"),
        *("no_room", "max_moves", "not_available", "disconnected"),
    ]
    assert str(plan.blockers[0]) == "n0: allocation 1 of gang is in a gang"


def test_the_minimum_age_is_that_of_preemption_unless_given():
    cluster = cluster_of(*nodes(2), preemption=fp.Preemption(min_runtime=60))
    put(cluster, [(job("a", count=2), "n0 n1")])
    assert set(kinds(cluster.rebalance("consolidate")).values()) == {"too_young"}
    assert cluster.rebalance("consolidate", min_age=0).gain == 1
    cluster.schedule(now=60)
    assert cluster.rebalance("consolidate").gain == 1


def test_copies_that_cannot_share_a_node_are_in_the_bound():
    cluster = cluster_of(*nodes(3))
    run(cluster, job(count=3, constraints=[fp.Constraint(operator="distinct_hosts")]))
    assert cluster.rebalance("consolidate").bound == 0


def test_a_row_moves_under_its_own_rules():
    cluster = cluster_of(*racks(a=2, b=1))
    in_a = [fp.Constraint(RACK, "=", "a")]
    for name in ("a0", "a1"):
        cluster.place({"cpu": 1000}, in_a, now=0, prefer=[name])
    cluster.place({"cpu": 6000}, now=0, prefer=["b0"])
    plan = cluster.rebalance("consolidate", nodes="a0")
    assert [(move.target, move.job) for move in plan.moves] == [("a1", None)]


def test_consolidating_keeps_a_spread_where_it_can():
    cluster = cluster_of(*racks(a=2, b=2))
    spread = job(count=4, spreads=[fp.Spread(RACK)])
    put(cluster, [(spread, "a0 a1 b0 b1"), (job("filler", 4000), "a0")])
    carry_out(cluster, cluster.rebalance("consolidate", max_moves=2))
    assert per_rack(cluster.allocations(job="web")) == {"a": 2, "b": 2}


def test_a_spread_is_restored_when_a_zone_returns():
    cluster = cluster_of(*racks(a=2, b=2, c=2))
    cluster.set_node_status(["c0", "c1"], "down", now=0)
    run(cluster, job(count=9, spreads=[fp.Spread(RACK)]))
    cluster.set_node_status(["c0", "c1"], "ready", now=1)
    short = cluster.rebalance("balance", max_moves=1)
    assert (short.gain, short.bound) == (1, 3)
    plan = cluster.rebalance("balance", max_moves=3)
    carry_out(cluster, plan)
    assert (plan.gain, per_rack(cluster.allocations())) == (3, {"a": 3, "b": 3, "c": 3})


def test_a_spread_with_targets_is_restored():
    cluster = cluster_of(*racks(a=1, b=1))
    spread = fp.Spread(RACK, targets={"a": 25, "b": 75})
    put(cluster, [(job(count=8, spreads=[spread]), "a0 " * 8)])
    carry_out(cluster, cluster.rebalance("balance"))
    assert per_rack(cluster.allocations()) == {"a": 2, "b": 6}
    assert cluster.rebalance("balance").moves == []


def test_load_is_evened_with_no_needless_move_when_nodes_join():
    cluster = cluster_of(*nodes(2))
    run(cluster, *(job(f"j{at}") for at in range(16)))
    cluster.add_nodes([node("new0"), node("new1")])
    plan = cluster.rebalance("balance")
    assert (len(plan.moves), plan.peak_load) == (8, (1, 0.5))
    carry_out(cluster, plan)
    assert set(Counter(each.node for each in cluster.allocations()).values()) == {4}
    assert cluster.rebalance("balance").moves == []


def test_balancing_does_not_go_against_an_affinity():
    cluster = cluster_of(*racks(a=1, b=1))
    run(cluster, batch("b", count=4, affinities=[fp.Affinity(RACK, "=", "a")]))
    assert cluster.rebalance("balance").moves == []


def test_fit_gathers_gpus_for_a_gang_with_the_fewest_moves():
    cluster = cluster_of(*nodes(4, devices=[fp.Device("gpu", 4)]))
    put(cluster, [(job("a", 10, {"gpu": 1}, count=7), "n0 n1 n1 n2 n2 n3 n3")])
    run(cluster, batch("train", 10, resources={"gpu": 4}, count=2, gang=True))
    plan = cluster.rebalance("fit", job="train")
    assert (plan.gain, len(plan.moves)) == (2, 3)
    short = cluster.rebalance("fit", 2, job="train")
    assert (short.moves, kinds(short)) == ([], {None: "max_moves"})
    carry_out(cluster, plan)
    assert len(cluster.allocations(job="train", status="running")) == 2


def test_fit_frees_a_port():
    cluster = cluster_of(*racks(a=1, b=1))
    port = [fp.Port("http", 80)]
    put(cluster, [(job("old", ports=port), "a0")])
    run(cluster, job("new", ports=port, constraints=[fp.Constraint(RACK, "=", "a")]))
    carry_out(cluster, cluster.rebalance("fit", job="new"))
    assert [each.node for each in cluster.allocations(job="new")] == ["a0"]


@pytest.mark.parametrize(
    ("waiting", "kind", "words"),
    [
        (job("w", 9000), "no_room", "even on empty nodes"),
        (job("w", 7000), "no_room", "more than is free"),
        (job("w", 5000), "no_room", "no moves were found"),
        (job("w", 5000, user="capped"), "quota", "quota"),
        (job("w", 100), "not_waiting", "no copy"),
    ],
)
def test_fit_says_why_it_cannot_help(waiting, kind, words):
    cluster = cluster_of(*nodes(2))
    cluster.set_user("capped", quota={"cpu": 10})
    run(cluster, job("a", 5000, count=2))
    run(cluster, waiting)
    plan = cluster.rebalance("fit", job="w")
    assert (plan.moves, plan.gain, plan.blockers[0].kind) == ([], 0, kind)
    assert words in plan.blockers[0].reason


def test_relieve_takes_the_least_that_is_enough_to_a_node_that_bears_it():
    cluster = cluster_of(*nodes(3))
    ids = put(cluster, [(job("a", count=5), "n0 n0 n0 n1 n2")])
    cluster.report_usage(ids, {"cpu": [6000, 2500, 500, 7000, 3000]}, now=0)
    plan = cluster.rebalance("relieve")
    assert [(move.allocation, move.target) for move in plan.moves] == [(ids[1], "n2")]
    cluster.move(plan.moves, now=0)
    assert cluster.rebalance("relieve").bound == 0
    settle(cluster)
    assert cluster.overloaded() == []


def test_relieve_moves_nothing_that_would_overload_its_target():
    cluster = cluster_of(*nodes(2))
    cluster.report_usage(put(cluster, [(job("a"), "n0")]), {"cpu": 9000}, now=0)
    plan = cluster.rebalance("relieve")
    assert (plan.moves, plan.gain, plan.bound, kinds(plan)) == ([], 0, 1, {"n0": "no_room"})


def test_consolidating_counts_charges_and_not_requests():
    cluster = cluster_of(*nodes(4), admission={"cpu": fp.Volatile(0.25)})
    ids = put(cluster, [(job("a", 4000, count=8), "n0 n1 n2 n3 " * 2)])
    assert cluster.rebalance("consolidate").bound == 0
    cluster.report_usage(ids, {"cpu": 100}, now=0)
    plan = cluster.rebalance("consolidate")
    carry_out(cluster, plan)
    assert (plan.gain, plan.bound) == (2, 3)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"goal": "pack"}, fp.InputError, "goal: .*consolidate"),
        ({"goal": None}, fp.InputError, "goal"),
        ({"nodes": ["n0", "gone"]}, fp.NotFoundError, r"nodes\[1\]: there is no node .gone"),
        ({"max_moves": -1}, fp.InputError, "max_moves"),
        ({"max_moves": 1.5}, fp.InputError, "max_moves"),
        ({"min_age": "soon"}, fp.InputError, "min_age"),
        ({"job": "agent"}, fp.InputError, "job: is only for"),
        ({"goal": "fit"}, fp.InputError, "job: must be given"),
        ({"goal": "fit", "job": "gone"}, fp.NotFoundError, "there is no job"),
        ({"goal": "fit", "job": "agent"}, fp.InputError, "system job"),
        ({"goal": "fit", "job": "agent", "nodes": "n0"}, fp.InputError, "nodes"),
    ],
)
def test_a_bad_question_names_its_fault(arguments, error, message):
    cluster = cluster_of(*nodes(1))
    run(cluster, job("agent", type="system"))
    with pytest.raises(error, match=message):
        cluster.rebalance(**{"goal": "consolidate"} | arguments)


@pytest.mark.parametrize("budget", [np.int32(5), 10**30])
@pytest.mark.parametrize("goal", ["consolidate", "fit"])
def test_any_whole_number_is_a_budget(goal, budget):
    cluster = cluster_of(*nodes(2))
    run(cluster, job("a", count=2))
    run(cluster, job("big", 8000))
    assert cluster.rebalance(goal, budget, job="big" if goal == "fit" else None).gain == 1


@needs_timers
def test_ctrl_c_interrupts_a_question_and_leaves_no_trace():
    cluster = cluster_of(*nodes(3000, cpu=64_000), strategy="spread")
    cluster.place({"cpu": np.random.default_rng(1).integers(500, 4000, 50_000)}, now=0)
    before = cluster.snapshot()
    with ctrl_c() as press, pytest.raises(KeyboardInterrupt) as raised:
        pressed = press(0.01)
        while not pressed:
            cluster.rebalance("consolidate", 50_000)
    assert any(entry.name == "rebalance" for entry in raised.traceback)
    assert cluster.snapshot() == before
    cluster._engine.audit()


def test_a_copy_that_was_adopted_with_other_resources_stays_put():
    cluster = cluster_of(node("gpu", devices=[fp.Device("gpu", 2)]), node("plain"))
    put(cluster, [(job("fixed", preemptible=False), "plain")])
    cluster.submit(job(count=2), now=0)
    asks = [{"cpu": 1000}, {"cpu": 1000, "gpu": 1}]
    work = [fp.Adoption("gpu", "web", "app", resources=ask) for ask in asks]
    _, other = cluster.adopt(work, now=0).ids.tolist()
    plan = cluster.rebalance("consolidate", nodes=["gpu"])
    assert [(each.kind, each.allocation) for each in plan.blockers] == [("adopted", other)]
    (status,) = cluster.move([fp.Move(other, "gpu", "plain")], now=0)
    assert "adopted with other resources" in status.reason


def test_a_copy_stays_put_if_its_floor_needs_a_surge_that_a_quota_forbids():
    cluster = cluster_of(*nodes(2))
    put(cluster, [(job(count=2, min_available=2, max_surge=1), "n0 n1")])
    assert cluster.rebalance("consolidate").gain == 1
    cluster.set_user("default", quota={"cpu": 2000})
    plan = cluster.rebalance("consolidate")
    assert (plan.moves, set(kinds(plan).values())) == ([], {"min_available"})


def test_the_bound_leaves_one_node_for_work_that_asks_for_nothing():
    cluster = cluster_of(*nodes(5))
    put(cluster, [(job(cpu=0, count=5), "n0 n1 n2 n3 n4")])
    plan = cluster.rebalance("consolidate")
    assert (plan.gain, plan.bound) == (4, 4)


@pytest.mark.parametrize("surge", [0, 1])
@pytest.mark.parametrize("spreads", [[], [fp.Spread(RACK)]])
def test_balancing_again_while_moves_are_under_way_adds_none(spreads, surge):
    cluster = cluster_of(*racks(a=1, b=1))
    ids = put(
        cluster, [(job(count=8, max_parallel=1, max_surge=surge, spreads=spreads), "a0 " * 8)]
    )
    cluster.report_usage(ids, {"cpu": 1000}, now=0)
    assert len(cluster.move(cluster.rebalance("balance").moves, now=0)) == 4
    assert cluster.rebalance("balance").moves == []
    assert cluster.schedule(now=0).placed
    assert cluster.rebalance("balance").moves == []


def test_the_use_of_a_waiting_move_is_kept_on_its_target():
    cluster = cluster_of(*nodes(3, cpu=4000))
    ids = put(cluster, [(job("a", 100, count=3), "n0 n0 n0"), (job("b", 100, count=2), "n1 n1")])
    cluster.report_usage(ids, {"cpu": [2000, 2000, 2000, 2100, 2100]}, now=0)
    cluster.move(cluster.rebalance("relieve", nodes=["n0"]).moves, now=0)
    plan = cluster.rebalance("relieve")
    assert (plan.moves, kinds(plan)) == ([], {"n1": "no_room"})
    cluster.move([fp.Move(ids[3], "n1", "n2")], now=0)
    settle(cluster)
    assert [move.status for move in cluster.moves()] == ["done", "dropped"]


@pytest.mark.parametrize(("preemptible", "kind"), [(False, "not_preemptible"), (True, "max_moves")])
def test_the_nodes_that_can_be_relieved_go_first(preemptible, kind):
    cluster = cluster_of(*nodes(3, cpu=4000))
    hog = job("hog", 100, preemptible=preemptible)
    ids = put(cluster, [(hog, "n0"), (job("small", 100, count=9), "n0 " * 9)])
    ids += put(cluster, [(job("other", 100, count=2), "n1 n1")])
    cluster.report_usage(ids, {"cpu": [5000, *[1] * 9, 2200, 2200]}, now=0)
    plan = cluster.rebalance("relieve", 5)
    assert (plan.gain, plan.moves[0].job, kinds(plan)) == (1, "other", {"n0": kind})
    assert len(plan.moves) == (5 if preemptible else 1)


def blocked_by_scatter(count=3, **config):
    cluster = cluster_of(*nodes(count), **config)
    put(cluster, [(job(count=count, priority=10), " ".join(f"n{at}" for at in range(count)))])
    cluster.submit(job("big", 8000, priority=90), now=0)
    return cluster


def test_room_is_made_for_a_job_only_once():
    cluster = blocked_by_scatter(6)
    cluster.move(cluster.rebalance("fit", job="big").moves, now=0)
    again = cluster.rebalance("fit", job="big")
    assert (again.moves, kinds(again)) == ([], {None: "moving"})


def test_a_job_preempts_nothing_while_room_is_being_made_for_it():
    cluster = blocked_by_scatter(preemption=fp.Preemption())
    cluster.move(cluster.rebalance("fit", job="big").moves, now=0)
    cancelled = cluster.fork()
    assert [each.reason for each in cluster.schedule(now=0).stopped] == ["moved"]
    settle(cluster)
    assert len(cluster.allocations(job="big", status="running")) == 1
    cancelled.cancel_moves(now=0)
    assert cancelled.schedule(now=0).stopped[0].reason.startswith("preempted")


def test_work_may_move_into_the_held_room_of_the_job_that_it_makes_room_for():
    cluster = cluster_of(*nodes(2))
    put(cluster, [(batch("fixed", preemptible=False), "n0"), (batch("free", 2000), "n1")])
    run(cluster, batch("big", 8000))
    cluster.schedule(now=4000)
    assert cluster.queue()[0].held
    carry_out(cluster, cluster.rebalance("fit", job="big"), now=4000)
    assert cluster.allocations(job="big")[0].node == "n1"


def test_no_room_is_made_for_a_job_that_only_waits_for_an_exit():
    cluster = blocked_by_scatter()
    cluster.add_nodes(node("other"))
    put(cluster, [(job("old", 8000), "other")])
    cluster.stop("big", now=0)
    cluster.stop("old", now=0)
    cluster.schedule(now=0)
    cluster.submit(job("next", 8000), now=0)
    plan = cluster.rebalance("fit", job="next")
    assert (plan.moves, plan.gain) == ([], 1)


def test_the_answer_names_the_work_that_must_stay_in_a_jobs_way():
    plan = blocked_by_scatter(2).rebalance("fit", job="big", min_age="1h")
    assert kinds(plan) == {None: "no_room", "n0": "too_young", "n1": "too_young"}


def test_a_plan_does_not_count_on_a_move_that_a_count_limit_will_drop():
    cluster = cluster_of(*racks(4000, a=1))
    run(cluster, job(count=2, constraints=[fp.Constraint(RACK, "same_property")]))
    cluster.add_nodes(racks(b=2))
    cluster.move(fp.Move(2, "a0", "b0"), now=0)
    assert cluster.rebalance("balance").moves == []
