"""The work that evictions destroy, in seconds of the whole pool."""

from collections import Counter
from dataclasses import dataclass
from math import floor, inf

from simulation.users import requested


def capacity_of(model, pool):
    capacity = Counter()
    for node in model.nodes.values():
        if node.status != "down" and pool in ("all", node.spec.pool):
            capacity.update(node.usable, gpu=sum(is_healthy for _, is_healthy in node.devices))
    return +capacity


def share_of(copies, capacity):
    """In their dominant resource."""
    return max((requested(copies, name) / total for name, total in capacity.items()), default=0)


def loss(copy, capacity, now):
    if (copy.was or copy.status) != "running":
        return 0
    return share_of([copy], capacity) * floor(now - copy.started_at)


@dataclass
class LostWork:
    """A leaky bucket of what one pool has lost for DRU."""

    rate: float
    last_at: float = -inf
    last: float = 0  # what it lost then
    debt_before: float = 0
    largest_before: float = 0

    def add(self, lost, now):
        if now > self.last_at:
            self.debt_before = max(
                0, self.debt_before + self.last - self.rate * (now - self.last_at)
            )
            self.largest_before = max(self.largest_before, self.last)
            self.last_at, self.last = now, 0
        self.last += lost
