"""Rules that count a job's other copies: limits, spreads, and the preferences beside them."""

from collections import Counter

import pytest
from msgspec.structs import replace

import fairpack as fp
from support.builders import (
    changed,
    cluster_of,
    group,
    job,
    node,
    nodes_of,
    per_rack,
    racks,
    run,
    settle,
)

APART = fp.Constraint(operator="distinct_hosts")
TOGETHER = fp.Constraint("${meta.rack}", "same_property")


def at_most(limit=""):
    return fp.Constraint("${meta.rack}", "distinct_property", limit)


@pytest.mark.parametrize(("limit", "each"), [("", 1), ("2", 2), (2, 2), ("02", 2)])
def test_a_limit_caps_each_value_and_skips_nodes_without_one(limit, each):
    cluster = cluster_of(*racks(a=3, b=3), node("none"))
    plan = run(cluster, job(count=6, constraints=[at_most(limit)]))
    assert (per_rack(plan.placed), plan.waiting) == ({"a": each, "b": each}, 6 - 2 * each)


@pytest.mark.parametrize("rule", [at_most(1), APART])
def test_a_jobs_limit_counts_all_groups_and_a_groups_only_its_own(rule):
    shared = fp.Job("j", [group(name, count=3) for name in "xy"], constraints=[rule])
    own = fp.Job("j", [group(name, count=3, constraints=[rule]) for name in "xy"])
    assert per_rack(run(cluster_of(*racks(a=1, b=1)), shared).placed) == {"a": 1, "b": 1}
    assert per_rack(run(cluster_of(*racks(a=1, b=1)), own).placed) == {"a": 2, "b": 2}


def test_other_jobs_do_not_count():
    jobs = [job(name, constraints=[APART]) for name in ("test/web", "staging/web")]
    assert nodes_of(run(cluster_of(node("n")), *jobs).placed) == ["n", "n"]


def test_distinct_hosts_can_be_switched_off():
    rule = fp.Constraint(operator="distinct_hosts", value="false")
    assert len(run(cluster_of(node("n")), job(count=2, constraints=[rule])).placed) == 2


def test_a_limit_is_not_a_balance():
    cluster = cluster_of(*racks(a=1, b=1))
    plan = run(cluster, job(type="batch", count=4, constraints=[at_most(3)]))
    assert per_rack(plan.placed) == {"a": 3, "b": 1}


def test_a_system_job_keeps_to_a_limit_and_moves_within_it():
    cluster = cluster_of(*racks(a=5, b=2))
    plan = run(cluster, job(type="system", constraints=[at_most(3)]))
    assert (per_rack(plan.placed), plan.waiting) == ({"a": 3, "b": 2}, 0)
    cluster.set_node_status("a0", "down", now=1)
    assert nodes_of(cluster.schedule(now=1).placed) == ["a3"]


@pytest.mark.parametrize("level", ["job", "group"])
def test_a_replacement_is_not_blocked_by_the_copy_that_it_replaces(level):
    cluster, web = cluster_of(*racks(a=1, b=1, c=1)), job(count=3, max_parallel=1)
    web = (replace if level == "job" else changed)(web, constraints=[at_most(1)])
    run(cluster, web)
    plan = run(cluster, changed(web, payload="v2"))
    assert nodes_of(plan.placed) == nodes_of(plan.stopped) == ["a0"]
    assert settle(cluster).waiting == 0
    assert [(a.node, a.payload) for a in cluster.allocations()] == [
        (name, "v2") for name in ("a0", "b0", "c0")
    ]


def test_a_failed_copy_frees_its_place_only_once():
    cluster = cluster_of(*racks(a=2))
    plan = run(cluster, job(count=5, constraints=[at_most(2)]))
    cluster.finish(plan.placed.ids[:1], "failed", now=1)
    settle(cluster, now=100)
    assert len(cluster.allocations()) == 2


def test_lowering_a_limit_moves_only_the_excess():
    cluster, web = cluster_of(*racks(a=1)), job(count=3, constraints=[at_most(3)])
    run(cluster, web)
    cluster.add_nodes(racks(b=1))
    plan = run(cluster, changed(web, constraints=[at_most(2)]))
    assert [(a.index, a.reason) for a in plan.stopped] == [(2, "rules changed")]
    assert nodes_of(plan.placed) == ["b0"]


