"""Checks a replay from its trace, its nodes and its record alone, with none of its own code."""

import gzip
import heapq
from collections import Counter, defaultdict

import fairpack as fp

LOGS = {
    "KTH": "swf/KTH-SP2-1996-2.1-cln.swf.gz",
    "NASA": "swf/NASA-iPSC-1993-3.1-cln.swf.gz",
    "LCG": "swf/LCG-2005.swf.gz",
    "MetaCentrum": "swf/MetaCentrum-wagap-2013.swf.gz",
    "DLRM": "alibaba-dlrm-2025/disaggregated_DLRM_trace.csv.gz",
}


def uniform(count, prefix="n", gpus=0, **resources):
    devices = [fp.Device("gpu", gpus)] if gpus else []
    return [fp.Node(f"{prefix}{at}", resources, devices=devices) for at in range(count)]


def metacentrum_nodes():
    """The two clusters that the Alea simulator pairs with that log."""
    large = uniform(20, "zewura", cpu=80_000, memory=529_426_432 // 1024)
    return large + uniform(48, "zegox", cpu=12_000, memory=94_035_968 // 1024)


def dlrm_nodes(count):
    """The trace names no nodes; one of these holds its largest instance."""
    return uniform(count, gpus=8, cpu=192_000, memory=1_048_576, disk=4_194_304, rdma=200)


def raw_rows(path):
    """The lines of a gzipped log that are neither comments nor its header."""
    with gzip.open(path, "rt") as file:
        return [line for line in file if line.strip() and not line.startswith((";", "instance_sn"))]


def first_come_first_served(rows, processors):
    """Start times by job id, for lines of a log, on a machine where any processors will do."""
    starts, running, free, clock = {}, [], processors, 0
    for fields in map(str.split, rows):
        submit, runtime, width = int(fields[1]), int(fields[3]), int(fields[4])
        if runtime <= 0 or width <= 0:
            continue
        clock = max(clock, submit)
        while free < width:
            end, released = heapq.heappop(running)
            clock, free = max(clock, end), free + released
        starts[fields[0]], free = clock, free - width
        heapq.heappush(running, (clock + runtime, width))
    return starts


def starts_of(result):
    return dict(zip(result.jobs["id"], result.jobs["start"].tolist(), strict=True))


def faults(result, trace, nodes, start_delay=0):
    """What is wrong with a replay that had no checkpoints, in words."""
    jobs = {job.id: job for job in trace.jobs}
    columns = {name: column.tolist() for name, column in result.allocations.items()}
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    for row in rows:
        row["job"] = jobs[result.jobs["id"][row["job"]]]
        row["ask"] = {key[10:]: row[key] for key in columns if key.startswith("resources.")}
    placed = {row["job"].id for row in rows}
    owed = [job for job in trace.jobs if job.id in placed or _could_run(job, nodes)]
    return [*_overfull(rows, nodes), *_mishandled(rows, owed, start_delay)]


def _capacity(node):
    return {**node.resources, "gpu": sum(device.count for device in node.devices)}


def _could_run(job, nodes):
    """Whether the empty nodes hold all of its copies or, if it is divisible, all of its cores."""
    parts = -(-job.resources["cpu"] // 1000) if job.divisible else 1
    held = (
        min(
            _capacity(node).get(name, 0) * parts // amount for name, amount in job.resources.items()
        )
        for node in nodes
    )
    return sum(held) >= job.count * parts


def _overfull(rows, nodes):
    events = defaultdict(list)
    for row in rows:
        if row["end"] > row["start"]:
            events[row["node"]] += [(row["start"], 1, row), (row["end"], -1, row)]
    by_id = {node.id: node for node in nodes}
    for name, changes in events.items():
        capacity = _capacity(by_id[name])
        used, copies = Counter(), Counter()
        for time, sign, row in sorted(changes, key=lambda change: change[:2]):
            for resource, amount in row["ask"].items():
                used[resource] += sign * amount
                if sign > 0 and used[resource] > capacity.get(resource, 0) + 1e-6:
                    yield f"{name} holds {used[resource]} of {resource} at {time}"
            if cap := row["job"].max_per_node:
                key = row["job"].service or row["job"].id, cap
                copies[key] += sign if row["outcome"] == "complete" else 0
                if copies[key] > cap:
                    yield f"{name} holds {copies[key]} copies of {key[0]} at {time}"


def _mishandled(rows, jobs, start_delay):
    by_job = defaultdict(list)
    for row in rows:
        by_job[row["job"].id].append(row)
    for job in jobs:
        last = [row for row in by_job[job.id] if row["outcome"] == "complete"]
        if len(spans := {(row["start"], row["end"]) for row in last}) != 1:
            yield f"job {job.id} finished {len(spans)} times"
            continue
        [(start, end)] = spans
        if abs(end - start - start_delay - job.runtime) > 1e-3:
            yield f"job {job.id} ran for {end - start}, not {job.runtime}"
        if any(row["end"] > start for row in by_job[job.id] if row["outcome"] != "complete"):
            yield f"job {job.id} ran twice at once"
        if min(row["start"] for row in by_job[job.id]) < job.submit:
            yield f"job {job.id} started before it was submitted"
        for resource in last[0]["ask"]:
            extra = sum(row["ask"][resource] for row in last) - job.count * job.resources.get(
                resource, 0
            )
            if not -1e-6 <= extra < len(last):  # Each part of a split job may round up.
                yield f"job {job.id} got {extra} more {resource} than it asked for"
