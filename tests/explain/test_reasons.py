import json
import math

import pytest
from msgspec.structs import replace

import fairpack as fp
from support.builders import cluster_of, job, node, racks, run

GPU = fp.Device("gpu", 2, "T4")


def only(cluster, name="web", on=None):
    (group,) = cluster.explain(name, on).groups
    return group


def causes(group):
    return {(why.kind, why.subject) for why in group.reasons}


def test_every_failing_reason_is_given_with_its_nodes():
    cluster = cluster_of(
        node("small", memory=1024, meta={"disk": "hdd"}, datacenter="west"),
        node("slow", cpu=500, meta={"disk": "ssd"}),
        node("away", pool="other", status="down"),
    )
    rule = fp.Constraint("${meta.disk}", "=", "ssd")
    run(cluster, job(resources={"memory": 2048}, constraints=[rule], datacenters=["dc*"]))
    group = only(cluster)
    assert (group.verdict, group.nodes, group.fitting) == ("never_fits", 3, 0)
    assert sorted((why.kind, why.subject, why.nodes, why.found) for why in group.reasons) == [
        ("constraint", "${meta.disk} = ssd", ["away"], []),
        ("constraint", "${meta.disk} = ssd", ["small"], ["hdd"]),
        ("datacenter", "dc*", ["small"], ["west"]),
        ("pool", "default", ["away"], ["other"]),
        ("resource", "cpu", ["slow"], []),
        ("resource", "memory", ["small"], []),
        ("status", "down", ["away"], []),
    ]
    assert [fit.node for fit in group.nearest] == ["slow", "small", "away"]
    assert causes(only(cluster, on="slow")) == {("resource", "cpu")}
    text = str(cluster.explain("web", "small"))
    assert '${meta.disk} = ssd: the node has "hdd"' in text
    assert "memory: needs 2048 MiB, only 1024 MiB even when empty" in text


def test_not_now_is_told_from_never():
    cluster = cluster_of(node("a"), node("b"), node("tiny", cpu=100))
    run(cluster, job("x", cpu=7000), job("y", cpu=5000), job(cpu=4000), job("huge", cpu=8001))
    group = only(cluster)
    assert group.verdict == "no_room"
    full, small = group.reasons
    assert (full.asked, full.free, full.nodes, full.permanent) == (4000, 3000, ["a", "b"], False)
    assert (small.usable, small.nodes, small.permanent) == (100, ["tiny"], True)
    assert [fit.node for fit in group.nearest] == ["b", "a", "tiny"]
    assert "does not fit now" in str(cluster.explain("web"))
    assert "never" not in str(cluster.explain("web"))
    assert "can never run" in str(cluster.explain("huge"))


def test_a_closed_node_is_no_reason_to_say_never():
    cluster = cluster_of(node("a", mode="draining", status="disconnected"))
    run(cluster, job(), job("gang", count=2, gang=True))
    assert causes(only(cluster)) == {("status", "draining"), ("status", "disconnected")}
    assert only(cluster).verdict == only(cluster, "gang").verdict == "no_room"


def test_no_nodes():
    cluster = fp.Cluster()
    run(cluster, job())
    assert "no nodes" in str(cluster.explain("web"))


def test_the_swap_opt_in_is_named_when_it_is_what_is_missing():
    cluster = cluster_of(node("shy", resources={"swap": 4096}), node("bare"))
    run(cluster, job(resources={"swap": 1024}))
    assert causes(only(cluster, on="shy")) == {("swap", "allow_swap")}
    assert causes(only(cluster, on="bare")) == {("resource", "swap")}
    assert "has not opted in" in str(cluster.explain("web"))


def test_avoiding_swap():
    cluster = cluster_of(node("a", resources={"swap": 4096}, allow_swap=True))
    run(cluster, job(avoid_swap=True))
    assert causes(only(cluster)) == {("swap", "avoid_swap")}


