"""Triggers, reports, pins and policies."""

import pickle
import threading

import numpy as np
import pytest

import fairpack as fp
from fairpack.records import Gone, Kept
from support.builders import cluster_of, job, node, run, settle

HOUR = 3600


@pytest.fixture
def heard():
    return []


@pytest.fixture
def cluster(heard):
    """Rows 1 (complete) and 2 (failed) ended at time 0, and row 3 runs."""
    cluster = fp.Cluster(on_collect=lambda gone: heard.append(gone.allocations))
    cluster.add_nodes([node("a"), node("b")])
    cluster.place({"cpu": [8000, 1000, 1000]}, now=0)
    cluster.finish(1, now=0)
    cluster.finish(2, "failed", now=0)
    return cluster


def test_a_pass_follows_the_call_that_crosses_a_multiple_of_the_interval(cluster, heard):
    cluster.finish(3, now=10)
    cluster.schedule(now=HOUR - 1)
    assert heard == []
    cluster.mark_healthy([], now=HOUR)
    assert heard == [[1, 2]]
    cluster.schedule(now=HOUR + 299)
    assert heard == [[1, 2]]
    cluster.schedule(now=HOUR + 300)
    assert heard == [[1, 2], [3]]
    assert not cluster.finish([1, 2, 3], now=HOUR + 300)


def test_without_an_interval_only_gc_collects(cluster, heard):
    cluster.configure(fp.Config(retention=fp.Retention(interval=None)))
    cluster.schedule(now=100 * HOUR)
    assert heard == []
    cluster.gc(now=100 * HOUR)
    assert heard == [[1, 2]]


def test_dry_runs_and_trials_change_nothing_and_tell_nobody(cluster, heard):
    before = cluster.snapshot()
    would = cluster.gc(now=HOUR, dry_run=True)
    cluster.schedule(now=HOUR, dry_run=True)
    with cluster.trial():
        assert cluster.gc(now=9 * HOUR).allocations == [1, 2]
    with cluster.transaction(), pytest.raises(KeyError), cluster.transaction():
        cluster.gc(now=HOUR)
        raise KeyError
    assert (cluster.snapshot(), heard) == (before, [])
    cluster.schedule(now=HOUR)
    assert heard == [would.allocations] == [[1, 2]]


@pytest.mark.parametrize("call", ["gc", "schedule"])
def test_a_transaction_tells_of_deletions_at_its_end(cluster, heard, call):
    with cluster.transaction():
        getattr(cluster, call)(now=HOUR)
        assert heard == []
    assert heard == [[1, 2]]


def test_the_report(cluster):
    gone = cluster.gc(now=1.5 * HOUR, dry_run=True)
    assert list(gone) == [
        Gone("allocation", 1, "completed 1h30m ago", node="a"),
        Gone("allocation", 2, "failed 1h30m ago", node="b"),
    ]
    assert gone.by_node() == {"a": [1], "b": [2]}
    assert repr(gone) == "<Collection: 2 allocations>"
    assert pickle.loads(pickle.dumps(gone)) == gone == cluster.gc(now=1.5 * HOUR)


def test_force_ignores_ages_and_policies(cluster):
    cluster.gc_policy = lambda records: np.inf
    assert [record.reason for record in cluster.gc(now=5, force=True)] == [
        "completed 5s ago, forced",
        "failed 5s ago, forced",
    ]


def test_a_pin_keeps_a_record_until_it_is_released(cluster):
    cluster.pin("allocation", [2, 3])
    cluster.finish(3, now=0)
    cluster = fp.Cluster.restore(cluster.snapshot())
    assert cluster.pins() == [("allocation", 2), ("allocation", 3)]
    assert cluster.gc(now=HOUR, force=True).allocations == [1]
    assert cluster.why_kept("allocation", 2) == Kept("it is pinned", None)
    cluster.unpin("allocation", [1, 2])
    assert cluster.gc(now=HOUR).allocations == [2]


@pytest.mark.parametrize(
    ("pin", "why"), [(("job", "web"), "pinned"), (("allocation", 1), "is still kept")]
)
def test_a_pin_keeps_a_batch_job_whole(pin, why):
    cluster = cluster_of(node("n"))
    cluster.finish(run(cluster, job(type="batch", count=2)).placed.ids, now=0)
    cluster.pin(*pin)
    assert not cluster.gc(now=99 * HOUR, force=True)
    assert why in cluster.why_kept("job", "web").reason
    cluster.unpin(*pin)
    assert len(cluster.gc(now=99 * HOUR)) == 4


