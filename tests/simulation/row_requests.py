"""The calls to `place`, and what the model remembers of their keys."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple


class RowRequest(NamedTuple):
    cpus: list
    memory: int
    user: str
    labels: Mapping = MappingProxyType({})
    constraints: tuple = ()

    def resources(self):
        return [{"cpu": cpu, "memory": self.memory} for cpu in self.cpus]


class Row(NamedTuple):
    id: int
    node: str | None
    devices: tuple
    why: str | None


class Placing(NamedTuple):
    request: RowRequest
    rows: list | None  # None if the call was refused
    first: Any = None  # the `Placing` that used its key, if that is still known


class Keys:
    def __init__(self, lifetime):
        self.lifetime, self._uses = lifetime, {}

    def first_use(self, key, now):
        placing, at = self._uses.get(key, (None, now))
        return placing if now < at + self.lifetime else None

    def has_expired(self, key, now):
        return key in self._uses and self.first_use(key, now) is None

    def remember(self, key, placing, now):
        if key is not None:
            self._uses[key] = placing, now
