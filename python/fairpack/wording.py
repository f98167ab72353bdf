"""Puts explanations into words, a line at a time. A line's indent is two spaces a level."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fairpack.explanations import (
        Bottleneck,
        Copies,
        Explanation,
        GroupExplanation,
        Headroom,
        NodeFit,
        QueueEntry,
        Reason,
        Score,
    )
    from fairpack.results import Amounts

# Control characters, line separators, overrides of the writing direction, and lone surrogates.
UNSAFE = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_NAMES_SHOWN = 3
_IN_MIB = ("memory", "swap", "disk", "memory_max")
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


def visible(text: str) -> str:
    """One line, with whatever a terminal or a page would obey spelt out as an escape."""
    return UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def as_text(lines: Iterable[str]) -> str:
    """Stricter than `visible`: a no-break space in a label may be why a rule fails."""
    safe = ("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in lines)
    return "\n".join(safe)


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def some(names: Sequence[str]) -> str:
    if len(names) <= _NAMES_SHOWN + 1:
        return ", ".join(names)
    return f"{', '.join(names[:_NAMES_SHOWN])} and {len(names) - _NAMES_SHOWN:,} more"


def amount(resource: str, value: float | None) -> str:
    return f"{value} MiB" if resource in _IN_MIB else f"{value}"


def tally(counts: Counter[str]) -> str:
    """Such as "n1 x3, n2"."""
    return some([name + f" x{count:,}" * (count > 1) for name, count in counts.most_common()])


def amounts(named: Amounts) -> str:
    return ", ".join(f"{name} {amount(name, value)}" for name, value in named.items())


def part_of(resource: str, part: float, whole: float, counts_mhz: bool) -> str:
    size, unit = 1, ""
    if resource == "cpu":
        size, unit = (1, " MHz") if counts_mhz else (1000, " cores")
    elif resource in ("memory", "swap", "disk"):
        size, unit = (1024, " GiB") if whole >= 4096 else (1, " MiB")
    places = 0 if whole >= 1000 * size else 2
    part_text, whole_text = (f"{round(n / size, places):,.15g}" for n in (part, whole))
    return f"{part_text} of {whole_text}{unit}"


def duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.1f}".removesuffix(".0") + f" {unit}"
    return f"{seconds:.3g} s"


def explanation(answer: Explanation) -> Iterator[str]:
    for group in answer.groups:
        yield f"{answer.job}.{group.group} ({_copies(group.copies)}): {verdict(answer, group)}"
        yield from _indented(details(answer, group))


def verdict(answer: Explanation, group: GroupExplanation) -> str:
    if answer.gang and group.verdict == "no_room":
        return "does not fit now, and a gang starts whole or not at all"
    if group.verdict == "fits" and group.queue and group.queue.next_round < group.copies.waiting:
        return "fits in part"
    if group.verdict == "fits" and group.queue and group.queue.evicts and not group.fitting:
        return "fits by preemption"
    return _VERDICTS[group.verdict]


def details(answer: Explanation, group: GroupExplanation) -> Iterator[str]:
    """All that follows a group's verdict."""
    yield from _life(group, answer.now)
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


def headroom(room: Headroom) -> Iterator[str]:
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


def reason(why: Reason) -> str:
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


def _life(group: GroupExplanation, now: float) -> Iterator[str]:
    copies = group.copies
    if group.retry_at is not None:
        when = f"in {duration(group.retry_at - now)}" if group.retry_at > now else "due"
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
    if not group.fitting and group.nodes > 1 and (misses := _misses(group)):
        yield "The nearest misses:"
        yield from _indented(misses)
    if not group.fitting and group.nearest:
        yield from _charges_behind(group.nearest[0])


def _misses(group: GroupExplanation) -> list[str]:
    """Nodes that can never do are no near misses beside those that can. Like ones share a line."""
    hopeful = [fit for fit in group.nearest if not any(why.permanent for why in fit.reasons)]
    alike: dict[str, list[str]] = {}
    for fit in hopeful or group.nearest:
        alike.setdefault(_fit(fit), []).append(fit.node)
    is_news = len(group.reasons) > 1 or len(alike) > 1
    return [f"{', '.join(nodes)}: {words}" for words, nodes in alike.items() if is_news]


