"""Tries things out without touching a live cluster."""

from fairpack.sim.replays import Replay, replay
from fairpack.sim.synthetic import synthetic_nodes, synthetic_trace

__all__ = [
    "Replay",
    "replay",
    "synthetic_nodes",
    "synthetic_trace",
]
