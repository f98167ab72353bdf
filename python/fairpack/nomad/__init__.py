"""Reads Nomad's job files, with no need of Nomad itself, and imports running clusters."""

from importlib import import_module
from typing import TYPE_CHECKING

from fairpack.nomad.files import load_job

__all__ = ["NomadError", "load_cluster", "load_job"]

if TYPE_CHECKING:
    from fairpack.nomad.client import NomadError
    from fairpack.nomad.live import load_cluster
else:

    def __getattr__(name: str) -> object:
        # Loaded on first use, as reading a job file needs no HTTP or TLS.
        if module := {"NomadError": "client", "load_cluster": "live"}.get(name):
            return getattr(import_module(f"fairpack.nomad.{module}"), name)
        raise AttributeError(f"module 'fairpack.nomad' has no attribute {name!r}")
