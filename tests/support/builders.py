"""Small clusters and jobs, so that a test states only what matters to it."""

from collections import Counter

from msgspec.structs import replace

import fairpack as fp

_GROUP_FIELDS = set(fp.Group.__struct_fields__) - {"name", "resources"}


def node(name, /, cpu=8000, memory=8192, resources=None, **fields):
    return fp.Node(name, {"cpu": cpu, "memory": memory, **(resources or {})}, **fields)


def racks(cpu=8000, **sizes):
    """`racks(a=2, b=1)` is nodes a0, a1 and b0, each with its `meta.rack`."""
    return [
        node(f"{rack}{at}", cpu, meta={"rack": rack})
        for rack, size in sizes.items()
        for at in range(size)
    ]


def group(name="app", cpu=1000, resources=None, **fields):
    return fp.Group(name, resources={"cpu": cpu, **(resources or {})}, **fields)


def job(name="web", cpu=1000, resources=None, **fields):
    """A job of one group. A field that both have, such as `constraints`, goes to the group."""
    own = {key: fields.pop(key) for key in _GROUP_FIELDS & fields.keys()}
    return fp.Job(name, [group("app", cpu, resources, **own)], **fields)


def batch(name, cpu=1000, **fields):
    return job(name, cpu, type="batch", **fields)


def changed(original, **fields):
    """The job with these fields of each of its groups changed."""
    return replace(original, groups=[replace(each, **fields) for each in original.groups])


def cluster_of(*nodes, **config):
    cluster = fp.Cluster(fp.Config(**config))
    cluster.add_nodes(nodes)
    return cluster


def preempting(*nodes, **settings):
    return cluster_of(*nodes, preemption=fp.Preemption(**settings))


def run(cluster, *jobs, now=0):
    """Submit and schedule."""
    cluster.submit(jobs, now=now)
    plan = cluster.schedule(now=now)
    cluster._engine.audit()
    return plan


def settle(cluster, now=0):
    """Obey plans, with every stop exiting and every start healthy, until one is empty."""
    for _ in range(100):
        cluster.finish(cluster.allocations(status="stopping").ids, now=now)
        cluster.mark_healthy(cluster.allocations().ids, now=now)
        plan = cluster.schedule(now=now)
        if not plan.placed and not plan.stopped:
            return plan
    raise AssertionError("the plans never end")


def nodes_of(allocations):
    return sorted(allocation.node for allocation in allocations)


def per_rack(allocations):
    """How many are in each rack of `racks`."""
    return dict(Counter(allocation.node[0] for allocation in allocations))
