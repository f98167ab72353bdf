"""Reads nodes, jobs and settings from TOML, JSON, YAML and CSV files, gzipped or not.

Bad input raises `FileError`, with the line and the field. What is left out, or looks like a
mistake but is valid, gives a `FairpackWarning`.
"""

from fairpack.config import Config
from fairpack.errors import FileError, InputError
from fairpack.formats import files
from fairpack.formats.text import MAX_BYTES, FilePath, text_of
from fairpack.formats.trace.model import Trace, TraceJob
from fairpack.formats.trace.reader import read_trace
from fairpack.models import Job, Node
from fairpack.units import MIB

__all__ = [
    "Trace",
    "TraceJob",
    "load_config",
    "load_jobs",
    "load_nodes",
    "load_trace",
    "parse_jobs",
]


def load_nodes(path: FilePath) -> list[Node]:
    """The nodes in a file, in its order, ready for `Cluster.add_nodes`."""
    return files.read_nodes(path).items


def load_jobs(path: FilePath) -> list[Job]:
    """The jobs in a file, in its order, ready for `Cluster.submit`."""
    return files.read_jobs(path).items


def parse_jobs(content: str | bytes, name: str = "<jobs>") -> list[Job]:
    """As `load_jobs`, for a file's content, such as a request's body. Errors call it `name`."""
    if not isinstance(content, str | bytes):
        raise InputError(f"must be text or bytes, not {type(content).__name__}", "content")
    if len(content) > MAX_BYTES:
        raise FileError(f"holds more than the limit of {MAX_BYTES // MIB} MiB", name)
    try:
        data = content.encode() if isinstance(content, str) else content
    except UnicodeEncodeError:
        raise FileError("is not valid text", name) from None
    return files.read_jobs(name, text_of(data, name)).items


def load_config(path: FilePath) -> Config:
    """The settings in a TOML, YAML or JSON file."""
    return files.read_config(path).items[0]


def load_trace(path: FilePath) -> Trace:
    """A log of jobs, for `fairpack.sim.replay`. Rows that cannot be used are counted, not fatal."""
    return read_trace(path)
