"""Why work waits, how much more would fit, and who is next. `str()` puts each into words."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from fairpack.deployments import Deployment, deployment_lines
from fairpack.messages.wording import (
    abridged,
    amount,
    as_text,
    counted,
    cpu_unit_note,
    duration,
    limit_name,
)
from fairpack.results import Amounts, Answer, Utilisation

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
    "taint",
    "apart_from",
    "near",
    "max_skew",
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


class Reason(Answer, frozen=True):
    """One thing that keeps a copy off some nodes.

    Attributes:
        kind: The kind of obstacle, such as "resource", "constraint", "port" or "status".
        subject: The resource, rule, port or status that is in the way.
        permanent: Whether it would still apply if the nodes were ready and empty.
        moot: Whether it is temporary, on nodes that a permanent reason rules out anyway.
        nodes: The ids of the nodes that it applies to.
        alone: On how many of them it is the only obstacle.
        asked: The amount that the copy asks for, or None if the reason is not about an amount.
        free: The most that is free on any of the nodes, or None likewise.
        usable: The most that is usable on any of the nodes, or None likewise.
        found: For a rule, up to five of the values that the nodes have.
        note: Anything that the figures do not show, or None.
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


class Score(Answer, frozen=True):
    """A node's score and its parts. 25 points of preference are shown as 1.

    Attributes:
        total: The sum of the other fields. The highest is best.
        fit: The strategy's score, from 0 to 1.
        affinity: The part from the affinities that the node matches, and from its taints.
        preferred: The part from being in the group's `prefer`.
        spread: The part from spreads.
        own_copies: The penalty for a service's copies of this group that are already on the node.
        failed_here: The penalty for this copy's recent failure on the node.
        peers: The part from `apart_from` and `near`.
    """

    total: float
    fit: float
    affinity: float
    preferred: float
    spread: float
    own_copies: float
    failed_here: float
    peers: float = 0.0


class NodeFit(Answer, frozen=True):
    """How well one node suits one copy.

    Attributes:
        node: The node's id.
        reasons: All that keeps the copy off the node. It is empty if the copy fits.
        score: The node's score, or None if the copy does not fit.
        after_exits: Whether it fits only once the work that is stopping there has exited.
        utilisation: The node's totals, by resource.
    """

    node: str
    reasons: list[Reason]
    score: Score | None
    after_exits: bool
    utilisation: dict[str, Utilisation]


class Bottleneck(Answer, frozen=True):
    """Something that would run out as more copies were placed.

    Attributes:
        kind: What kind of thing it is, such as "resource", "port", "limit" or "quota".
        subject: The resource, port or count limit.
        nodes: On how many nodes it would run out first. For a quota, all on which a copy fits.
    """

    kind: Kind
    subject: str
    nodes: int


class Headroom(Answer, frozen=True):
    """How many more copies of a group would fit.

    Attributes:
        count: The number of copies. If nothing runs out, it is the most that a group may have.
        nodes: The number of nodes on which a copy fits.
        bottlenecks: What would run out, the main cause first. It is empty if nothing would.
        excluded: Why the other nodes cannot take a copy.
    """

    count: int
    nodes: int
    bottlenecks: list[Bottleneck]
    excluded: list[Reason]

    @property
    def runs_out(self) -> str | None:
        """What runs out first or, if no node suits, the main reason. None if there is neither."""
        causes = self.bottlenecks or ([] if self.count else self.excluded)
        return causes[0].subject if causes else None

    def __str__(self) -> str:
        lines = list(headroom_lines(self))
        return as_text(lines + cpu_unit_note(lines))


class Excess(Answer, frozen=True):
    """A limit that `running`, `held` and `asked` together would exceed.

    Attributes:
        resource: The resource's name, or "max_running" if the limit is on the number of copies.
        quota: The most that may run.
        running: What the running work under the limit asked for.
        asked: What the next copy asks for, or the whole gang.
        user: Whose limit it is: the job's owner, or an account above the owner.
        held: How much of it is held for another job.
        held_for: That job's id, or None.
    """

    resource: str
    quota: int | float
    running: int | float
    asked: int | float
    user: str = ""
    held: int | float = 0
    held_for: str | None = None


