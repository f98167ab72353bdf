import pytest
from msgspec.structs import replace

import fairpack as fp
from support.builders import changed, cluster_of, group, job, node, nodes_of, racks, run, settle


def indexes(allocations):
    return sorted(a.index for a in allocations)


@pytest.fixture
def cluster():
    return cluster_of(*racks(a=2, b=2))


def test_scaling_adds_and_removes_the_highest_indexes(cluster):
    run(cluster, job(count=2, max_parallel=1))
    plan = run(cluster, job(count=5, max_parallel=1))
    assert (indexes(plan.placed), plan.stopped) == ([2, 3, 4], [])
    plan = run(cluster, job(count=3, max_parallel=1))
    assert [(a.index, a.reason) for a in plan.stopped] == [(3, "scaled down"), (4, "scaled down")]


def test_a_dropped_group_stops_and_a_new_one_starts(cluster):
    run(cluster, fp.Job("j", [group("x"), group("y")]))
    plan = run(cluster, fp.Job("j", [group("z"), group("y")]))
    assert ([a.group for a in plan.stopped], [a.group for a in plan.placed]) == (["x"], ["z"])


@pytest.mark.parametrize(
    "change",
    [
        {"priority": 90},
        {"datacenters": ["dc*"]},
        {"max_parallel": 2},
        {"resources": {"memory": 0}},
        {"constraints": [fp.Constraint("${meta.rack}", "is_set")]},
        {"spreads": [fp.Spread("${meta.rack}", 100, {"b": 100})]},
        {"payload": {"b": 2, "a": 1}},
    ],
)
def test_a_change_that_needs_no_move_is_made_in_place(cluster, change):
    fields = {"count": 3, "payload": {"a": 1, "b": 2}}
    before = run(cluster, job(**fields)).placed
    plan = run(cluster, job(**fields | change))
    assert (plan.placed, plan.stopped, cluster.allocations()) == ([], [], before)


@pytest.mark.parametrize("change", [{"cpu": 900}, {"payload": "v2"}, {"ports": [fp.Port("http")]}])
def test_new_resources_ports_or_payload_replace_every_copy(cluster, change):
    run(cluster, job(count=3))
    plan = run(cluster, job(count=3, **change))
    assert indexes(plan.placed) == indexes(plan.stopped) == [0, 1, 2]
    assert {a.reason for a in plan.placed} == {"replacement"}


@pytest.mark.parametrize("kind", ["service", "batch", "system"])
def test_a_rolling_update_waits_for_health(cluster, kind):
    web = job(type=kind, count=1 if kind == "system" else 4, max_parallel=2)
    run(cluster, web)
    first = run(cluster, changed(web, payload="v2"))
    assert (len(first.placed), len(first.stopped), first.waiting) == (2, 2, 0)
    cluster.finish(first.stopped.ids, now=1)
    assert not cluster.schedule(now=1).placed
    cluster.mark_healthy(first.placed.ids[:1], now=2)
    assert len(cluster.schedule(now=2).placed) == 1
    settle(cluster, now=3)
    assert [a.payload for a in cluster.allocations()] == ["v2"] * 4


def test_a_bad_version_takes_down_only_max_parallel_and_can_be_rolled_back(cluster):
    web = job(count=3, max_parallel=1, payload="good")
    run(cluster, web)
    plan = run(cluster, changed(web, payload="bad"))
    for now in (100, 1000, 10_000):
        cluster.finish([*plan.stopped.ids, *plan.placed.ids], "failed", now=now - 99)
        plan = cluster.schedule(now=now + 50)
        assert (indexes(plan.placed), plan.stopped) == ([0], [])
    plan = run(cluster, web, now=20_000)
    assert ([a.payload for a in plan.stopped], indexes(plan.placed)) == (["bad"], [0])


def test_a_second_update_first_replaces_the_copy_that_is_on_trial(cluster):
    run(cluster, job(count=3, max_parallel=1))
    cluster.mark_healthy(run(cluster, job(count=3, max_parallel=1, payload=2)).placed.ids, now=0)
    assert indexes(cluster.schedule(now=0).placed) == [1]
    assert indexes(run(cluster, job(count=3, max_parallel=1, payload=3)).placed) == [1]


def test_a_copy_on_trial_can_be_drained(cluster):
    run(cluster, job(count=2, max_parallel=1))
    (trial,) = run(cluster, job(count=2, max_parallel=1, payload=2)).placed
    cluster.set_node_mode(trial.node, "draining", now=1)
    assert list(cluster.schedule(now=1).stopped.ids) == [trial.id]


def test_a_system_update_does_not_wait_for_a_node_that_is_gone(cluster):
    run(cluster, job(type="system", max_parallel=1))
    (trial,) = run(cluster, job(type="system", max_parallel=1, payload=2)).placed
    cluster.finish([trial.id], "failed", now=1)
    cluster.remove_nodes(trial.node, now=1)
    assert settle(cluster, now=2).waiting == 0
    assert [a.payload for a in cluster.allocations()] == [2, 2, 2]


def test_an_outdated_copy_runs_on_while_its_replacement_does_not_fit(cluster):
    before = run(cluster, job(count=2)).placed
    plan = run(cluster, job(count=2, cpu=9000))
    assert (plan.stopped, plan.waiting, cluster.allocations()) == ([], 2, before)
    cluster.add_nodes(node("large", 18_000))
    assert nodes_of(cluster.schedule(now=1).placed) == ["large", "large"]


def test_one_replacement_makes_room_for_another_in_the_same_round():
    cluster = cluster_of(node("n", 4000))
    run(cluster, job("grows", 1000), job("shrinks", 3000))
    plan = run(cluster, job("grows", 3000), job("shrinks", 1000))
    assert (len(plan.placed), plan.waiting) == (2, 0)


def test_a_copy_that_breaks_new_rules_runs_on_until_its_replacement_has_a_place(cluster):
    run(cluster, job(count=4))
    rules = [fp.Constraint("${meta.rack}", "=", "b"), fp.Constraint(operator="distinct_hosts")]
    plan = run(cluster, job(count=4, constraints=rules))
    assert (nodes_of(plan.stopped), plan.placed, plan.waiting) == ([], [], 2)
    cluster.add_nodes(node("b2", meta={"rack": "b"}))
    plan = cluster.schedule(now=1)
    assert (nodes_of(plan.stopped), nodes_of(plan.placed), plan.waiting) == (["a0"], ["b2"], 1)


def test_a_job_cannot_change_its_user_or_type(cluster):
    run(cluster, job())
    for field, value in [("user", "eve"), ("type", "batch")]:
        with pytest.raises(fp.InputError) as refusal:
            cluster.submit(replace(job(count=9), **{field: value}), now=1)
        assert refusal.value.field == f"jobs[0].{field}"
    assert cluster.job("web") == job()
