"""Threads, interruptions and hostile values each have a defined outcome."""

from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pytest

import fairpack as fp
from support.interrupts import ctrl_c, needs_timers


def cluster_of(count, cpu=8000):
    cluster = fp.Cluster()
    cluster.add_nodes(fp.Node(f"n{i}", {"cpu": cpu, "memory": 8192}) for i in range(count))
    return cluster


def job(id, count=1, **resources):
    return fp.Job(id, [fp.Group("g", count, resources)], type="batch")


def test_eight_threads_keep_every_invariant():
    cluster = cluster_of(150)

    def work(thread):
        rng, issued = np.random.default_rng(thread), []
        for step in range(25):
            # Over a thousand rows, so that some calls let go of the GIL.
            count = 1100 if step % 12 == 0 else 9
            ids = cluster.place(
                {"cpu": rng.integers(1, 900, count)}, user=f"u{thread}", now=step
            ).ids
            cluster.submit(job(f"{thread}-{step}", 3, cpu=700), now=step)
            with cluster.trial():
                cluster.set_node_status(f"n{step}", "down", now=step)
                cluster.schedule(now=step)
            issued += [*ids[ids >= 0], *cluster.schedule(now=step).placed.ids]
            cluster.finish(ids[ids >= 0][1:], now=step)
            assert cluster.free(f"n{step}")["cpu"] >= 0
        return issued

    with ThreadPoolExecutor(8) as threads:
        issued = [id for ids in threads.map(work, range(8), timeout=600) for id in ids]
    assert sorted(issued) == list(range(1, len(issued) + 1))
    assert {node.status for node in cluster.nodes()} == {"ready"}
    free = sum(cluster.free(node.id)["cpu"] for node in cluster.nodes())
    assert free + cluster.allocations().columns()["resources.cpu"].sum() == 150 * 8000
    cluster._engine.audit()


@needs_timers
@pytest.mark.parametrize("call", ["place", "schedule"])
def test_ctrl_c_undoes_a_long_call(call):
    cluster, rows = cluster_of(2000, cpu=10**6), np.ones(10_000_000, np.int64)
    cluster.submit(job("large", 10_000_000, cpu=1), now=0)
    before = cluster.snapshot()
    with ctrl_c() as press, pytest.raises(KeyboardInterrupt):
        press(0.15)
        cluster.place({"cpu": rows}, now=1) if call == "place" else cluster.schedule(now=1)
    assert cluster.snapshot() == before
    cluster._engine.audit()
    assert cluster.place({"cpu": 1}, now=1).ids.tolist() == [1]


def test_a_progress_callback_cannot_reenter_and_its_error_undoes_the_round():
    cluster = cluster_of(2000, cpu=10**6)
    cluster.submit(job("large", 10_000_000, cpu=1), now=0)
    with pytest.raises(fp.FairpackError, match="from inside one of its own calls"):
        cluster.schedule(now=0, progress=lambda placed: cluster.free("n0"))
    assert len(cluster.allocations()) == 0


BAD_AMOUNTS = [
    float("nan"),
    float("inf"),
    -1,
    -1e-9,
    2**31,
    5 * 10**19,
    10**400,
    0.5,
    "lots",
    None,
    True,
    b"1",
    1j,
    [1],
    object(),
]


@pytest.mark.parametrize("amount", BAD_AMOUNTS, ids=lambda amount: type(amount).__name__)
def test_a_bad_amount_names_its_row_and_changes_nothing(amount):
    cluster = cluster_of(2)
    before = cluster.snapshot()
    calls = {
        "nodes[1].resources.cpu": lambda: cluster.add_nodes(
            [fp.Node("a", {"new": 1}), fp.Node("b", {"cpu": amount})]
        ),
        "jobs[1].groups[0].resources.cpu": lambda: cluster.submit(
            [job("a", cpu=1), job("b", cpu=amount)], now=5
        ),
        "resources.cpu[1]": lambda: cluster.place({"cpu": [1, amount]}, now=5),
    }
    for field, call in calls.items():
        with pytest.raises(fp.InputError) as error:
            call()
        assert error.value.field == field
        assert cluster.snapshot() == before


