"""A released import path, which programs and pickles name."""

from fairpack.sim.replays.history import History

__all__ = ["History"]
