"""A plan in brief, for a terminal or a page: similar work is grouped, largest first."""

from collections import Counter, defaultdict
from functools import cache
from typing import NamedTuple

from fairpack.cluster import Cluster
from fairpack.explanations import Explanation, GroupExplanation, QueueEntry
from fairpack.messages import wording
from fairpack.models import Job
from fairpack.results import Allocations


class Batch(NamedTuple):
    """The allocations of one group that share a reason, counted by node."""

    name: str
    user: str
    reason: str
    nodes: Counter[str]


class Waiting(NamedTuple):
    """Entries that ask for the same under the same rules, and so wait for the same reasons."""

    entries: list[QueueEntry]

    @property
    def copies(self) -> int:
        return sum(entry.count for entry in self.entries)

    @property
    def title(self) -> str:
        first = self.entries[0]
        others = len(self.entries) - 1
        return f"{first.job}.{first.group}" + (f" and {others:,} like it" if others else "")

    @property
    def ask(self) -> str:
        copies = wording.counted(self.copies, "copy", "copies")
        each = self.entries[0].resources
        needs = "that needs" if self.copies == 1 else "that each need"
        return f"{copies} {needs} {wording.amounts(each)}" if each else copies

    def explain(self, cluster: Cluster) -> tuple[Explanation, GroupExplanation]:
        first = self.entries[0]
        answer = cluster.explain(first.job)
        return answer, next(group for group in answer.groups if group.group == first.group)


def batches(allocations: Allocations) -> list[Batch]:
    columns = allocations.columns()
    groups: dict[tuple[str, str, str], Counter[str]] = defaultdict(Counter)
    names = ("job", "group", "user", "reason", "node")
    for job, group, user, reason, node in zip(*(columns[name] for name in names), strict=True):
        groups[f"{job}.{group}" if job else "(no job)", user, reason][node] += 1
    found = (Batch(*key, nodes) for key, nodes in groups.items())
    return sorted(found, key=lambda batch: -batch.nodes.total())


def waiting(cluster: Cluster) -> list[Waiting]:
    job_of = cache(cluster.job)
    kinds = defaultdict(list)
    for entry in cluster.queue():
        kinds[repr(_grouping_key(entry, job_of(entry.job)))].append(entry)
    return sorted(map(Waiting, kinds.values()), key=lambda kind: -kind.copies)


def _grouping_key(entry: QueueEntry, job: Job) -> object:
    group = next(group for group in job.groups if group.name == entry.group)
    rules = [*job.constraints, *group.constraints]
    counts_copies = any(rule.operator.startswith(("distinct_", "same_")) for rule in rules)
    if job.gang or counts_copies or entry.status in ("deferred", "unqueued") or entry.held:
        return entry.job, entry.group
    ask = entry.resources, group.ports, group.dedicated_cpu, group.avoid_swap, group.tolerations
    return ask, rules, job.pool, job.datacenters, entry.status, entry.quota and entry.user
