"""A large job is not starved by a stream of small ones."""

from itertools import count

import pytest

import fairpack as fp
from support.builders import batch, cluster_of, group, job, node, run

MINUTE = 60
HOLD_AFTER = 30 * MINUTE
PORT = [fp.Port("http", 80)]


def minutes_until_it_finishes(cluster, large, user="small", **small):
    """Beside an endless stream of small jobs that overlap. None if it has not after six hours."""
    ends, names, started = {}, count(), set()
    for minute in range(0, 6 * 60, 2):
        now = minute * MINUTE
        cluster.finish(ends.pop(minute, []), now=now)
        if started and not cluster.allocations(job=large.id):
            return minute
        jobs = [batch(f"s{next(names)}", user=user, **small)] + [large] * (minute == 30)
        for a in run(cluster, *jobs, now=now).placed:
            ends.setdefault(minute + 18 + 2 * (a.id % 5), []).append(a.id)
            started |= {a.id} if a.job == large.id else set()
    return None


LARGE_JOBS = [
    batch("large", 4000),
    batch("large", 3000, count=2, gang=True),
    fp.Job(
        "large",
        [group("a", 2000), group("b", 2000)],
        "batch",
        gang=True,
        constraints=[fp.Constraint(operator="distinct_hosts")],
    ),
]


@pytest.mark.parametrize("user", ["small", "default"])
@pytest.mark.parametrize("large", LARGE_JOBS)
def test_a_large_job_finishes_under_an_endless_stream_of_small_ones(large, user):
    nodes = node("n1", 4000), node("n2", 4000)
    assert minutes_until_it_finishes(cluster_of(*nodes), large, user) <= 30 + 30 + 28 + 28 + 6


def test_without_holds_it_starves():
    cluster = cluster_of(node("n", 4000), fair_share=fp.FairShare(hold_after=None))
    assert minutes_until_it_finishes(cluster, batch("large", 4000)) is None


def test_a_job_that_needs_particular_devices_is_not_starved():
    devices = [fp.Device(count=2, model="A"), fp.Device(count=4, model="B")]
    only_a = [fp.Constraint("${device.model}", "=", "A")]
    large = batch("large", resources={"gpu": 2}, constraints=only_a)
    cluster = cluster_of(node("n", devices=devices))
    assert minutes_until_it_finishes(cluster, large, resources={"gpu": 1}, constraints=only_a)


@pytest.fixture
def held():
    """One CPU of two is busy for an hour, and the other is held for "large"."""
    cluster = cluster_of(node("n", 2000), preemption=fp.Preemption())
    run(cluster, batch("first", expected_runtime="1h", user="a"))
    assert run(cluster, batch("large", 2000, user="b")).due == HOLD_AFTER
    run(cluster, now=HOLD_AFTER)
    return cluster


@pytest.mark.parametrize(("runtime", "starts"), [("30m", True), ("31m", False), (None, False)])
def test_only_work_that_ends_soon_enough_backfills(held, runtime, starts):
    plan = run(held, batch("small", expected_runtime=runtime, user="a"), now=HOLD_AFTER)
    assert len(plan.placed) == starts


def test_work_within_its_guarantee_takes_held_room(held):
    held.set_user("c", guarantee={"cpu": 1000})
    plan = run(held, batch("small", user="c"), now=HOLD_AFTER)
    assert (len(plan.placed), len(plan.stopped)) == (1, 0)


def test_the_room_is_let_go_with_its_job(held):
    assert held.place({"cpu": 1000}, now=HOLD_AFTER).ids.tolist() == [-1]
    held.stop("large", now=HOLD_AFTER)
    assert len(run(held, batch("small", user="a"), now=HOLD_AFTER).placed) == 1


def test_once_started_it_is_safe_from_dru_for_as_long_as_it_waited(held):
    held.finish(held.allocations().ids, now=3600)
    assert [a.job for a in run(held, batch("small", user="c"), now=3600).placed] == ["large"]
    assert not run(held, now=7199).stopped
    assert [a.job for a in run(held, now=7200).stopped] == ["large"]


@pytest.mark.parametrize("overtake", [True, False])
@pytest.mark.parametrize(
    "hopeless",
    [
        batch("x", 5000),
        batch("x", 3000, count=3, gang=True),
        batch("x", 4000, user="capped"),
        batch("x", constraints=[fp.Constraint("${meta.rack}", "=", "none")]),
    ],
)
def test_a_job_that_can_never_run_holds_nothing_and_blocks_nobody(hopeless, overtake):
    cluster = cluster_of(
        node("n1", 4000), node("n2", 4000), fair_share=fp.FairShare(overtake=overtake)
    )
    cluster.set_user("capped", quota={"cpu": 3000})
    run(cluster, batch("first"), hopeless)
    run(cluster, now=10 * HOLD_AFTER)
    assert len(run(cluster, batch("small", count=7), now=10 * HOLD_AFTER).placed) == 7


def test_room_is_held_where_the_port_will_come_free():
    cluster = cluster_of(node("n1", 3000), node("n2", 3000))
    on = [[fp.Constraint("${node.unique.id}", "=", name)] for name in ("n1", "n2")]
    run(cluster, job("server", ports=PORT, constraints=on[0]))
    run(cluster, batch("busy", count=2, constraints=on[1]))
    run(cluster, batch("large", 2000, ports=PORT))
    run(cluster, now=HOLD_AFTER)
    plan = run(cluster, batch("small", count=3, user="a"), now=HOLD_AFTER)
    assert [a.node for a in plan.placed] == ["n1", "n1"]


