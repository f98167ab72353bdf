"""A released import path, which programs and pickles name."""

from fairpack.sim.replays.timeline import Timeline

__all__ = ["Timeline"]
