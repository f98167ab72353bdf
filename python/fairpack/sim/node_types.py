"""A released import path, which programs and pickles name."""

from fairpack.sim.sizing.node_types import NodeType, load_node_types

__all__ = ["NodeType", "load_node_types"]
