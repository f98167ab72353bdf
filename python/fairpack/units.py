"""Amounts and durations as people write them. The engine holds the only parser of each."""

from fairpack._core import amount as parse_amount
from fairpack._core import seconds as parse_seconds

__all__ = ["MIB", "parse_amount", "parse_seconds"]

MIB = 1 << 20
