"""Judges a cluster by the journal of what its callers were told. It knows nothing of the store."""

import zlib
from collections import Counter, defaultdict


def violations(journal, cluster):
    """Yields `(promise, evidence)` for each that is broken. `cluster` is the state at the end."""
    notes = defaultdict(list)
    for note in journal:
        notes[note["what"]].append(note)
    outcomes = {n["attempt"]: n for w in ("returned", "not stored", "unknown") for n in notes[w]}
    attempts = [note | {"outcome": outcomes.get(note["attempt"])} for note in notes["began"]]
    returned = [attempt for attempt in attempts if _told(attempt) == "returned"]
    yield from _check_calls(attempts, cluster)
    yield from _check_ids(returned)
    yield from _check_events(returned, cluster)
    yield from _check_writers(returned, notes["took over"])
    for note in notes["diverged"]:
        yield "a standby sees only commits that last", note["error"]
    for note in notes["memory"]:
        if note["checksum"] != zlib.crc32(cluster.snapshot()):
            yield "memory and database agree", f"{note['by']} ends with another state"


def _told(attempt):
    """A caller that was killed was told nothing."""
    return attempt["outcome"]["what"] if attempt["outcome"] else "unknown"


def _check_calls(attempts, cluster):
    rows, calls = defaultdict(list), defaultdict(list)
    for allocation in cluster.allocations():
        rows[allocation.user].append(allocation.id)
    for attempt in attempts:
        calls[attempt["call"]].append(attempt)
    nodes = {node.id for node in cluster.nodes()}
    for name in rows.keys() - calls.keys():
        yield "only calls change the state", f"{name} has rows"
    for name, tries in calls.items():
        call, ids = tries[0], sorted(rows[name])
        if len(ids) > call["rows"]:
            yield "a call is applied once", f"{name} asked for {call['rows']} rows, and has {ids}"
        elif (len(ids), name in nodes) not in ((0, False), (call["rows"], call["is_transaction"])):
            yield "no call is half applied", f"{name} has rows {ids}, and its node: {name in nodes}"
        for attempt in tries:
            if _told(attempt) == "returned" and attempt["outcome"]["ids"] != ids:
                given = attempt["outcome"]["ids"]
                yield "no call that returned is lost", f"{name} was given {given}, and has {ids}"
        # A repeated key that returns with no event has found rows that were there before.
        storing = (a for a in tries if _told(a) != "returned" or a["outcome"]["events"] != [])
        if ids and all(_told(attempt) == "not stored" for attempt in storing):
            yield "a call that was not stored is absent", f"{name} has rows {ids}"


def _check_ids(returned):
    owners = {}
    for attempt in returned:
        for id in attempt["outcome"]["ids"]:
            if owners.setdefault(id, attempt["call"]) != attempt["call"]:
                yield "no id is reused", f"{id} was given to {owners[id]} and {attempt['call']}"


def _check_events(returned, cluster):
    kept = {
        event.number: [event.number, event.kind, event.allocation] for event in cluster.events()
    }
    for attempt in returned:
        for seen in attempt["outcome"]["events"]:
            if kept.get(seen[0]) != seen:
                yield "an event stays as it was read", f"{seen} has become {kept.get(seen[0])}"
    placed = [allocation for _, kind, allocation in kept.values() if kind == "placed"]
    if placed != sorted(allocation.id for allocation in cluster.allocations()):
        yield (
            "each row has one event",
            f"{len(placed)} events for {len(cluster.allocations())} rows",
        )


def _check_writers(returned, take_overs):
    """A term is over once a take-over that began after its own has returned."""
    last_call = {attempt["term"]: attempt for attempt in returned}
    for term in take_overs:
        ends = [later["time"] for later in take_overs if later["began"] > term["time"]]
        if ends and (last := last_call.get(term["term"])) and last["time"] > min(ends):
            yield "there is one writer", f"{last['call']} began after a take-over, and returned"
    # Where take-overs overlap, only the ids can show whether their writers took turns.
    first_tries = (attempt for attempt in returned if not attempt["key"])
    terms = [a["term"] for a in sorted(first_tries, key=lambda a: a["outcome"]["ids"])]
    turns = Counter(
        term for term, before in zip(terms, [None, *terms], strict=False) if term != before
    )
    for term in (term for term, count in turns.items() if count > 1):
        yield "there is one writer", f"the writer of {term} committed again after another had"
    winners = Counter(note["race"] for note in take_overs if not note["force"])
    for count in (count for count in winners.values() if count > 1):
        yield "there is one writer", f"{count} standbys won one race"