class QueueEntry(Answer, frozen=True):
    """The waiting copies of one group.

    Attributes:
        job: The job's id.
        group: The group's name.
        user: The job's owner.
        pool: The job's pool.
        priority: The job's rank among its owner's jobs.
        count: The number of waiting copies.
        resources: What each copy asks for.
        status: "queued" if a round will try it, "over_quota" if it waits for its owner's quota,
            "deferred" while it backs off or its preempted copy exits, "unplaceable" if no exit
            would help, or "unqueued" for a replacement or a system job, which go before the queue.
        position: Its next copy's place in the pool's queue, from 1, or None if it has none.
        dru: The DRU by which its next copy is ordered, or None if it is not in the queue.
        guaranteed: Whether its next copy is within its owner's guarantee.
        quota: The quota that it would exceed, or None.
        blocked_since: The time since which the job has been blocked, or None.
        held: The room that is held for the job (its backfill reservation), by node.
        next_round: How many of the copies a round would place now.
        evicts: How many allocations that round would preempt for the job.
        estimated_start: When the next copy would be placed if nothing new were submitted, or None
            if expected run times do not tell.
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


class Copies(Answer, frozen=True):
    """The number of a group's copies in each state.

    Attributes:
        running: Those whose allocation is running or pending.
        waiting: Those that should run and do not, including `backing_off` and `exiting`.
        done: Those that have completed.
        given_up: Those that failed and have no reschedule attempts left, and those counted below.
        backing_off: Those that failed and wait for their retry.
        exiting: Those that were preempted, and whose old allocation has not yet exited.
        outdated: Those that run and are due to be replaced.
        gated: Replacements that have not yet been marked healthy.
        timed_out: Those of `given_up` that were stopped for exceeding `max_runtime`.
        not_replaced: Those of `given_up` that have ended in a group with `replace=False`.
    """

    running: int
    waiting: int
    done: int
    given_up: int
    backing_off: int
    exiting: int
    outdated: int
    gated: int
    timed_out: int = 0
    not_replaced: int = 0


class Charge(Answer, frozen=True):
    """The totals of one resource over a group's running copies.

    Attributes:
        requested: What they asked for.
        used: Their latest measured use, or None if none has been measured.
        charged: What the admission policy counts for them.
    """

    requested: int | float
    used: int | float | None
    charged: int | float


class GroupExplanation(Answer, frozen=True):
    """Why one group waits, or why it runs where it does.

    Nodes are checked for the group's next copy or, if none waits, for its last one again.

    Attributes:
        group: The group's name.
        verdict: The answer in one word, such as "placed", "fits", "no_room" or "never_fits".
        copies: The number of its copies in each state.
        retry_at: When a failed copy is next retried, or None if none is backing off.
        queue: Its entry in the queue, or None if it has none.
        held_for: The id of the job whose held room it may not take, or None.
        nodes: The number of nodes that were checked.
        fitting: How many of them could take a copy.
        reasons: Why the others could not. A node may be listed under several reasons.
        best: The three best nodes that could take a copy.
        nearest: The three nodes that come nearest, of those that could not.
        placements: The first three running copies, each scored as if it were placed again now.
        room: The headroom if some of the waiting copies fit but not all, and otherwise None.
        charges: The totals of its running copies, by resource.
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


class Explanation(Answer, frozen=True):
    """Why a job waits, or why it runs where it does. `str()` gives it as text.

    Attributes:
        job: The job's id.
        user: The job's owner.
        gang: Whether all its copies must start together.
        node: The id of the one node that was asked about, or None for all nodes.
        now: The cluster's time, in seconds.
        groups: An explanation for each of the job's groups.
        deployment: How its update stands, or None if that is complete and was no rollback.
    """

    job: str
    user: str
    gang: bool
    node: str | None
    now: float
    groups: list[GroupExplanation]
    deployment: Deployment | None = None

    @property
    def waiting(self) -> int:
        """How many copies should run and do not."""
        return sum(group.copies.waiting for group in self.groups)

    def __str__(self) -> str:
        lines = list(explanation_lines(self))
        return as_text(lines + cpu_unit_note(lines))


# The answers as text, a line at a time. A line is indented by two spaces for each level.

