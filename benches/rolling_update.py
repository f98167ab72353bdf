"""A round of a rolling update must not cost more because other services are running."""

import statistics
import sys
import time

import fairpack as fp

OTHERS = (100, 10_000)
COPIES = 400
MOST_RATIO = 2


def service(name: str, count: int, payload: int) -> fp.Job:
    ask = {"cpu": 250, "memory": 512}
    return fp.Job(name, [fp.Group("app", count, ask, max_parallel=1, payload=payload)])


def updating_cluster(others: int) -> fp.Cluster:
    cluster = fp.Cluster()
    cluster.add_nodes(fp.Node(f"n{at}", {"cpu": 16_000, "memory": 65_536}) for at in range(1000))
    cluster.submit([service(f"other{at}", 3, 1) for at in range(others)], now=0)
    cluster.submit(service("web", COPIES, 1), now=0)
    cluster.schedule(now=0)
    cluster.submit(service("web", COPIES, 2), now=0)
    return cluster


def step_seconds(cluster: fp.Cluster, now: float) -> float:
    began = time.perf_counter()
    plan = cluster.schedule(now=now)
    cluster.finish(plan.stopped.ids, now=now)
    cluster.mark_healthy(plan.placed.ids, now=now)
    seconds = time.perf_counter() - began
    assert len(plan.placed) == len(plan.stopped) == 1
    return seconds


def main() -> int:
    clusters = [updating_cluster(others) for others in OTHERS]
    steps = [[step_seconds(cluster, step / 10) for cluster in clusters] for step in range(COPIES)]
    few, many = map(statistics.median, zip(*steps, strict=True))
    for others, seconds in zip(OTHERS, (few, many), strict=True):
        print(f"{others:,} other services: {seconds * 1e6:.0f} µs a round")
    print(f"ratio {many / few:.2f} (at most {MOST_RATIO})")
    return many / few > MOST_RATIO


if __name__ == "__main__":
    sys.exit(main())
