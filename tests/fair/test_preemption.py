import itertools
import random
from collections import Counter

import pytest

import fairpack as fp
from fairpack.results import Eviction
from support.builders import changed, cluster_of, group, job, node, preempting, run, settle


def jobs_of(allocations):
    return [allocation.job for allocation in allocations]


def by_user(cluster):
    return dict(Counter(allocation.user for allocation in cluster.allocations()))


def test_nothing_is_evicted_unless_configured():
    cluster = cluster_of(node("n", 1000))
    run(cluster, job("low", priority=1))
    plan = run(cluster, job("high", priority=100))
    assert (len(plan.placed), len(plan.stopped), plan.waiting) == (0, 0, 1)


def test_one_victim_where_one_will_do():
    cluster = preempting(node("n", 6000))
    run(cluster, job("low", count=6, priority=10))
    plan = run(cluster, job("high", priority=90))
    [victim], [heir] = plan.stopped, plan.placed
    assert (victim.index, victim.status, plan.waiting) == (5, "stopping", 1)
    assert (heir.status, heir.after) == ("pending", [victim.id])


def test_a_failed_claim_leaves_no_evictions():
    cluster = preempting(node("n1", 4000), node("n2", 4000))
    cluster.set_user("safe", guarantee={"cpu": 4000})
    cluster.set_user("capped", quota={"cpu": 1000})
    run(cluster, job("b", count=4, user="safe"))
    run(cluster, job("a", count=3, priority=10), job("c", user="capped", priority=10))
    before = cluster.allocations()
    for claimant in [
        job("gang", 4000, count=2, gang=True, priority=90),
        job("over", 1000, user="capped", priority=10),
        job("far over", 2000, user="capped", priority=90),
    ]:
        plan = run(cluster, claimant)
        assert (plan.placed, plan.stopped, cluster.allocations()) == ([], [], before)


def test_victims_do_not_take_their_room_back():
    cluster = preempting(node("n", 4000))
    run(cluster, job("a", count=4, user="A"))
    first, second = run(cluster, job("b", 2000, user="B")).stopped.ids
    assert cluster.finish([first], now=1) == []
    plan = cluster.schedule(now=1)
    assert (plan.placed, plan.stopped) == ([], [])
    assert jobs_of(cluster.finish([second], now=2)) == ["b"]
    plan = cluster.schedule(now=2)
    assert (plan.placed, plan.stopped, plan.waiting) == ([], [], 2)


def test_free_room_is_used_before_anyone_is_evicted():
    cluster = preempting(node("n", 4000))
    run(cluster, job("a", count=4, user="A"))
    cluster.submit(job("b", 2000, user="B"), now=0)
    cluster.add_nodes(node("late", 2000))
    plan = run(cluster)
    assert ([a.node for a in plan.placed], plan.stopped) == (["late"], [])


def test_dru_uses_the_share_of_the_right_pool():
    cluster = preempting(node("n", 4000, pool="p"), margin=0)
    for user, share in [("A", 1000), ("B", 3000)]:
        cluster.set_user(user, share={"cpu": 100_000})
        cluster.set_user(user, share={"cpu": share}, pool="p")
    run(cluster, job("a", count=4, user="A", pool="p"))
    assert cluster.dru()["dru"].max() == 4
    run(cluster, job("b", count=3, user="B", pool="p"))
    settle(cluster)
    assert by_user(cluster) == {"A": 1, "B": 3}


def test_one_eviction_frees_two_different_gpus():
    cluster = preempting(node("n", devices=[fp.Device(count=4)]))
    run(cluster, job("low", resources={"gpu": 4}, priority=10))
    plan = run(cluster, job("high", resources={"gpu": 1}, count=2, priority=90))
    assert len(plan.stopped) == 1
    assert len({device for a in plan.placed for device in a.devices}) == 2


@pytest.mark.parametrize(
    "needs",
    [
        {"ports": [fp.Port("http", 80)]},
        {"resources": {"gpu": 1}, "constraints": [fp.Constraint("${device.model}", "=", "A")]},
    ],
)
def test_the_victim_is_the_one_that_has_the_port_or_the_device(needs):
    cluster = preempting(node("n", devices=[fp.Device(model="A"), fp.Device(model="B")]))
    run(cluster, job("owner", priority=20, **needs), job("other", 1000, {"gpu": 1}, priority=10))
    assert jobs_of(run(cluster, job("high", **needs)).stopped) == ["owner"]