def _reasons(reasons: Sequence[Reason]) -> Iterator[str]:
    for why in (why for why in reasons if not why.moot):
        count = len(why.nodes)
        alone = f"; nothing else on {why.alone:,}" if 0 < why.alone < count else ""
        where = f"{count:,} nodes: {some(why.nodes)}" if count > 1 else why.nodes[0]
        yield f"{reason(why)} ({where}{alone})"
    if moot := dict.fromkeys(_subject(why) for why in reasons if why.moot):
        yield f"also in the way on nodes that are ruled out anyway: {', '.join(moot)}"


def _one_node(fit: NodeFit, runs_there: bool) -> Iterator[str]:
    if fit.score:
        yield f"{fit.node} {'has a copy, and ' if runs_there else ''}suits it: {_fit(fit)}"
    else:
        when = "never fits" if any(why.permanent for why in fit.reasons) else "does not fit now"
        yield f"On {fit.node}, {'one more' if runs_there else 'a'} copy {when}:"
        yield from _indented(map(reason, fit.reasons))
    yield from (_load(fit, name) for name in fit.utilisation if _is_telling(fit, name))


def _charges_behind(fit: NodeFit) -> Iterator[str]:
    short = (why.subject for why in fit.reasons if why.subject in fit.utilisation)
    return (_load(fit, name) for name in dict.fromkeys(short) if _is_telling(fit, name))


def _is_telling(fit: NodeFit, name: str) -> bool:
    """Whether there is more to a resource than what is requested of it."""
    line = fit.utilisation[name]
    return bool(line.used) or not line.requested == line.charged == line.limit


def _load(fit: NodeFit, name: str) -> str:
    line = fit.utilisation[name]
    figures = _figures(name, line.requested, line.used or None, line.charged)
    limits = f"; limits total {amount(name, line.limit)}" if line.limit > line.requested else ""
    return f"On {fit.node}, {name}: {figures}, of {amount(name, line.usable)} usable{limits}."


def _figures(name: str, requested: float, used: float | None, charged: float) -> str:
    use = "" if used is None else f"{amount(name, used)} used, "
    return f"{amount(name, requested)} requested, {use}{amount(name, charged)} charged"


def _fit(fit: NodeFit) -> str:
    if fit.score is None:
        return " | ".join(map(reason, fit.reasons))
    return _score(fit.score) + (", once what is stopping has exited" if fit.after_exits else "")


def _score(score: Score) -> str:
    parts = {name.replace("_", " "): part for name, part in score.to_dict().items()}
    terms = (f"{name} {part:+.3f}" for name, part in list(parts.items())[2:] if part)
    return f"score {score.total:.3f} ({', '.join([f'fit {score.fit:.3f}', *terms])})"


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
        terms = ", within its owner's guarantee" if entry.guaranteed else ""
        if entry.blocked_since is not None and entry.blocked_since < now:
            terms += f", blocked for {duration(now - entry.blocked_since)}"
        yield f"Queue position {entry.position:,} in pool {entry.pool}, DRU {entry.dru:.3g}{terms}."
    if entry.held:
        yield f"Room is held for it on {some(list(entry.held))}."
    if group.held_for is not None and any(why.kind == "held" for why in group.reasons):
        yield f"Room is held for the job {group.held_for}."
    if entry.next_round:
        evicting = f", evicting {counted(entry.evicts, 'allocation')}" if entry.evicts else ""
        yield f"The next round would place {entry.next_round:,} of {entry.count:,}{evicting}."
    elif entry.estimated_start is not None:
        wait = entry.estimated_start - now
        when = f"in {duration(wait)}" if wait > 0 else "once overdue or stopping work has exited"
        yield f"Estimated start: {when}, at now={entry.estimated_start:.15g}."
