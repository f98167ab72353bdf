"""This machine: what it has, what its work uses, limits on that work, and what it leaves behind."""

from fairpack.host.directories import Directories, Removal
from fairpack.host.enforce import write_limits
from fairpack.host.errors import HostError
from fairpack.host.machine import fingerprint
from fairpack.host.meter import Meter, usage
from fairpack.host.targets import limits

__all__ = [
    "Directories",
    "HostError",
    "Meter",
    "Removal",
    "fingerprint",
    "limits",
    "usage",
    "write_limits",
]