def test_a_victim_that_a_later_eviction_makes_needless_is_spared():
    cluster = preempting(node("n", 5000))
    run(cluster, job("big", 4000, priority=20), job("small", 1000, priority=10))
    plan = run(cluster, job("high", count=3, gang=True))
    [victim] = plan.stopped
    assert victim.job == "big"
    assert [a.after for a in plan.placed] == [[victim.id]] * 3
    assert cluster.allocations(job="small")[0].eviction is None
    assert len(cluster.finish([victim.id], now=1)) == 3


@pytest.mark.parametrize("status", ["complete", "failed"])
def test_a_victim_returns_to_the_queue_and_spends_no_attempt(status):
    cluster = preempting(node("n", 1000))
    run(cluster, job("low", type="batch", priority=10, reschedule=fp.Reschedule(attempts=0)))
    plan = run(cluster, job("high", type="batch"))
    cluster.finish(plan.stopped.ids, status, now=0)
    cluster.finish(plan.placed.ids, now=0)
    assert jobs_of(run(cluster).placed) == ["low"]


@pytest.mark.parametrize(
    ("user", "ground", "why"),
    [
        ("ana", "priority", "which has a higher priority"),
        ("ben", "dru", "whose DRU is 0.500 against 1.000"),
        ("cy", "guarantee", "which is within its guarantee"),
    ],
)
def test_a_victims_record_says_for_whom_and_why(user, ground, why):
    cluster = preempting(node("n", 2000))
    cluster.set_user("cy", guarantee={"cpu": 1000})
    run(cluster, job("old", count=2, user="ana"))
    [victim] = run(cluster, job("new", user=user, priority=60)).stopped
    assert victim.eviction == Eviction("new", user, ground, 1.0, 0.5)
    assert victim.reason == f'preempted for job "new" of user "{user}", {why}'


def test_the_margin_spares_a_user_who_is_barely_ahead():
    for margin, victims in [(0.05, 0), (0.01, 1)]:
        cluster = preempting(node("n", 100), margin=margin)
        run(cluster, job("a", 1, count=51, user="a"), job("b", 1, count=49, user="b"))
        assert len(run(cluster, job("more", 1, user="b")).stopped) == victims


def test_drus_that_differ_only_by_rounding_are_equal():
    cluster = preempting(node("n", 10), margin=0)
    cluster.set_user("b", weight=3)
    run(cluster, job("a", 1, user="a"), job("wall", 7, user="c", preemptible=False))
    assert not run(cluster, job("b", 3, user="b")).stopped


def test_work_is_left_alone_for_its_minimum_run_time():
    cluster = preempting(node("n", 1000), min_runtime="10m")
    run(cluster, job("low", priority=10))
    plan = run(cluster, job("high"), now=599)
    assert (plan.stopped, plan.due) == ([], 600)
    assert jobs_of(run(cluster, now=600).stopped) == ["low"]


def test_victims_are_capped_per_round():
    cluster = preempting(node("n", 5000), max_victims=2)
    run(cluster, job("low", count=5, priority=10))
    plans = [run(cluster, job("high", count=5)) for _ in range(4)]
    assert [len(plan.stopped) for plan in plans] == [2, 2, 1, 0]
    assert [plan.due for plan in plans] == [0, 0, None, None]


def test_a_node_that_needs_too_many_victims_is_passed_over():
    cluster = preempting(node("n1", 3000), node("n2", 3000), max_victims=2)
    run(cluster, job("one", 3000, priority=20), job("three", count=3, priority=10))
    assert jobs_of(run(cluster, job("high", 3000)).stopped) == ["one"]


@pytest.mark.parametrize("fields", [{"preemptible": False}, {"type": "system"}])
def test_some_work_is_never_evicted(fields):
    cluster = preempting(node("n", 1000))
    cluster.set_user("ana", guarantee={"cpu": 1000})
    run(cluster, job("fixed", priority=1, **fields))
    assert not run(cluster, job("own", priority=100), job("other", user="ana")).stopped


def test_a_system_job_evicts_on_each_full_node():
    cluster = preempting(node("n1", 2000), node("n2", 2000))
    run(cluster, job("low", count=4, priority=10))
    plan = run(cluster, job("agent", type="system"))
    assert sorted(victim.node for victim in plan.stopped) == ["n1", "n2"]


@pytest.mark.parametrize("gang", [False, True])
def test_a_replacement_may_evict(gang):
    cluster, web = preempting(node("n1", 2000), node("n2", 2000)), job("web", count=2, gang=gang)
    run(cluster, web, job("low", count=2, priority=10))
    run(cluster, changed(web, resources={"cpu": 2000}))
    settle(cluster)
    assert [(a.job, a.resources) for a in cluster.allocations()] == [("web", {"cpu": 2000})] * 2


