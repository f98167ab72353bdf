"""The tuned NumPy placer that fairpack is measured beside, and the unit of cost that it defines."""

from collections.abc import Callable
from functools import partial
from math import log
from statistics import median
from time import process_time
from timeit import repeat

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float32]

RESOURCES = ("cpu", "memory", "disk")
NODE_SIZES = [(32_000, 65_536), (64_000, 262_144), (96_000, 393_216), (128_000, 262_144)]


def fastest_exponential() -> tuple[np.ufunc, float]:
    """With its base. Which one NumPy has vector code for depends on the CPU."""
    bases = {np.exp: np.e, np.exp2: 2.0}
    sample = np.random.default_rng(0).random(20_000, dtype=np.float32)
    seconds = {each: min(repeat(partial(each, sample), number=20)) for each in bases}
    fastest = min(bases, key=seconds.__getitem__)
    return fastest, bases[fastest]


class NumpyPlacer:
    """What a careful NumPy user would write: float32 columns, no temporaries, best node of all."""

    def __init__(self, capacity: Ints, free: Ints) -> None:
        self.free = np.array(free.T, dtype=np.float32, order="C")  # exact below 2**24
        self.exponential, base = fastest_exponential()
        self.scale = np.array(log(10, base) / capacity.T[:2], dtype=np.float32, order="C")
        self.left = np.empty_like(self.free)
        self.least = np.empty_like(self.free[0])
        self.unfit = np.empty(len(free), dtype=bool)

    def place(self, ask: Floats) -> int:
        np.subtract(self.free, ask[:, None], out=self.left)
        np.less(self.left.min(axis=0, out=self.least), 0, out=self.unfit)
        cost = self.left[:2]
        self.exponential(np.multiply(cost, self.scale, out=cost), out=cost)
        total = np.add(cost[0], cost[1], out=cost[0])
        total += np.multiply(self.unfit, np.float32(100), out=self.least)
        node = int(total.argmin())
        if self.unfit[node]:
            return -1
        self.free[:, node] -= ask
        return node


def draw_asks(rng: np.random.Generator, count: int) -> Ints:
    return rng.integers([250, 256, 100], [8000, 24_000, 2000], size=(count, 3))


def draw_capacity(rng: np.random.Generator, nodes: int) -> Ints:
    sizes = np.array(NODE_SIZES)[rng.integers(len(NODE_SIZES), size=nodes)]
    reserved = rng.integers(0, 2000, size=sizes.shape)  # so that nodes are not four exact kinds
    return np.column_stack([sizes - reserved, np.full(nodes, 1_000_000)])


def numpy_placement(clock: Callable[[], float] = process_time, batches: int = 200) -> float:
    """The seconds that the NumPy placer takes for one placement on 10,000 nodes, here and now."""
    rng = np.random.default_rng(1)
    capacity = draw_capacity(rng, 10_000)
    placer, times = NumpyPlacer(capacity, capacity), []
    # Short batches, so that on a busy machine the median is one that was not interrupted.
    for asks in draw_asks(rng, 25 * batches).astype(np.float32).reshape(-1, 25, 3):
        start = clock()
        for ask in asks:
            placer.place(ask)
        times.append((clock() - start) / len(asks))
    return median(times)