_VERDICTS = {
    "placed": "placed",
    "done": "done",
    "stopped": "stopped",
    "template": "is a template, which is not run",
    "gave_up": "failed, and has no reschedule attempts left",
    "gated": "has copies to replace, whose turn has not come",
    "fits": "fits",
    "never_fits": "can never run on these nodes, even when they are empty",
    "no_room": "does not fit now",
    "limited": "is blocked by its count limit",
    "over_quota": "would exceed its user's quota",
    "held": "does not fit now, because the room is reserved (held) for another job",
    "gang": "does not fit now together with the rest of its gang",
    "behind": "fits, but work ahead of it in the queue goes first",
    "backing_off": "failed, and waits to be rescheduled",
    "exiting": "was preempted, and waits until the old copy has exited",
}
_SUBJECTS = {
    "pool": "not in pool {}",
    "datacenter": "not in datacenter {}",
    "constraint": "constraint {}",
    "device": "device constraint {}",
    "taint": "untolerated taint {}",
    "apart_from": "anti-affinity to {}",
    "near": "affinity to {}",
    "max_skew": "the hard spread {}",
    "swap": "swap ({})",
    "status": "the node is {}",
    "overloaded": "overloaded: measured use of {} exceeds the node's capacity",
    "overfull": "overfull: its allocations already count for more {} than the node has",
    "overcommit": "{} (max_overcommit)",
    "held": "{} (held for another job)",
    "quota": "the user's quota of {}",
}
# The kinds of rule that are about where other work is.
_LIMITS = ("limit", "apart_from", "near", "max_skew")
# A count limit's subject is the constraint as written, such as "${meta.rack} distinct_property 2".
_PROPERTY_LIMIT = re.compile(r"\$\{(.*)\} (?:distinct_property (\d+)|same_property)", re.DOTALL)
_SCORE_PARTS = {
    "affinity": "affinity",
    "preferred": "preferred node",
    "spread": "spread",
    "peers": "peers",
    "own_copies": "own copies here",
    "failed_here": "failed here before",
}


def explanation_lines(answer: Explanation) -> Iterator[str]:
    for group in answer.groups:
        yield f"{answer.job}.{group.group} ({_copies(group.copies)}): {verdict_text(answer, group)}"
        yield from _indented(detail_lines(answer, group))
    if answer.deployment is not None:
        yield from deployment_lines(answer.deployment)


def verdict_text(answer: Explanation, group: GroupExplanation) -> str:
    if answer.gang and group.verdict == "no_room":
        return "does not fit now, and a gang's copies must all start together"
    if group.verdict == "fits" and group.queue and group.queue.next_round < group.copies.waiting:
        return "only some of the waiting copies fit"
    if group.verdict == "fits" and group.queue and group.queue.evicts and not group.fitting:
        return "fits by preempting other work"
    if group.verdict == "gated" and group.copies.gated:
        waiter = "its rolling update waits" if answer.deployment else "its drain or move waits"
        return f"{waiter} until replacements are marked healthy"
    if group.verdict == "gave_up" and group.copies.timed_out:
        return "was stopped for exceeding its max_runtime"
    if group.verdict == "gave_up" and group.copies.not_replaced:
        return "has ended, and is not placed again (replace=False)"
    over = group.queue.quota if group.queue else None
    if group.verdict == "over_quota" and over and over.user not in ("", answer.user):
        return f"would exceed a limit of the account {over.user}"
    if group.verdict == "limited":
        reached = (why for why in group.reasons if why.kind in _LIMITS and not why.permanent)
        if limits := dict.fromkeys(subject_text(why) for why in reached if not why.moot):
            return f"is blocked by {' and '.join(limits)}"
    return _VERDICTS[group.verdict]


def detail_lines(answer: Explanation, group: GroupExplanation) -> Iterator[str]:
    """All that follows a group's verdict."""
    yield from _replica_states(group, answer.now)
    if answer.node is not None:
        yield from _one_node((group.best or group.nearest)[0], bool(group.placements))
    elif group.copies.waiting or group.verdict == "never_fits":
        yield from _all_nodes(group)
    elif group.placements:
        shown = len(group.placements)
        nodes = "Its nodes" if shown == group.copies.running else f"The nodes of {shown} copies"
        yield f"{nodes}, with their scores now (higher is better):"
        yield from _indented(f"{fit.node}: {_fit(fit)}" for fit in group.placements)
        if group.reasons:
            yield "Nodes that cannot take a copy:"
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
        yield "No copy fits: " + (
            "every node is ruled out." if room.excluded else "there are no nodes."
        )
    if room.excluded:
        yield "Nodes that are ruled out:"
        yield from _indented(_reasons(room.excluded))