def test_without_overtaking_one_user_is_served_strictly_in_order():
    cluster = cluster_of(node("n", 3000), fair_share=fp.FairShare(overtake=False))
    plan = run(cluster, batch("a", 2000), batch("b", 2000), batch("c", 1000))
    assert [a.job for a in plan.placed] == ["a"]


def held_for_a_large_job(*running, usage=None, **config):
    """One node of 4,000 that `running` keep busy, and a hold on it from time 20."""
    cluster = cluster_of(node("n", 4000), fair_share=fp.FairShare(hold_after=10), **config)
    placed = run(cluster, *running).placed
    if usage:
        cluster.report_usage(placed.ids, usage, now=0)
    run(cluster, batch("large", 4000, user="waiter"), now=1)
    run(cluster, now=20)
    return cluster


def estimated_start(cluster):
    return next(entry.estimated_start for entry in cluster.queue() if entry.job == "large")


@pytest.mark.parametrize(("runtime", "may_backfill"), [(500, True), (1500, False)])
def test_a_hold_expects_an_exit_to_free_its_charge_and_not_its_request(runtime, may_backfill):
    cluster = held_for_a_large_job(
        batch("short", 2000, expected_runtime=100),
        batch("long", 2000, expected_runtime=1000),
        usage={"cpu": [100, 100]},
        admission={"cpu": fp.Volatile(0.5)},
    )
    assert estimated_start(cluster) == 1000
    small = batch("small", 500, user="other", expected_runtime=runtime)
    assert bool(run(cluster, small, now=21).placed) == may_backfill


@pytest.mark.parametrize(("type", "ends"), [("batch", True), ("service", False)])
def test_a_service_is_not_expected_to_end(type, ends):
    cluster = held_for_a_large_job(job("running", 2000, type=type, expected_runtime=1000))
    assert estimated_start(cluster) == (1000 if ends else None)


@pytest.mark.parametrize(("type", "may_backfill"), [("batch", True), ("service", False)])
def test_a_service_does_not_backfill(type, may_backfill):
    cluster = held_for_a_large_job(batch("running", 2000, expected_runtime=1000))
    small = job("small", 500, type=type, user="other", expected_runtime=100)
    assert bool(run(cluster, small, now=21).placed) == may_backfill


def test_explain_ranks_held_nodes_last_as_the_round_does():
    cluster = held_for_a_large_job(batch("running", 3000, expected_runtime=1000))
    cluster.add_nodes(node("free", 3000))
    cluster.submit(batch("small", 1000, user="other", expected_runtime=100), now=21)
    best = cluster.explain("small").groups[0].best
    assert [fit.node for fit in best] == ["free", "n"]
    assert best[0].score.total < best[1].score.total
    assert [each.node for each in run(cluster, now=21).placed] == ["free"]


def test_a_service_restarts_in_room_that_another_pool_holds_and_does_not_grow_there():
    cluster = cluster_of(node("n", 4000))
    lost = run(cluster, job(), batch("ending", 2000)).placed
    run(cluster, batch("large", 3000, pool="all"))
    cluster.finish([a.id for a in lost if a.job == "web"], "failed", now=1)
    run(cluster, now=1)
    cluster.set_node_mode("n", "ineligible", now=1)
    cluster.set_node_mode("n", "eligible", now=HOLD_AFTER + 1)
    plan = run(cluster, job(count=2), now=HOLD_AFTER + 1)
    assert [(a.job, a.index) for a in plan.placed] == [("web", 0)]


@pytest.mark.parametrize("hopeless", [0, 3])
def test_jobs_that_no_exit_would_help_do_not_change_the_hold_of_a_later_one(hopeless):
    """The gang needs a node that is free, and one that will be. The services fit on neither."""
    cluster = cluster_of(node("busy", 4000), node("ending", 2000), node("free", 2000))
    run(cluster, job("web", 4000), batch("first", 2000, expected_runtime="1h", prefer=["ending"]))
    services = [job(f"s{at}", 3000 + at) for at in range(hopeless)]
    run(cluster, *services, batch("large", 2000, count=2, gang=True))
    run(cluster, now=HOLD_AFTER)
    assert not run(cluster, batch("small", user="other"), now=HOLD_AFTER).placed
    cluster.finish([each.id for each in cluster.allocations(job="first")], now=60 * MINUTE)
    assert [each.job for each in run(cluster, now=60 * MINUTE).placed] == ["large"] * 2


@pytest.mark.parametrize(("owner", "is_held"), [("service", False), ("batch", True)])
def test_a_gangs_hold_counts_the_dynamic_ports_of_all_its_members(owner, is_held):
    ports = [fp.Port("p")]
    cluster = cluster_of(
        node("n", 4000, dynamic_ports=(20000, 20001)), fair_share=fp.FairShare(hold_after=60)
    )
    run(cluster, batch("filler", 2000), job("other", 100, ports=ports, type=owner))
    run(cluster, batch("gang", 1500, count=2, ports=ports, gang=True))
    cluster.schedule(now=60)
    assert [bool(entry.held) for entry in cluster.queue()] == [is_held]


@pytest.mark.parametrize(("cpu", "is_held"), [(3000, False), (2000, True)])
def test_no_hold_waits_for_the_exit_of_the_only_peer_that_it_must_be_near(cpu, is_held):
    cluster = cluster_of(node("n", 4000), fair_share=fp.FairShare(hold_after=60))
    run(cluster, batch("db", 2000, labels={"app": "db"}), batch("filler", 1000))
    run(cluster, batch("large", cpu, near=[fp.Peers({"app": "db"})]))
    cluster.schedule(now=60)
    assert [bool(entry.held) for entry in cluster.queue()] == [is_held]
