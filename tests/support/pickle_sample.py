"""A value of every public class. To write the pickles of the release that is installed:

PYTHONPATH=tests:benches python -m support.pickle_sample tests/package/released/RELEASE
"""

import pickle
import sys
from pathlib import Path

import fairpack as fp
from fairpack.formats.trace import Skipped
from plain_data import TYPE_KEY, plain


def cluster_values():
    settings = fp.Config(
        "spread",
        fp.FairShare("1h", 0.5, None),
        fp.Preemption(0.1),
        [fp.User("bob", weight=2, quota={"cpu": 2500})],
        {"cpu": fp.Reserved(), "memory": fp.Volatile(0.7), "disk": fp.Unchecked(2)},
        {"other": {"cpu": fp.Reclaim(0.6, "1d")}},
        retention=fp.Retention(job=60),
    )
    nodes = [
        fp.Node(name, {"cpu": 4000}, devices=[fp.Device("gpu", 2, "T4")], meta={"rack": name})
        for name in "ab"
    ]
    group = fp.Group(
        "app",
        count=4,
        resources={"cpu": 2000, "gpu": 0.5},
        constraints=[fp.Constraint("${meta.rack}", "distinct_property", 2)],
        spreads=[fp.Spread("${meta.rack}", 30)],
        affinities=[fp.Affinity("${meta.rack}", "=", "a", 20)],
        ports=[fp.Port("http")],
        payload={"run": ["serve"]},
        reschedule=fp.Reschedule(2),
    )
    web, rival = fp.Job("web", [group], user="ann"), fp.Job("rival", [group], user="bob")
    cluster = fp.Cluster(settings)
    cluster.add_nodes(nodes)
    rows = cluster.place({"cpu": [1, 9000], "gpu": 1}, now=0)
    cluster.finish(rows.ids[:1], now=1)
    cluster.submit(web, now=2)
    cluster.schedule(now=2)
    cluster.submit(rival, now=3)
    return {
        "models": [*nodes, web, fp.Adoption("a", "web", "app", 1)],
        "config": settings,
        "rows": rows,
        "plan": cluster.schedule(now=3),
        "allocations": list(cluster.allocations()),
        "explanations": [cluster.explain("web"), cluster.explain("rival")],
        "queue": cluster.queue(),
        "headroom": cluster.headroom(fp.Group("g", 1, {"gpu": 1})),
        "shares": cluster.shares(),
        "utilisation": cluster.utilisation(),
        "kept": cluster.why_kept("job", "web"),
        "collection": (gone := cluster.gc(now=4, force=True)),
        "gone": list(gone),
        "cluster": cluster,
        "what if": fp.sim.what_if(cluster, lose="a"),
        "what if any": fp.sim.what_if(cluster, lose_any="meta.rack"),
        "node type": (node_type := fp.sim.NodeType(nodes[0], 1.5)),
        "fleet": fp.sim.size(fp.Job("small", [fp.Group("g", 3, {"cpu": 3000})]), [node_type]),
        "moves": fp.sim.what_if(half_empty(nodes), drain="a"),
    }


def half_empty(nodes):
    cluster = fp.Cluster()
    cluster.add_nodes(nodes)
    cluster.submit(fp.Job("one", [fp.Group("g", 1, {"cpu": 100}, prefer=["a"])]), now=0)
    cluster.schedule(now=0)
    return cluster


def other_values():
    jobs = [fp.formats.TraceJob(f"j{at}", at, 100 + at, {"cpu": 3000}) for at in range(4)]
    trace = fp.formats.Trace(jobs, "sample", skipped=[Skipped("cancelled", 2, "line 7")])
    nodes = [fp.Node("n", {"cpu": 8000})]
    replay = fp.sim.replay(trace, nodes)
    return {
        "trace": trace,
        "replay": pickle.loads(pickle.dumps(replay)),  # before its tables have been worked out
        "timeline": replay.timeline,
        "runs": fp.sim.sweep(trace, {"load": [2]}, nodes, workers=1),
        "packing": fp.pack([[3], [4], [5]], [8]),
        "removal": fp.host.Removal(2, "count"),
        "series": fp.metrics.SERIES["nodes"],
        "errors": [
            fp.FairpackError("a"),
            fp.FairpackWarning("b"),
            fp.InputError("cause", "field"),
            fp.NotFoundError("cause", "field"),
            fp.FileError("cause", "path", 3, 4, "field"),
            fp.StoreError("c"),
            fp.InternalError("d"),
            fp.host.HostError("e"),
            fp.nomad.NomadError("f", 403),
        ],
    }


def contents(value):
    """What a program can read from a value, in built-in types."""
    if isinstance(value, list):
        return list(map(contents, value))
    if isinstance(value, Exception):
        return {TYPE_KEY: type(value).__name__, "text": str(value), **vars(value)}
    if isinstance(value, fp.Cluster):
        value = [value.config, value.nodes(), value.jobs(), value.allocations(), value.now]
    elif isinstance(value, fp.Packing):
        value = [value.bins, value.lower_bound, value.assignment]
    elif isinstance(value, fp.sim.Replay):
        value = [value.name, value.summary, value.timeline, value.jobs, value.allocations]
    return plain(value, prose=[])


if __name__ == "__main__":
    values = cluster_values() | other_values()
    sample = {name: (pickle.dumps(value, 4), contents(value)) for name, value in values.items()}
    with Path(sys.argv[1], "pickles.pickle").open("xb") as file:
        pickle.dump(sample, file, 4)
