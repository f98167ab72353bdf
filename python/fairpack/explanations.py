"""Why work waits, how much more would fit, and who is next. `str()` puts each into words."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from fairpack import wording
from fairpack.results import Amounts, Utilisation

Kind = Literal[
    "pool",
    "datacenter",
    "constraint",
    "device",
    "swap",
    "status",
    "overloaded",
    "overfull",
    "resource",
    "overcommit",
    "held",
    "port",
    "limit",
    "quota",
]
Verdict = Literal[
    "placed",
    "done",
    "stopped",
    "template",
    "gave_up",
    "gated",
    "fits",
    "never_fits",
    "no_room",
    "limited",
    "over_quota",
    "held",
    "gang",
    "behind",
    "backing_off",
    "exiting",
]


class _Answer(Struct, frozen=True):
    def to_dict(self) -> dict[str, Any]:
        """The same as plain data, ready for JSON."""
        plain: dict[str, Any] = msgspec.to_builtins(self)
        return plain


class Reason(_Answer, frozen=True):
    """One thing that keeps a copy from some nodes.

    `subject` is the resource, rule, port or status. A `permanent` reason would remain if the nodes
    were ready and empty; a `moot` one would not, but a permanent one rules its nodes out anyway.
    On `alone` of the nodes, nothing else is in the way. `free` and `usable` are the most on any of
    them, and `found` the first five values that they have.
    """

    kind: Kind
    subject: str
    permanent: bool
    moot: bool
    nodes: list[str]
    alone: int
    asked: int | float | None
    free: int | float | None
    usable: int | float | None
    found: list[str]
    note: str | None

    def __str__(self) -> str:
        return wording.as_text([wording.reason(self)])


class Score(_Answer, frozen=True):
    """A node's score and its parts, on a scale where `fit` runs from 0 to 1."""

    total: float
    fit: float
    affinity: float
    preferred: float
    spread: float
    own_copies: float
    failed_here: float


class NodeFit(_Answer, frozen=True):
    """How one node suits one copy: a `score` if it fits, and otherwise all the `reasons`.

    With `after_exits`, it fits only once what is stopping there has exited.
    """

    node: str
    reasons: list[Reason]
    score: Score | None
    after_exits: bool
    utilisation: dict[str, Utilisation]


class Bottleneck(_Answer, frozen=True):
    """Something that would run out, and on how many nodes."""

    kind: Kind
    subject: str
    nodes: int


class Headroom(_Answer, frozen=True):
    """How many more copies fit, and on how many `nodes` one does.

    If nothing runs out there are no `bottlenecks`, and `count` is the most that a group may have.
    `excluded` says why other nodes are of no use.
    """

    count: int
    nodes: int
    bottlenecks: list[Bottleneck]
    excluded: list[Reason]

    @property
    def runs_out(self) -> str | None:
        """The resource, limit or port that runs out first or, if no node suits, the chief cause."""
        causes = self.bottlenecks or ([] if self.count else self.excluded)
        return causes[0].subject if causes else None

    def __str__(self) -> str:
        return wording.as_text(wording.headroom(self))


class Excess(_Answer, frozen=True):
    """A resource in which `running` plus `asked` would pass the owner's `quota`."""

    resource: str
    quota: int | float
    running: int | float
    asked: int | float


class QueueEntry(_Answer, frozen=True):
    """The `count` waiting copies of one group, each of which asks for `resources`.

    `position` counts from 1 in each pool, and is None for what a round does not take from the
    queue. `held` is the room kept for the job, by node. A round now would place `next_round` of the
    copies, evicting `evicts` allocations for the job. `estimated_start` is when the next copy would
    be placed if nothing new came, or None if known run times do not tell.
    """

    job: str
    group: str
    user: str
    pool: str
    priority: int
    count: int
    resources: Amounts
    status: Literal["queued", "over_quota", "deferred", "unplaceable", "unqueued"]
    position: int | None
    dru: float | None
    guaranteed: bool
    quota: Excess | None
    blocked_since: float | None
    held: dict[str, Amounts]
    next_round: int
    evicts: int
    estimated_start: float | None


class Copies(_Answer, frozen=True):
    """A group's copies, counted.

    `waiting` includes those `backing_off` after a failure, and those whose evicted forerunner is
    still `exiting`. `outdated` ones run but are to be replaced, and `gated` ones are replacements
    that have yet to be marked healthy.
    """

    running: int
    waiting: int
    done: int
    given_up: int
    backing_off: int
    exiting: int
    outdated: int
    gated: int


class Charge(_Answer, frozen=True):
    """One resource, over a group's running copies. `used` is None if none is measured."""

    requested: int | float
    used: int | float | None
    charged: int | float


class GroupExplanation(_Answer, frozen=True):
    """How one group stands.

    `nodes` were judged for its next copy or, if none waits, for its last one again, and `fitting`
    of them would do. `best` and `nearest` are the best three that do and that do not. `placements`
    are the first three running copies, each judged as if it were placed again now. `room` is given
    if some copies fit, but fewer than wait. `held_for` is the job whose held room it may not take.
    """

    group: str
    verdict: Verdict
    copies: Copies
    retry_at: float | None
    queue: QueueEntry | None
    held_for: str | None
    nodes: int
    fitting: int
    reasons: list[Reason]
    best: list[NodeFit]
    nearest: list[NodeFit]
    placements: list[NodeFit]
    room: Headroom | None
    charges: dict[str, Charge]


class Explanation(_Answer, frozen=True):
    """How each group of a job stands at the time `now`: with all nodes, or with `node` alone."""

    job: str
    user: str
    gang: bool
    node: str | None
    now: float
    groups: list[GroupExplanation]

    @property
    def waiting(self) -> int:
        """How many copies should run and do not."""
        return sum(group.copies.waiting for group in self.groups)

    def __str__(self) -> str:
        return wording.as_text(wording.explanation(self))