@pytest.mark.parametrize(
    "column",
    [
        np.array([1000, 2000], np.int32),
        np.array([1000, 2000], np.uint64),
        np.array([1000, 2000], ">i8"),
        np.array([1000.0, 2000.0], np.float32),
        np.array([1000, 7, 2000])[::2],
        np.array([2000, 1000])[::-1],
        np.array([1000, "2 cores"], object),
        range(1000, 3000, 1000),
        (Decimal(1000), np.int16(2000)),
    ],
    ids=repr,
)
def test_a_column_may_be_of_any_numeric_kind(column):
    cluster = cluster_of(1)
    cluster.place({"cpu": column}, now=0)
    assert [a.resources for a in cluster.allocations()] == [{"cpu": 1000}, {"cpu": 2000}]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: c.place({"cpu": np.ones((2, 2), int)}, now=1), r"resources.cpu\[0\]"),
        (lambda c: c.place({"cpu": np.array([True])}, now=1), r"resources.cpu\[0\]"),
        (lambda c: c.place({"cpu": np.array([1 + 2j])}, now=1), r"resources.cpu\[0\]"),
        (lambda c: c.place({"cpu": np.ma.array([1, 2], mask=[0, 1])}, now=1), r"cpu\[1\]"),
        (lambda c: c.place({"cpu": [1, 2], "memory": [1]}, now=1), "1 rows where 2"),
        (lambda c: c.place([1, 2], now=1), "must be a mapping"),
        (lambda c: c.place({3: 1}, now=1), "must be a string"),
        (lambda c: c.place({"cpu": 1}, user="", now=1), "user: must not be empty"),
        (lambda c: c.place({f"r{i}": 1 for i in range(300)}, now=1), "at most 256 kinds"),
        (lambda c: c.finish(np.array([1.0]), now=1), r"ids\[0\]"),
        (lambda c: c.finish([1, -1], now=1), r"ids\[1\]: allocation -1 was never issued"),
        (lambda c: c.finish([1, 2], now=1), "allocation 2 was never issued"),
        (lambda c: c.finish([2**70], now=1), r"ids\[0\]"),
        (lambda c: c.finish([1], status="lost", now=1), "status"),
        (lambda c: c.schedule(now=float("nan")), "now: must be seconds"),
        (lambda c: c.schedule(now=float("inf")), "now: must be seconds"),
        (lambda c: c.schedule(now="soon"), "now: must be a number"),
        (lambda c: c.schedule(), "now: must be given"),
        (lambda c: c.free("nowhere"), 'no node "nowhere"'),
        (lambda c: c.stop("nothing", now=1), 'no job "nothing"'),
        (lambda c: c.add_nodes([fp.Node("a"), fp.Node("a")]), "given twice"),
        (lambda c: c.add_nodes(fp.Node("\ud800")), r"nodes\[0\].id"),
        (lambda c: c.add_nodes([{"id": "a"}]), "must be a fairpack.Node"),
        (lambda c: c.add_nodes(fp.Node("a", devices=[fp.Device(count=10**9)])), "at most 4096"),
        (lambda c: c.submit([job("a"), job("a")], now=1), "given twice"),
        (lambda c: c.submit(job("a", 10**12), now=1), "count: must be from 0 to 10000000"),
        (lambda c: c.submit(job("a" * 5000), now=1), "at most 1024 bytes"),
    ],
)
def test_a_bad_call_is_refused_whole(call, message):
    cluster = cluster_of(1)
    cluster.place({"cpu": 1}, now=0)
    before = cluster.snapshot()
    with pytest.raises(fp.InputError, match=message):
        call(cluster)
    assert cluster.snapshot() == before


def test_a_payload_that_is_deep_or_contains_itself_is_refused():
    deep, circular = [], []
    for _ in range(500):
        deep = [deep]
    circular.append(circular)
    for payload in (deep, circular, {"run": print}):
        with pytest.raises(fp.InputError, match="payload"):
            fp.Cluster().submit(fp.Job("a", [fp.Group("g", payload=payload)]), now=0)


def test_repeated_ids_and_a_clock_that_goes_back_are_harmless():
    cluster = cluster_of(1)
    (id,) = cluster.place({"cpu": 1000}, now=100).ids
    cluster.finish([id, id], now=50)
    cluster.finish(np.array([]), now=0)
    assert (cluster.now, cluster.free("n0")["cpu"]) == (100, 8000)