def test_an_eviction_frees_what_admission_charges():
    config = {"admission": {"cpu": fp.Unchecked(max_overcommit=2)}, "preemption": fp.Preemption()}
    cluster = cluster_of(node("n", 2000), **config)
    run(cluster, job("low", count=4, priority=10))
    assert len(run(cluster, job("high", 2000)).stopped) == 2


def test_a_dry_run_or_a_restored_copy_takes_the_same_victims():
    cluster = preempting(*(node(f"n{at}", 4000) for at in range(3)))
    run(cluster, job("a", count=12, user="a"))
    cluster.submit([job("b", 3000, user="b"), job("c", count=3, user="c")], now=0)
    before = cluster.snapshot()
    plan = cluster.schedule(now=0, dry_run=True)
    assert len(plan.stopped) == 6
    assert cluster.snapshot() == before
    assert plan == fp.Cluster.restore(before).schedule(now=0) == cluster.schedule(now=0)


def test_a_gang_starts_whole_or_not_at_all():
    cluster = cluster_of(node("n1", 2000), node("n2", 2000))
    [blocker] = run(cluster, job("blocker", type="batch")).placed
    plan = run(cluster, fp.Job("gang", [group("a", count=2), group("b", 2000)], gang=True))
    assert (plan.placed, plan.waiting) == ([], 3)
    cluster.finish([blocker.id], now=0)
    assert len(run(cluster).placed) == 3


def test_a_gang_is_evicted_whole_and_returns_whole():
    cluster = preempting(node("n1", 1000), node("n2", 1000))
    run(cluster, job("gang", count=2, gang=True, priority=10))
    plan = run(cluster, job("high", type="batch"))
    assert jobs_of(plan.stopped) == ["gang", "gang"]
    cluster.finish(plan.stopped.ids, now=0)
    assert not run(cluster).placed
    cluster.finish(plan.placed.ids, now=0)
    assert jobs_of(run(cluster).placed) == ["gang", "gang"]


def test_a_gang_requeues_whole_when_a_member_fails():
    cluster = cluster_of(node("n", 3000))
    first, *others = run(cluster, job("gang", count=3, gang=True, type="batch")).placed.ids
    cluster.finish([first], "failed", now=1)
    plan = cluster.schedule(now=1)
    assert (plan.stopped.ids.tolist(), plan.placed, plan.waiting) == (others, [], 3)
    cluster.finish(others[:1], now=2)
    assert not cluster.schedule(now=100).placed
    cluster.finish(others, now=100)
    assert len(cluster.schedule(now=100).placed) == 3


def test_a_gang_is_given_every_port_that_is_left():
    cluster, port = cluster_of(node("n", dynamic_ports=(20000, 20003))), [fp.Port("http")]
    run(cluster, job("first", ports=port))
    cluster.update_nodes(node("n", dynamic_ports=(20000, 20003), reserved_ports=[20000]))
    assert len(run(cluster, job("gang", count=3, ports=port, gang=True)).placed) == 3


def test_a_gang_is_given_all_of_a_large_overcommit():
    admission = {"net": fp.Unchecked(max_overcommit=4)}
    cluster = cluster_of(node("n", resources={"net": 10**9}), admission=admission)
    gang = job("gang", 1, {"net": 5 * 10**8}, count=8, gang=True)
    assert len(run(cluster, gang).placed) == 8


def test_how_far_a_failed_gang_got_changes_nothing_for_others(monkeypatch):
    def pinned(name, cpu, on, **fields):
        rule = fp.Constraint("${node.unique.id}", "=", on)
        return job(name, cpu, user=name[0], constraints=[rule], **fields)

    plans = []
    for indexes in ("on", "off"):
        monkeypatch.setenv("FAIRPACK_INDEXES", indexes)
        cluster = preempting(node("a", 100), node("c", 100), node("z", 455))
        gang = pinned("A1", 10, "g", count=10, gang=True)
        run(cluster, gang, pinned("C1", 125, "e"), pinned("A2", 100, "a"), pinned("C2", 100, "c"))
        cluster.add_nodes([node("g", 100), node("b", 120), node("e", 125)])
        cluster.adopt([fp.Adoption(on, resources={"cpu": 10}, user="D") for on in "gb"], now=0)
        plans.append(run(cluster, pinned("B1", 120, "b"), pinned("B2", 20, "c")))
    assert plans[0] == plans[1]


