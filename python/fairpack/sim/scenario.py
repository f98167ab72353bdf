"""A released import path, which programs and pickles name."""

from fairpack.sim.replays.scenario import Scenario

__all__ = ["Scenario"]
