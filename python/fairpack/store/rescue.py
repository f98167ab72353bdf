"""Saves what is whole of a damaged store, and says what was lost."""

import zlib
from contextlib import closing, suppress
from typing import NamedTuple

from fairpack import _core
from fairpack.errors import StoreError
from fairpack.store import reading
from fairpack.store.backend import Backend, DamageError, Head, View
from fairpack.store.location import Location, backend_at
from fairpack.store.replica import OCCUPIED, save

# For a store that does not say which ids it issued: more than any log can hold.
_UNKNOWN_IDS = 10**9


class Rescue(NamedTuple):
    """What was saved and lost.

    Attributes:
        damage: Why the store cannot be opened. None if it can.
        last_whole_commit: The last commit that was saved.
        last_commit: The last one that is known to have been made.
        is_exact: Whether no later one can have returned to its caller.
        lost_allocation_ids: Those that the lost commits may have issued.
    """

    damage: str | None
    last_whole_commit: int
    last_commit: int
    is_exact: bool
    lost_allocation_ids: range
    next_allocation_id: int
    next_event_number: int


class _Salvage(NamedTuple):
    engine: _core.Engine
    cluster_id: int
    last_whole_commit: int
    last_seen: int


def rescue(damaged: Location, new: Location) -> Rescue:
    """`damaged` is only read."""
    with closing(backend_at(new)) as target, reading.explained(target):
        if reading.read(target, reading.head_of):
            raise StoreError(OCCUPIED)
    with closing(backend_at(damaged)) as backend:
        try:
            damage = _diagnose(backend)
            heads, salvages = _search(backend)
            if not salvages:
                raise StoreError(_hopeless(damage, heads))
        except StoreError as error:
            raise StoreError(f"{backend.name}: {error}") from None
    engine, _, last_whole, _ = max(salvages, key=lambda each: each.last_whole_commit)
    seen = [last_whole, *(each.last_seen for each in salvages)]
    last_commit = max(seen + [head.last_commit for head in heads])
    whole = _core.last_ids(engine)
    if heads or not damage:
        bounds = [whole, *(head.highest_ids for head in heads)]
        highest = max(ids[0] for ids in bounds), max(ids[1] for ids in bounds)
    else:
        highest = whole[0] + _UNKNOWN_IDS, whole[1] + _UNKNOWN_IDS
    exact = [head for head in heads if head.last_commit == last_commit and not head.may_have_lost]
    last_issued = max((head.last_allocation_id for head in exact), default=highest[0])
    if damage or any(head.may_have_lost for head in heads):
        _core.skip_ids(engine, *highest)
    allocation_id, event_number = _core.last_ids(engine)
    save(new, engine)
    lost_ids = range(whole[0] + 1, last_issued + 1)
    is_exact = bool(exact) or not (damage or heads)
    return Rescue(
        damage, last_whole, last_commit, is_exact, lost_ids, allocation_id + 1, event_number + 1
    )


def _diagnose(backend: Backend) -> str | None:
    try:
        if backend.is_alive(reading.read(backend, reading.required_head).writer):
            raise StoreError("it is open in a writer, whose save() makes a whole copy")
        reading.read(backend, reading.contents)
    except DamageError as error:
        return str(error)
    return None


def _search(backend: Backend) -> tuple[list[Head], list[_Salvage]]:
    """What each way of reading gives. Only heads that say which ids were issued are returned."""
    heads, salvages = [], []
    for way in backend.salvaging():
        with suppress(DamageError), way() as view:
            with suppress(DamageError):
                if (head := view.head()) and head.cluster_id:
                    heads.append(head)
            salvages.append(_salvage(view))
    if salvages and (own := salvages[-1].cluster_id):
        heads = [head for head in heads if head.cluster_id == own]
        salvages = [each for each in salvages if each.cluster_id == own]
    return heads, salvages


def _salvage(view: View) -> _Salvage:
    snapshot = reading.snapshot_of(view)
    with reading.engine_checks():
        engine = _core.Engine.restore(snapshot, [])
    cluster_id, first = _core.log_position(engine) or (0, 0)
    commits = []
    with suppress(DamageError):
        for commit in reading.checked(view.commits(first)):
            commits.append(commit[:3])
    if cluster_id:
        with suppress(StoreError):
            _core.apply_commits(engine, commits)
        _, last_whole = _core.log_position(engine) or (0, 0)
    else:
        last_whole = _whole_in_format_1(commits)
        engine = _core.Engine.restore(snapshot, commits[:last_whole])
    return _Salvage(engine, cluster_id, last_whole, first + len(commits))


def _whole_in_format_1(commits: list[tuple[int, int, bytes]]) -> int:
    """The engine reads such a log only all at once."""
    for count, (number, checksum, effects) in enumerate(commits):
        if (number, checksum) != (count + 1, zlib.crc32(effects)):
            return count
    return len(commits)


def _hopeless(damage: str | None, heads: list[Head]) -> str:
    issued = max((head.highest_ids[0] for head in heads), default=None)
    ids = "" if issued is None else f" Allocation ids up to {issued:,} may have been issued."
    return f"nothing can be saved, as no snapshot is whole ({damage}). Use a backup.{ids}"
