"""`follow`, `catch_up` and `take_over`, on both kinds of store."""

import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import count

import pytest

import fairpack as fp
from fairpack import _core, internals
from support.builders import job, node
from support.crashes import CONFIG, calls
from support.samples import copy_of_state_file
from support.stores import child_that_waits, files_in, head_of, needs_fork, stored

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.fixture
def reloads(monkeypatch):
    """Grows by one each time that a standby reads a whole snapshot again."""
    seen, replace_state = [], _core.replace_state
    monkeypatch.setattr(_core, "replace_state", lambda *both: seen.append(replace_state(*both)))
    return seen


def test_a_standby_answers_questions_and_refuses_changes(location, caplog):
    before = stored(location), head_of(location)
    with fp.Cluster.follow(location) as standby:
        assert standby.schedule(now=1e6, dry_run=True).waiting == 0
        assert len(standby.gc(now=1e6, dry_run=True)) > 0
        with standby.trial():
            standby.submit(job("big", cpu=10**6), now=1)
            assert standby.schedule(now=1).waiting
            with pytest.raises(fp.StoreError, match="inside a transaction or trial"):
                standby.take_over()
        standby.fork().add_nodes(node("elsewhere"))
        with pytest.raises(fp.StoreError, match=r"is a standby.*take_over"):
            standby.add_nodes(node("refused"))
        with pytest.raises(fp.StoreError, match="is a standby"), standby.transaction():
            standby.add_nodes(node("refused"))
        assert standby.catch_up() == 0
        assert (standby.snapshot(), head_of(location)) == before
    assert not caplog.text
    with pytest.raises(fp.StoreError, match="has been closed"):
        standby.take_over()


def test_a_standby_changes_no_file(path):
    before = files_in(path.parent)
    with fp.Cluster.follow(path) as standby:
        standby.catch_up()
        assert files_in(path.parent) == before


def test_catching_up_counts_commits(location):
    with fp.Cluster.open(location) as writer, fp.Cluster.follow(location) as standby:
        writer.add_nodes(node("a"))
        with writer.transaction():
            writer.add_nodes(node("b"))
            writer.add_nodes(node("c"))
        assert len(standby.nodes()) == 1
        assert [standby.catch_up(), standby.catch_up(), writer.catch_up()] == [2, 0, 0]
        assert standby.snapshot() == writer.snapshot()


def test_a_standby_that_keeps_up_never_reads_a_snapshot(new_location, small_steps, reloads):
    snapshots = set()
    with (
        fp.Cluster.open(new_location, CONFIG, sync=False) as writer,
        fp.Cluster.follow(new_location) as standby,
        fp.Cluster.follow(new_location) as laggard,
    ):
        for at, _ in zip(range(250), calls(writer, 1), strict=False):
            if at % 7 == 0:
                standby.catch_up()
                assert standby.snapshot() == writer.snapshot()
                snapshots.add(head_of(new_location).snapshot)
        assert len(snapshots) > 3
        assert not reloads
        assert laggard.catch_up() > 100
        assert (laggard.snapshot(), len(reloads)) == (writer.snapshot(), 1)
        laggard.take_over()
        laggard.add_nodes(node("later"))
        laggard._engine.audit()
        assert stored(new_location) == laggard.snapshot()


def test_a_standby_goes_on_after_the_whole_log_was_dropped(location, reloads):
    with fp.Cluster.open(location) as writer, fp.Cluster.follow(location) as standby:
        internals.compact(writer)
        writer.add_nodes(node("a"))
        assert (standby.catch_up(), reloads) == (1, [])
        writer.add_nodes(node("b"))
        internals.compact(writer)
        assert standby.catch_up() == 1
        assert standby.snapshot() == writer.snapshot()


def test_taking_over_fences_the_old_writer_for_ever(location):
    with fp.Cluster.open(location) as old, fp.Cluster.follow(location) as new:
        (first,) = old.place({"cpu": 1}, now=1).ids
        before = old.snapshot()
        new.take_over()
        new.take_over()
        assert new.snapshot() == before
        with pytest.raises(fp.StoreError, match="taken over"):
            old.place({"cpu": 1}, now=2)
        assert new.place({"cpu": 1}, now=2).ids[0] == first + 1
        with pytest.raises(fp.StoreError, match="already open in another writer"):
            fp.Cluster.open(location)
        new.close()
        for call in (lambda: old.add_nodes(node("n")), old.catch_up, old.take_over):
            with pytest.raises(fp.StoreError, match="taken over"):
                call()
        assert old.snapshot() == before
    assert stored(location) == new.snapshot()


def test_a_replaced_writer_is_told_even_by_a_call_that_changes_nothing(location):
    with fp.Cluster.open(location) as old, fp.Cluster.follow(location) as new:
        rows = old.place({"cpu": 1}, key="k", now=0)
        assert old.place({"cpu": 1}, key="k", now=0).ids == rows.ids
        new.take_over()
        for _ in range(2):
            with pytest.raises(fp.StoreError, match="taken over"):
                old.place({"cpu": 1}, key="k", now=0)
    assert new.place({"cpu": 1}, key="k", now=0).ids == rows.ids  # closed, and not replaced


