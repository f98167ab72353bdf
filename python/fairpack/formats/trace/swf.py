"""Reads the Standard Workload Format: a job a line, in 18 fields, with -1 for what is unknown."""

import math
import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import NamedTuple

from fairpack.errors import FileError
from fairpack.formats.tables.reader import MAX_LINES
from fairpack.formats.trace.model import MAX_SECONDS, SkipCounts, TraceJob, fault_in_times
from fairpack.models import Node

FIELDS = 18
MAX_PROCESSORS = 2_000_000

_FIELDS_READ = 21
_SIZE = re.compile(
    r"^[ \t]*+; *+Max(Nodes|Procs) *+: *+([0-9]{1,9})\b", re.MULTILINE | re.IGNORECASE
)
_JOB_LINE = re.compile(rf"^[ \t]*+(?:-?[0-9.]++[ \t]++){{{FIELDS - 1}}}-?[0-9]", re.MULTILINE)
_PBS_NODES = re.compile(r"([0-9]{1,7}):ppn=([0-9]{1,7})(?::[^+]*+)?")
_HEAD = 1 << 20
# The status of a line for one stretch of a job that was swapped out or checkpointed.
_PARTIAL = ("2", "3", "4")


class _Ask(NamedTuple):
    resources: dict[str, int]
    copies: int
    divisible: bool


def looks_like_swf(text: str) -> bool:
    return bool(_JOB_LINE.search(text[:_HEAD]))


def header_nodes(text: str, path: str) -> list[Node]:
    """`MaxProcs` processors on `MaxNodes` nodes, or one to a node if only one of them is given."""
    sizes = {kind.lower(): int(size) for kind, size in _SIZE.findall(text[:_HEAD])}
    processors = sizes.get("procs") or sizes.get("nodes", 0)
    if processors > MAX_PROCESSORS:
        cause = f"the header names more than the limit of {MAX_PROCESSORS:,} processors"
        raise FileError(cause, path)
    count = min(sizes.get("nodes") or processors, processors)
    each, extra = divmod(processors, count or 1)
    widths = [each + 1] * extra + [each] * (count - extra)
    return [Node(f"n{at + 1}", {"cpu": 1000 * cores}) for at, cores in enumerate(widths)]


def jobs(text: str, path: str, skips: SkipCounts) -> list[TraceJob]:
    if text.count("\n") > MAX_LINES:
        raise FileError(f"the log has more than the limit of {MAX_LINES:,} lines", path)
    found = []
    parts: dict[str, list[tuple[int, list[str]]]] = {}
    whole = set()
    ask_of = cache(_ask)
    for number, line in enumerate(text.split("\n"), 1):
        fields = line.split(None, _FIELDS_READ)
        if not fields or fields[0][0] == ";":
            continue
        if len(fields) < FIELDS:
            skips.skip(f"with fewer than {FIELDS} fields", f"line {number}")
            continue
        if fields[10] in _PARTIAL:
            parts.setdefault(fields[0], []).append((number, fields))
            continue
        whole.add(fields[0])
        if job := _job(fields, number, ask_of, skips):
            found.append(job)
    for id, lines in parts.items():
        if id not in whole and (job := _job(_summed(lines), lines[0][0], ask_of, skips)):
            found.append(job)
    return found


def _summed(parts: list[tuple[int, list[str]]]) -> list[str]:
    """The line for the whole of a job that the log has only in parts."""
    fields = list(parts[0][1])
    for at in (3, 5):
        try:
            times = [float(part[at]) for _, part in parts]
        except ValueError:
            fields[at] = "?"
        else:
            fields[at] = str(sum(time for time in times if time >= 0) or -1)
    return fields


def _job(
    fields: list[str], number: int, ask_of: Callable[..., _Ask | None], skips: SkipCounts
) -> TraceJob | None:
    # MetaCentrum adds the machines used, the queue and the PBS request.
    request = fields[20] if len(fields) > 20 and fields[18][0] == "{" else None
    try:
        submit = float(fields[1])
        runtime = float(fields[3])
        limit = float(fields[8])
        ask = ask_of(fields[4], fields[7], fields[9], fields[6], request)
        used = _used(fields, runtime) if request is None else None
    except (ValueError, OverflowError):
        skips.skip("with a field that is not a number", f"line {number}")
        return None
    fault = fault_in_times(submit, runtime)
    if fault or ask is None:
        skips.skip(fault or "with no usable number of processors", f"line {number}")
        return None
    user = "unknown" if fields[11] == "-1" else fields[11]
    expected = limit if 0 < limit <= MAX_SECONDS else None
    resources, count, divisible = ask
    job = (fields[0], submit, runtime, resources, user, count, divisible, expected, used)
    return TraceJob(*job, account=_account(fields[12]))


@lru_cache(maxsize=4096)
def _account(group: str) -> str:
    """Users and groups are both numbered from 1, so a group's name gets a letter."""
    return "" if group == "-1" else f"g{group}"


def _ask(given: str, wanted: str, memory: str, memory_used: str, pbs: str | None) -> _Ask | None:
    processors = math.ceil(float(given) if float(given) > 0 else float(wanted))
    if not 0 < processors <= MAX_PROCESSORS:
        return None
    count = 1
    layout = _PBS_NODES.fullmatch(pbs or "")
    is_laid_out = layout is not None and int(layout[1]) * int(layout[2]) == processors
    if layout and is_laid_out:
        count = int(layout[1])
    if pbs is None:
        kib = processors * (float(memory) if float(memory) > 0 else float(memory_used))
    else:
        kib = float(memory) / 1024  # There it is in bytes, and for the whole job.
    resources = {"cpu": 1000 * processors // count}
    if kib > 0:
        resources["memory"] = math.ceil(kib / 1024 / count)
    return _Ask(resources, count, not is_laid_out)


def _used(fields: list[str], runtime: float) -> dict[str, float] | None:
    if fields[5] == fields[6] == "-1":
        return None
    pairs = {"cpu": (float(fields[5]), runtime), "memory": (float(fields[6]), float(fields[9]))}
    parts = {name: used / of for name, (used, of) in pairs.items() if used >= 0 and of > 0}
    return {name: min(part, 1.0) for name, part in parts.items() if math.isfinite(part)} or None
