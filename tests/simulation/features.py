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
    "backlog",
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
    "accounts",
    "max_running",
    "past_use",
    "turns",
    "loss_budget",
    "time_limits",
    "topology",
    "elastic",
    "outages",
    "streams",
    "rebalancing",
    "own_moves",
    "taints",
    "alternatives",
    "apart",
    "near",
    "preferred_peers",
    "hard_spreads",
    "budgets",
    "on_drain",
    "no_replacement",
    "no_claims",
    "negative_priorities",
    "keys",
    "row_rules",
    "few_events",
    "brief_events",
    "trials",
    "crowds",
)
ALL = RELEASED + NEW
# With any of these, groups and rows have labels.
SELECTING = frozenset(("apart", "near", "preferred_peers", "hard_spreads", "budgets"))

# These hide much else, so they are on less often.
_RARE = {
    "fifo": 0.25,
    "released_caller": 0.3,
    "backlog": 0.5,
    "apart": 0.6,
    "near": 0.5,
    "few_events": 0.5,
}
# A backlog is several users' batch work, more than the cluster has room for.
_NEEDED_BY_BACKLOG = {"batch", "users"}


def draw_features(seed, offered, forced=()):
    random = Random(f"features {seed}")
    share = random.choice([0.25, 0.5, 0.75, 1])
    drawn = {name for name in offered if random.random() < share * _RARE.get(name, 1)}
    drawn.update(forced)
    return frozenset(drawn | _NEEDED_BY_BACKLOG if "backlog" in drawn else drawn)
