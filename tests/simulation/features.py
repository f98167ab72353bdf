"""What an episode may use.

Most episodes leave some features out, because a rare situation is often one that another feature
would disturb (swarm testing).
"""

from random import Random

RELEASED = (
    "batch",
    "system",
    "sysbatch",
    "gangs",
    "groups",
    "constraints",
    "count_limits",
    "spreads",
    "devices",
    "ports",
    "pools",
    "users",
    "guarantees",
    "quotas",
    "preemption",
    "holds",
    "fifo",
    "prices",
    "usage",
    "rows",
    "collection",
    "node_faults",
    "node_changes",
    "bad_nodes",
    "drains",
    "crashes",
    "giving_up",
    "slow_exits",
    "bad_versions",
    "released_caller",
)
NEW = (
    "floors",
    "surge",
    "stop_first",
    "worst_first",
    "canaries",
    "deadlines",
    "drain_pace",
    "reverts",
    "health_checks",
    "assumed_health",
)
ALL = RELEASED + NEW

# These hide much else, so they are on less often.
_RARE = {"fifo": 0.25, "released_caller": 0.3}


def draw_features(seed, offered):
    random = Random(f"features {seed}")
    share = random.choice([0.25, 0.5, 0.75, 1])
    return frozenset(name for name in offered if random.random() < share * _RARE.get(name, 1))
