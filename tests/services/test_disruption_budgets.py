"""Disruption budgets, `on_drain` and `replace`."""

import pytest

import fairpack as fp
from support.builders import batch, cluster_of, job, node, nodes_of, preempting, run, settle

ZK = {"app": "zk"}


def budget(name="zk", **fields):
    return fp.DisruptionBudget(name, ZK, **fields)


def draining(*budgets, count=7, spare=8000, deadline=None, **fields):
    """So many jobs of one copy each, all on a node that is then drained."""
    cluster = cluster_of(node("old"), disruption_budgets=budgets)
    run(cluster, *(job(f"zk{at}", labels=ZK, **fields) for at in range(count)))
    cluster.add_nodes(node("new", cpu=spare))
    cluster.set_node_mode("old", "draining", now=0, deadline=deadline)
    return cluster


@pytest.mark.parametrize("on_drain", [None, "evict"])
@pytest.mark.parametrize(
    ("budgets", "at_a_time"),
    [
        ([budget(min_available=5)], 2),
        ([budget(min_available="50%")], 3),
        ([budget(max_unavailable="50%")], 4),
        ([budget(max_unavailable=3), budget("other", min_available=6)], 1),
    ],
)
def test_a_drain_keeps_to_the_budgets_across_jobs(budgets, at_a_time, on_drain):
    cluster = draining(*budgets, on_drain=on_drain)
    plan = run(cluster)
    assert (len(plan.stopped), len(plan.placed), plan.due) == (at_a_time, at_a_time, 300)
    assert len(cluster.disruption_budgets()[0].blocking) == 7 - at_a_time
    assert not run(cluster, now=299).stopped
    assert len(run(cluster, now=300).stopped) == min(at_a_time, 7 - at_a_time)
    settle(cluster, now=300)
    assert nodes_of(cluster.allocations()) == ["new"] * 7


@pytest.mark.parametrize(("on_drain", "left"), [(None, 0), ("evict", 2)])
def test_a_replacement_without_a_place_holds_the_drain_up(on_drain, left):
    cluster = draining(budget(max_unavailable=1), count=3, spare=0, deadline=60, on_drain=on_drain)
    settle(cluster)
    [status] = cluster.disruption_budgets()
    assert (status.available, status.allowed, len(status.blocking)) == (2, 0, 2)
    settle(cluster, now=60)
    assert len(cluster.allocations()) == left


@pytest.mark.parametrize(("on_drain", "where"), [(None, "new"), ("evict", "old")])
def test_a_surge_copy_makes_up_for_a_budget_that_allows_none(on_drain, where):
    cluster = draining(budget(max_unavailable=0), count=2, max_surge=1, on_drain=on_drain)
    settle(cluster)
    assert nodes_of(cluster.allocations()) == [where] * 2
    cluster.remove_disruption_budgets("zk")
    settle(cluster)
    assert nodes_of(cluster.allocations()) == ["new"] * 2


@pytest.mark.parametrize("on_drain", [None, "evict"])
@pytest.mark.parametrize(("least", "evicts", "stops"), [(2, True, 1), (2, False, 0), (1, False, 1)])
def test_when_an_unhealthy_copy_may_go(least, evicts, stops, on_drain):
    cluster = cluster_of(node("old"), node("new"))
    cluster.set_disruption_budgets(budget(min_available=least, evict_unhealthy=evicts))
    cluster.submit(job(count=2, labels=ZK, on_drain=on_drain), now=0)
    cluster.adopt([fp.Adoption("old", "web", healthy=False), fp.Adoption("new", "web")], now=0)
    cluster.set_node_mode("old", "draining", now=0)
    assert len(run(cluster).stopped) == stops


