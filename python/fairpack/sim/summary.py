"""A released import path, which programs and pickles name."""

from fairpack.sim.replays.summary import Cohort, Percentiles, Summary

__all__ = ["Cohort", "Percentiles", "Summary"]
