"""Fair share at scale: scoring, a round under a long backlog, and one preemption decision.

    python benches/fair_share.py [scoring] [backlog] [accounts] [preemption]

Prints each figure beside its target, and exits 1 on a miss. Needs a release build.
"""

import gc
import sys
from collections.abc import Callable, Iterator
from statistics import median
from time import process_time
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import fairpack as fp
from peers import numpy_placement

USERS = 1000
SHAPES = [{"cpu": 1000 + 250 * a, "memory": 2048 + 1024 * b} for a in range(8) for b in range(8)]
PREEMPTING = fp.Config(preemption=fp.Preemption())


class Figure(NamedTuple):
    text: str
    is_met: bool


def seconds(call: Callable[..., Any], *arguments: Any) -> float:
    start = process_time()
    result = call(*arguments)
    spent = process_time() - start
    del result
    return spent


def cluster_of(nodes: int, cpu: int, memory: int, config: fp.Config | None = None) -> fp.Cluster:
    cluster = fp.Cluster(config)
    cluster.add_nodes(fp.Node(f"n{at}", {"cpu": cpu, "memory": memory}) for at in range(nodes))
    return cluster


def job(name: str, user: str, resources: dict[str, int], count: int = 1, **fields: Any) -> fp.Job:
    return fp.Job(name, [fp.Group("g", count, resources)], "batch", user, **fields)


def numpy_dru(
    users: NDArray[np.int64],
    priorities: NDArray[np.int64],
    turns: NDArray[np.int64],
    requests: NDArray[np.int64],
    capacity: NDArray[np.int64],
) -> NDArray[np.float64]:
    """Scores in the order given. `requests` has a row for each resource."""
    order = np.lexsort((turns, -priorities, users))
    firsts = np.flatnonzero(np.diff(users[order], prepend=-1))
    scores = np.zeros(len(order))
    for amounts, total in zip(requests, capacity, strict=True):
        amounts = amounts[order]
        amounts[firsts[1:]] -= np.add.reduceat(amounts, firsts)[:-1]  # restarts the sum
        np.maximum(scores, np.cumsum(amounts) / total, out=scores)
    unsorted = np.empty_like(scores)
    unsorted[order] = scores
    return unsorted


def scoring() -> Iterator[Figure]:
    rng, jobs, copies = np.random.default_rng(1), 100_000, 10
    users, priorities, shapes = (rng.integers(n, size=jobs) for n in (USERS, 3, len(SHAPES)))
    cluster = cluster_of(10_000, 256_000, 1 << 20)
    rows = enumerate(zip(users, priorities.tolist(), shapes, strict=True))
    cluster.submit(
        (job(str(at), f"u{u}", SHAPES[s], copies, priority=50 + p) for at, (u, p, s) in rows), now=0
    )
    placed = cluster.schedule(now=0).placed.columns()
    turns = placed["job"].astype(np.int64)
    assert len(turns) == jobs * copies
    requests = np.stack([placed["resources.cpu"], placed["resources.memory"]]).astype(np.int64)
    arguments = (
        users[turns],
        priorities[turns],
        turns,
        requests,
        np.array([256_000, 1 << 20]) * 10_000,
    )
    np.testing.assert_allclose(cluster.dru()["dru"], numpy_dru(*arguments), rtol=1e-9)
    pairs = [(seconds(cluster.dru), seconds(numpy_dru, *arguments)) for _ in range(7)]
    ours, theirs = map(median, zip(*pairs, strict=True))
    yield Figure(
        f"scoring 1,000,000 allocations: {ours * 1e3:.1f} ms, NumPy {theirs * 1e3:.0f} ms:"
        f" {theirs / ours:.1f} times as fast (at least 5)",
        theirs >= 5 * ours,
    )


def backlogged(waiting: int) -> tuple[fp.Cluster, list[int]]:
    """A full cluster with so many single-copy jobs waiting, and what runs there."""
    rng, cluster = np.random.default_rng(2), cluster_of(1000, 32_000, 131_072)

    def submit(first: int, count: int) -> None:
        draws = rng.integers([USERS, len(SHAPES)], size=(count, 2)).tolist()
        jobs = (job(str(at), f"u{u}", SHAPES[s]) for at, (u, s) in enumerate(draws, first))
        cluster.submit(jobs, now=0)

    submit(0, 20_000)
    short = waiting - cluster.schedule(now=0).waiting
    for first in range(0, short, 50_000):
        submit(20_000 + first, min(50_000, short - first))
    assert cluster.schedule(now=0).waiting > 0.99 * waiting
    return cluster, rng.permutation(cluster.allocations().ids).tolist()