def test_moves_keep_to_a_budget_and_rebalancing_names_one_that_allows_none():
    cluster = cluster_of(*(node(name) for name in "abc"), strategy="spread")
    run(cluster, *(job(name, labels=ZK) for name in "xyz"))
    cluster.set_disruption_budgets(budget(min_available=3))
    plan = cluster.rebalance("consolidate")
    assert not plan.moves
    assert {blocker.kind for blocker in plan.blockers} == {"disruption_budget"}
    cluster.set_disruption_budgets(budget(min_available=2))
    cluster.move(cluster.rebalance("consolidate").moves, now=0)
    plan = run(cluster)
    assert (len(plan.stopped), plan.due) == (1, 300)
    settle(cluster)
    assert len(set(nodes_of(cluster.allocations()))) == 1


@pytest.mark.parametrize(("drain_parallel", "stops"), [(None, 1), (0, 3)])
def test_a_floor_holds_back_evictions_unless_they_have_no_pace(drain_parallel, stops):
    cluster = cluster_of(node("old"))
    run(cluster, job(count=3, min_available=2, on_drain="evict", drain_parallel=drain_parallel))
    cluster.set_node_mode("old", "draining", now=0)
    assert len(run(cluster).stopped) == stops


def test_a_revert_that_takes_away_on_drain_meets_a_deadline_that_has_passed():
    cluster = cluster_of(node("old"), disruption_budgets=[budget(max_unavailable=0)])
    [stable] = run(cluster, job(labels=ZK)).placed
    settle(cluster)
    cluster.set_node_mode("old", "draining", now=0, deadline=60)
    fields = {"health_deadline": 600, "auto_revert": True, "on_drain": "evict"}
    run(cluster, job(labels=ZK, payload="new", **fields))
    assert not run(cluster, now=60).stopped
    plan = run(cluster, now=600)
    assert [each.id for each in plan.stopped] == [stable.id]
    assert plan.due is None or plan.due > 600


def test_what_a_drain_does_with_each_kind_of_group():
    cluster = cluster_of(node("old"))
    daemon, logs = job("daemon", type="system", on_drain="stay"), job("logs", type="system")
    run(cluster, daemon, logs, batch("batch", on_drain="evict"), job("bare", replace=False))
    cluster.add_nodes(node("new"))
    cluster.set_node_mode("old", "draining", now=0)
    assert {each.job for each in run(cluster).stopped} == {"batch", "bare", "logs"}
    assert settle(cluster, now=10**6).waiting == 0
    assert sorted((each.job, each.node) for each in cluster.allocations()) == [
        ("batch", "new"),
        ("daemon", "new"),
        ("daemon", "old"),
        ("logs", "new"),
    ]


def test_a_budget_that_holds_up_a_drains_surge_copy_does_not_hold_up_a_later_update():
    cluster = draining(budget(max_unavailable=0), count=1, max_surge=1)
    run(cluster, job("stuck", 99_000, labels=ZK))
    settle(cluster)
    assert nodes_of(cluster.allocations()) == ["new", "old"]
    cluster.submit(job("zk0", labels=ZK, payload="new", max_surge=1), now=0)
    settle(cluster)
    assert [each.payload for each in cluster.allocations()] == ["new"]


def test_an_update_that_has_no_place_does_not_take_a_drain_past_its_budget():
    cluster = draining(budget(max_unavailable=0), count=1, max_surge=1)
    run(cluster, job("stuck", 99_000, labels=ZK))
    settle(cluster)
    assert not run(cluster, job("zk0", 99_000, labels=ZK, max_surge=1)).stopped
    assert cluster.deployment("zk0").waits_for == "room"


def test_a_budget_that_keeps_an_outdated_surge_copy_on_a_draining_node_does_not_hold_up_an_update():
    cluster = draining(budget(max_unavailable=0), count=1, max_surge=1)
    run(cluster, job("stuck", 99_000, labels=ZK))
    settle(cluster)
    cluster.set_node_mode("old", "eligible", now=0)
    cluster.set_node_mode("new", "draining", now=0, deadline=None)
    cluster.submit(job("zk0", labels=ZK, payload="new", max_surge=1), now=0)
    settle(cluster)
    assert [each.payload for each in cluster.allocations()] == ["new"]


