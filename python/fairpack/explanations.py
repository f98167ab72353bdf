"""Why work waits, how much more would fit, and who is next. `str()` puts each into words."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct

from fairpack.messages.wording import abridged, amount, as_text, counted, duration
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
        return as_text([reason_text(self)])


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
        return as_text(headroom_lines(self))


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
        return as_text(explanation_lines(self))


# The answers as text, a line at a time. A line is indented by two spaces for each level.

_VERDICTS = {
    "placed": "placed",
    "done": "done",
    "stopped": "stopped",
    "template": "is a template, which is not run",
    "gave_up": "gave up: it failed, and has no reschedule attempts left",
    "gated": "the update waits until replacements are marked healthy",
    "fits": "fits",
    "never_fits": "never fits these nodes, even when they are empty",
    "no_room": "does not fit now",
    "limited": "its own limit leaves it no node",
    "over_quota": "is over its owner's quota",
    "held": "does not fit now, as the room is held for another job",
    "gang": "does not fit now together with the rest of its gang",
    "behind": "fits, but work ahead of it in the queue goes first",
    "backing_off": "is backing off after a failure",
    "exiting": "was evicted, and waits until the old copy has exited",
}
_SUBJECTS = {
    "pool": "not in pool {}",
    "datacenter": "not in datacenter {}",
    "constraint": "constraint {}",
    "device": "device constraint {}",
    "swap": "swap ({})",
    "status": "the node is {}",
    "overloaded": "overloaded: measured use of {} is past capacity",
    "overfull": "overfull: more {} is charged than the node has",
    "overcommit": "{} (overcommit cap)",
    "held": "{} (held for another job)",
    "limit": "limit {}",
    "quota": "the quota of {}",
}


def explanation_lines(answer: Explanation) -> Iterator[str]:
    for group in answer.groups:
        yield f"{answer.job}.{group.group} ({_copies(group.copies)}): {verdict_text(answer, group)}"
        yield from _indented(detail_lines(answer, group))


def verdict_text(answer: Explanation, group: GroupExplanation) -> str:
    if answer.gang and group.verdict == "no_room":
        return "does not fit now, and a gang starts whole or not at all"
    if group.verdict == "fits" and group.queue and group.queue.next_round < group.copies.waiting:
        return "fits in part"
    if group.verdict == "fits" and group.queue and group.queue.evicts and not group.fitting:
        return "fits by preemption"
    return _VERDICTS[group.verdict]


def detail_lines(answer: Explanation, group: GroupExplanation) -> Iterator[str]:
    """All that follows a group's verdict."""
    yield from _replica_states(group, answer.now)
    if answer.node is not None:
        yield from _one_node((group.best or group.nearest)[0], bool(group.placements))
    elif group.copies.waiting or group.verdict == "never_fits":
        yield from _all_nodes(group)
    elif group.placements:
        yield "Scores, were each copy placed again now:"
        yield from _indented(f"{fit.node}: {_fit(fit)}" for fit in group.placements)
        if group.reasons:
            yield "Nodes that would not take it:"
            yield from _indented(_reasons(group.reasons))
    if group.queue:
        yield from _queue(group, group.queue, answer.now)
    for name, line in group.charges.items():
        if line.used is not None or line.charged != line.requested:
            figures = _figures(name, line.requested, line.used, line.charged)
            yield f"Its running copies' {name}: {figures}."


def headroom_lines(room: Headroom) -> Iterator[str]:
    if room.count and not room.bottlenecks:
        yield f"Nothing runs out: {room.count:,} fit, which is the most that a group may have."
    elif room.count:
        fit = counted(room.count, "more copy fits", "more copies fit")
        yield f"{fit}. {_runs_out(room.bottlenecks)}"
    elif room.bottlenecks:
        yield f"No more copies fit. {_runs_out(room.bottlenecks)}"
    else:
        yield "No copy fits: " + ("no node suits." if room.excluded else "there are no nodes.")
    if room.excluded:
        yield "Nodes that are of no use:"
        yield from _indented(_reasons(room.excluded))


