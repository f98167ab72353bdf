"""Shows a plan: what starts and stops, how full the cluster is, and why the rest waits."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from fairpack import wording
from fairpack.cli import terminal
from fairpack.cluster import Cluster
from fairpack.explanations import GroupExplanation, QueueEntry
from fairpack.models import Job
from fairpack.results import Allocations, Plan

_ROWS = 15
# Kinds of waiting work: all in full if they are few, otherwise some in full and more in brief.
_FEW_KINDS, _KINDS_IN_FULL, _KINDS_IN_BRIEF = 8, 3, 15


def show_plan(cluster: Cluster, plan: Plan, *, counts_mhz: bool) -> None:
    for title, allocations in (("Placed", plan.placed), ("Stopped", plan.stopped)):
        if allocations:
            _heading(title)
            _show_allocations(allocations)
    if cluster.utilisation():
        _heading("Utilisation")
        show_utilisation(cluster, counts_mhz=counts_mhz)
    if plan.waiting:
        _heading("Waiting")
        show_waiting(cluster)
    stopped = f", {len(plan.stopped):,} stopped" if plan.stopped else ""
    totals = f"{len(plan.placed):,} placed{stopped}, {plan.waiting:,} waiting"
    terminal.show()
    terminal.show(terminal.text(totals, "bold yellow" if plan.waiting else "bold green"))


def show_lines(lines: Iterable[str], style: str = "", indent: str = "") -> None:
    """Wraps each line to the terminal, under its own indent."""
    width = terminal.console().width
    for line in map(terminal.clean, lines):
        hanging = indent + " " * (len(line) - len(line.lstrip(" ")) + 4)
        wrapped = textwrap.wrap(
            line, width, initial_indent=indent, subsequent_indent=hanging, break_on_hyphens=False
        )
        for part in wrapped:
            terminal.show(terminal.text(part, style))


def show_utilisation(cluster: Cluster, *, counts_mhz: bool) -> None:
    lines = cluster.utilisation()
    width = max(4, min(30, terminal.console().width - 44))
    rows: list[list[object]] = []
    for name, line in lines.items():
        full = line.requested / line.usable if line.usable else 1.0
        bar = terminal.bar(full, width, "green" if full < 0.9 else "yellow" if full <= 1 else "red")
        rows.append(
            [name, bar, f"{full:.0%}", part_of(name, line.requested, line.usable, counts_mhz)]
        )
    terminal.show(terminal.table([""] * 4, rows, right=(2,)))
    for name, line in lines.items():
        for what, figure in (("Charged", line.charged), ("Limits total", line.limit)):
            if figure != line.requested:
                show_lines(
                    [f"{what}: {name} {part_of(name, figure, line.usable, counts_mhz)} usable"]
                )


def show_waiting(cluster: Cluster) -> None:
    """Explains one of each kind of waiting work, the most numerous first."""
    kinds = alike(cluster, cluster.queue())
    in_full = len(kinds) if len(kinds) <= _FEW_KINDS else _KINDS_IN_FULL
    for at, entries in enumerate(kinds[: in_full + _KINDS_IN_BRIEF]):
        first = entries[0]
        answer = cluster.explain(first.job)
        group = next(group for group in answer.groups if group.group == first.group)
        if 0 < at <= in_full:
            terminal.show()
        like = f" and {len(entries) - 1:,} like it" if len(entries) > 1 else ""
        copies = wording.counted(sum(entry.count for entry in entries), "copy", "copies")
        ask = f" of {wording.amounts(first.resources)}" if first.resources else ""
        show_lines([f"{first.job}.{first.group}{like}: {copies}{ask}"], "bold")
        verdict = wording.verdict(answer, group)
        if at < in_full:
            show_lines([verdict], "red" if group.verdict == "never_fits" else "yellow", "  ")
            show_lines(wording.details(answer, group), indent="  ")
        else:
            show_lines([verdict + _chief_reason(group)], indent="  ")
    if rest := [entry for entries in kinds[in_full + _KINDS_IN_BRIEF :] for entry in entries]:
        copies = wording.counted(sum(entry.count for entry in rest), "more copy", "more copies")
        show_lines([f"And {copies}, of {wording.some([entry.job for entry in rest])}."])
    if in_full < len(kinds):
        show_lines(["--explain JOB gives any job in full."], "dim")


def _heading(title: str) -> None:
    terminal.show()
    terminal.show(terminal.text(title, "bold underline"))


def _show_allocations(allocations: Allocations) -> None:
    columns = allocations.columns()
    groups: dict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    names = ("job", "group", "user", "reason", "node")
    for job, group, user, reason, node in zip(*(columns[name] for name in names), strict=True):
        groups[f"{job}.{group}" if job else "(no job)", user, reason][node] += 1
    largest = sorted(groups.items(), key=lambda item: -item[1].total())
    rows: list[list[object]] = [
        [
            name if reason == "placed" else f"{name} ({reason})",
            user,
            f"{nodes.total():,}",
            wording.some([node + f" x{n}" * (n > 1) for node, n in nodes.most_common()]),
        ]
        for (name, user, reason), nodes in largest[:_ROWS]
    ]
    terminal.show(terminal.table(["job.group", "user", "copies", "nodes"], rows, right=(2,)))
    if rest := [nodes for _, nodes in largest[_ROWS:]]:
        copies = wording.counted(sum(nodes.total() for nodes in rest), "more copy", "more copies")
        show_lines([f"And {copies}, of {wording.counted(len(rest), 'group')}; --json lists all."])


def part_of(resource: str, part: float, whole: float, counts_mhz: bool) -> str:
    size, unit = 1, ""
    if resource == "cpu":
        size, unit = (1, " MHz") if counts_mhz else (1000, " cores")
    elif resource in ("memory", "swap", "disk"):
        size, unit = (1024, " GiB") if whole >= 4096 else (1, " MiB")
    places = 0 if whole >= 1000 * size else 2
    part_text, whole_text = (f"{round(n / size, places):,.15g}" for n in (part, whole))
    return f"{part_text} of {whole_text}{unit}"


def alike(cluster: Cluster, queue: Sequence[QueueEntry]) -> list[list[QueueEntry]]:
    """Entries that ask for the same under the same rules, and so wait for the same reasons."""
    jobs: dict[str, Job] = {}
    kinds = defaultdict(list)
    for entry in queue:
        if entry.job not in jobs:
            jobs[entry.job] = cluster.job(entry.job)
        kinds[repr(_likeness(entry, jobs[entry.job]))].append(entry)
    return sorted(kinds.values(), key=lambda entries: -sum(entry.count for entry in entries))


def _likeness(entry: QueueEntry, job: Job) -> object:
    group = next(group for group in job.groups if group.name == entry.group)
    rules = [*job.constraints, *group.constraints]
    counts_copies = any(rule.operator.startswith(("distinct_", "same_")) for rule in rules)
    if job.gang or counts_copies or entry.status in ("deferred", "unqueued") or entry.held:
        return entry.job, entry.group
    ask = entry.resources, group.ports, group.dedicated_cpu, group.avoid_swap
    return ask, rules, job.pool, job.datacenters, entry.status, entry.quota and entry.user


def _chief_reason(group: GroupExplanation) -> str:
    if group.fitting or not group.nearest:
        return ""
    nearest = group.nearest[0]
    return f"; nearest is {nearest.node}, with {' | '.join(map(wording.reason, nearest.reasons))}"
