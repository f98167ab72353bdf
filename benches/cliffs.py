"""Whether ten times the work costs at most 15 times as much, in each direction that work can grow.

Each case runs at two sizes, in a process of its own, and the least CPU time of a few runs counts.
Exits 1 if a case is over, or if either memory figure is. Name cases to run only those. Linux only.
"""

import sys
from collections.abc import Callable
from functools import partial
from random import Random
from typing import Any

import fairpack as fp
from growth import ASK, alone, asks_of, cluster_of, grow, job, resident_megabytes, scheduled, timed

MAX_RATIO = 15
RUNS = 2
SMALL_ASK = {"cpu": 500, "memory": 512}
DAY = 86_400


def batch(name: object, user: object = "u", ask: dict[str, int] = ASK, count: int = 1) -> fp.Job:
    return fp.Job(str(name), [fp.Group("g", count, ask)], "batch", str(user))


def full_cluster(nodes: int, config: fp.Config) -> fp.Cluster:
    """Of nodes that each run four copies of one user's job."""
    cluster = fp.Cluster(config)
    size = {name: 4 * amount for name, amount in ASK.items()}
    cluster.add_nodes(fp.Node(str(at), size) for at in range(nodes))
    scheduled([batch("first", "first", count=4 * nodes)], cluster)
    return cluster


def nodes(size: int) -> float:
    """Nodes, with ten rows on each"""
    cluster, asks = cluster_of(size), asks_of(10 * size, 64)
    return timed(lambda: cluster.place(asks, now=0))


