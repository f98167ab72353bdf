"""A released import path, which programs and pickles name."""

from fairpack.sim.replays.synthetic import synthetic_nodes, synthetic_trace

__all__ = ["synthetic_nodes", "synthetic_trace"]