def test_a_removed_node_takes_its_pin_along(cluster):
    cluster.pin("node", "a")
    cluster.remove_nodes("a", now=0)
    assert cluster.pins() == []


@pytest.mark.parametrize(
    ("kind", "ids", "message"),
    [
        ("jobs", "web", "kind: must be one of job, evaluation"),
        ("job", "web", 'there is no job "web"'),
        ("allocation", [1, 9], "there is no allocation 9"),
        ("allocation", -1, "-1 was never issued"),
        ("allocation", "1", "must be an allocation's id"),
        ("node", 1, "must be a string"),
    ],
)
def test_bad_pins_are_refused_whole(cluster, kind, ids, message):
    with pytest.raises(fp.InputError, match=message):
        cluster.pin(kind, ids)
    assert cluster.pins() == []


def test_why_a_record_is_kept():
    cluster = cluster_of(node("n"), retention=fp.Retention(interval=None))
    run(cluster, job())
    assert cluster.why_kept("job", "web") == Kept("it has not been stopped", None)
    assert cluster.why_kept("allocation", 1) == Kept("it has not ended", None)
    assert cluster.why_kept("node", "n") == Kept("it is not down", None)
    cluster.stop("web", now=60)
    settle(cluster, now=60)
    cluster.schedule(now=660)
    assert cluster.why_kept("job", "web") == Kept(
        "it was stopped 10m ago, and is kept for another 3h50m", 60 + 4 * HOUR
    )
    assert cluster.why_kept("evaluation", 1) == Kept(
        "its allocation 1 is still kept: it completed 10m ago, and is kept for another 50m",
        60 + HOUR,
    )
    cluster.schedule(now=2 * HOUR)
    assert cluster.why_kept("allocation", 1) == Kept(
        "the next garbage collection will delete it", 2 * HOUR
    )


def test_a_policy_has_the_last_word_on_ages(cluster):
    def keep_failures(records):
        cluster.remove_nodes("a", now=cluster.now)  # undone
        return np.where(records.status == "failed", records.since + 9 * HOUR, 0)

    cluster.gc_policy = keep_failures
    assert cluster.gc(now=1).allocations == [1]
    assert cluster.why_kept("allocation", 2).until == 9 * HOUR
    assert len(cluster.nodes()) == 2


@pytest.mark.parametrize("answer", [None, [0], [0, 0, 0], [0, np.nan], [True, False], "now"])
def test_a_policy_must_give_times(cluster, answer):
    cluster.gc_policy = lambda records: answer
    with pytest.raises(fp.InputError, match="gc_policy: must return a time for each of the 2"):
        cluster.gc(now=HOUR)
    assert cluster.now == 0


@pytest.mark.parametrize("hook", ["on_collect", "gc_policy"])
def test_a_hook_that_fails_does_not_cost_a_call_its_result(cluster, caplog, hook):
    setattr(cluster, hook, lambda _: 1 / 0)
    assert cluster.place({"cpu": 1}, now=HOUR).ids.tolist() == [4]
    assert "ZeroDivisionError" in caplog.text
    with pytest.raises(fp.InputError, match=f"{hook}: must be a function"):
        fp.Cluster(**{hook: 3})


def test_a_listener_may_wait_for_another_thread_that_uses_the_cluster(cluster):
    def listen(_):
        other = threading.Thread(target=lambda: seen.append(len(cluster.nodes())), daemon=True)
        other.start()
        other.join(60)
        seen.append("done")

    cluster.on_collect, seen = listen, []
    cluster.gc(now=HOUR)
    assert seen == [2, "done"]


def test_directories_follow_their_records(cluster, tmp_path):
    directories = fp.host.Directories(tmp_path, max_disk_percent=100, max_inode_percent=100)
    paths = [directories.create(id, now=0) for id in (1, 3)]
    directories.finish([1], now=0)
    cluster.on_collect = lambda gone: directories.forget(gone.allocations)
    cluster.schedule(now=HOUR)
    assert [path.exists() for path in paths] == [False, True]
