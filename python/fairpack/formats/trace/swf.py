"""Reads the Standard Workload Format: a job a line, in 18 fields, with -1 for what is unknown."""

import math
import re
from functools import cache
from typing import NamedTuple

from fairpack.errors import FileError
from fairpack.formats.tables.reader import MAX_LINES
from fairpack.formats.trace.model import MAX_SECONDS, SkipCounts, TraceJob, fault_in_times
from fairpack.models import Node

FIELDS = 18
MAX_PROCESSORS = 2_000_000

_SIZE = re.compile(
    r"^[ \t]*+; *+Max(Nodes|Procs) *+: *+([0-9]{1,9})\b", re.MULTILINE | re.IGNORECASE
)
_JOB_LINE = re.compile(rf"^[ \t]*+(?:-?[0-9.]++[ \t]++){{{FIELDS - 1}}}-?[0-9]", re.MULTILINE)
_PBS_NODES = re.compile(r"([0-9]{1,7}):ppn=([0-9]{1,7})(?::[^+]*+)?")
_HEAD = 1 << 20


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
    ask_of = cache(_ask)
    account_of = cache(_account)
    for number, line in enumerate(text.split("\n"), 1):
        fields = line.split()
        if not fields or fields[0][0] == ";":
            continue
        if len(fields) < FIELDS:
            skips.skip(f"with fewer than {FIELDS} fields", f"line {number}")
            continue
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
            continue
        fault = fault_in_times(submit, runtime)
        if fault or ask is None:
            skips.skip(fault or "with no usable number of processors", f"line {number}")
            continue
        user = "unknown" if fields[11] == "-1" else fields[11]
        expected = limit if 0 < limit <= MAX_SECONDS else None
        resources, count, divisible = ask
        job = (fields[0], submit, runtime, resources, user, count, divisible, expected, used)
        found.append(TraceJob(*job, account=account_of(fields[12])))
    return found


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