@pytest.mark.parametrize(
    ("operator", "wanted", "version", "is_mentioned"),
    [
        ("version", ">= 1.2.0", "1.4.0-beta1", True),
        ("version", ">= 1.2.0", "v1.4.0-8a3f2c1", True),
        ("semver", ">= 1.4.0", "1.4.0-beta1", True),
        ("version", ">= 1.2.0", "0.9.0-beta1", False),
        ("version", ">= 1.2.0", "0.9.0", False),
    ],
)
def test_a_pre_release_is_mentioned_where_it_is_the_cause(operator, wanted, version, is_mentioned):
    cluster = cluster_of(node("p", attributes={"v": version}), node("q", attributes={"v": "1.4.0"}))
    run(cluster, job(constraints=[fp.Constraint("${attr.v}", operator, wanted)]))
    for answer in cluster.explain("web", "p"), cluster.explain("web"):
        assert version in str(answer)
        assert ("pre-release" in str(answer)) == is_mentioned


def test_devices():
    mixed = [fp.Device("gpu", 1, "T4"), fp.Device("gpu", 2, "A100")]
    cluster = cluster_of(node("t4", devices=[GPU]), node("mixed", devices=mixed), node("none"))
    a100 = [fp.Constraint("${device.model}", "=", "A100")]
    run(cluster, job("x", count=2, resources={"gpu": 0.6}, constraints=a100))
    run(cluster, job(resources={"gpu": 0.5}, constraints=a100))
    by_node = {why.nodes[0]: why for why in only(cluster).reasons}
    assert (by_node["t4"].kind, by_node["t4"].found) == ("device", ["T4"])
    assert (by_node["mixed"].asked, by_node["mixed"].free) == (0.5, 0.4)
    assert str(by_node["none"]) == "gpu: needs 0.5, the node has none"


def test_a_share_that_is_split_over_devices():
    cluster = cluster_of(node("a", devices=[GPU]))
    run(cluster, job(count=3, resources={"gpu": 0.6}))
    assert "split over devices" in str(cluster.explain("web"))


@pytest.mark.parametrize(
    ("ports", "words", "verdict"),
    [
        ([fp.Port(f"p{n}") for n in range(4)], "dynamic ports: needs 4, only 3 even", "never_fits"),
        ([fp.Port(f"p{n}") for n in range(3)], "dynamic ports: needs 3, only 2 free", "no_room"),
        ([fp.Port("a", 80)], "port 80: in use", "no_room"),
        ([fp.Port("a", 22)], "port 22: reserved", "never_fits"),
        ([fp.Port("a", 80, "pub")], "ports on pub: the node has no such network", "never_fits"),
    ],
)
def test_ports_are_named(ports, words, verdict):
    cluster = cluster_of(node("a", dynamic_ports=(100, 102), reserved_ports=[22]))
    run(cluster, job("x", ports=[fp.Port("http", 80), fp.Port("rpc")]), job(ports=ports))
    assert words in str(cluster.explain("web"))
    assert only(cluster).verdict == verdict


def test_limits_are_named():
    cluster = cluster_of(*racks(a=2, b=1), node("loose"))
    run(cluster, job(count=5, constraints=[fp.Constraint("${meta.rack}", "distinct_property", 2)]))
    reached, missing = only(cluster).reasons
    assert only(cluster).verdict == "limited"
    assert (reached.subject, reached.found) == ("${meta.rack} distinct_property 2", ["a", "b"])
    assert (missing.nodes, missing.permanent) == (["loose"], True)


@pytest.mark.parametrize(
    ("rule", "limit", "detail"),
    [
        (
            fp.Constraint(operator="distinct_hosts"),
            "distinct_hosts (at most 1 copy per node)",
            "already reached (3 nodes",
        ),
        (
            fp.Constraint("${meta.rack}", "distinct_property"),
            "distinct_property (at most 1 copy per meta.rack)",
            'already reached in "a", "b" (3 nodes',
        ),
        (
            fp.Constraint("${meta.rack}", "distinct_property", 2),
            "distinct_property (at most 2 copies per meta.rack)",
            'already reached in "a", "b" (3 nodes',
        ),
        (
            fp.Constraint("${meta.rack}", "same_property"),
            "same_property (all copies in one meta.rack)",
            'the node has "b"; the other copies are elsewhere',
        ),
    ],
)
def test_the_text_says_which_count_limit_blocks_a_job(rule, limit, detail):
    cluster = cluster_of(*racks(a=2, b=1))
    assert f"Limited by {limit} on" in str(cluster.headroom(job(constraints=[rule]).groups[0]))
    run(cluster, job(count=20, constraints=[rule]))
    # Under same_property, the limit alone is to blame only once the job's own rack is gone.
    if rule.operator == "same_property":
        cluster.update_nodes([replace(n, pool="other") for n in cluster.nodes()[:2]])
    verdict, *details = str(cluster.explain("web")).splitlines()
    assert verdict.endswith(f"is blocked by {limit}")
    assert any(line.startswith(f"    {limit}: {detail}") for line in details)


