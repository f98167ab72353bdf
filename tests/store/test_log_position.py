"""A state file has a cluster id, and numbers its commits without ever starting again."""

import shutil
import sqlite3
from contextlib import closing

import pytest

import fairpack as fp
from fairpack import internals
from support.builders import node
from support.samples import copy_of_state_file, log_position, query


def numbers_in(path):
    return query(path, "SELECT number FROM log ORDER BY number")


def add(path, *names, compact=False):
    with fp.Cluster.open(path, sync=False) as cluster:
        for name in names:
            cluster.add_nodes(node(name))
        if compact:
            internals.compact(cluster)


def test_the_id_stays_and_the_numbers_go_on_through_compaction_and_reopening(tmp_path):
    add(path := tmp_path / "state.db", "a", "b")
    cluster_id, _ = log_position(path)
    assert numbers_in(path) == [1, 2]
    add(path, "c", compact=True)
    assert (log_position(path), numbers_in(path)) == ((cluster_id, 3), [])
    add(path, "d")
    assert numbers_in(path) == [4]


def test_only_a_stored_change_takes_a_number(tmp_path):
    with fp.Cluster.open(path := tmp_path / "state.db", sync=False) as cluster:
        with cluster.trial():
            cluster.add_nodes(node("tried"))
        with cluster.transaction():
            cluster.add_nodes(node("a"))
            cluster.add_nodes(node("b"))
        with pytest.raises(fp.InputError):
            cluster.add_nodes([node("d"), node("e", cpu=-1)])
        cluster.fork().add_nodes(node("forked"))
        cluster.add_nodes(node("c"))
    assert numbers_in(path) == [1, 2]


def test_an_upgrade_goes_on_from_the_old_log(tmp_path):
    last = numbers_in(path := copy_of_state_file(1, tmp_path))[-1]
    add(path, "later")
    assert (log_position(path)[1], numbers_in(path)) == (last, [last + 1])


def test_a_saved_cluster_is_a_new_one(tmp_path):
    add(path := tmp_path / "state.db", "a")
    fp.Cluster.load(path).save(saved := tmp_path / "saved.db")
    assert log_position(saved)[0] != log_position(path)[0]
    assert fp.Cluster.load(saved).snapshot() == fp.Cluster.load(path).snapshot()


def test_the_same_commit_from_another_cluster_is_refused(tmp_path):
    ours, theirs = tmp_path / "ours.db", tmp_path / "theirs.db"
    add(ours, "a")
    add(theirs, "a")
    assert query(ours, "SELECT effects FROM log") == query(theirs, "SELECT effects FROM log")
    query(ours, "UPDATE log SET checksum = ?", *query(theirs, "SELECT checksum FROM log"))
    with pytest.raises(fp.StoreError, match="commit 1 is missing or altered"):
        fp.Cluster.load(ours)


def test_a_commit_that_the_snapshot_already_includes_is_not_applied_again(tmp_path):
    """Compaction leaves such commits for a later step to delete."""
    add(path := tmp_path / "state.db", "a")
    earlier = shutil.copy(path, tmp_path / "earlier.db")
    add(path, compact=True)
    before = fp.Cluster.load(path).snapshot()
    with closing(sqlite3.connect(path)) as file, file:
        file.execute("ATTACH ? AS earlier", (str(earlier),))
        file.execute("INSERT INTO log SELECT * FROM earlier.log")
    assert fp.Cluster.load(path).snapshot() == before
    add(path, "b")
    assert [node.id for node in fp.Cluster.load(path).nodes()] == ["a", "b"]