def reason_text(why: Reason) -> str:
    parts = []
    if why.asked is not None:
        most = "at most" if len(why.nodes) > 1 else "only"
        asked, free, usable = (amount(why.subject, n) for n in (why.asked, why.free, why.usable))
        if not why.permanent:
            parts.append(f"needs {asked}, {f'{most} {free}' if why.free else 'none'} free")
        elif why.usable:
            parts.append(f"needs {asked}, {most} {usable} even when empty")
        else:
            parts.append(f"needs {asked}, {_nodes_have(why)} none")
    values = ", ".join(f'"{value}"' for value in why.found)
    if len(why.found) >= 5:
        values = f"values such as {values}"
    if why.kind == "limit" and not why.permanent and _is_maximum(why.subject):
        parts.append(f"already reached in {values}" if values else "already reached")
    else:
        if values:
            parts.append(f"{_nodes_have(why)} {values}")
        if why.note:
            parts.append(why.note)
    return subject_text(why) + (f": {'; '.join(parts)}" if parts else "")


def _nodes_have(why: Reason) -> str:
    if why.kind in ("pool", "datacenter"):
        return "the nodes are in" if len(why.nodes) > 1 else "the node is in"
    return "the nodes have" if len(why.nodes) > 1 else "the node has"


def _is_maximum(limit: str) -> bool:
    found = _PROPERTY_LIMIT.fullmatch(limit)
    return limit == "distinct_hosts" or bool(found and found[2])


def _limit(limit: str) -> str:
    """A count limit's operator and what it demands."""
    if limit == "distinct_hosts":
        return "distinct_hosts (at most 1 copy per node)"
    found = _PROPERTY_LIMIT.fullmatch(limit)
    if found is None:
        return f"the count limit {limit}"
    name, most = found.groups()
    if most is None:
        return f"same_property (all copies in one {name})"
    return f"distinct_property (at most {counted(int(most), 'copy', 'copies')} per {name})"


def subject_text(cause: Reason | Bottleneck) -> str:
    if cause.kind == "limit":
        return _limit(cause.subject)
    return _SUBJECTS.get(cause.kind, "{}").format(cause.subject)


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)


def _failed(copies: Copies) -> int:
    return copies.given_up - copies.timed_out - copies.not_replaced


def _copies(copies: Copies) -> str:
    counts = {
        "running": copies.running,
        "waiting": copies.waiting,
        "done": copies.done,
        "failed for good": _failed(copies),
        "not replaced": copies.not_replaced,
        "timed out": copies.timed_out,
    }
    return ", ".join(f"{n:,} {what}" for what, n in counts.items() if n) or "no copies"


def _replica_states(group: GroupExplanation, now: float) -> Iterator[str]:
    copies = group.copies
    if group.retry_at is not None:
        wait = math.ceil(group.retry_at - now)
        when = f"in {duration(wait)}" if wait > 0 else "due"
        yield f"{counted(copies.backing_off, 'copy', 'copies')} failed; the next retry is {when}."
    if copies.exiting:
        yield f"{counted(copies.exiting, 'copy is', 'copies are')} still stopping after preemption."
    if (failed := _failed(copies)) and group.verdict != "gave_up":
        yield f"{counted(failed, 'copy', 'copies')} failed with no attempts left."
    if copies.outdated:
        outdated = counted(copies.outdated, "running copy is", "running copies are")
        is_blocked = group.queue and group.queue.status == "unqueued" and not group.queue.next_round
        yield f"{outdated} to be replaced" + (", and that is blocked." if is_blocked else ".")
    if copies.gated:
        gated = counted(copies.gated, "replacement has", "replacements have")
        yield f"{gated} yet to be marked healthy."


def _all_nodes(group: GroupExplanation) -> Iterator[str]:
    nodes = counted(group.nodes, "node")
    if not group.nodes:
        yield "There are no nodes left to try."
    elif group.fitting:
        yield f"{group.fitting:,} of {nodes} could take a copy. The best scores:"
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
        yield "The nodes that come closest:"
        yield from _indented(misses)
    if not group.fitting and group.nearest:
        yield from _charges_behind(group.nearest[0])


