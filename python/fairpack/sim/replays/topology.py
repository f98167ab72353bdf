"""The topology that a replay gives its gangs, and which domain each node is in."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fairpack.cluster import Cluster
from fairpack.errors import InputError
from fairpack.internals import nodes_by
from fairpack.models import Group, Job
from fairpack.sim.whatif.selection import property_target

# Measured even without a topology, so that there is something to compare one with.
_USUAL_LEVELS = ("${meta.rack}", "${meta.block}", "${meta.zone}")


def checked_levels(cluster: Cluster, names: Sequence[str]) -> list[str]:
    """Each as `${...}`. A fault must be found now, or it would only have every gang refused."""
    levels = [property_target(cluster, name, "topology") for name in names]
    if levels:
        try:
            Cluster().submit(Job("gang", [Group("main")], gang=True, topology=levels), now=0)
        except InputError as error:
            raise InputError(error.cause, "topology") from None
    return levels


def domains(
    cluster: Cluster, nodes: Sequence[str], levels: Sequence[str]
) -> dict[str, NDArray[np.int64]]:
    """By level, a number for the domain of each node. One without a value is a domain by itself."""
    found = {}
    for level in dict.fromkeys((*levels, *_USUAL_LEVELS)):
        groups = (ids for value, ids in nodes_by(cluster, level).items() if value is not None)
        if numbers := {node: number for number, ids in enumerate(groups) for node in ids}:
            column = [numbers.get(node, len(numbers) + at) for at, node in enumerate(nodes)]
            found[level[2:-1]] = np.array(column)
    return found
