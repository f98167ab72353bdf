"""The bounded histories against all the samples, and through undo, snapshots and the store."""

from fractions import Fraction
from math import ceil

import numpy as np
import pytest

import fairpack as fp
from support.builders import cluster_of, node

SIZE = 2**31 - 1


def apart(policy, requests):
    """Each request on a node of its own, and a function that gives their charges."""
    nodes = [node(str(at), cpu=SIZE, resources={"seat": 1}) for at in range(len(requests))]
    cluster = cluster_of(*nodes, admission={"cpu": policy})
    rows = cluster.place({"cpu": requests, "seat": 1}, now=0)
    return cluster, rows.ids, lambda: np.array([SIZE - cluster.free(n)["cpu"] for n in rows.nodes])


@pytest.mark.parametrize("percentile", [1, 50, 95, 99.5, 100])
def test_the_percentile_rounds_up_by_at_most_four_percent_of_the_request(percentile):
    rng, window, step = np.random.default_rng(1), 36_000, 300
    requests = np.array([1, 7, 25, 999, 4096, 83_199, 10**9])
    cluster, ids, charges = apart(fp.Reclaim(1, window, percentile), requests)
    times = np.arange(0, 3 * window, step)
    drift = np.abs(np.sin(times / 20_000))[:, None]
    samples = (1.5 * drift * rng.beta(1, 2, (len(times), len(ids))) * requests).astype(np.int64)
    for at, now in enumerate(times):
        cluster.report_usage(ids, {"cpu": samples[at]}, now=now)
        if now >= window:
            # Samples leave a sixth of the window at a time.
            oldest = (now // (window // 6) - 6) * (window // 6)
            kept = samples[(oldest <= times) & (times <= now)]
            error = charges() - np.percentile(kept, percentile, axis=0, method="higher")
            assert ((error >= 0) & (error <= 0.04 * requests)).all()


@pytest.mark.parametrize("factor", [0, 0.01, 0.3, 0.75, 0.8, 0.85, 0.99, 1])
@pytest.mark.parametrize("percentile", [50, 90, 99])
def test_the_charge_for_bursts_is_the_documented_one(factor, percentile):
    rng, window = np.random.default_rng(3), 400
    requests = np.repeat([1, 7, 999, 4096, 83_199, 10**9], 20)
    cluster, ids, charges = apart(fp.Reclaim(factor, window, percentile), requests)
    # On the edges of the bins, where the percentiles are exact.
    bins = rng.integers(0, 30, len(ids)) * rng.random((window + 1, len(ids))) ** 3
    bins = np.where(rng.random(bins.shape) < 0.005, rng.integers(0, 38, bins.shape), bins // 1)
    samples = bins.astype(np.int64) * requests // 25
    for now, used in enumerate(samples):
        cluster.report_usage(ids, {"cpu": used}, now=now)
    ranks = [percentile, 100 - (100 - percentile) / 10]
    uses, bursts = np.percentile(samples, ranks, axis=0, method="higher").tolist()
    expected = []
    for request, use, burst in zip(requests.tolist(), uses, bursts, strict=True):
        margin = (1 - Fraction(str(factor))) * max(request - use, 0)
        expected.append(ceil(max(use + margin, min(burst, request, use + 5 * margin))))
    assert charges().tolist() == expected


def test_far_above_the_request_the_percentile_is_the_peak():
    cluster, ids, charges = apart(fp.Reclaim(1, 100, 50), [100])
    for now in range(101):
        cluster.report_usage(ids, {"cpu": 200 + now}, now=now)
    assert charges() == [300]


def test_counts_that_would_overflow_keep_their_proportions():
    cluster, ids, charges = apart(fp.Reclaim(1, 600, 90), [100])
    cluster.report_usage(np.repeat(ids, 72_000), {"cpu": np.resize([19, 20], 72_000)}, now=0)
    cluster.report_usage(np.repeat(ids, 1000), {"cpu": np.resize([79, 80], 1000)}, now=600)
    assert charges() == [20]


@pytest.mark.parametrize(("step", "late"), [(300, 0), (60, 0), (7, 60)])
def test_the_hours_peak(step, late):
    rng, times = np.random.default_rng(2), np.arange(0, 3 * 3600, step) + 2**32 - 5000
    falling = 10**6 - 10 * np.arange(len(times))
    walk = 10**6 + rng.integers(-50, 49, len(times)).cumsum()
    samples = np.column_stack([falling, walk, rng.integers(0, 10**6, len(times))])
    cluster, ids, charges = apart(fp.Volatile(0), [10**6] * 3)
    for at, now in enumerate(times):
        cluster.report_usage(ids, {"cpu": samples[at]}, now=now)
        low, high = (samples[(now - 3600 - s < times) & (times <= now)].max(0) for s in (0, late))
        assert ((low <= (found := charges())) & (found <= high)).all()


@pytest.mark.parametrize("policy", [fp.Volatile(), fp.Reclaim(window=3600)])
def test_history_does_not_grow(policy):
    cluster, ids, _ = apart(policy, [10**6])
    empty = len(cluster.snapshot())
    for now in range(0, 3 * 3600, 5):
        cluster.report_usage(ids, {"cpu": 10**6 - 50 * now}, now=now)
    assert len(cluster.snapshot()) - empty < 800


def test_a_retried_report_counts_once():
    cluster, ids, _ = apart(fp.Reclaim(), [100])
    cluster.report_usage(ids, {"cpu": 50}, now=1)
    before = cluster.snapshot()
    cluster.report_usage(ids, {"cpu": 50}, now=1)
    assert cluster.snapshot() == before


def test_work_whose_end_is_undone_still_goes_stale():
    cluster, ids, charges = apart(fp.Volatile(0), [100])
    cluster.report_usage(ids, {"cpu": 10}, now=0)
    with cluster.trial():
        cluster.finish(ids, now=0)
        cluster.schedule(now=9000)
    assert charges() == [10]
    cluster.schedule(now=9000)
    assert charges() == [100]


POLICIES = [fp.Reserved(), fp.Unchecked(3), fp.Volatile(0.3), *[fp.Reclaim(0.9, "1h")] * 3]


def act(cluster, seed):
    rng = np.random.default_rng(seed)
    now = (cluster.now or 0) + rng.choice([0, 300, 900, 4000], p=[0.1, 0.5, 0.35, 0.05])
    ids = cluster.allocations().ids
    some = ids[rng.random(len(ids)) < 0.9]
    match rng.choice(4, p=[0.15, 0.08, 0.07, 0.7]):
        case 0:
            cluster.place({"cpu": rng.integers(0, 3000, 4), "memory": 1000}, now=now)
        case 1:
            cluster.finish(some[::3], now=now)
        case 2:
            cpu, memory = (POLICIES[at] for at in rng.integers(len(POLICIES), size=2))
            cluster.configure(fp.Config(admission={"cpu": cpu, "memory": memory}))
        case 3:
            names = rng.permutation(["cpu", "memory"])[: rng.integers(1, 3)].tolist()
            cluster.report_usage(some, {n: rng.integers(0, 1500, len(some)) for n in names}, now)
    cluster._engine.audit()


@pytest.mark.parametrize("seed", range(4))
def test_undo_snapshots_and_the_store_lose_nothing(seed, tmp_path):
    with fp.Cluster.open(tmp_path / "state.db", sync=False) as cluster:
        cluster.add_nodes([node("a"), node("b")])
        for step in range(1000 * seed, 1000 * seed + 300, 5):
            before = cluster.snapshot()
            with cluster.trial():
                for other in range(5):
                    act(cluster, [step, other])
            cluster._engine.audit()
            assert cluster.snapshot() == before
            twin = fp.Cluster.restore(before)
            for each in (cluster, twin):
                for other in range(2):
                    act(each, step + other)
            assert twin.snapshot() == cluster.snapshot()
            assert [twin.free(name) for name in "ab"] == [cluster.free(name) for name in "ab"]
    assert fp.Cluster.load(tmp_path / "state.db").snapshot() == twin.snapshot()
