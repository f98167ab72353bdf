"""A released import path, which programs and pickles name."""

from fairpack.sim.replays.nodes import ReplayNodes as Fleet

__all__ = ["Fleet"]