def backlog() -> Iterator[Figure]:
    cases = [backlogged(10_000), backlogged(1_000_000)]
    for name, config in [("off", fp.Config()), ("on", PREEMPTING)]:
        costs = []
        for cluster, running in cases:
            cluster.configure(config)
            while len(stopped := cluster.schedule(now=0).stopped):
                cluster.finish(stopped.ids, now=0)
            times = []
            for _ in range(101):
                cluster.finish([running.pop()], now=0)
                times.append(seconds(cluster.schedule, 0))
                cluster.finish(cluster.allocations(status="stopping").ids, now=0)
            costs.append(median(times))
        few, many = costs
        yield Figure(
            f"a round after one finish, preemption {name}: {few * 1e3:.2f} ms with 10,000 waiting,"
            f" {many * 1e3:.2f} ms with 1,000,000: {many / few:.1f} times (at most 5)",
            many <= 5 * few,
        )


def round_among_many_users(config: fp.Config) -> float:
    """A round after one finish. Each of 10,000 users has work running or waiting."""
    rng, cluster = np.random.default_rng(4), cluster_of(1000, 32_000, 131_072, config)
    shapes = enumerate(rng.integers(len(SHAPES), size=50_000).tolist())
    cluster.submit((job(str(at), f"u{at % 10_000:04}", SHAPES[s]) for at, s in shapes), now=0)
    times = []
    for id in rng.permutation(cluster.schedule(now=0).placed.ids)[:101]:
        cluster.finish([id], now=0)
        times.append(seconds(cluster.schedule, 0))
    return median(times)


def accounts() -> Iterator[Figure]:
    """User "u1234" is in account "u123", and so on up to "u1"."""
    names = [f"u{at:0{digits}}" for digits in (2, 3, 4) for at in range(10**digits)]
    tree = fp.Config(users=[fp.User(name, parent=name[:-1]) for name in names])
    flat, nested = round_among_many_users(fp.Config()), round_among_many_users(tree)
    yield Figure(
        f"a round after one finish, 10,000 users: {flat * 1e3:.1f} ms if flat,"
        f" {nested * 1e3:.1f} ms in a tree four deep: {nested / flat:.1f} times (at most 2)",
        nested <= 2 * flat,
    )


def one_decision(users: int, per_node: int, victims: int) -> tuple[float, float]:
    """A whole round that evicts for one job, in seconds and in NumPy placements.

    Work is scattered at random. The unit is taken beside each round, as a machine's pace drifts.
    """
    rng, nodes = np.random.default_rng(3), 10_000
    cluster = cluster_of(nodes, 2000 * per_node, 4096 * per_node, PREEMPTING)
    homes = rng.permutation(nodes * per_node) % nodes
    owners = rng.integers(users, size=len(homes))
    size = {"cpu": 2000, "memory": 4096}
    pairs = zip(homes, owners, strict=True)
    cluster.adopt((fp.Adoption(f"n{n}", resources=size, user=f"u{u}") for n, u in pairs), now=0)
    ask, times, units = {name: amount * victims for name, amount in size.items()}, [], []
    for at in range(41):
        cluster.submit(job(f"j{at}", f"claimant{at}", ask), now=0)
        start = process_time()
        stopped = cluster.schedule(now=0).stopped
        times.append(process_time() - start)
        units.append(numpy_placement(batches=3))
        assert len(stopped) == victims
        cluster.finish(stopped.ids, now=0)
    return median(times), median(time / unit for time, unit in zip(times, units, strict=True))


def preemption() -> Iterator[Figure]:
    for users in (10, USERS):
        for per_node, victims in [(8, 1), (8, 4), (16, 8), (8, 8)]:
            cost, placements = one_decision(users, per_node, victims)
            yield Figure(
                f"evicting {victims} of a node's {per_node}, {users} users, 10,000 full nodes:"
                f" {cost * 1e6:.0f} µs, {placements:.1f} NumPy placements (at most 20)",
                placements <= 20,
            )


def main() -> int:
    gc.disable()
    parts = {part.__name__: part for part in (scoring, backlog, accounts, preemption)}
    misses = 0
    for name in sys.argv[1:] or parts:
        for figure in parts[name]():
            print("ok  " if figure.is_met else "MISS", figure.text, flush=True)
            misses += not figure.is_met
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
