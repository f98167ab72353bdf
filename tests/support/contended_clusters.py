"""Random clusters in which users contend, and rounds on them with no new input."""

import random

from msgspec.structs import replace

import fairpack as fp
from support.builders import group, node

USERS = ["ana", "ben", "cy", "dee"]
ACCOUNTS = ["org", "lab", "team"]
QUIET_ROUNDS = 8
# Far more than any case has needed. One that loops never stops.
MAX_PREEMPTING_ROUNDS = 60


def random_nodes(rng):
    for at in range(rng.randint(2, 7)):
        devices = [fp.Device(count=rng.randint(1, 2), model=m) for m in "AB" if rng.random() < 0.4]
        size = rng.choice([6, 8, 12]), rng.choice([8, 16])
        yield node(f"n{at}", *size, devices=devices, meta={"zone": "ab"[at % 2]})


def random_job(rng, name, users):
    def random_group(at):
        resources = {"memory": rng.randint(1, 6), "gpu": rng.choice([0, 0, 0, 0, 0.3, 0.5, 1, 2])}
        rules = [
            fp.Constraint("${meta.zone}", "=", rng.choice("ab")),
            fp.Constraint(operator="distinct_hosts"),
            *[fp.Constraint("${device.model}", "=", "A")] * (resources["gpu"] > 0),
        ]
        return group(
            f"g{at}",
            rng.choice([1, 1, 2, 3, 6]),
            resources,
            count=rng.randint(1, 4),
            constraints=[rule for rule in rules if rng.random() < 0.15],
            ports=[fp.Port("http", 80)] * (rng.random() < 0.1),
        )

    groups = [random_group(at) for at in range(rng.randint(1, 2))]
    user, priority = rng.choice(users), rng.choice([10, 50, 50, 90])
    gang, preemptible = rng.random() < 0.25, rng.random() < 0.95
    return fp.Job(name, groups, "batch", user, priority, gang, preemptible=preemptible)


def with_more_kinds(rng, job):
    """It may become an elastic gang, a service or a system job."""
    if job.gang and rng.random() < 0.6:
        groups = [replace(each, min_count=rng.randint(1, each.count)) for each in job.groups]
        return replace(job, groups=groups)
    kind = rng.choice(["batch"] * 6 + ["service", "service", "system", "sysbatch"])
    if job.gang or kind in ("batch", "service"):
        return replace(job, type="service" if kind == "service" else "batch")
    return replace(job, type=kind, groups=[replace(each, count=1) for each in job.groups])


def random_settings(rng):
    most = {"cpu": 20, "memory": 20, "gpu": 3}
    named = rng.sample(list(most), rng.randint(1, 3))
    settings = {
        "weight": rng.choice([0.5, 2, 3]),
        "guarantee": {name: rng.randint(1, most[name]) for name in named},
        "quota": {"cpu": rng.randint(3, 30)},
        "safe_threshold": rng.choice([0.5, 1.5]),
    }
    return {name: value for name, value in settings.items() if rng.random() < 0.35}


def add_accounts(rng, cluster):
    for at, name in enumerate(ACCOUNTS + USERS):
        cap = rng.choice([None] * 6 + [rng.randint(1, 12)])
        cluster.set_user(name, parent=rng.choice([None, *ACCOUNTS[:at]]), max_running=cap)
    for name in ACCOUNTS:
        cluster.set_user(name, **random_settings(rng))


def random_cluster(rng, is_flat):
    """With its time. If `is_flat`, it has no accounts or history, and only plain batch work."""
    history = None if is_flat else rng.choice([None, "10m", "1d"])
    fair_share = fp.FairShare(half_life="1h", usage_half_life=history)
    cluster, now = fp.Cluster(fp.Config(fair_share=fair_share)), 0
    cluster.add_nodes(random_nodes(rng))
    for user in USERS:
        cluster.set_user(user, **random_settings(rng))
    if not is_flat:
        add_accounts(rng, cluster)
    for wave in range(4):
        users = rng.sample(USERS, 2)
        jobs = [random_job(rng, f"j{wave}.{at}", users) for at in range(4)]
        cluster.submit(jobs if is_flat else [with_more_kinds(rng, each) for each in jobs], now=now)
        if wave < 2:
            cluster.schedule(now=now)
            now += rng.choice([0, 600])
    preemption = fp.Preemption(
        rng.choice([0, 0.05]),
        max_victims=rng.choice([None, None, 8]),
        max_lost_work=rng.choice([None, None, 0.03]),
    )
    cluster.configure(fp.Config(preemption=preemption, fair_share=fair_share))
    return cluster, now


def moments(rng, cluster, now):
    """The times of rounds, until several in a row leave all as it was. Victims exit in between."""
    step, quiet = rng.choice([0, 300, 3600]), 0
    while quiet < QUIET_ROUNDS:
        before = cluster.allocations().ids.tolist()
        yield now
        # They exit one by one, some only after the next round.
        stopping = cluster.allocations(status="stopping").ids.tolist()
        for id in rng.sample(stopping, rng.choice([len(stopping), (len(stopping) + 1) // 2])):
            cluster.finish([id], rng.choice(["complete", "failed"]), now=now)
        quiet = 0 if stopping or cluster.allocations().ids.tolist() != before else quiet + 1
        now += step


def preempting_rounds(seed):
    """How many rounds of one case, with every feature, stop some work."""
    rng, rounds = random.Random(seed), 0
    cluster, start = random_cluster(rng, is_flat=False)
    for now in moments(rng, cluster, start):
        rounds += bool(cluster.schedule(now=now).stopped)
        if rounds > MAX_PREEMPTING_ROUNDS:
            break
    return rounds