def reason_text(why: Reason) -> str:
    parts = []
    if why.asked is not None:
        most = "at most " if len(why.nodes) > 1 else ""
        asked, free, usable = (amount(why.subject, n) for n in (why.asked, why.free, why.usable))
        if not why.permanent:
            parts.append(f"asks {asked}, {most}{free} free")
        elif why.usable:
            parts.append(f"asks {asked}, {most}{usable} even when empty")
        else:
            parts.append(f"asks {asked}, has none")
    if why.found:
        parts.append(
            ("found " if len(why.found) < 5 else "found values such as ")
            + ", ".join(value or '""' for value in why.found)
        )
    if why.note:
        parts.append(why.note)
    return _subject(why) + (f": {'; '.join(parts)}" if parts else "")


def _subject(cause: Reason | Bottleneck) -> str:
    return _SUBJECTS.get(cause.kind, "{}").format(cause.subject)


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)


def _copies(copies: Copies) -> str:
    counts = {
        "running": copies.running,
        "waiting": copies.waiting,
        "done": copies.done,
        "given up": copies.given_up,
    }
    return ", ".join(f"{n:,} {what}" for what, n in counts.items() if n) or "no copies"


def _replica_states(group: GroupExplanation, now: float) -> Iterator[str]:
    copies = group.copies
    if group.retry_at is not None:
        wait = math.ceil(group.retry_at - now)
        when = f"in {duration(wait)}" if wait > 0 else "due"
        yield f"{counted(copies.backing_off, 'copy', 'copies')} failed; the next retry is {when}."
    if copies.exiting:
        yield f"{counted(copies.exiting, 'evicted copy has', 'evicted copies have')} yet to exit."
    if copies.given_up and group.verdict != "gave_up":
        yield f"{counted(copies.given_up, 'copy', 'copies')} failed with no attempts left."
    if copies.outdated:
        outdated = counted(copies.outdated, "running copy is", "running copies are")
        is_blocked = group.queue and group.queue.status == "unqueued" and not group.queue.next_round
        yield f"{outdated} to be replaced" + (", and that is blocked." if is_blocked else ".")
    if copies.gated:
        gated = counted(copies.gated, "replacement has", "replacements have")
        yield f"{gated} yet to be marked healthy, which max_parallel waits for."


def _all_nodes(group: GroupExplanation) -> Iterator[str]:
    nodes = counted(group.nodes, "node")
    if not group.nodes:
        yield "There are no nodes left to try."
    elif group.fitting:
        yield f"{group.fitting:,} of {nodes} could take a copy. The best:"
        yield from _indented(f"{fit.node}: {_fit(fit)}" for fit in group.best)
    if group.room and group.room.bottlenecks:
        yield (
            f"There is room for {group.room.count:,} of the {group.copies.waiting:,} copies. "
            + _runs_out(group.room.bottlenecks)
        )
    if group.reasons:
        yield "The others cannot:" if group.fitting else f"0 of {nodes} can take a copy:"
        yield from _indented(_reasons(group.reasons))
    if not group.fitting and group.nodes > 1 and (misses := _near_misses(group)):
        yield "The nearest misses:"
        yield from _indented(misses)
    if not group.fitting and group.nearest:
        yield from _charges_behind(group.nearest[0])


def _near_misses(group: GroupExplanation) -> list[str]:
    """Nodes that can never fit are listed only if none can. Equal ones share a line."""
    possible = [fit for fit in group.nearest if not any(why.permanent for why in fit.reasons)]
    alike: dict[str, list[str]] = {}
    for fit in possible or group.nearest:
        alike.setdefault(_fit(fit), []).append(fit.node)
    adds_detail = len(group.reasons) > 1 or len(alike) > 1
    return [f"{', '.join(nodes)}: {words}" for words, nodes in alike.items() if adds_detail]


def _reasons(reasons: Sequence[Reason]) -> Iterator[str]:
    for why in reasons:
        if why.moot:
            continue
        count = len(why.nodes)
        alone = f"; nothing else on {why.alone:,}" if 0 < why.alone < count else ""
        where = f"{count:,} nodes: {abridged(why.nodes)}" if count > 1 else why.nodes[0]
        yield f"{reason_text(why)} ({where}{alone})"
    if moot := dict.fromkeys(_subject(why) for why in reasons if why.moot):
        yield f"also in the way on nodes that are ruled out anyway: {', '.join(moot)}"


