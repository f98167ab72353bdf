"""`rows.why`."""

import random

import pytest

import fairpack as fp
from support.builders import batch, cluster_of, job, node, run


def why(cluster, resources, **rules):
    rows = cluster.place(resources, now=cluster.now or 0, **rules)
    assert [reason is None for reason in rows.why] == (rows.ids > 0).tolist()
    return rows.why.tolist()


def test_room():
    cluster = cluster_of(node("a", 1000, 500), node("b", 500, 1000))
    assert why(cluster, {"cpu": [900, 2000, 2000], "memory": [900, 1, 2000]}) == [
        "no node has enough free cpu and memory at once",
        "no node has that much cpu, even empty",
        "no node has that much cpu or memory, even empty",
    ]
    assert why(cluster, {"memory": [900, 900]}) == [None, "no node has enough free memory"]
    assert why(cluster, {"cpu": 1, "gpu": 1, "fpga": 1}) == ["no node has any gpu or fpga"]
    cluster.add_nodes(node("c", 500, 500, devices=[fp.Device("gpu", 2)]))
    assert why(cluster, {"gpu": [0.6] * 3}) == [None, None, "no node has enough free gpu"]
    cluster.set_node_mode(["a", "b", "c"], "ineligible", now=0)
    assert why(cluster, {"cpu": 1})[0].startswith("every node is down, disconnected, ineligible")


@pytest.mark.parametrize(
    ("rules", "reason"),
    [
        ({"pool": "gpus"}, 'pool "gpus" has no nodes'),
        ({"datacenters": ["eu*"]}, "no node of its pool is in datacenter eu*"),
        ({"constraints": [fp.Constraint("${meta.disk}", "=", "nvme")]}, "${meta.disk} = nvme"),
        ({"constraints": [fp.Constraint("${meta.disk}", "=", "ssd")]}, "such as ml:NoSchedule"),
        ({}, "no node that its rules allow has that much cpu"),
    ],
)
def test_rules(rules, reason):
    tainted = node("b", meta={"disk": "ssd"}, taints=[fp.Taint("ml")])
    assert reason in why(cluster_of(node("a", 1), tainted), {"cpu": 2}, **rules)[0]


def test_no_nodes():
    assert why(fp.Cluster(), {"cpu": 1}) == ["the cluster has no nodes"]


def test_limits_name_the_user_or_account():
    cluster = cluster_of(node("n"))
    cluster.set_user("lab", quota={"cpu": 1000})
    cluster.set_user("ann", parent="lab", max_running=2)
    assert why(cluster, {"cpu": [600, 600, 1, 1]}, user="ann") == [
        None,
        'it would exceed the cpu quota of "lab"',
        None,
        '"ann" has reached its max_running',
    ]


def test_other_works_rules():
    cluster = cluster_of(node("n"))
    run(cluster, job(apart_from=[fp.Peers({"noisy": "yes"})]))
    assert "apart_from" in why(cluster, {"cpu": 1}, labels={"noisy": "yes"})[0]


def test_held_room():
    cluster = cluster_of(node("n"), fair_share=fp.FairShare(hold_after=0))
    run(cluster, batch("small", 4000, expected_runtime=100))
    run(cluster, batch("large", 8000), now=1)
    assert cluster.free("n")["cpu"] == 4000
    assert "held for a waiting job" in why(cluster, {"cpu": 1000})[0]


@pytest.mark.parametrize("count", [5, 300])
def test_the_resources_that_are_named_are_those_that_no_node_has_free(count):
    draw, names = random.Random(count), ("cpu", "memory", "disk")
    nodes = [fp.Node(f"n{i}", dict.fromkeys(names, 100)) for i in range(count)]
    cluster, seen = cluster_of(*nodes), set()
    for _ in range(12):
        asks = {name: [draw.randint(1, 100) for _ in range(count)] for name in names}
        reasons = why(cluster, asks)
        free = [cluster.free(each.id) for each in nodes]
        most = {name: max(room[name] for room in free) for name in names}
        for row, reason in enumerate(reasons):
            if reason:
                short = " or ".join(name for name in names if asks[name][row] > most[name])
                words = short or "cpu and memory and disk at once"
                assert reason == f"no node has enough free {words}"
                seen.add(words)
        ids = cluster.allocations().ids.tolist()
        cluster.finish(draw.sample(ids, len(ids) // 10), now=0)
    assert len(seen) > 1


def test_a_node_that_is_full_of_stopping_and_pending_work_is_just_full():
    cluster = cluster_of(node("n", 4000))
    cluster.evict(run(cluster, job(cpu=3000)).placed.ids, now=0)
    cluster.schedule(now=0)
    assert why(cluster, {"cpu": [250, 5000], "memory": 1}) == [
        "no node has enough free cpu",
        "no node has that much cpu, even empty",
    ]


def test_held_quota():
    cluster = cluster_of(node("n"), fair_share=fp.FairShare(hold_after=0))
    cluster.set_user("ann", quota={"cpu": 3000})
    run(cluster, batch("large", 2000, count=2, user="ann"))
    reasons = why(cluster, {"cpu": [500, 1500]}, user="ann")
    assert ["held" in reason for reason in reasons] == [True, False]


def test_room_that_a_system_job_keeps():
    cluster = cluster_of(node("n"))
    cluster.finish(run(cluster, job(type="system")).placed.ids, "failed", now=1)
    assert "held for a system job" in why(cluster, {"cpu": 8000})[0]


@pytest.mark.parametrize("status", ["down", "disconnected"])
def test_a_node_that_would_do_but_takes_no_work_is_not_denied(status):
    cluster = cluster_of(node("small", 1), node("large"))
    cluster.set_node_status("large", status, now=0)
    assert why(cluster, {"cpu": 2}) == ["no node, of those that take work, has enough free cpu"]


def test_an_overfull_node_is_not_said_to_lack_what_it_has_free():
    cluster = cluster_of(fp.Node("n", {"cpu": 4000, "memory": 8000}))
    cluster.place({"cpu": 3000}, now=0)
    cluster.update_nodes(fp.Node("n", {"cpu": 2000, "memory": 8000}))
    assert why(cluster, {"cpu": 2000, "memory": 500})[0].endswith("or overfull")
