"""What `events` says of each thing that can happen, and how long it says it."""

import contextlib
import pickle
import random

import pytest

import fairpack as fp
from support.builders import batch, changed, cluster_of, job, node, preempting, run, settle

HOUR = 3600


class Reader:
    """Each call returns what has happened since the last."""

    def __init__(self, cluster):
        self.cluster, self.since = cluster, cluster.events().last

    def __call__(self, *fields):
        events = self.cluster.events(self.since)
        self.since = events.last
        return [tuple(getattr(event, field) for field in fields) for event in events]


def test_a_jobs_story_outlives_its_records():
    cluster = cluster_of(node("n"))
    run(cluster, job(), job("other"), now=10)
    cluster.stop("web", now=20)
    cluster.schedule(now=30)
    cluster.finish(1, now=40)
    cluster.remove_nodes("n", now=50)
    cluster.gc(now=12 * HOUR, force=True)
    assert cluster.jobs(stopped=True) == []
    assert cluster.events(job="web") == [
        fp.Event(2, 10, "submitted", "web", None, None, "a new job"),
        fp.Event(4, 10, "placed", "web", 1, "n", "placed"),
        fp.Event(6, 20, "job_stopped", "web", None, None, "asked for by the caller"),
        fp.Event(7, 30, "stopped", "web", 1, "n", "job stopped"),
        fp.Event(
            8, 40, "completed", "web", 1, "n", "exited after it was told to stop (job stopped)"
        ),
    ]
    assert cluster.events(job="unknown") == []


def test_changes_to_nodes_say_what_changed_and_come_before_what_they_cause():
    cluster = cluster_of(node("a"))
    run(cluster, job())
    read = Reader(cluster)
    cluster.add_nodes([node("a"), node("b")])
    cluster.update_nodes(node("a", meta={"rack": "r"}, taints=[fp.Taint("k", "v", "NoExecute")]))
    cluster.schedule(now=1)
    cluster.set_node_mode("b", "draining", now=2, deadline="10m")
    cluster.set_node_status("b", "down", now=3)
    cluster.set_node_status("b", "down", now=3)
    cluster.gc(now=25 * HOUR)
    assert read("kind", "node", "reason") == [
        ("node_added", "b", "asked for by the caller"),
        ("node_updated", "a", "changed: meta, taints; new taint k=v:NoExecute"),
        ("eviction_requested", "a", "it does not tolerate its node's new taint k=v:NoExecute"),
        ("evicted", "a", "evicted"),
        ("placed", "b", "replacement"),
        ("node_mode", "b", "draining, with a deadline in 10m"),
        ("node_status", "b", "marked down"),
        ("lost", "b", "node lost"),
        ("node_removed", "b", "down, and garbage collected"),
    ]


def test_changes_to_nodes_have_the_wall_clocks_time_if_the_cluster_goes_by_it(monkeypatch):
    cluster = fp.Cluster()
    for now, call in [
        (10, lambda: cluster.add_nodes(node("a"))),
        (20, lambda: cluster.place({"cpu": 1})),
        (30, lambda: cluster.add_nodes(node("b"))),
        (40, lambda: cluster.update_nodes(node("b", 1))),
        (35, lambda: cluster.finish(1)),
        (50, lambda: cluster.place({"cpu": 1}, now=45)),
        (60, lambda: cluster.add_nodes(node("c"))),
    ]:
        monkeypatch.setattr("time.time", lambda now=now: now)
        call()
    assert [event.time for event in cluster.events()] == [0, 20, 30, 40, 40, 45, 45]


def test_a_stop_says_more_where_its_usual_reason_would_mislead():
    cluster = cluster_of(node("a", meta={"ok": "y"}))
    rule = fp.Constraint("${meta.ok}", "is_set")
    run(cluster, batch("slow"), job("agent", type="system", constraints=[rule]))
    cluster.update_nodes(node("a"))
    cluster.schedule(now=0)
    cluster.set_node_mode("a", "draining", now=0, deadline=10)
    cluster.schedule(now=10)
    assert [event.reason for event in cluster.events() if event.kind == "stopped"] == [
        "rules changed: its node, or its job's rules, no longer allow it",
        "drained: the drain's deadline has passed",
    ]


