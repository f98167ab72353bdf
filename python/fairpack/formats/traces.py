"""Reads a trace of any format."""

import os
from pathlib import Path

from fairpack.errors import FileError
from fairpack.formats import swf, trace_tables
from fairpack.formats.grid import warn
from fairpack.formats.text import FilePath, read_text, unfenced
from fairpack.formats.trace import Tally, Trace


def read_trace(path: FilePath) -> Trace:
    text, name, tally = unfenced(read_text(path)), os.fspath(path), Tally()
    if not text or text.isspace():
        raise FileError("the file is empty", name, 1)
    if name.lower().removesuffix(".gz").endswith(".swf") or swf.looks_like_swf(text):
        nodes, jobs = swf.header_nodes(text, name), swf.jobs(text, name, tally)
    else:
        nodes, jobs = [], trace_tables.jobs(text, name, tally)
    skipped = list(tally.values())
    reasons = "; ".join(map(str, skipped))
    if not jobs:
        cause = f"no row can be used: {reasons}" if skipped else "the file holds no jobs"
        raise FileError(cause, name)
    if skipped:
        warn(FileError(f"left out rows: {reasons}", name))
    return Trace(jobs, Path(name).name.encode(errors="replace").decode(), nodes, skipped)
