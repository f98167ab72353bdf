"""Tries things out without touching a live cluster."""

from fairpack.sim.replays import Replay, replay
from fairpack.sim.report.replay_page import write_report
from fairpack.sim.sweeps import Run, sweep
from fairpack.sim.synthetic import synthetic_nodes, synthetic_trace

__all__ = [
    "Replay",
    "Run",
    "replay",
    "sweep",
    "synthetic_nodes",
    "synthetic_trace",
    "write_report",
]
