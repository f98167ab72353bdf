"""The nodes and jobs that fairpack and a real Nomad server are both given."""

from random import Random
from typing import Any

Json = dict[str, Any]

RACKS = 100
NODE_SIZES = [(16_000, 32_768), (32_000, 65_536), (32_000, 131_072), (64_000, 131_072)]
TASK_SIZES = [(250, 256), (500, 1024), (1000, 2048), (2000, 4096)]  # MHz, MiB
RACK = "${meta.rack}"
WORKLOADS: dict[str, Json] = {
    "service": {},
    "batch": {},
    "distinct": {
        "Constraints": [{"LTarget": RACK, "Operand": "distinct_property", "RTarget": "2"}]
    },
    "spread": {"Spreads": [{"Attribute": RACK, "Weight": 100}]},
}
# Switch off work that placement does not need. Schedulers default to one per core.
TUNING = {
    "enable_event_broker": False,
    "raft_boltdb": {"no_freelist_sync": True},
    "raft_snapshot_threshold": 10_000_000,
}


def make_nodes(count: int) -> list[Json]:
    sizes = Random(1).choices(NODE_SIZES, k=count)
    return [
        {
            "id": f"node-{i}",
            "resources": {"cpu": cpu, "memory": memory, "disk": 1_000_000},
            "meta": {"rack": f"rack-{i % RACKS}"},
        }
        for i, (cpu, memory) in enumerate(sizes)
    ]


def make_jobs(workload: str, jobs: int, count: int) -> list[Json]:
    result = []
    for i in range(jobs):
        cpu, memory = TASK_SIZES[i % len(TASK_SIZES)]
        task = {"Name": "t", "Driver": "exec", "Resources": {"CPU": cpu, "MemoryMB": memory}}
        group = {"Name": "g", "Count": count, "Tasks": [task], **WORKLOADS[workload]}
        if workload != "batch":
            group["Update"] = {"MaxParallel": 0}  # no deployment to track
        kind = "batch" if workload == "batch" else "service"
        result.append({"ID": f"job-{i}", "Type": kind, "TaskGroups": [group]})
    return result
