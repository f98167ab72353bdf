"""Keeps a cluster in a state file or a database: a snapshot, and the effects of each commit."""

from fairpack.store.location import Location, is_url, name_of
from fairpack.store.reading import load, require_state
from fairpack.store.replica import Replica, save

__all__ = ["Location", "Replica", "is_url", "load", "name_of", "require_state", "save"]