@pytest.mark.parametrize("act", [internals.compact, fp.Cluster.close])
def test_a_replaced_writer_neither_compacts_nor_tidies(location, act):
    with fp.Cluster.open(location) as old, fp.Cluster.follow(location) as new:
        old.add_nodes(node("a"))
        new.take_over()
        new.add_nodes(node("b"))
        before = head_of(location)
        act(old)
        assert head_of(location) == before
        new.add_nodes(node("c"))
        assert stored(location) == new.snapshot()


def test_taking_over_in_the_middle_of_a_compaction(location, small_steps):
    with (
        fp.Cluster.open(location, sync=False) as old,
        fp.Cluster.follow(location, sync=False) as new,
    ):
        old.add_nodes(node(f"n{at}") for at in range(100))
        while old._store._compactor._compaction is None:
            old.place({"cpu": 1}, now=1)
        new.take_over()
        before = head_of(location).snapshot
        while head_of(location).snapshot == before:
            new.place({"cpu": [1] * 20}, now=1)
        assert stored(location) == new.snapshot()


def test_without_force_exactly_one_standby_wins_once_the_writer_is_gone(location):
    def try_to_win(standby):
        start.wait()
        with suppress(fp.StoreError):
            standby.take_over(force=False)
            return standby

    with ExitStack() as stack, ThreadPoolExecutor(4) as pool:
        writer = stack.enter_context(fp.Cluster.open(location))
        standbys = [stack.enter_context(fp.Cluster.follow(location)) for _ in range(4)]
        with pytest.raises(fp.StoreError, match="already open in another writer"):
            standbys[0].take_over(force=False)
        while standbys:
            writer.add_nodes(node(f"of{len(standbys)}"))
            writer.close()
            start = threading.Barrier(len(standbys))
            (writer,) = filter(None, pool.map(try_to_win, standbys))
            standbys.remove(writer)
        assert len(writer.nodes()) == 5


def test_no_commit_of_a_busy_writer_is_lost_in_a_take_over(location):
    def write(cluster):
        with pytest.raises(fp.StoreError, match="taken over"):
            for at in count():
                cluster.add_nodes(node(f"n{at}"))
                is_busy.set()

    is_busy = threading.Event()
    with (
        ThreadPoolExecutor(1) as pool,
        fp.Cluster.open(location) as old,
        fp.Cluster.follow(location) as new,
    ):
        writing = pool.submit(write, old)
        is_busy.wait()
        new.take_over()
        writing.result()
        assert new.snapshot() == old.snapshot()


@needs_fork
def test_a_stopped_writer_is_replaced_and_then_counts_for_nothing(location):
    def wake_up(cluster):
        with pytest.raises(fp.StoreError, match="taken over"):
            cluster.add_nodes(node("late"))

    with child_that_waits(lambda: fp.Cluster.open(location), wake_up) as (child, finish):
        os.kill(child, signal.SIGSTOP)
        with fp.Cluster.follow(location) as second:
            second.take_over()
            second.add_nodes(node("second"))
        with fp.Cluster.open(location) as third:
            os.kill(child, signal.SIGCONT)
            finish()
            third.add_nodes(node("third"))
    assert [each.id for each in fp.Cluster.load(location).nodes()] == ["n", "second", "third"]


def test_a_standby_collects_garbage_only_as_the_writer(location):
    heard = []
    with fp.Cluster.follow(location, on_collect=heard.append) as standby:
        standby.take_over()
        standby.schedule(now=1e6)
    assert [id for gone in heard for id in gone.allocations] == [2]


def test_a_standby_notices_another_cluster(path, tmp_path):
    with fp.Cluster.follow(path) as standby:
        standby.save(tmp_path / "other.db")
        before = (tmp_path / "other.db").replace(path).read_bytes()
        for call in (standby.catch_up, standby.take_over):
            with pytest.raises(fp.StoreError, match="another cluster"):
                call()
    assert path.read_bytes() == before


@pytest.mark.parametrize("later", [[], ["c", "same"], ["c", "same", "d"]])
def test_a_standby_notices_a_file_that_went_back_in_time(path, tmp_path, later):
    def add(names):
        with fp.Cluster.open(path, sync=False) as cluster:
            for name in names:
                cluster.add_nodes(node(name))

    backup = shutil.copyfile(path, tmp_path / "backup.db")
    add(["a", "same"])
    with fp.Cluster.follow(path) as standby:
        shutil.copyfile(backup, path)
        add(later)
        for call in (standby.catch_up, standby.take_over):
            with pytest.raises(fp.StoreError, match="gone back in time"):
                call()
        assert [each.id for each in standby.nodes()] == ["n", "a", "same"]


def test_what_cannot_be_followed(new_location, tmp_path):
    with pytest.raises(fp.StoreError, match="there is no "):
        fp.Cluster.follow(new_location)
    with pytest.raises(fp.StoreError, match=r"old format; Cluster.open upgrades it"):
        fp.Cluster.follow(copy_of_state_file(1, tmp_path))
    with pytest.raises(fp.StoreError, match="only in memory"):
        fp.Cluster().catch_up()
