"""Reads nodes, jobs and settings from TOML, JSON, YAML and CSV files, gzipped or not.

Bad input raises `FileError`, with the line and the field. What is left out, or looks like a slip
but is valid, gives a `FairpackWarning`.
"""

from fairpack.config import Config
from fairpack.formats import files, traces
from fairpack.formats.text import FilePath
from fairpack.formats.trace import Trace, TraceJob
from fairpack.models import Job, Node

__all__ = ["Trace", "TraceJob", "load_config", "load_jobs", "load_nodes", "load_trace"]


def load_nodes(path: FilePath) -> list[Node]:
    """The nodes in a file, in its order, ready for `Cluster.add_nodes`."""
    return files.read_nodes(path).items


def load_jobs(path: FilePath) -> list[Job]:
    """The jobs in a file, in its order, ready for `Cluster.submit`."""
    return files.read_jobs(path).items


def load_config(path: FilePath) -> Config:
    """The settings in a TOML, YAML or JSON file."""
    return files.read_config(path).items[0]


def load_trace(path: FilePath) -> Trace:
    """A log of jobs, for `fairpack.sim.replay`. Rows that cannot be used are counted, not fatal."""
    return traces.read_trace(path)
