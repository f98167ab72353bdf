"""A history of jobs, as the trace readers give it and a replay takes it."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from fairpack.models import Constraint, Node

# About 3,000 years: far inside the engine's clock, even after a long queue.
MAX_SECONDS = 1e11


class TraceJob(Struct, frozen=True, repr_omit_defaults=True, gc=False):
    """`count` copies that start together and run for `runtime` seconds.

    `resources` is for one copy, as plain numbers. A `divisible` copy that is wider than any node
    is split by cores. `used` is the part of each request that the job really used. Jobs that name
    the same `service` stand at most `max_per_node` to a node, unless that is 0.
    """

    id: str
    submit: float
    runtime: float
    resources: Mapping[str, int | float]
    user: str = "default"
    count: int = 1
    divisible: bool = False
    expected_runtime: float | None = None
    used: Mapping[str, float] | None = None
    priority: int = 50
    preemptible: bool = True
    pool: str = "default"
    constraints: Sequence[Constraint] = ()
    service: str = ""
    max_per_node: int = 0


class Skipped(Struct):
    """How many rows were left out for one reason, and the first of them."""

    reason: str
    count: int
    first: str

    def __str__(self) -> str:
        return f"{self.count:,} {self.reason} (first: {self.first})"


class Trace(Struct, frozen=True):
    """`nodes` is the machine that the log says it ran on, and is empty if it does not say."""

    jobs: Sequence[TraceJob]
    name: str = "trace"
    nodes: Sequence[Node] = ()
    skipped: Sequence[Skipped] = ()

    def __repr__(self) -> str:
        return f"<Trace {self.name!r}: {len(self.jobs)} jobs, {len(self.nodes)} nodes>"


class SkipCounts(dict[str, Skipped]):
    """Counts skipped rows by reason."""

    def skip(self, reason: str, where: str) -> None:
        self.setdefault(reason, Skipped(reason, 0, where)).count += 1


def fault_in_times(submit: float, runtime: float) -> str | None:
    """Why a job with these times cannot be replayed. NaN fails both tests."""
    if not 0 <= submit <= MAX_SECONDS:
        return "with no usable submit time"
    if not 0 < runtime <= MAX_SECONDS:
        return "with no usable run time"
    return None