def test_no_round_is_due_for_a_node_that_could_never_be_freed():
    cluster = cluster_of(
        *(node(f"n{at}", 20) for at in range(20)),
        strategy="spread",
        preemption=fp.Preemption(min_runtime=100),
        users=[fp.User("ana", guarantee={"cpu": 200})],
        fair_share=fp.FairShare(hold_after=None),
    )
    run(cluster, job("halves", 10, count=40, type="batch", user="ana"))
    assert run(cluster, job("whole", 20, user="ben"), now=1).due is None


@pytest.mark.parametrize("seed", [*range(30), 935, 1129])
def test_a_restored_cluster_evicts_the_same_among_gangs(seed, monkeypatch):
    """All of a gang's nodes tie, and a restored ledger has other leaves."""
    rng, names = random.Random(seed), map(str, itertools.count())
    nodes, slots = rng.randint(10, 40), rng.choice([2, 3, 4])
    cluster = cluster_of(
        *(node(f"n{at}", slots) for at in range(nodes)),
        strategy="spread",
        preemption=fp.Preemption(),
        fair_share=fp.FairShare(hold_after=None),
    )

    def work():
        count, user, gang = rng.randint(2, nodes), rng.choice("ab"), rng.random() < 0.35
        priority = rng.choice([50, 50, 60])
        return job(
            next(names), 1, count=count, type="batch", user=user, gang=gang, priority=priority
        )

    for now in range(4):
        run(cluster, *(work() for _ in range(rng.randint(2, 6))), now=now)
        ended = [a.id for a in cluster.allocations(status="running") if rng.random() < 0.15]
        cluster.finish(
            [*cluster.allocations(status="stopping").ids, *ended * (now < 3)], now=now + 1
        )
    count = rng.randint(1, nodes)
    cluster.submit(job("large", rng.randint(2, slots), count=count, user="c"), now=4)
    restored = fp.Cluster.restore(cluster.snapshot())
    monkeypatch.setenv("FAIRPACK_INDEXES", "off")
    plain = fp.Cluster.restore(cluster.snapshot())
    assert cluster.schedule(now=4) == restored.schedule(now=4) == plain.schedule(now=4)


@pytest.mark.parametrize("seed", range(12))
def test_leaps_through_long_ledgers_evict_as_single_steps_do(seed, monkeypatch):
    plans = []
    for indexes in ("on", "off"):
        monkeypatch.setenv("FAIRPACK_INDEXES", indexes)
        rng, nodes = random.Random(seed), [node(f"n{at}", 24) for at in range(120)]
        settings = {"preemption": fp.Preemption(min_runtime=seed % 2 * 10), "strategy": "spread"}
        cluster = cluster_of(*nodes, users=[fp.User("a", guarantee={"cpu": 600})], **settings)
        for at in range(60):
            fields = {"user": rng.choice("abc"), "gang": rng.random() < 0.2, "type": "batch"}
            run(cluster, job(f"j{at}", rng.randint(1, 4), count=20, **fields), now=at)
        claims = [job(f"k{at}", rng.randint(12, 24), count=3, user=f"d{at}") for at in range(8)]
        plans.append(run(cluster, *claims, now=60))
    assert plans[0] == plans[1]
    assert plans[0].stopped


def test_a_canary_that_is_reprieved_stays_healthy():
    cluster = preempting(node("a", 2000))
    web = job("web", count=2, canaries=1, user="ben")
    run(cluster, web)
    cluster.add_nodes(node("b", 4000))
    canary = run(cluster, changed(web, payload=2)).placed
    cluster.mark_healthy(canary.ids, now=0)
    run(cluster, job("large", 3000, priority=10), now=0)
    on_b = [fp.Constraint("${node.unique.id}", "=", "b")]
    cluster.set_user("default", guarantee={"cpu": 5000})
    plan = run(cluster, job("urgent", count=2, priority=90, constraints=on_b), now=10)
    assert jobs_of(plan.stopped) == ["large"]
    assert cluster.deployment("web").waits_for == "promotion"


def test_a_gang_avoids_the_node_that_any_member_failed_on_last():
    cluster = cluster_of(node("a"), node("b"))
    retry = fp.Reschedule(delay=0, backoff="constant")
    members = run(cluster, job(count=2, gang=True, reschedule=retry)).placed
    nodes = []
    for now, index in enumerate([1, 0, 0, 0, 0, 0], 1):
        nodes.append(members[index].node)
        cluster.finish([members[index].id], "failed", now=now)
        settle(cluster, now)
        members = cluster.allocations()
    assert nodes[2:] == ["a", "b", "a", "b"]