@pytest.mark.parametrize("extra", [{"canaries": 1, "auto_promote": True}, {"max_surge": 1}])
def test_a_budget_that_keeps_a_new_copy_on_a_draining_node_does_not_hold_up_its_update(extra):
    cluster = cluster_of(node("old"), disruption_budgets=[budget(max_unavailable=0)])
    run(cluster, job(labels=ZK), job("stuck", 99_000, labels=ZK))
    [new] = run(cluster, job(labels=ZK, payload="new", **extra)).placed
    cluster.mark_healthy(new.id, now=0)
    cluster.set_node_mode("old", "draining", now=0, deadline=None)
    settle(cluster)
    assert [each.id for each in cluster.allocations()] == [new.id]
    assert cluster.deployment("web").status == "complete"


@pytest.mark.parametrize("extra", [{"canaries": 1, "auto_promote": True}, {"max_surge": 1}])
def test_a_budget_does_not_hold_up_an_update_of_a_copy_on_a_draining_node(extra):
    cluster = draining(budget(max_unavailable=0), count=1)
    run(cluster, job("stuck", 99_000, labels=ZK))
    assert nodes_of(cluster.allocations()) == ["old"]
    [new] = run(cluster, job("zk0", labels=ZK, payload="new", **extra)).placed
    cluster.mark_healthy(new.id, now=0)
    settle(cluster)
    assert [each.id for each in cluster.allocations()] == [new.id]


@pytest.mark.parametrize("fate", ["down", "evict", "preempt"])
def test_a_copy_that_is_not_replaced(fate):
    cluster = preempting(node("a", cpu=1000))
    [copy] = run(cluster, job(replace=False, priority=1)).placed
    if fate == "down":
        cluster.set_node_status("a", "down", now=0)
    elif fate == "evict":
        cluster.evict(copy.id, now=0)
    else:
        run(cluster, job("urgent"))
    cluster.add_nodes(node("b"))
    assert settle(cluster).waiting == 0
    assert not cluster.allocations(job="web")
    answer = cluster.explain("web")
    assert (answer.groups[0].copies.given_up, answer.groups[0].copies.not_replaced) == (1, 1)
    assert "(1 not replaced): has ended, and is not placed again" in str(answer)


def test_budgets_are_settings_that_are_stored_and_undone():
    cluster = draining(budget(min_available="50%"))
    cluster.configure(fp.Config(strategy="spread"))
    before = cluster.disruption_budgets()
    with cluster.trial():
        cluster.set_disruption_budgets(fp.DisruptionBudget("zk", "!app", 1))
        assert cluster.disruption_budgets()[0].expected == 0
    again = fp.Cluster.restore(cluster.snapshot())
    assert again.disruption_budgets() == cluster.disruption_budgets() == before
    assert again.config.disruption_budgets == [budget(min_available="50%")]
    with pytest.raises(fp.NotFoundError, match='no disruption budget "other"'):
        cluster.remove_disruption_budgets(["zk", "other"])
    assert cluster.disruption_budgets() == before


@pytest.mark.parametrize(
    ("budgets", "message"),
    [
        ([budget()], "needs exactly one of"),
        ([budget(min_available=1, max_unavailable=1)], "needs exactly one of"),
        ([budget(min_available=-1)], r"budgets\[0\].min_available: must be a whole number"),
        ([budget(min_available="half")], "whole percentage"),
        ([budget(max_unavailable="101%")], "whole percentage"),
        ([budget(min_available=1)] * 2, "is given twice"),
    ],
)
def test_bad_budgets_are_refused(budgets, message):
    cluster = fp.Cluster()
    with pytest.raises(fp.InputError, match=message):
        cluster.set_disruption_budgets(budgets)
    assert cluster.disruption_budgets() == []
