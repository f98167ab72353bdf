"""The checks, a file for each promise. They share no code with the engine."""

from simulation.checks import (
    bad_versions,
    bookkeeping,
    capacity,
    deployments,
    due,
    explain,
    floor,
    pace,
    placement,
    settling,
    situations,
    stops,
    system_jobs,
    worst_first,
)
from simulation.checks.registry import BY_EVENT

__all__ = [
    "BY_EVENT",
    "bad_versions",
    "bookkeeping",
    "capacity",
    "deployments",
    "due",
    "explain",
    "floor",
    "pace",
    "placement",
    "settling",
    "situations",
    "stops",
    "system_jobs",
    "worst_first",
]
