"""Random settings, nodes and users."""

from msgspec.structs import replace

import fairpack as fp

USERS = ("ana", "ben", "ops")
STREAM_USERS = ("sam", "sid", "sue")
ACCOUNTS = ("lab", "org")
RACKS = ("r0", "r1", "r2")
ZONES = ("a", "b")
TAINT_KEYS = ("ml", "spot")
TAINT_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
DISKS = ("ssd", "hdd")
MODELS = ("T4", "A100")

_ADMISSIONS = (
    *fp.ADMISSION_PRESETS.values(),
    {"cpu": fp.Reclaim(window=120), "memory": fp.Volatile(0.5, max_overcommit=1.5)},
)
_RETENTIONS = (
    ("few_events", "max_events", [0, 3, 40, 40, 200, 200]),
    ("brief_events", "event", [0, 60, 3600]),
    ("keys", "key", [0, 60, 60, 600, 86400]),
)


def draw_config(random, features):
    pick = random.choice
    fair_share = fp.FairShare(
        half_life=pick([60, 600, 21600]),
        min_price=0.25 if "prices" in features else 1,
        hold_after=pick([0, 60, 300, 1800]) if "holds" in features else None,
        overtake="fifo" not in features,
    )
    if "turns" in features:
        fair_share = replace(fair_share, hold_out_of_turn_after=pick([0, 100, 100, 900]))
    if "past_use" in features:
        fair_share = replace(fair_share, usage_half_life=pick([60, 3600, 20160, 604800]))
    settings = {"strategy": pick(["binpack", "spread", "tight"]), "fair_share": fair_share}
    if "preemption" in features:
        settings["preemption"] = fp.Preemption(
            pick([0, 0.05, 0.5]), pick([0, 0, 90]), pick([None, None, 1, 3])
        )
        if "loss_budget" in features:
            fraction = pick([None, 0.0001, 0.0001, 0.5])
            settings["preemption"] = replace(settings["preemption"], max_lost_work=fraction)
    if "usage" in features:
        settings |= {"admission": pick(_ADMISSIONS), "stale_after": pick([100, 3600])}
    if "collection" in features:
        ages = (pick([0, 60, 3600]) for _ in range(6))
        settings["retention"] = fp.Retention(*ages, interval=pick([None, 60, 300]))
    else:
        settings["retention"] = fp.Retention(interval=None)
    if "assumed_health" in features:
        settings["assume_healthy_after"] = pick([None, 0, 45, 300])
    for feature, field, choices in _RETENTIONS:
        if feature in features:
            settings["retention"] = replace(settings["retention"], **{field: pick(choices)})
    return fp.Config(**settings)


def draw_node(random, features, name):
    pick = random.choice
    cpu = pick([2000, 4000, 4000, 8000])
    meta = {"zone": pick(ZONES), "disk": pick(DISKS)}
    if random.random() < 0.95:
        meta["rack"] = pick(RACKS)
    fields = {"resources": {"cpu": cpu, "memory": cpu * pick([1, 2])}, "meta": meta}
    if random.random() < 0.15:
        fields["reserved"] = {"cpu": 500}
    if "devices" in features and random.random() < 0.6:
        unhealthy = [0] if random.random() < 0.15 else []
        fields["devices"] = [
            fp.Device("gpu", pick([1, 2, 4]), model, unhealthy=unhealthy)
            for model in random.sample(MODELS, pick([1, 1, 2]))
        ]
    if "ports" in features and random.random() < 0.4:
        fields |= {"dynamic_ports": (20000, 20003), "reserved_ports": pick([[], [80], [20001]])}
    if "pools" in features:
        fields |= {"pool": pick(["default"] * 3 + ["other"]), "datacenter": pick(["dc1", "dc2"])}
    if "taints" in features and random.random() < 0.35:
        fields["taints"] = [fp.Taint(pick(TAINT_KEYS), effect=pick(TAINT_EFFECTS))]
    return fp.Node(name, **fields)


def draw_user(random, features, capacity, users=USERS):
    """The arguments of `set_user`. `capacity` is roughly the cluster's CPU."""
    pick = random.choice
    settings = {"weight": pick([0.5, 1, 3])}
    if "guarantees" in features:
        settings["guarantee"] = pick([{}, {"cpu": capacity // 8}, {"cpu": capacity // 3}])
    if "quotas" in features:
        settings["quota"] = pick([{}, {"cpu": capacity // 4}, {"cpu": capacity // 2}])
    if "max_running" in features:
        settings["max_running"] = pick([-1, -1, -1, 0, 2, capacity // 1000, capacity // 1000])
    if "accounts" not in features:
        return pick(users), settings
    # A user who has work may become an account, and a parent may make a cycle.
    settings["parent"] = pick(["", *ACCOUNTS, *ACCOUNTS, pick(USERS)])
    if random.random() < 0.3:
        settings = {"parent": settings["parent"]}
    return pick([*users, *ACCOUNTS]), settings
