"""Replays Microsoft's ten ITP clusters as the tenants of one pool of GPU nodes in racks.

It prints the rows of docs/gpu-clusters.md, and exits 1 if an independent check of a replay fails
or `topology` does not keep more gangs within one rack.
"""

import argparse
import csv
import io
import sys
import tarfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

import fairpack as fp
from fairpack.formats import Trace, TraceJob
from fairpack.messages.wording import duration
from fairpack.sim.report.figures import percent
from public_data import data_path

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import replay_checks as checks

GPUS_PER_NODE = 8
NODES_PER_RACK = 16
# The trace has no CPUs, but `binpack` and `spread` score by them.
CPU_PER_GPU = 12_000
RACK = "meta.rack"
# The racks of the two pools.
BUSY, ROOMY = 10, 12
HEADINGS = (
    *("Mean wait", "p99", "Light tenants", "Heavy tenants", "Gangs"),
    *("Work lost", "Gangs in one rack", "Racks per gang"),
)


def load_trace():
    """Each cluster is a user. A job that is wider than a node is a gang of whole nodes."""
    jobs = []
    with tarfile.open(data_path("itp/raw-traces.tar.gz")) as archive:
        for name in sorted(name for name in archive.getnames() if name.endswith(".csv")):
            for row in csv.DictReader(io.TextIOWrapper(archive.extractfile(name))):
                gpus = int(row["num_gpu"])
                count = -(-gpus // GPUS_PER_NODE)
                times = float(row["submission_time"]), float(row["duration"])
                ask = {"gpu": gpus // count, "cpu": gpus // count * CPU_PER_GPU}
                jobs.append(TraceJob(row["job_id"], *times, ask, Path(name).stem, count))
    return Trace(jobs, "ITP")


def pool(racks):
    size = {
        "resources": {"cpu": GPUS_PER_NODE * CPU_PER_GPU},
        "devices": [fp.Device("gpu", GPUS_PER_NODE)],
    }
    return [
        fp.Node(f"n{at}", **size, meta={"rack": f"r{at // NODES_PER_RACK}"})
        for at in range(racks * NODES_PER_RACK)
    ]


def gpus_of(job):
    return job.count * job.resources["gpu"]


def describe(trace):
    gpus = np.array([gpus_of(job) for job in trace.jobs])
    seconds = gpus * [job.runtime for job in trace.jobs]
    is_gang = gpus > GPUS_PER_NODE
    mean = seconds.sum() / max(job.submit for job in trace.jobs)
    return (
        f"{len(gpus):,} jobs ask for {mean:,.0f} GPUs on average. {is_gang.sum()} gangs use "
        f"{seconds[is_gang].sum() / seconds.sum():.0%} of the GPU time."
    )


def tenants(trace, racks):
    """Quotas and guarantees that divide the pool in proportion to the GPU time that each uses."""
    used, widest = Counter(), Counter()
    for job in trace.jobs:
        used[job.user] += gpus_of(job) * job.runtime
        widest[job.user] = max(widest[job.user], gpus_of(job))
    gpus = racks * NODES_PER_RACK * GPUS_PER_NODE
    parts = {user: int(gpus * seconds / used.total()) for user, seconds in used.items()}
    quotas = [fp.User(user, quota={"gpu": max(n, widest[user])}) for user, n in parts.items()]
    return quotas, [fp.User(user, guarantee={"gpu": n}) for user, n in parts.items()]


def topology_cases():
    """By name, the racks of the pool and the arguments of `replay`."""
    return {
        f"{racks} racks, {label}": (racks, {"topology": levels})
        for racks in (BUSY, ROOMY)
        for label, levels in (("without", ()), ("with", RACK))
    }


def settings_cases(trace):
    quotas, guarantees = tenants(trace, BUSY)
    preemption = fp.Preemption()
    cases = {
        "No fair share": {"policy": "backfill"},
        '`strategy="spread"`': {"config": fp.Config("spread")},
        "Quotas": {"config": fp.Config(users=quotas)},
        "Guarantees": {"config": fp.Config(users=guarantees)},
        '`usage_half_life="7d"`': {
            "config": fp.Config(fair_share=fp.FairShare(usage_half_life="7d"))
        },
        "Preemption": {"config": fp.Config(preemption=preemption)},
        "Preemption, guarantees": {"config": fp.Config(preemption=preemption, users=guarantees)},
    }
    return {name: (BUSY, case | {"topology": RACK}) for name, case in cases.items()}


def cells(run):
    summary, jobs = run.summary, run.jobs
    span = summary.spans[RACK]
    gangs = jobs["wait"][jobs["resources.gpu"] > GPUS_PER_NODE]
    waits = (
        *(summary.all.wait.mean, summary.all.wait.p99),
        *(summary.light.wait.mean, summary.heavy.wait.mean, np.mean(gangs)),
    )
    lost = percent(summary.work_lost)
    return [run.name, *map(duration, waits), lost, percent(span.in_one), f"{span.mean:.2f}"]


def replayed(trace, name, racks, arguments):
    """Prints a row of the table. Returns the part of gangs within one rack, and any faults."""
    nodes = pool(racks)
    run = fp.sim.replay(trace, nodes, name=name, **arguments)
    print(f"| {' | '.join(cells(run))} |", flush=True)
    faults = checks.faults(run, trace, nodes)[:5]
    if run.summary.never_fit:
        faults.append(f"{run.summary.never_fit} jobs never ran")
    return run.summary.spans[RACK].in_one, [f"{name}: {fault}" for fault in faults]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="run the rows whose name has this text")
    only = parser.parse_args().only
    trace = load_trace()
    print(describe(trace))
    print(f"| | {' | '.join(HEADINGS)} |")
    in_one_rack, faults = {}, []
    for name, case in (topology_cases() | settings_cases(trace)).items():
        if only in name:
            in_one_rack[name], found = replayed(trace, name, *case)
            faults += found
    for racks in (BUSY, ROOMY):
        if in_one_rack.get(f"{racks} racks, with", 1) <= in_one_rack.get(
            f"{racks} racks, without", 0
        ):
            faults.append(f"on {racks} racks, topology keeps no more gangs within one")
    print(f"{time.process_time():.0f} s of CPU time, {len(faults)} faults", *faults, sep="\n")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
