"""`place(key=)` is safe to repeat."""

import numpy as np
import pytest

import fairpack as fp
from support.builders import cluster_of, node

DAY = 86_400
ASK = {"cpu": [1000, 9000, 1000], "memory": 1024, "gpu": 0.6}


def gpu_node():
    return node("n", devices=[fp.Device("gpu", 2)])


def answer(rows):
    return [column.tolist() for column in (rows.ids, rows.nodes, rows.devices, rows.why)]


def test_a_repeat_gets_the_same_rows_whatever_has_happened_since(tmp_path):
    with fp.Cluster.open(tmp_path / "s.db", sync=False) as cluster:
        cluster.add_nodes(gpu_node())
        first = answer(cluster.place(ASK, key="k", now=0))
    assert first[:3] == [[1, -1, 2], ["n", None, "n"], [(0,), (), (1,)]]
    with fp.Cluster.open(tmp_path / "s.db", sync=False) as cluster:
        cluster.remove_nodes("n", now=1)
        cluster.gc(now=2, force=True)
        cluster.add_nodes(node("large", 10**6, devices=[fp.Device("gpu", 8)]))
        for copy in (cluster, cluster.fork(), fp.Cluster.restore(cluster.snapshot())):
            assert answer(copy.place(ASK, key="k", now=DAY - 1)) == first
            assert not copy.allocations()


def test_an_ask_may_be_spelt_another_way():
    cluster = cluster_of(gpu_node())
    first = cluster.place(ASK, key="k", now=0)
    same = {"gpu": [0.6] * 3, "fpga": 0, "memory": "1GiB", "cpu": np.int32(ASK["cpu"])}
    before = cluster.snapshot()
    assert cluster.place(same, key="k", now=0) == first
    assert cluster.snapshot() == before


def test_a_name_that_has_become_a_devices_is_the_same_ask():
    cluster = cluster_of(node("n"))
    cluster.place({"fpga": 1}, key="k", now=0)
    cluster.add_nodes(node("f", devices=[fp.Device("fpga", 1)]))
    assert cluster.place({"fpga": 1}, key="k", now=0).ids.tolist() == [-1]


@pytest.mark.parametrize(
    ("other", "difference"),
    [
        ({"resources": {"cpu": 2}}, "other resources"),
        ({"resources": {"cpu": [1, 1]}}, "other resources"),
        ({"resources": {"cpu": 1, "memory_max": 5}}, "other resources"),
        ({"user": "ann"}, "another user"),
        ({"pool": "all"}, "other rules"),
        ({"labels": {"a": "b"}}, "other rules"),
        ({"constraints": [fp.Constraint("${meta.a}", "is_set")]}, "other rules"),
    ],
)
def test_a_key_is_refused_with_another_ask(other, difference):
    cluster = cluster_of(node("n"))
    cluster.place({"cpu": 1}, key="k", now=0)
    before = cluster.snapshot()
    with pytest.raises(fp.InputError, match=f'key: "k" was already used with {difference}'):
        cluster.place(**{"resources": {"cpu": 1}} | other, key="k", now=1)
    assert cluster.snapshot() == before


@pytest.mark.parametrize("interval", [None, 1])
def test_a_key_expires_on_time_with_or_without_collection(interval):
    cluster = cluster_of(node("n"), retention=fp.Retention(key=100, interval=interval))
    ids = [cluster.place({"cpu": 1}, key="k", now=now).ids[0] for now in (0, 99, 100, 199, 200)]
    assert ids == [1, 1, 2, 2, 3]
    cluster._engine.audit()


def test_expired_keys_do_not_pile_up():
    cluster = cluster_of(retention=fp.Retention(key=10, interval=None))
    sizes = []
    for now in range(1000, 3000):
        cluster.place({"cpu": 1}, key=f"k{now}", now=now)
        sizes.append(len(cluster.snapshot()))
    assert sizes[-1] < sizes[20] + 10
    cluster.gc(now=4000)
    assert len(cluster.snapshot()) < sizes[0]


def test_an_undone_call_neither_uses_a_key_nor_forgets_one():
    cluster = cluster_of(node("n"), retention=fp.Retention(key=10))
    cluster.place({"cpu": 1}, key="old", now=0)
    with cluster.trial():
        cluster.place({"cpu": 2}, key="old", now=50)
        cluster.place({"cpu": 2}, key="new", now=50)
    cluster._engine.audit()
    assert cluster.place({"cpu": 1}, key="old", now=1).ids[0] == 1
    assert cluster.place({"cpu": 3}, key="new", now=1).ids[0] == 2


@pytest.mark.parametrize("key", ["", " ", "k" * 1025, 17, b"k", "\ud800"])
def test_a_bad_key_is_refused(key):
    with pytest.raises(fp.InputError, match="key"):
        cluster_of(node("n")).place({"cpu": 1}, key=key)
