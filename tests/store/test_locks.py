"""A state file has one writer, whatever happens to its files and their names."""

import gc
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import fairpack as fp
from fairpack.store import sqlite_locks
from support.builders import node
from support.samples import copy_of_state_file, query
from support.stores import files_in, in_child, in_child_then_killed, needs_linux, stored

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def refused(path):
    with pytest.raises(fp.StoreError, match="already open in another writer"):
        fp.Cluster.open(path)


def side(path, name):
    return path.with_name(f"{path.name}-{name}")


@needs_linux
def test_a_backup_in_the_writers_process_drops_no_lock(path):
    look = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).execute('SELECT * FROM log').close()"

    def serve():
        cluster = fp.Cluster.open(path)
        cluster.add_nodes(node("before"))
        files_in(path.parent)
        subprocess.run([sys.executable, "-S", "-c", look, path], check=True)
        cluster.add_nodes(node("between"))
        in_child(lambda: (refused(path), stored(path)))
        cluster.add_nodes(node("after"))
        return cluster

    in_child_then_killed(serve)
    assert len(fp.Cluster.load(path).nodes()) == 4


def test_the_lock_file_may_be_deleted_or_replaced(path):
    with fp.Cluster.open(path) as cluster:
        side(path, "lock").unlink()
        refused(path)
        side(path, "lock").write_bytes(b"not a lock")
        refused(path)
        cluster.add_nodes(node("a"))
    assert stored(path) == cluster.snapshot()


@needs_linux
@pytest.mark.parametrize("is_renamed", [False, True])
def test_another_name_for_the_file_admits_nobody(path, is_renamed):
    other = path.with_name("other.db")
    with fp.Cluster.open(path) as cluster:
        cluster.add_nodes(node("a"))
        path.rename(other) if is_renamed else other.hardlink_to(path)
        for read in (fp.Cluster.open, fp.Cluster.load, fp.Cluster.follow):
            with pytest.raises(fp.StoreError, match="under another name"):
                read(other)
        cluster.add_nodes(node("b"))
    assert stored(other) == cluster.snapshot()


@needs_linux
@pytest.mark.parametrize("name", ["wal", "shm"])
def test_a_writer_stops_if_a_side_file_is_deleted_and_loses_nothing(path, name):
    with fp.Cluster.open(path) as cluster:
        cluster.add_nodes(node("a"))
        side(path, name).unlink()
        with pytest.raises(fp.StoreError, match="deleted or replaced while open"):
            cluster.add_nodes(node("b"))
    assert stored(path) == cluster.snapshot()


@needs_linux
def test_a_writer_whose_file_was_deleted_leaves_its_successor_alone(path):
    with fp.Cluster.open(path) as old:
        old.add_nodes(node("a"))
        path.unlink()
        with fp.Cluster.open(path) as new:
            new.add_nodes(node("b"))
            with pytest.raises(fp.StoreError, match="deleted or replaced while open"):
                old.add_nodes(node("c"))
            old.close()
            assert stored(path) == new.snapshot()


def test_a_writer_of_format_1_is_not_upgraded_under(tmp_path):
    path = copy_of_state_file(1, tmp_path)
    with closing(sqlite3.connect(side(path, "lock"), isolation_level=None)) as old_lock:
        old_lock.execute("BEGIN IMMEDIATE")
        refused(path)
    assert query(path, "PRAGMA user_version") == [1]


def test_a_cluster_that_is_forgotten_is_closed(location):
    gc.disable()
    try:
        fp.Cluster.open(location).add_nodes(node("a"))
        fp.Cluster.open(location).close()
    finally:
        gc.enable()


def test_a_closed_file_is_whole_by_itself_while_others_still_have_it(path, tmp_path):
    with fp.Cluster.open(path), fp.Cluster.follow(path) as new:
        new.take_over()
        new.add_nodes(node("a"))
        new.close()
        assert stored(shutil.copyfile(path, tmp_path / "copy.db")) == new.snapshot()


def test_without_range_locks(path, monkeypatch):
    monkeypatch.setattr(sqlite_locks, "HAS_RANGE_LOCKS", False)
    before = set(path.parent.iterdir())
    with fp.Cluster.open(path) as old, fp.Cluster.follow(path) as new:
        old.add_nodes(node("a"))
        refused(path)
        new.take_over()
        refused(path)
        with pytest.raises(fp.StoreError, match="taken over"):
            old.add_nodes(node("b"))
        new.add_nodes(node("c"))
    fp.Cluster.open(path).close()
    assert stored(path) == new.snapshot()
    assert set(path.parent.iterdir()) == before