def test_a_preemption_names_its_claimant_and_a_start_follows_the_exit():
    cluster = preempting(node("n", 1000))
    run(cluster, batch("low"))
    read = Reader(cluster)
    (victim,) = run(cluster, batch("high", priority=90), now=1).stopped
    cluster.finish(victim.id, now=2)
    assert "high" in victim.reason
    assert read("kind", "job", "reason")[1:] == [
        ("evicted", "low", victim.reason),
        ("placed", "high", "placed"),
        ("completed", "low", "exited after it was told to stop (preempted)"),
        ("started", "high", "the allocations that it waited for have exited"),
    ]


def test_a_failure_says_what_follows():
    cluster = cluster_of(node("n"))
    run(cluster, batch("b", reschedule=fp.Reschedule(attempts=1, interval="1h", delay=90)))
    read = Reader(cluster)
    for now in (0, 100):
        cluster.schedule(now=now)
        cluster.finish(cluster.allocations().ids, "failed", now=now)
    assert read("kind", "reason") == [
        ("failed", "exited with a failure, and is rescheduled in 1m30s"),
        ("placed", "rescheduled"),
        ("failed", "exited with a failure, and is not rescheduled"),
    ]


def deployments(cluster):
    events = cluster.events(job="web")
    return [(e.kind.split("_")[1], e.reason) for e in events if e.kind.startswith("deployment")]


def test_an_update_that_fails_is_reverted_with_its_cause():
    cluster = cluster_of(node("n"))
    first = job(count=2, max_parallel=1, health_deadline=60, auto_revert=True)
    run(cluster, first)
    settle(cluster)
    run(cluster, changed(first, payload="bad"), now=10)
    cluster.schedule(now=100)
    settle(cluster, now=100)
    assert deployments(cluster) == [
        ("started", "version 0 was submitted"),
        ("successful", "version 0 is rolled out"),
        ("started", "version 1 was submitted"),
        ("failed", 'a copy of "app" was not marked healthy within its health_deadline'),
        ("reverted", "back to version 0, as the update failed and has auto_revert"),
        ("started", "version 2 was submitted"),
        ("successful", "version 2 is rolled out"),
    ]


@pytest.mark.parametrize(("is_automatic", "reason"), [(True, "auto_promote"), (False, "caller")])
def test_a_promotion_says_who_decided(is_automatic, reason):
    cluster = cluster_of(node("n"))
    first = job(max_parallel=1, canaries=1, auto_promote=is_automatic)
    run(cluster, first)
    settle(cluster)
    run(cluster, changed(first, payload=2))
    settle(cluster)
    cluster.promote("web", now=0)
    (given,) = [why for kind, why in deployments(cluster) if kind == "promoted"]
    assert reason in given


def test_moves_are_recorded_from_request_to_end():
    cluster = cluster_of(node("a"), node("b"), node("c"))
    run(cluster, job())
    (row,) = cluster.place({"cpu": 1}, now=0).ids.tolist()
    read = Reader(cluster)
    cluster.move([fp.Move(1, "a", "b"), fp.Move(row, "b", "c")], now=1)
    settle(cluster, now=1)
    events = read("kind", "allocation", "reason")
    assert [event for event in events if "move" in event[0] + event[2]] == [
        ("move_requested", 1, 'to node "b"'),
        ("move_requested", row, 'to node "c"'),
        ("move_dropped", row, "the allocation is on another node"),
        ("stopped", 1, "moved"),
        ("placed", 3, "moved from allocation 1"),
        ("completed", 1, "exited after it was told to stop (moved)"),
        ("moved", 1, 'to node "b", as allocation 3'),
    ]


def test_what_is_undone_leaves_no_event():
    cluster = cluster_of(node("n"), retention=fp.Retention(max_events=2))
    cluster.submit(job(), now=0)
    before = cluster.snapshot()
    cluster.schedule(now=1, dry_run=True)
    cluster.explain("web")
    cluster.gc(now=1000 * HOUR, dry_run=True)
    with pytest.raises(fp.InputError):
        cluster.add_nodes([node("new"), node("n", cpu=1)])
    for block in (cluster.trial, cluster.transaction):
        with contextlib.suppress(ZeroDivisionError), block():
            cluster.place({"cpu": [1] * 2000}, now=1)
            assert [event.number for event in cluster.events()] == [2001, 2002]
            raise ZeroDivisionError
    assert cluster.snapshot() == before


def test_each_call_of_a_transaction_has_its_own_events():
    cluster = cluster_of(node("n"))
    with cluster.transaction():
        cluster.finish(cluster.place({"cpu": 1}, now=1).ids, now=2)
    assert [(e.kind, e.time) for e in cluster.events(1)] == [("placed", 1), ("completed", 2)]