def distinct_asks(size: int) -> float:
    """Rows with no two asks alike, ten to a node"""
    cluster, asks = cluster_of(size // 10), asks_of(size, 0)
    return timed(lambda: cluster.place(asks, now=0))


def kept_from_best_nodes(size: int, group_of: Callable[[int], dict[str, Any]]) -> float:
    """Jobs with no two asks alike, three to a node."""
    cluster, random = fp.Cluster(), Random(1)
    size_of_node = {"cpu": 32_000, "memory": 65_536, "gpu": 4}
    cluster.add_nodes(
        fp.Node(str(at), size_of_node, meta={"kind": at % 10}) for at in range(size // 3)
    )

    def one(at: int) -> fp.Job:
        group = group_of(at)
        ask = {"cpu": random.randrange(500, 5000), "memory": random.randrange(500, 9000)}
        group["resources"] = ask | group.get("resources", {})
        return fp.Job(str(at), [fp.Group("g", **group)], "batch", str(at % 20))

    return scheduled([one(at) for at in range(size)], cluster)[0]


def with_gpus(size: int) -> float:
    """Jobs with no two asks alike, each with a GPU"""
    return kept_from_best_nodes(size, lambda _: {"resources": {"gpu": 1}})


def with_ports(size: int) -> float:
    """The same, with a static port instead"""
    return kept_from_best_nodes(size, lambda at: {"ports": [fp.Port("http", 80 + at % 4)]})


def with_affinities(size: int) -> float:
    """The same, with an affinity for a tenth of the nodes instead"""
    affinity = fp.Affinity("${meta.kind}", "=", 1)
    return kept_from_best_nodes(size, lambda _: {"affinities": [affinity]})


def jobs(size: int) -> float:
    """Jobs of one copy, of 200 users"""
    return scheduled([batch(at, at % 200) for at in range(size)], cluster_of(size // 10))[0]


def users(size: int) -> float:
    """Users, with one job each"""
    return scheduled([batch(at, at) for at in range(size)], cluster_of(size // 10))[0]


def groups(size: int) -> float:
    """Groups in one job"""
    members = [fp.Group(f"g{at}", 1, SMALL_ASK) for at in range(size)]
    return scheduled([fp.Job("job", members, "batch")], cluster_of(size // 10))[0]


def gang_members(size: int) -> float:
    """Members of a gang"""
    gang = fp.Job("gang", [fp.Group("g", size, ASK)], "batch", gang=True)
    return scheduled([gang], cluster_of(size // 10))[0]


def victims(size: int, gang: bool = False) -> float:
    """Victims in one round"""
    cluster = full_cluster(size, fp.Config(preemption=fp.Preemption(min_runtime=0)))
    claimant = fp.Job("second", [fp.Group("g", size, ASK)], "batch", "second", gang=gang)
    seconds, placed = scheduled([claimant], cluster)
    assert placed == size
    return seconds


def gang_victims(size: int) -> float:
    """Victims of one gang"""
    return victims(size, gang=True)


def pending_members(size: int) -> float:
    """Members of a pending gang that is stopped"""
    cluster = full_cluster(size, fp.Config(preemption=fp.Preemption(min_runtime=0)))
    gang = fp.Job("second", [fp.Group("g", size, ASK)], "batch", "second", gang=True)
    assert scheduled([gang], cluster)[1] == size
    return timed(lambda: (cluster.stop("second", now=0), cluster.schedule(now=0)))


def blocked_asks(size: int) -> float:
    """Waiting jobs with no two asks alike, on as many full nodes"""
    asks = ({"cpu": 1000 + at % 1000, "memory": 1024 + at // 1000} for at in range(size))
    waiting = [batch(at, at % 200, ask) for at, ask in enumerate(asks)]
    return scheduled(waiting, full_cluster(size, fp.Config()))[0]


def kept_records(size: int) -> float:
    """Finished jobs, kept and then collected"""
    cluster = cluster_of(size // 10)
    scheduled([batch(at, at % 200) for at in range(size)], cluster)
    ids = cluster.allocations().ids

    def finish_and_collect() -> None:
        cluster.finish(ids, now=1)
        cluster.schedule(now=1)
        assert len(cluster.gc(now=2 * DAY).jobs) == size

    return timed(finish_and_collect)


# With the smaller size.
CASES: dict[Callable[[int], float], int] = {
    nodes: 10_000,
    distinct_asks: 100_000,
    with_gpus: 10_000,
    with_ports: 10_000,
    with_affinities: 10_000,
    jobs: 100_000,
    users: 10_000,
    groups: 1000,  # a job may have 10,000
    gang_members: 10_000,
    victims: 5000,
    gang_victims: 5000,
    pending_members: 5000,
    blocked_asks: 10_000,
    kept_records: 10_000,
}


def megabytes_for_rows() -> float:
    """1,000,000 rows on 100,000 nodes"""
    return grow(100_000, 64)[2]


def megabytes_for_jobs() -> float:
    """1,000,000 jobs of one copy on 100,000 nodes"""
    before, cluster = resident_megabytes("VmRSS"), cluster_of(100_000)
    for first in range(0, 1_000_000, 10_000):
        some = [job(number, resources=SMALL_ASK) for number in range(first, first + 10_000)]
        assert scheduled(some, cluster)[1] == len(some)
    return resident_megabytes() - before


MAX_MEGABYTES: dict[Callable[[], float], int] = {megabytes_for_rows: 200, megabytes_for_jobs: 1000}


def has_no_cliff(case: Callable[[int], float], size: int) -> bool:
    runs = [(alone(case, size), alone(case, 10 * size)) for _ in range(RUNS)]
    small, large = map(min, zip(*runs, strict=True))
    cells = f"{size:,} | {small * 1e3:,.0f} | {large * 1e3:,.0f} | {large / small:.1f}"
    print(f"| {case.__doc__} | {cells} |", flush=True)
    return large <= MAX_RATIO * small


def fits_in(case: Callable[[], float], most: int) -> bool:
    megabytes = alone(case)
    print(f"{case.__doc__}: {megabytes:,.0f} MB, where the target is {most:,}", flush=True)
    return megabytes < most


def main(names: list[str]) -> bool:
    checks = {case.__name__: partial(has_no_cliff, case, size) for case, size in CASES.items()}
    checks |= {case.__name__: partial(fits_in, case, most) for case, most in MAX_MEGABYTES.items()}
    print("| What grows | From | ms | Ten times as many, ms | Ratio |")
    missed = [name for name in names or checks if not checks[name]()]
    if missed:
        print("Over the target:", ", ".join(missed))
    return not missed


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
