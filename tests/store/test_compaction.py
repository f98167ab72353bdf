"""Compaction goes in steps, and the store is whole after each."""

import pytest

import fairpack as fp
from fairpack.store import is_url
from support.crashes import CONFIG, calls
from support.stores import numbers_in_log

pytestmark = pytest.mark.usefixtures("small_steps")


def is_compacting(cluster):
    return cluster._store._compactor._compaction is not None


def commits_in_log(location):
    return len(numbers_in_log(location))


@pytest.mark.parametrize("seed", range(2))
def test_the_store_holds_every_call_after_every_step(new_location, seed):
    calls_in_a_compaction, logs = 0, []
    stride = 15 if is_url(new_location) else 1  # A connection takes far longer than a call.
    with fp.Cluster.open(new_location, CONFIG, sync=False) as cluster:
        for at, _ in zip(range(300), calls(cluster, seed), strict=False):
            calls_in_a_compaction += is_compacting(cluster)
            if at % stride == 0:
                assert fp.Cluster.load(new_location).snapshot() == cluster.snapshot()
            if at % 20 == 0:
                logs.append(commits_in_log(new_location))
    assert calls_in_a_compaction > 20
    assert max(logs) < 300


def test_a_compaction_that_was_cut_short_is_begun_again(new_location):
    with fp.Cluster.open(new_location, sync=False) as cluster:
        cluster.add_nodes(fp.Node(f"n{at}", {"cpu": 1000}) for at in range(200))
        while not is_compacting(cluster):
            cluster.place({"cpu": 1}, now=0)
        before = cluster.snapshot()
    left_in_log = commits_in_log(new_location)
    with fp.Cluster.open(new_location, sync=False) as cluster:
        assert cluster.snapshot() == before
        for _ in range(left_in_log + 1000):
            cluster.place({"cpu": 1}, now=0)
    assert fp.Cluster.load(new_location).snapshot() == cluster.snapshot()
    assert commits_in_log(new_location) < 1000
