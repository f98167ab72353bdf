import numpy as np
import pytest

import fairpack as fp
from support.builders import cluster_of, group, job, node, nodes_of, run
from support.history import History, config

SHORT = {"job": 200, "evaluation": 60, "batch_evaluation": 300, "deployment": 30, "node": 100}


@pytest.mark.parametrize("seed", range(6))
def test_collection_changes_no_decision_and_no_standing(seed):
    history, strategy = History(seed), ("binpack", "tight", "spread")[seed % 3]
    keeper, forced = (fp.Cluster(config(strategy, interval=None)) for _ in range(2))
    timed = fp.Cluster(config(strategy, **SHORT, allocation=90, interval=30))
    for step in range(400):
        expected, *others = history.step(keeper, forced, timed)
        assert others == [expected, expected], step
        if forced.now is not None:
            forced.gc(now=forced.now, force=True)
        if step % 20 == 0:
            forced._engine.audit()
            np.testing.assert_equal(forced.dru(), keeper.dru())
    assert len(forced.finished()) <= len(timed.finished()) < len(keeper.finished())


@pytest.mark.parametrize("seed", range(4))
def test_a_collection_can_be_undone(seed):
    history = History(seed)
    tried, twin = fp.Cluster(config(interval=None)), fp.Cluster(config(interval=None))
    for step in range(300):
        ours, theirs = history.step(tried, twin)
        assert ours == theirs
        if step % 25 == 24:
            with tried.trial():
                tried.gc(now=history.now, force=True)
                tried.schedule(now=history.now)
            assert tried.snapshot() == twin.snapshot()
            tried._engine.audit()


@pytest.mark.parametrize("seed", range(3))
def test_records_go_exactly_when_they_were_said_to(seed):
    ages = {name: 10 * age for name, age in SHORT.items()}
    history, cluster = History(seed), fp.Cluster(config(**ages, allocation=900, interval=None))
    for _ in range(120):
        history.step(cluster)
    cluster.gc(now=history.now)
    records = cluster.finished()
    until = {
        key: cluster.why_kept(*key).until for key in zip(records.kind, records.id, strict=True)
    }
    times = sorted({time for time in until.values() if time is not None})
    assert len(times) > 3
    for time in times:
        assert not cluster.gc(now=time - 0.5)
        gone = {(record.kind, record.id) for record in cluster.gc(now=time)}
        assert gone == {key for key in until if until[key] == time}
    assert not cluster.gc(now=1e9)


def test_a_down_node_has_no_say_in_where_work_is_kept_together():
    rack = [fp.Constraint("${meta.rack}", "same_property")]
    sizes = {"a0": 2000, "a1": 9000, "b0": 3000, "b1": 3000}
    kept = cluster_of(*(node(name, cpu, meta={"rack": name[0]}) for name, cpu in sizes.items()))
    kept.set_node_status("a1", "down", now=0)
    collected = kept.fork()
    assert collected.gc(now=0, force=True).nodes == ["a1"]
    pair = fp.Job("pair", [group("x", 2000), group("y", 2000)], constraints=rack)
    assert nodes_of(run(kept, pair).placed) == nodes_of(run(collected, pair).placed) == ["b0", "b1"]


def test_the_tight_strategy_does_not_learn_from_jobs_that_are_over():
    first = cluster_of(node("n", resources={"gpu": 1}), retention=fp.Retention(interval=None))
    first.finish(run(first, job(type="batch", resources={"gpu": 1})).placed.ids, now=0)
    second = first.fork()
    first.gc(now=0, force=True)
    for cluster in (first, second):
        cluster.configure(fp.Config(strategy="tight"))
        cluster.gc(now=0, force=True)
    assert first.snapshot() == second.snapshot()


def test_nodes_and_users_that_have_left_leave_nothing_behind():
    cluster = cluster_of(
        node("stays"),
        retention=fp.Retention(evaluation=0, node=0, interval=1, allocation=0, event=5),
    )
    run(cluster, job("agent", type="system"))
    sizes = []
    for now in range(1, 400, 2):
        cluster.add_nodes(node(f"n{now}"))
        cluster.finish(cluster.place({"cpu": 1}, user=f"u{now}", now=now).ids, now=now)
        assert [a.node for a in cluster.schedule(now=now).placed] == [f"n{now}"]
        cluster.set_node_status(f"n{now}", "down", now=now + 1)
        sizes.append(len(cluster.snapshot()))
    assert max(sizes[100:]) < 1.1 * max(sizes[:50])
    cluster._engine.audit()
