import copy
import pickle
import subprocess
import sys
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

import fairpack as fp

MAX = 2**31 - 1


def packed(items, capacity, budget=0.02, **options):
    """Pack whole numbers, and check all that a packing promises."""
    packing = fp.pack(items, capacity, budget=budget, **options)
    loads = np.zeros((packing.bins, len(capacity)), dtype=np.int64)
    np.add.at(loads, packing.assignment, items)
    assert (loads <= capacity).all()
    assert list(dict.fromkeys(packing.assignment.tolist())) == list(range(packing.bins))
    assert 1 <= packing.lower_bound <= packing.bins
    return packing


def fewest_bins(items, capacity, loads=()):
    if not len(items):
        return len(loads)
    item, rest = items[0], items[1:]
    choices = [
        (*loads[:b], load + item, *loads[b + 1 :])
        for b, load in enumerate(loads)
        if (load + item <= capacity).all()
    ]
    return min(fewest_bins(rest, capacity, choice) for choice in [*choices, (*loads, item)])


def hard_items(count=200):
    """Items whose lower bound, in bins of 1000, is out of reach."""
    return np.random.default_rng(0).integers(100, 450, (count, 8))


def test_small_instances_match_exhaustive_search():
    rng = np.random.default_rng(0)
    for _ in range(300):
        capacity = rng.choice([0, 1, 6, 12, 100, MAX], rng.integers(1, 4))
        items = rng.integers(0, capacity // rng.integers(1, 3) + 1, (7, len(capacity)))
        packing = packed(items, capacity)
        assert packing.bins == fewest_bins(items, capacity)


def test_search_finds_a_perfect_packing_that_greedy_misses():
    rng = np.random.default_rng(1)
    pairs = rng.integers(250, 375, (2, 12, 3))
    items = rng.permutation(np.concatenate([*pairs, 1000 - pairs.sum(axis=0)]))
    assert packed(items, [1000] * 3, budget=0).bins > 12
    assert packed(items, [1000] * 3, budget=1).bins == 12


@pytest.mark.parametrize(
    ("items", "capacity", "bins"),
    [
        ([[34]] * 10, [100], 5),
        ([[60]] * 4 + [[45]] * 4, [100], 6),
        ([[6, 5, 5], [5, 6, 5], [5, 5, 6]], [10, 10, 10], 3),
        ([[0, 0]] * 3, [5, 5], 1),
        ([[0, 0]] * 3, [0, 0], 1),
        ([[0, 0], [0, 3], [0, 3]], [0, 5], 2),
        ([[MAX], [MAX - 1], [1], [1]], [MAX], 3),
        ([[2**30], [2**30]], [MAX], 2),
    ],
)
def test_the_bound_proves_these_optimal(items, capacity, bins):
    packing = packed(items, capacity, budget=1e12)
    assert (packing.bins, packing.lower_bound) == (bins, bins)


def test_overflows_too_small_for_a_float_are_seen():
    items = MAX // 3 + np.random.default_rng(0).integers(-3, 4, (60, 3))
    assert packed(items, [MAX] * 3).bins < 30


@pytest.mark.parametrize(
    ("count", "dimensions", "largest", "slack"),
    [(100_000, 3, 600, 1.08), (100_000, 2, 3, 1.01), (500, 50, 200, 1.35), (5_000, 1, 700, 1.01)],
)
def test_large_instances(count, dimensions, largest, slack):
    items = np.random.default_rng(0).integers(0, largest, (count, dimensions))
    packing = packed(items, [1000] * dimensions, budget=0.005)
    assert packing.bins <= slack * packing.lower_bound


def test_a_seed_repeats_and_more_budget_never_hurts():
    runs = [packed(hard_items(), [1000] * 8, budget) for budget in (0, 0.01, 0.1, 0.1)]
    assert runs[0].bins > runs[1].bins >= runs[2].bins
    assert runs[2] == runs[3] != packed(hard_items(), [1000] * 8, 0.1, seed=1)


@pytest.mark.parametrize("limit", [0, 0.05, "50ms", timedelta(milliseconds=50)])
def test_a_time_limit_ends_an_unlimited_search(limit):
    packing = packed(hard_items(), [1000] * 8, budget=None, time_limit=limit)
    assert packing.bins > packing.lower_bound


@pytest.mark.parametrize("items", [[], np.empty((0, 2))])
def test_no_items(items):
    assert fp.pack(items, [1, 1]) == fp.Packing(0, 0, [])


def test_any_array_layout_reads_the_same():
    items = hard_items(30)
    expected = fp.pack(items, [1000] * 8, budget=0)
    strided = np.repeat(items, 2, axis=1)[:, ::2]
    others = [items.astype(dtype) for dtype in (">i2", "u8", "f2", "f4", "f8", object)]
    for same in (items.tolist(), np.asfortranarray(items), strided, *others):
        assert fp.pack(same, (1000.0,) * 8, budget=0) == expected
    assert fp.pack([5, 6, 5], 10) == fp.pack([[5], [6], [5]], [10]) == fp.Packing(2, 2, [0, 1, 0])


@pytest.mark.parametrize(
    ("items", "capacity", "bins", "lower_bound"),
    [
        ([0.1] * 10, 1, 1, 1),
        (np.full(10, 0.1, dtype=np.float32), 1, 1, 1),
        ([0.1, 0.2, 0.1 + 0.2], 0.3, 2, 2),
        ([Decimal("0.25"), Fraction(3, 4)], 1, 1, 1),
        ([0.5, 0.500000001], 1, 2, 2),
        ([1e-30] * 4, 2e-30, 2, 2),
        ([5e-324] * 2, 5e-324, 2, 2),
        ([1 / 3, 1 / 3], 1 / 3, 2, 2),
        ([1 / 3] * 3, 1, 2, 1),
        ([1, 1e-20], 1, 2, 1),
        ([[0.5, MAX - 1], [0.5, 1]], [1, MAX], 1, 1),
    ],
)
def test_fractions(items, capacity, bins, lower_bound):
    packing = fp.pack(items, capacity)
    assert (packing.bins, packing.lower_bound) == (bins, lower_bound)


@pytest.mark.parametrize(
    ("items", "capacity", "field", "cause"),
    [
        ([[1, 1], [1, 11]], [10, 10], "items[1][1]", "11 is more than a bin's capacity of 10"),
        ([1, 11], 10, "items[1]", "more than a bin"),
        ([[1]], [0], "items[0][0]", "more than a bin"),
        ([[1, 1], [-2, 1]], [10, 10], "items[1][0]", "must not be negative, but is -2"),
        ([[1]], [-1], "capacity[0]", "negative"),
        ([[np.nan]], [1], "items[0][0]", "finite"),
        ([[1]], np.inf, "capacity", "finite"),
        ([[1]], [2**31], "capacity[0]", "over the limit"),
        ([[2**70]], [1], "items[0][0]", "over the limit"),
        ([[10**400]], [1], "items", "from 0 to"),
        ([[1, "2"]], [3, 3], "items[0][1]", "must be a number, not '2'"),
        ([[1, None]], [3, 3], "items[0][1]", "must be a number"),
        ([[1j]], [3], "items[0][0]", "must be a number"),
        ([[True]], [3], "items[0][0]", "must be a number"),
        ([[1]], {"cpu": 1}, "capacity", "must be a number"),
        (np.ma.array([1, 2], mask=[0, 1]), 3, "items", "masked"),
        ([[1, 2], [1]], [3, 3], "items", "rows of one length"),
        ([1, 2], [3, 3], "items", r"needs shape \(n, 2\)"),
        ([[1, 2, 3]], [3, 3], "items", r"not \(1, 3\)"),
        (1, 3, "items", "needs shape"),
        ([[1]], [[3]], "capacity", "one amount for each dimension"),
        ([[]], [], "capacity", "one amount for each dimension"),
    ],
)
def test_bad_amounts_are_named(items, capacity, field, cause):
    with pytest.raises(fp.InputError, match=cause) as raised:
        fp.pack(items, capacity)
    assert raised.value.field == field


@pytest.mark.parametrize(
    ("option", "values"),
    [
        ("budget", [-1, np.nan, np.inf, "1", True]),
        ("seed", [-1, 2**64, 1.5, None]),
        ("time_limit", [-1, np.nan, "soon"]),
    ],
)
def test_bad_options_are_named(option, values):
    for value in values:
        with pytest.raises(fp.InputError) as raised:
            fp.pack([1], 1, **{option: value})
        assert raised.value.field == option


def test_a_packing_is_a_value():
    packing = fp.pack([5, 6, 5], 10)
    assert repr(packing) == "Packing(bins=2, lower_bound=2, assignment=[0, 1, 0])"
    assert repr(fp.pack([1] * 500, 1)).endswith("assignment=[0, 1, 2, ..., 497, 498, 499])")
    assert packing != fp.Packing(2, 2, [0, 1, 1])
    assert packing != "packing"
    for twin in (packing, pickle.loads(pickle.dumps(packing)), copy.deepcopy(packing)):
        assert {twin} == {packing}
        assert not twin.assignment.flags.writeable


def test_other_threads_run_meanwhile_and_ctrl_c_stops_the_search():
    """The search has no end, so only a thread that runs beside it can stop it."""
    script = f"""
import _thread, signal, threading, time, fairpack as fp
def press():
    began = time.process_time()
    while time.process_time() < began + 0.2:
        time.sleep(0.01)
    _thread.interrupt_main()
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
try:
    threading.Thread(target=press).start()
    fp.pack({hard_items().tolist()}, [1000] * 8, budget=1e12)
except KeyboardInterrupt:
    print("stopped")
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert run.stdout == "stopped\n"
