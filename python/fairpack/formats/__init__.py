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
    """Read a file's nodes in order, ready for `Cluster.add_nodes`.

    Args:
        path: A CSV, JSON, JSON Lines, YAML or TOML file, which may be gzipped.

    Raises:
        FileError: The file cannot be read, or does not describe nodes.
    """
    return files.read_nodes(path).items


def load_jobs(path: FilePath) -> list[Job]:
    """Read a file's jobs in order, ready for `Cluster.submit`.

    Args:
        path: A CSV, JSON, JSON Lines, YAML or TOML file, which may be gzipped.

    Raises:
        FileError: The file cannot be read, or does not describe jobs.
    """
    return files.read_jobs(path).items


def parse_jobs(content: str | bytes, name: str = "<jobs>") -> list[Job]:
    """Read jobs as `load_jobs` does, from text or bytes such as a request's body.

    Args:
        content: What a jobs file would hold.
        name: What errors call the input. A known extension, such as ".csv", sets the format.

    Raises:
        FileError: The content does not describe jobs.
    """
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
    """Read a settings file.

    Args:
        path: A TOML, YAML or JSON file.

    Raises:
        FileError: The file cannot be read, or does not describe settings.
    """
    return files.read_config(path).items[0]


def load_trace(path: FilePath) -> Trace:
    """Read a log of jobs, for `fairpack.sim.replay`.

    Lines that cannot be used are left out with a warning, and counted in the trace's `skipped`.

    Args:
        path: A Standard Workload Format (SWF) or CSV file, which may be gzipped.

    Raises:
        FileError: The file cannot be read, or has no job that can be used.
    """
    return read_trace(path)