def _near_misses(group: GroupExplanation) -> list[str]:
    """Nodes that can never fit are listed only if none can. Equal ones share a line."""
    possible = [fit for fit in group.nearest if not any(why.permanent for why in fit.reasons)]
    alike: dict[str, list[str]] = {}
    for fit in possible or group.nearest:
        alike.setdefault(_fit(fit), []).append(fit.node)
    nodes_differ = len(alike) > 1 and group.reasons[0].kind not in _LIMITS
    adds_detail = len(group.reasons) > 1 or nodes_differ
    return [f"{', '.join(nodes)}: {words}" for words, nodes in alike.items() if adds_detail]


def _reasons(reasons: Sequence[Reason]) -> Iterator[str]:
    for why in reasons:
        if why.moot:
            continue
        count = len(why.nodes)
        alone = f"; the only obstacle on {why.alone:,}" if 0 < why.alone < count else ""
        where = f"{count:,} nodes: {abridged(why.nodes)}" if count > 1 else why.nodes[0]
        yield f"{reason_text(why)} ({where}{alone})"
    if moot := dict.fromkeys(subject_text(why) for why in reasons if why.moot):
        yield f"some of these nodes are also blocked by: {', '.join(moot)}"


def _one_node(fit: NodeFit, runs_there: bool) -> Iterator[str]:
    if fit.score:
        yield f"{fit.node} {'runs' if runs_there else 'can take'} a copy: {_fit(fit)}"
    else:
        when = ", even when empty" if any(why.permanent for why in fit.reasons) else " now"
        yield f"{fit.node} cannot take {'another' if runs_there else 'a'} copy{when}:"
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
    return _score(fit.score) + (", once stopping work has exited" if fit.after_exits else "")


def _score(score: Score) -> str:
    parts = score.to_dict()
    others = (f"{words} {parts[name]:+.3f}" for name, words in _SCORE_PARTS.items() if parts[name])
    return f"score {score.total:.3f} ({', '.join([f'fit {score.fit:.3f}', *others])})"


def _runs_out(bottlenecks: Sequence[Bottleneck]) -> str:
    causes = (
        subject_text(stop) + ("" if stop.kind == "quota" else f" on {counted(stop.nodes, 'node')}")
        for stop in bottlenecks
    )
    return f"Limited by {', '.join(causes)}."


def _excess(over: Excess, owner: str) -> str:
    asked, running, quota, held = (
        amount(over.resource, n) for n in (over.asked, over.running, over.quota, over.held)
    )
    whose = f"User {owner}" if over.user in ("", owner) else f"Account {over.user}"
    limit = limit_name(over.resource)
    kept = f" {held} is held for the job {over.held_for}," if over.held_for else ""
    return f"{whose}'s {limit} is {quota}: {running} is in use,{kept} and this needs {asked} more."


def _queue(group: GroupExplanation, entry: QueueEntry, now: float) -> Iterator[str]:
    if over := entry.quota:
        yield _excess(over, entry.user)
    if entry.position is not None:
        notes = ", within its user's guarantee" if entry.guaranteed else ""
        if entry.blocked_since is not None and entry.blocked_since < now:
            notes += f", blocked for {duration(now - entry.blocked_since)}"
        share = f"its user's dominant share (DRU) would be {entry.dru:.3g}"
        yield f"Queue position {entry.position:,} in pool {entry.pool}{notes}; {share}."
    if entry.held:
        yield f"Room is reserved (held) for it on {abridged(list(entry.held))}."
    if group.held_for is not None and any(why.kind == "held" for why in group.reasons):
        yield f"Room is reserved (held) for the job {group.held_for}."
    if entry.next_round:
        evicting = f", preempting {counted(entry.evicts, 'allocation')}" if entry.evicts else ""
        yield f"The next round would place {entry.next_round:,} of {entry.count:,}{evicting}."
    elif entry.estimated_start is not None:
        wait = math.ceil(entry.estimated_start - now)
        when = f"in {duration(wait)}" if wait > 0 else "once overdue or stopping work has exited"
        yield f"Estimated start: {when} (at {entry.estimated_start:.15g} s on the cluster's clock)."
