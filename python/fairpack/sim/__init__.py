"""Tries things out without touching a live cluster."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fairpack.sim.node_types import NodeType, load_node_types
    from fairpack.sim.questions import Loss, Move, Outcome, what_if
    from fairpack.sim.replays import Replay, replay
    from fairpack.sim.report.replay_page import write_report
    from fairpack.sim.sizing import Fleet, Purchase, size
    from fairpack.sim.stranded import Stranded
    from fairpack.sim.sweeps import Run, sweep
    from fairpack.sim.synthetic import synthetic_nodes, synthetic_trace

# Each name's module, which is imported on first use.
_HOMES = {
    "Fleet": "sizing",
    "Loss": "questions",
    "Move": "questions",
    "NodeType": "node_types",
    "Outcome": "questions",
    "Purchase": "sizing",
    "Replay": "replays",
    "Run": "sweeps",
    "Stranded": "stranded",
    "load_node_types": "node_types",
    "replay": "replays",
    "size": "sizing",
    "sweep": "sweeps",
    "synthetic_nodes": "synthetic",
    "synthetic_trace": "synthetic",
    "what_if": "questions",
    "write_report": "report.replay_page",
}

__all__ = [
    "Fleet",
    "Loss",
    "Move",
    "NodeType",
    "Outcome",
    "Purchase",
    "Replay",
    "Run",
    "Stranded",
    "load_node_types",
    "replay",
    "size",
    "sweep",
    "synthetic_nodes",
    "synthetic_trace",
    "what_if",
    "write_report",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
