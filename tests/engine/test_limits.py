"""A limit is checked before the work that it guards, and is not used up by what has gone."""

import subprocess
import sys

import pytest

import fairpack as fp
from support.builders import batch, cluster_of, job, node, run

CAPPED = """
import itertools, resource, numpy as np, fairpack as fp
cluster = fp.Cluster()
cluster.add_nodes(fp.Node("n", {"cpu": 1000}))
cluster.place({"cpu": 1})
def many(value, shape=2_000_000_000):
    return np.broadcast_to(value, shape)
def job(**fields):
    return fp.Job("j", [fp.Group("g", **fields)])
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + (512 << 20),) * 2)
for call in open(0).read().splitlines():
    try:
        eval(call)
        print("accepted")
    except fp.InputError as error:
        print(str(error)[:200])
"""
PAST_LIMITS = {
    'cluster.place({"cpu": many(1)})': "100000000 rows",
    'cluster.place({"cpu": many(np.int32(1))})': "100000000 rows",
    'cluster.place({"gpu": many(0.5)})': "100000000 rows",
    'cluster.place({"cpu": many(1, (1, 2_000_000_000))})': "100000000 rows",
    'cluster.place({"cpu": range(10**30)})': "100000000 rows",
    'cluster.place({f"r{i}": many(1, 10**7) for i in range(300)})': "256 kinds",
    "cluster.finish(many(1))": "100000000 rows",
    "cluster.mark_healthy(range(10**12))": "100000000 rows",
    'cluster.report_usage(1, {"cpu": many(1)})': "100000000 rows",
    'cluster.pin("allocation", many(1))': "100000000 rows",
    'cluster.stop(many("j"))': "100000000 rows",
    'cluster.add_nodes(many(fp.Node("a", {})))': "10000000",
    'cluster.add_nodes([fp.Node("a", {})] * 10_000_001)': "10000000",
    'cluster.submit(fp.Job("j", [fp.Group("g")] * 2_000_000))': "groups: must be at most 10000",
    'cluster.place({"cpu": 1}, [fp.Constraint("a", "=", "b")] * 10**6)': "at most 1000,",
    'cluster.place({"cpu": many(np.int8(1), 99_000_000), "memory": [1, 2]})': "has 2 rows",
    "cluster.submit(job(count=10**12))": "10000000",
    "cluster.submit(job(payload=range(10**12)))": "100000000",
    "cluster.submit(job(payload=many(1)))": "100000000",
    'cluster.add_nodes(fp.Node("a", {"gpu": 2 * 10**6}))': "4096",
    'cluster.add_nodes(fp.Node("a", {}, devices=[fp.Device("gpu", 2 * 10**9)]))': "4096",
}


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's cap on address space")
def test_input_past_a_limit_is_refused_under_a_cap_on_memory():
    child = subprocess.run(
        [sys.executable, "-c", CAPPED], input="\n".join(PAST_LIMITS), text=True, capture_output=True
    )
    answers = dict(zip(PAST_LIMITS, child.stdout.splitlines(), strict=False))
    assert {call: why for call, why in answers.items() if PAST_LIMITS[call] not in why} == {}
    assert len(answers) == len(PAST_LIMITS)
    assert (child.returncode, child.stderr) == (0, "")


def test_a_payload_may_have_long_lists_under_the_names_of_fields():
    cluster, payload = fp.Cluster(), {"groups": [0] * 30_000}
    cluster.submit(job(payload=payload))
    assert cluster.job("web").groups[0].payload == payload


def test_rows_that_were_not_placed_leave_no_names_behind():
    cluster = cluster_of(node("n"))
    cluster.schedule(now=0)
    before = cluster.snapshot()
    cluster.place({"typo": 0.5}, now=0)
    cluster.place({"cpu": 1}, pool="typo", now=0)
    assert cluster.snapshot() == before


def by_a_row(cluster, name):
    cluster.finish(cluster.place({"cpu": 1, name: [0, 1]}, now=0).ids[0], now=0)


def by_a_job(cluster, name):
    run(cluster, batch(name, resources={name: 0.5}))
    cluster.stop(name, now=0)
    cluster.schedule(now=0)


def by_a_node(cluster, name):
    cluster.add_nodes(node(name, resources={name: 1}))
    assert cluster.place({name: 1}, now=0).nodes[0] == name
    cluster.remove_nodes(name, now=0)


@pytest.mark.parametrize("strategy", ["binpack", "tight"])
@pytest.mark.parametrize("use", [by_a_row, by_a_job, by_a_node])
def test_resources_that_nothing_needs_any_more_make_room_for_others(use, strategy):
    cluster = cluster_of(node("n", resources={"licence": 5}), strategy=strategy)
    run(cluster, job(resources={"awaited": 1}))
    for number in range(300):
        use(cluster, f"r{number}")
        cluster.gc(now=0, force=True)
    cluster.add_nodes(node("new", resources={"x": 1, "y": 2, "awaited": 1}))
    cluster._engine.audit()
    for copy in (cluster.fork(), fp.Cluster.restore(cluster.snapshot())):
        assert [a.resources for a in copy.schedule(now=0).placed] == [{"cpu": 1000, "awaited": 1}]
        rows = copy.place({"x": [1, 1, 0], "y": [2, 0, 0], "licence": [0, 0, 5]}, now=0)
        assert rows.nodes.tolist() == ["new", None, "n"]


def test_resources_that_are_in_use_still_count():
    cluster = cluster_of(node("n", resources={f"r{number}": 1 for number in range(251)}))
    with pytest.raises(fp.InputError, match="at most 256 kinds"):
        cluster.submit(job(resources={"another": 1}))