def _one_node(fit: NodeFit, runs_there: bool) -> Iterator[str]:
    if fit.score:
        yield f"{fit.node} {'has a copy, and ' if runs_there else ''}suits it: {_fit(fit)}"
    else:
        when = "never fits" if any(why.permanent for why in fit.reasons) else "does not fit now"
        yield f"On {fit.node}, {'one more' if runs_there else 'a'} copy {when}:"
        yield from _indented(map(reason_text, fit.reasons))
    yield from (_usage(fit, name) for name in fit.utilisation if _differs_from_request(fit, name))


def _charges_behind(fit: NodeFit) -> Iterator[str]:
    short = (why.subject for why in fit.reasons if why.subject in fit.utilisation)
    return (_usage(fit, name) for name in dict.fromkeys(short) if _differs_from_request(fit, name))


def _differs_from_request(fit: NodeFit, name: str) -> bool:
    """Whether there is more to a resource than what is requested of it."""
    line = fit.utilisation[name]
    return bool(line.used) or not line.requested == line.charged == line.limit


def _usage(fit: NodeFit, name: str) -> str:
    line = fit.utilisation[name]
    figures = _figures(name, line.requested, line.used or None, line.charged)
    limits = f"; limits total {amount(name, line.limit)}" if line.limit > line.requested else ""
    return f"On {fit.node}, {name}: {figures}, of {amount(name, line.usable)} usable{limits}."


def _figures(name: str, requested: float, used: float | None, charged: float) -> str:
    use = "" if used is None else f"{amount(name, used)} used, "
    return f"{amount(name, requested)} requested, {use}{amount(name, charged)} charged"


def _fit(fit: NodeFit) -> str:
    if fit.score is None:
        return " | ".join(map(reason_text, fit.reasons))
    return _score(fit.score) + (", once what is stopping has exited" if fit.after_exits else "")


def _score(score: Score) -> str:
    parts = {name.replace("_", " "): part for name, part in score.to_dict().items()}
    others = (f"{name} {part:+.3f}" for name, part in list(parts.items())[2:] if part)
    return f"score {score.total:.3f} ({', '.join([f'fit {score.fit:.3f}', *others])})"


def _runs_out(bottlenecks: Sequence[Bottleneck]) -> str:
    first, *rest = (
        _subject(stop) + ("" if stop.kind == "quota" else f" ({counted(stop.nodes, 'node')})")
        for stop in bottlenecks
    )
    return f"First to run out: {first}{'; elsewhere ' + ', '.join(rest) if rest else ''}."


def _queue(group: GroupExplanation, entry: QueueEntry, now: float) -> Iterator[str]:
    if over := entry.quota:
        asked, running, quota = (
            amount(over.resource, n) for n in (over.asked, over.running, over.quota)
        )
        yield f"{entry.user}'s quota of {over.resource} is {quota}: {running} run, it asks {asked}."
    if entry.position is not None:
        notes = ", within its owner's guarantee" if entry.guaranteed else ""
        if entry.blocked_since is not None and entry.blocked_since < now:
            notes += f", blocked for {duration(now - entry.blocked_since)}"
        yield f"Queue position {entry.position:,} in pool {entry.pool}, DRU {entry.dru:.3g}{notes}."
    if entry.held:
        yield f"Room is held for it on {abridged(list(entry.held))}."
    if group.held_for is not None and any(why.kind == "held" for why in group.reasons):
        yield f"Room is held for the job {group.held_for}."
    if entry.next_round:
        evicting = f", evicting {counted(entry.evicts, 'allocation')}" if entry.evicts else ""
        yield f"The next round would place {entry.next_round:,} of {entry.count:,}{evicting}."
    elif entry.estimated_start is not None:
        wait = math.ceil(entry.estimated_start - now)
        when = f"in {duration(wait)}" if wait > 0 else "once overdue or stopping work has exited"
        yield f"Estimated start: {when}, at now={entry.estimated_start:.15g}."
