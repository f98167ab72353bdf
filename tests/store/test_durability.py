import contextlib
import pickle
import random
import sys
import threading

import pytest

import fairpack as fp
from fairpack.store import committing, compaction
from support.builders import job, node
from support.crashes import AGES, files_limited_to, kill_once
from support.history import History, config
from support.interrupts import ctrl_c, needs_timers
from support.stores import files_in, numbers_in_log, stored

unix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and resource limits")


@pytest.mark.parametrize("seed", range(2))
def test_reopened_restored_and_forked_clusters_make_the_same_plans(new_location, monkeypatch, seed):
    monkeypatch.setattr(compaction, "_MIN_LOG_BYTES", 10_000)
    history, settings, path = History(seed), config(**AGES, interval=100), new_location
    original = fp.Cluster(settings)
    fp.Cluster.open(path, settings).close()
    for _ in range(10):
        copies = original.fork(), pickle.loads(pickle.dumps(original))
        with fp.Cluster.open(path, sync=False) as durable:
            for _ in range(30):
                expected, *others = history.step(original, durable, *copies)
                assert others == [expected] * 3
            assert {stored(path), *(copy.snapshot() for copy in copies)} == {original.snapshot()}


def test_whatever_was_accepted_can_be_read_back(location):
    admission = {"cpu": fp.Reclaim(window="1h"), "memory": fp.Volatile(), "disk": fp.Unchecked()}
    settings = fp.Config("tight", pool_admission={"default": admission}, users=[fp.User("*")])
    with fp.Cluster.open(location, settings, sync=False) as cluster:
        payload = {"bytes": b"\xff", "numbers": [2**64 - 1, -0.0, 1e300], "none": None, "é": True}
        with pytest.raises(fp.InputError, match="nested"):
            for _ in range(200):
                cluster.submit(job(payload=(payload := [payload]), resources={"fpga": 0.5}), now=0)
        for now in range(0, 7200, 600):
            cluster.report_usage([1], {"cpu": now // 10, "memory": 5}, now=now)
    assert stored(location) == cluster.snapshot() == fp.Cluster.restore(stored(location)).snapshot()


def test_a_block_is_stored_at_its_end_or_not_at_all(location):
    with fp.Cluster.open(location) as cluster:
        before = stored(location)
        with cluster.trial():
            cluster.place({"cpu": 1}, now=9000)
        with pytest.raises(KeyError), cluster.transaction():
            cluster.add_nodes(node("undone"))
            raise KeyError
        cluster.schedule(now=9000, dry_run=True)
        cluster.gc(now=9000, dry_run=True)
        with cluster.transaction():
            cluster.add_nodes(node("a"))
            with pytest.raises(fp.NotFoundError):
                cluster.stop(["web", "unknown"], now=1)
            cluster.add_nodes(node("b"))
            assert stored(location) == before
        assert stored(location) == cluster.snapshot()
        assert [n.id for n in cluster.nodes()] == ["n", "a", "b"]


def test_save_and_reconfigure(location, tmp_path):
    copy = tmp_path / "copy.db"
    fp.Cluster.load(location).save(copy)
    with pytest.raises(fp.StoreError, match="already holds a cluster"):
        fp.Cluster().save(location)
    assert stored(copy) == stored(location)
    with pytest.raises(fp.StoreError, match="already holds a cluster"):
        fp.Cluster().save(copy)
    with pytest.raises(fp.InputError, match="strategy"):
        fp.Cluster.open(copy, fp.Config(strategy="best"))
    fp.Cluster.open(copy, fp.Config(strategy="spread")).close()
    assert fp.Cluster.load(copy).config.strategy == "spread"


def test_a_closed_cluster_answers_questions_and_refuses_changes(location):
    with fp.Cluster.open(location) as cluster:
        fork = cluster.fork()
    with pytest.raises(fp.StoreError, match="has been closed"):
        cluster.add_nodes(node("late"))
    fork.add_nodes(node("elsewhere"))
    assert cluster.snapshot() == stored(location)
    cluster.close()


def test_reading_leaves_the_folder_as_it_was(path):
    before = files_in(path.parent)
    fp.Cluster.load(path).place({"cpu": 1}, now=1)
    assert files_in(path.parent) == before


def test_warnings_point_at_the_caller(location):
    with fp.Cluster.open(location) as cluster, pytest.warns(fp.FairpackWarning) as caught:
        cluster.set_user("ana", safe_threshold=2)
    assert caught[0].filename == __file__


def test_the_log_is_compacted(path, monkeypatch):
    monkeypatch.setattr(compaction, "_MIN_LOG_BYTES", 20_000)
    with fp.Cluster.open(path, sync=False) as cluster:
        for now in range(0, 100 * 3600, 3600):
            cluster.finish(cluster.place({"cpu": [1] * 50}, now=now).ids, now=now)
    assert numbers_in_log(path)[0] > 50
    assert path.stat().st_size < 6 * len(cluster.snapshot())
    assert stored(path) == cluster.snapshot()


def test_threads_share_a_durable_cluster(location):
    def work():
        for now in range(0, 30_000, 1000):
            with cluster.transaction():
                ids = cluster.place({"cpu": [1, 1]}, now=now).ids
            cluster.finish(ids, now=now)

    heard = []
    with fp.Cluster.open(location, sync=False, on_collect=heard.append) as cluster:
        threads = [threading.Thread(target=work) for _ in range(8)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        cluster.gc(now=0, force=True)
        assert stored(location) == cluster.snapshot()
    assert sorted(id for gone in heard for id in gone.allocations) == list(range(2, 483))


@unix
@pytest.mark.parametrize("seed", range(6))
def test_a_killed_writer_loses_no_call_and_shows_no_half(tmp_path, seed):
    kill_once(tmp_path, seed)


@needs_timers
def test_ctrl_c_at_any_moment_leaves_memory_and_file_alike(location, monkeypatch):
    monkeypatch.setattr(compaction, "_MIN_LOG_BYTES", 5000)
    draw, now = random.Random(1), 0
    with ctrl_c() as press, fp.Cluster.open(location, sync=False) as cluster:
        for _ in range(100):
            with contextlib.suppress(KeyboardInterrupt):
                pressed = press(draw.uniform(0.0001, 0.003))
                while not pressed:
                    now += 400
                    with cluster.transaction():
                        ids = cluster.place({"cpu": 1}, now=now).ids
                    cluster.finish(ids, now=now)
            assert stored(location) == cluster.snapshot()
            assert not fp._core.in_transaction(cluster._engine)
            assert not cluster._lock.is_held()


@contextlib.contextmanager
def no_more_pages(cluster):
    file = cluster._store._backend._writer.connection.file()
    file.execute("PRAGMA max_page_count = 1")  # raised to the present size
    yield
    file.execute("PRAGMA max_page_count = 1000000")


@pytest.mark.parametrize("in_block", [False, True])
@pytest.mark.parametrize("limit", [no_more_pages, pytest.param(None, marks=unix)])
def test_a_full_disk_undoes_the_call(path, limit, in_block):
    large = job("large", payload="x" * 300_000)
    with fp.Cluster.open(path) as cluster:
        before = cluster.snapshot()
        with (
            limit(cluster) if limit else files_limited_to(100_000),
            pytest.raises(fp.StoreError, match="the disk is full"),
            cluster.transaction() if in_block else contextlib.nullcontext(),
        ):
            cluster.submit(large, now=1)
        assert cluster.snapshot() == stored(path) == before
        cluster.submit(large, now=1)
        assert cluster.snapshot() == stored(path) != before


@unix
def test_a_compaction_that_fails_loses_nothing(path, caplog):
    with fp.Cluster.open(path) as cluster:
        cluster.submit(job("large", payload="x" * 100_000), now=1)
        with files_limited_to(150_000):
            cluster._store.compact()
        assert "could not compact" in caplog.text
        cluster.stop("large", now=1)
        assert stored(path) == cluster.snapshot()


def test_a_commit_that_no_field_could_hold_is_refused(location, monkeypatch):
    monkeypatch.setattr(committing, "MAX_COMMIT_BYTES", 10_000)
    with fp.Cluster.open(location) as cluster:
        with pytest.raises(fp.StoreError, match=r"one commit may hold at most 1 GB of changes$"):
            cluster.submit(job("large", payload="x" * 10_000), now=1)
        cluster.submit(job("small"), now=1)
        assert stored(location) == cluster.snapshot()


def test_what_is_undone_leaves_no_trace_in_any_file(path):
    with fp.Cluster.open(path) as cluster:
        cluster.add_nodes(node("roomy", cpu=10**6))
        before = files_in(path.parent)
        with cluster.trial():
            cluster.place({"cpu": [1] * 70_000}, now=9000)
        with pytest.raises(KeyError), cluster.transaction():
            cluster.place({"cpu": 1}, now=9000)
            raise KeyError
        cluster.schedule(now=9000, dry_run=True)
        cluster.gc(now=9000, dry_run=True)
        assert files_in(path.parent) == before
