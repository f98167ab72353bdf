"""Seeded scripts of updates, drains, scale-downs and failures, for `released_caller.py`.

A script uses only what release 122f730 has, and does not depend on any plan.
"""

from collections import Counter
from random import Random
from typing import NamedTuple

from msgspec.structs import replace

import fairpack as fp

RULES = (
    fp.Constraint(operator="distinct_hosts"),
    fp.Constraint("${meta.rack}", "distinct_property", "2"),
    fp.Constraint("${meta.rack}", "same_property"),
    fp.Constraint("${meta.rack}", "!=", "r0"),
    fp.Constraint("${meta.rack}", "!=", "r1"),
)
MISSPELT = fp.Constraint("${meta.rack}", "=", "rr")
COUNTS = (1, 2, 3, 4, 6)


class Script(NamedTuple):
    nodes: list[fp.Node]
    events: list[tuple]  # a time, a method of `Caller` and its arguments
    marks: str  # how the caller tells an update's copies: by "version", by "reason", or "all"
    timer: int | None  # seconds between rounds, or None for rounds after input and at `due`


def is_obeyed(rule: fp.Constraint, nodes: list[fp.Node]) -> bool:
    """Given the node of each copy."""
    values = Counter(node.meta["rack"] if rule.attribute else node.id for node in nodes)
    if rule.operator == "=":
        return values.keys() <= {rule.value}
    if rule.operator == "!=":
        return rule.value not in values
    if rule.operator == "same_property":
        return len(values) <= 1
    return max(values.values(), default=0) <= int(rule.value or 1)


def draw_script(seed: int) -> Script:
    draw = Random(seed)
    jobs = [_draw_job(draw, f"job{at}") for at in range(draw.choice([1, 1, 2, 3]))]
    nodes = _draw_nodes(draw, jobs)
    events = [(0, "submit", job) for job in jobs]
    now = 0
    for version in range(1, draw.choice([2, 3, 5, 8])):
        now += draw.choice([0, 5, 20, 60, 1000])
        at = draw.randrange(len(jobs))
        node = draw.choice(nodes).id
        later = now + draw.choice([10, 100, 2000])
        match draw.choice(["change"] * 5 + ["drain", "drain", "crash", "crash", "lose"]):
            case "change":
                if draw.random() < 0.25:
                    events.append((now, "submit", _spoiled(draw, jobs[at], version)))
                    now = later
                if draw.random() < 0.9:
                    jobs[at] = _next_version(draw, jobs[at], version)
                events.append((now, "submit", jobs[at]))
            case "drain":
                events.append((now, "drain", node))
            case "crash":
                events.append((now, "crash", jobs[at].id, draw.random()))
            case "lose":
                events.append((now, "set_status", node, "down"))
                events += [(later, "set_status", node, "ready")] * (draw.random() < 0.6)
    marks = draw.choice(["version", "reason", "all"])
    return Script(nodes, events, marks, draw.choice([None, 30]))


def _draw_job(draw, name):
    kind = draw.choice(["service"] * 5 + ["system"])
    is_service = kind == "service"
    group = fp.Group(
        "app",
        draw.choice(COUNTS) if is_service else 1,
        {"cpu": draw.choice([500, 1000, 1000, 2000]) if is_service else 500},
        constraints=[draw.choice(RULES)] if is_service and draw.random() < 0.3 else [],
        ports=[fp.Port("http", 8000 + int(name[3:]))] if draw.random() < 0.15 else [],
        max_parallel=draw.choice([0, 1, 1, 1, 2, 3]),
        reschedule=draw.choice([None, None, None, fp.Reschedule(draw.choice([0, 1]))]),
        payload="0 good",
    )
    return fp.Job(name, [group], kind, gang=is_service and draw.random() < 0.1)


def _draw_nodes(draw, jobs):
    """From a little less than the jobs ask for to three times as much."""
    asked = sum(group.count * group.resources["cpu"] for job in jobs for group in job.groups)
    wanted = asked * draw.choice([0.9, 1, 1.2, 1.5, 3])
    sizes = []
    while sum(sizes) < wanted or len(sizes) < 2:
        sizes.append(draw.choice([2000, 2000, 4000]))
    return [
        fp.Node(f"n{at}", {"cpu": cpu}, meta={"rack": f"r{at % 3}"}) for at, cpu in enumerate(sizes)
    ]


def changed(job, **fields):
    return replace(job, groups=[replace(job.groups[0], **fields)])


def _next_version(draw, job, version):
    changes = [
        {"payload": f"{version} good"},
        {"payload": f"{version} good"},
        {"payload": f"{version} good", "resources": {"cpu": draw.choice([500, 1000, 2000])}},
    ]
    if job.type == "service":
        changes += [{"count": draw.choice(COUNTS)}, {"count": draw.choice([1, 2])}]
        changes.append({"constraints": draw.sample(RULES, draw.choice([0, 1, 1]))})
    for change in draw.sample(changes, draw.choice([1, 1, 2])):
        job = changed(job, **change)
    return job


def _spoiled(draw, job, version):
    """A version that cannot be rolled out. The script always submits another after it."""
    faults = [
        {"payload": f"{version} crashes"},
        {"payload": f"{version} sick"},
        {"constraints": [MISSPELT]},
        {"payload": f"{version} large", "resources": {"cpu": 9000}},
    ]
    return changed(job, **draw.choice(faults))
