"""Ten times as large an update, drain or scale-down must cost at most 15 times as much.

Each case sets up a cluster of a given size, and returns the work that is timed.
"""

import argparse
import sys
import time
from functools import partial

import fairpack as fp

MOST_RATIO = 15
ASK = {"cpu": 1000, "memory": 1000}
# A time that is shorter than this is measured again, and the least is taken.
ENOUGH_SECONDS = 1


def cluster_of(nodes: int, **config) -> fp.Cluster:
    """Each node has room for 16 copies."""
    cluster = fp.Cluster(fp.Config(**config))
    room = {name: 16 * amount for name, amount in ASK.items()}
    cluster.add_nodes(fp.Node(f"n{at}", room, meta={"rack": f"r{at // 10}"}) for at in range(nodes))
    return cluster


def service(count: int, payload: int, name: str = "web", **options) -> fp.Job:
    return fp.Job(name, [fp.Group("app", count, ASK, payload=payload, **options)])


def settle(cluster: fp.Cluster, jobs=(), *, one_by_one: bool = False) -> None:
    """Obeys plans until one is empty. `one_by_one` runs a round after each copy turns healthy."""
    cluster.submit(jobs, now=0)
    unmarked = []
    while True:
        plan = cluster.schedule(now=0)
        unmarked += plan.placed.ids.tolist()
        if not plan.stopped and not unmarked:
            return
        cluster.finish(plan.stopped.ids, now=0)
        cluster.mark_healthy([unmarked.pop() for _ in unmarked[: 1 if one_by_one else None]], now=0)


def update(size, options, one_by_one=False):
    cluster = cluster_of(size // 5)
    settle(cluster, service(size, 1, **options(size)))

    def work():
        settle(cluster, service(size, 2, **options(size)), one_by_one=one_by_one)
        assert cluster.deployment("web").status == "complete"

    return work


def scale_down(size):
    cluster = cluster_of(size // 5)
    options = {"scale_down": "worst", "spreads": [fp.Spread("${meta.rack}")], "max_parallel": 1}
    settle(cluster, service(size, 1, **options))

    def work():
        settle(cluster, service(size // 10, 1, **options))
        assert len(cluster.allocations(status="running")) == size // 10

    return work


def update_of_groups(size):
    def job(payload):
        groups = (fp.Group(f"g{at}", 5, ASK, payload=payload, max_parallel=1) for at in range(size))
        return fp.Job("web", list(groups))

    cluster = cluster_of(size)
    settle(cluster, job(1))

    def work():
        settle(cluster, job(2))
        assert cluster.deployment("web").status == "complete"

    return work


def drain(size, jobs):
    cluster = cluster_of(size)
    agent = fp.Job("agent", [fp.Group("agent", 1, ASK)], "system")
    settle(cluster, [agent, *jobs(size)])
    drained = [node.id for node in cluster.nodes()]
    cluster.add_nodes(fp.Node(f"new{at}", cluster.node("n0").resources) for at in range(size))

    def work():
        cluster.set_node_mode(drained, "draining", now=0)
        settle(cluster)
        assert all(a.node.startswith("new") for a in cluster.allocations(status="running"))

    return work


def one_service(nodes):
    return [service(10 * nodes, 1, max_parallel=1)]


def many_services(nodes):
    return [service(10, 1, f"web{at}", max_parallel=1) for at in range(nodes)]


def blocked_system_job(size, one_by_one=False):
    """Batch work fills every node, and ends in ten steps or on one node at a time."""
    cluster = cluster_of(size)
    whole_node = cluster.node("n0").resources
    cluster.submit(fp.Job("batch", [fp.Group("task", size, whole_node)], "batch"), now=0)
    tasks = cluster.schedule(now=0).placed.ids
    step = 1 if one_by_one else size // 10

    def work():
        settle(cluster, fp.Job("agent", [fp.Group("agent", 1, ASK)], "system"))
        for at in range(0, size, step):
            cluster.finish(tasks[at : at + step], now=0)
            assert len(cluster.schedule(now=0).placed) == step

    return work


def paced(size):
    return {"max_parallel": 1}


def tenth(size):
    return {"max_parallel": size // 10}


def with_surge(pace):
    return lambda size: pace(size) | {"max_surge": size // 10, "min_available": size}


def with_canaries(pace):
    return lambda size: pace(size) | {"canaries": size // 10, "auto_promote": True}


# A name, the larger size, and the case.
CASES = [
    ("update, max_parallel=1", 10_000, partial(update, options=paced)),
    ("  with surge", 10_000, partial(update, options=with_surge(paced))),
    ("  with canaries", 10_000, partial(update, options=with_canaries(paced))),
    ("update, a tenth at a time", 10_000, partial(update, options=tenth)),
    ("  with surge", 10_000, partial(update, options=with_surge(tenth))),
    ("  with canaries", 10_000, partial(update, options=with_canaries(tenth))),
    ("  a round for each healthy copy", 10_000, partial(update, options=tenth, one_by_one=True)),
    ("  and surge", 10_000, partial(update, options=with_surge(tenth), one_by_one=True)),
    ("  and canaries", 10_000, partial(update, options=with_canaries(tenth), one_by_one=True)),
    ('scale_down="worst"', 10_000, scale_down),
    ("update of many groups", 2000, update_of_groups),
    ("drain of one service", 1000, partial(drain, jobs=one_service)),
    ("drain of many services", 1000, partial(drain, jobs=many_services)),
    ("blocked system job", 5000, blocked_system_job),
    ("  a round for each node", 5000, partial(blocked_system_job, one_by_one=True)),
]


def cpu_seconds(case, size: int) -> float:
    times = []
    while len(times) < 5 and sum(times) < ENOUGH_SECONDS:
        work = case(size)
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return min(times)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--divide", type=int, default=1, help="run at a fraction of the sizes")
    divisor = parser.parse_args().divide
    print(f"{'':34}{'size':>8}{'a tenth':>12}{'whole':>12}   ratio (at most {MOST_RATIO})")
    ratios = []
    for name, size, case in CASES:
        small, large = (cpu_seconds(case, size // divisor // part) for part in (10, 1))
        ratios.append(large / small)
        times = f"{small * 1e3:9,.1f} ms{large * 1e3:9,.1f} ms"
        print(f"{name:34}{size // divisor:8,}{times}{ratios[-1]:8.1f}", flush=True)
    return max(ratios) > MOST_RATIO


if __name__ == "__main__":
    sys.exit(main())