def test_the_unit_of_cpu_is_given_only_with_an_amount_of_it():
    cluster = cluster_of(node("a"))
    run(cluster, job(cpu=9000), job("big", resources={"memory": 9000}))
    assert "cpu is in thousandths of a core" in str(cluster.explain("web")).splitlines()[-1]
    assert "cpu" not in str(cluster.explain("big"))


def test_burst_limits_are_totalled():
    cluster = cluster_of(node("a", reserved={"memory": 2048}))
    run(cluster, job(count=4, resources={"memory": 2048, "memory_max": 4096}))
    assert "of 6144 MiB usable; limits total 12288 MiB" in str(cluster.explain("web"))


def test_request_use_and_charge():
    cluster = cluster_of(node("a"), admission={"memory": fp.Volatile(0.5)})
    placed = run(cluster, job("x", resources={"memory": 8000})).placed
    cluster.report_usage(placed.ids, {"memory": [5000]}, now=1)
    run(cluster, job(resources={"memory": 4000}), now=1)
    figures = "8000 MiB requested, 5000 MiB used, 5000 MiB charged"
    assert figures in str(cluster.explain("web"))
    assert figures in str(cluster.explain("x"))
    assert only(cluster, "x").charges["cpu"].used is None


def test_an_overcommit_cap_and_overload():
    cluster = cluster_of(node("a"), admission={"cpu": fp.Unchecked(max_overcommit=2)})
    placed = run(cluster, job(cpu=6000, count=3)).placed
    (why,) = only(cluster).reasons
    assert (why.kind, why.free) == ("overcommit", 4000)
    cluster.report_usage(placed.ids, {"cpu": [5000, 5000]}, now=1)
    assert ("overloaded", "cpu") in causes(only(cluster))


def test_the_parts_of_a_score():
    cluster = cluster_of(node("a", meta={"disk": "ssd"}), node("b"))
    likes = [fp.Affinity("${meta.disk}", "=", "ssd", 50)]
    run(cluster, job(cpu=4000, resources={"memory": 4096}, affinities=likes, prefer=["a"]))
    (placement,) = only(cluster).placements
    score = placement.score
    assert placement.node == "a"
    assert score.fit == pytest.approx((20 - 2 * 10**0.5) / 18, abs=5e-5)
    assert score.affinity == score.preferred == pytest.approx(2, abs=1e-3)
    assert score.total == pytest.approx(score.fit + score.affinity + score.preferred)
    assert only(cluster, on="b").best[0].score.total == pytest.approx(score.fit)


def test_scores_stay_finite_under_a_target_of_nothing():
    cluster = cluster_of(*racks(a=1, b=1), node("loose"))
    run(cluster, job(count=2, spreads=[fp.Spread("${meta.rack}", 100, {"a": 100, "b": 0})]))
    answer = cluster.explain("web")
    assert all(math.isfinite(fit.score.total) for fit in answer.groups[0].best)
    assert len(answer.groups[0].best) == 3
    assert json.loads(json.dumps(answer.to_dict(), allow_nan=False))["job"] == "web"


def test_unknown_names_and_wrong_types():
    cluster = cluster_of(node("a"))
    run(cluster, job())
    with pytest.raises(fp.NotFoundError, match="no job"):
        cluster.explain("nope")
    with pytest.raises(fp.NotFoundError, match="no node"):
        cluster.explain("web", "nope")
    with pytest.raises(fp.InputError, match="job"):
        cluster.explain(3)


def test_a_node_s_text_cannot_steer_a_terminal():
    cluster = cluster_of(node("a", meta={"k": "\x1b[2J\nx"}))
    run(cluster, job(constraints=[fp.Constraint("${meta.k}", "=", "v")]))
    assert 'has "\\x1b[2J\\nx"' in str(cluster.explain("web"))