def test_copies_of_a_cluster_have_its_events_and_go_on_alone(tmp_path):
    with fp.Cluster.open(tmp_path / "s.db", sync=False) as cluster:
        cluster.add_nodes(node("n"))
        cluster.place({"cpu": [1] * 700}, now=0)
        events = cluster.events()
        loaded = fp.Cluster.load(tmp_path / "s.db")
        for other in (cluster.fork(), pickle.loads(pickle.dumps(cluster)), loaded):
            assert other.events() == events
            other.finish(1, now=1)
            assert [event.number for event in other.events(events.last)] == [702]
        assert cluster.events() == events
    assert pickle.loads(pickle.dumps(events)).last == 701


def test_a_reader_that_has_fallen_behind_is_told():
    cluster = cluster_of(node("n"), retention=fp.Retention(max_events=10))
    cluster.place({"cpu": [1] * 29}, now=0)
    with pytest.raises(fp.EventsExpiredError, match="events 20 to 20 are no longer kept"):
        cluster.events(since=19, job="any")
    assert [event.allocation for event in cluster.events(since=20)] == list(range(20, 30))
    assert (cluster.events().expired, cluster.events(20).expired) == (20, 0)
    assert (cluster.events(30), cluster.events(99).last) == ([], 99)


def test_a_limit_keeps_the_newest_of_the_same_events():
    """A large call does not make the events that it would not keep."""
    draw = random.Random(1)
    limited, whole = (
        cluster_of(node("n", 10**6), retention=fp.Retention(max_events=n)) for n in (7, 10**6)
    )
    for now in range(200):
        size, ids = draw.randrange(1, 16), whole.allocations().ids.tolist()
        ids = draw.sample(ids, min(size, len(ids)))
        call = draw.choice(
            [
                lambda c: c.place({"cpu": [1] * size}, now=now),  # noqa: B023
                lambda c: c.finish(ids, now=now),  # noqa: B023
                lambda c: run(c, job(cpu=1, count=size, payload=now), now=now),  # noqa: B023
            ]
        )
        call(limited), call(whole)
        assert limited.events() == whole.events()[-7:]


def test_old_events_are_collected_and_undated_ones_go_with_the_next():
    cluster = cluster_of(node("n"))
    start = 2e9
    cluster.gc(now=start)
    cluster.place({"cpu": 1}, now=start)
    cluster.gc(now=start + 72 * HOUR, force=True)
    assert [event.time for event in cluster.events()] == [0, start]
    cluster.schedule(now=start + 73 * HOUR)
    assert (cluster.events(), cluster.events().expired, cluster.events(2).last) == ([], 2, 2)


def test_events_can_be_turned_off():
    cluster = cluster_of(node("n"))
    cluster.configure(fp.Config(retention=fp.Retention(max_events=0)))
    run(cluster, job())
    assert cluster.events() == []


def test_events_name_their_nodes_through_a_renumbering_and_its_undoing():
    cluster = cluster_of(*(node(name) for name in "abcd"))
    cluster.remove_nodes(["a", "c"], now=0)
    before = cluster.snapshot()
    with cluster.trial():
        cluster.gc(now=0, force=True)
        assert cluster.snapshot() != before
    assert cluster.snapshot() == before
    cluster.gc(now=0, force=True)
    cluster.add_nodes(node("e"))
    for copy in (cluster, fp.Cluster.restore(cluster.snapshot())):
        assert "".join(event.node for event in copy.events()) == "abcdace"


@pytest.mark.parametrize("arguments", [(-1,), (1.5,), (True,), ("1",), (0, 7)])
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(fp.InputError, match=r"since|job"):
        fp.Cluster().events(*arguments)


def test_a_victim_that_is_reprieved_leaves_no_event():
    cluster = preempting(node("a", 4000, 8000), node("b", 4000, 4000))
    apart = [fp.Peers({"app": "x"})]
    service = job("web", 500, {"memory": 1000}, count=4, canaries=1, apart_from=apart, user="ana")
    run(cluster, service, batch("peer", 500, resources={"memory": 250}, labels={"app": "x"}))
    cluster.finish(cluster.allocations(job="peer").ids, "failed", now=1)
    cluster.submit(changed(service, payload=2, apart_from=[]), now=150)
    read = Reader(cluster)
    assert [each.status for each in cluster.schedule(now=150).placed] == ["running"] * 2
    assert read("kind") == [("placed",)] * 2