def test_same_property_starts_where_the_whole_group_fits():
    cluster = cluster_of(*racks(1000, a=2), *racks(2000, b=2), node("none"))
    plan = run(cluster, job(count=4, constraints=[TOGETHER]))
    assert per_rack(plan.placed) == {"b": 4}
    plan = run(cluster, job(count=5, constraints=[TOGETHER]))
    assert (len(plan.placed), plan.waiting) == (0, 1)


@pytest.mark.parametrize("gang", [False, True])
def test_same_property_on_a_job_holds_all_its_groups(gang):
    cluster = cluster_of(*racks(2000, a=1, b=2))
    groups = [group(name, count=2) for name in "xy"]
    plan = run(cluster, fp.Job("j", groups, gang=gang, constraints=[TOGETHER]))
    assert per_rack(plan.placed) == {"b": 4}


def test_adding_same_property_keeps_the_majority_in_place():
    cluster, web = cluster_of(*racks(a=1, b=2)), job(count=3, constraints=[APART])
    run(cluster, web)
    plan = run(cluster, changed(web, constraints=[TOGETHER]))
    assert (nodes_of(plan.stopped), per_rack(plan.placed)) == (["a0"], {"b": 1})


def test_an_even_spread_outweighs_fit():
    cluster = cluster_of(*racks(a=3), *racks(64_000, b=1, c=1))
    plan = run(cluster, job(type="batch", count=9, spreads=[fp.Spread("${meta.rack}", 100)]))
    assert per_rack(plan.placed) == {"a": 3, "b": 3, "c": 3}


def test_values_without_a_target_share_the_rest():
    cluster = cluster_of(*(node(name, datacenter=name) for name in ("dc1", "dc2", "dc3")))
    plan = run(cluster, job(count=8, spreads=[fp.Spread("${node.datacenter}", 50, {"dc1": 50})]))
    assert (len(plan.placed), Counter(nodes_of(plan.placed))["dc1"]) == (8, 4)


def test_a_target_of_zero_is_used_only_when_nothing_else_fits():
    spread = fp.Spread("${meta.rack}", targets={"a": 100, "b": 0})
    assert per_rack(run(cluster_of(*racks(b=1, a=1)), job(count=2, spreads=[spread])).placed) == {
        "a": 2
    }
    plan = run(cluster_of(*racks(1000, b=1, a=1)), job(count=2, spreads=[spread]))
    assert per_rack(plan.placed) == {"a": 1, "b": 1}


def test_a_spread_is_judged_without_what_the_plan_stops():
    cluster, web = cluster_of(*racks(a=1, b=1)), job(count=2, spreads=[fp.Spread("${meta.rack}")])
    run(cluster, web)
    assert per_rack(run(cluster, changed(web, payload="v2")).placed) == {"a": 1, "b": 1}


def test_matching_an_affinity_never_lowers_a_score():
    cluster = cluster_of(node("x"), node("y", meta={"disk": "ssd"}))
    likes = [fp.Affinity("${meta.disk}", "=", "ssd", 20), fp.Affinity("${meta.no}", "=", "1", 80)]
    plan = run(cluster, job(cpu=7800, resources={"memory": 8000}, affinities=likes))
    assert nodes_of(plan.placed) == ["y"]


def test_a_negative_affinity_is_a_last_resort():
    cluster = cluster_of(*racks(1000, a=1, b=1))
    plan = run(cluster, job(count=2, affinities=[fp.Affinity("${meta.rack}", "=", "a", -50)]))
    assert [a.node for a in plan.placed] == ["b0", "a0"]


def test_preferred_nodes_go_first_while_they_have_room():
    cluster = cluster_of(node("a", 1000), node("b", 2000))
    with cluster.trial():
        plan = run(cluster, job(type="batch", count=3, prefer=["b", "gone"]))
        assert [a.node for a in plan.placed] == ["b", "b", "a"]
    rows = cluster.place({"cpu": [1000] * 3}, prefer=["b"], now=0)
    assert list(rows.nodes) == ["b", "b", "a"]


def test_a_services_copies_would_rather_not_share_a_node():
    assert nodes_of(run(cluster_of(node("a"), node("b")), job(count=2)).placed) == ["a", "b"]
    plan = run(cluster_of(node("a"), node("b")), job(count=2, type="batch"))
    assert nodes_of(plan.placed) == ["a", "a"]
