"""`open` upgrades an older state file in one transaction. Nothing else writes to it."""

import itertools
import os
import signal
import sqlite3
import sys
from collections import Counter

import pytest

import fairpack as fp
from support.builders import node
from support.crashes import files_limited_to
from support.samples import (
    assert_is_the_sample,
    commits_in,
    copy_of_state_file,
    format_of_snapshot,
    query,
    sample,
    snapshot_in,
)
from support.stores import files_in

OLD = 1
CURRENT = format_of_snapshot(fp.Cluster().snapshot())
# From less than SQLite's first write to more than the whole file.
SIZE_LIMITS = [*range(1000, 120_000, 7000), *range(120_000, 700_000, 60_000)]

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
unix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and resource limits")


@pytest.fixture
def old_file(tmp_path_factory):
    """Makes a copy of the old format's sample, alone in a folder."""
    return lambda: copy_of_state_file(OLD, tmp_path_factory.mktemp("upgrade"))


def stored_parts(path):
    return query(path, "SELECT sql FROM sqlite_master"), snapshot_in(path), commits_in(path)


def check_whole(path, old_parts):
    """The file is wholly of one format, which is returned, and can still be upgraded and used."""
    assert_is_the_sample(fp.Cluster.load(path), OLD)
    assert query(path, "PRAGMA integrity_check") == ["ok"]
    (version,) = query(path, "PRAGMA user_version")
    if version == OLD:
        assert stored_parts(path) == old_parts
    else:
        assert version == format_of_snapshot(snapshot_in(path)) == CURRENT
        assert commits_in(path) == []
    with fp.Cluster.open(path, sync=False) as cluster:
        cluster.add_nodes(node("later"))
    assert query(path, "PRAGMA user_version") == [CURRENT]
    assert fp.Cluster.load(path).snapshot() == cluster.snapshot()
    return version


def open_in_child(path, prepare):
    """Open and close the file in a child process. Return the signal that ended it, or 0."""
    if (child := os.fork()) == 0:
        try:
            prepare()
            fp.Cluster.open(path).close()
            os._exit(0)
        finally:
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code <= 0, "the child raised an exception"
    return -code


def test_open_upgrades_the_file_before_any_call(old_file):
    path = old_file()
    with fp.Cluster.open(path) as cluster:
        assert query(path, "PRAGMA user_version") == [CURRENT] != [OLD]
        assert fp.Cluster.load(path).snapshot() == cluster.snapshot()
    assert check_whole(path, old_parts=None) == CURRENT


def test_an_upgraded_file_stores_what_follows(old_file):
    with fp.Cluster.open(path := old_file(), sync=False) as cluster:
        assert_is_the_sample(cluster, OLD)
    assert commits_in(path)
    assert fp.Cluster.load(path).snapshot() == cluster.snapshot()


def test_a_file_is_upgraded_only_once(old_file):
    with fp.Cluster.open(path := old_file()) as cluster:
        cluster.add_nodes(node("later"))
    before = stored_parts(path)
    fp.Cluster.open(path).close()
    assert stored_parts(path) == before


def test_load_and_restore_write_nothing(old_file):
    path = old_file()
    before = files_in(path.parent)
    assert_is_the_sample(fp.Cluster.load(path), OLD)
    assert files_in(path.parent) == before

    stored = sample(OLD, "state.snapshot").read_bytes()
    given = bytearray(stored)
    restored = fp.Cluster.restore(given)
    assert given == stored
    assert format_of_snapshot(restored.snapshot()) == CURRENT
    assert_is_the_sample(restored, OLD)


def test_saving_what_was_loaded_writes_the_current_format(old_file, tmp_path):
    fp.Cluster.load(old_file()).save(tmp_path / "saved.db")
    assert check_whole(tmp_path / "saved.db", old_parts=None) == CURRENT


def test_a_damaged_old_file_is_not_upgraded(old_file):
    query(path := old_file(), "DELETE FROM log WHERE number = 9")
    before = path.read_bytes()
    with pytest.raises(fp.StoreError, match="damaged"):
        fp.Cluster.open(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("read", [fp.Cluster.open, fp.Cluster.load])
def test_a_newer_format_is_refused_and_left_alone(tmp_path, read):
    query(path := copy_of_state_file(CURRENT, tmp_path), f"PRAGMA user_version = {CURRENT + 1}")
    before = files_in(tmp_path)
    with pytest.raises(fp.StoreError, match=f"format version {CURRENT + 1}.*upgrade fairpack"):
        read(path)
    assert files_in(tmp_path) == before


def test_a_snapshot_of_a_newer_format_is_refused():
    snapshot = bytearray(fp.Cluster().snapshot())
    snapshot[8] += 1
    with pytest.raises(fp.StoreError, match=f"format version {CURRENT + 1}.*upgrade fairpack"):
        fp.Cluster.restore(snapshot)


@unix
def test_a_kill_before_any_statement_leaves_a_whole_file(old_file):
    def die_before_statement(number):
        connect, begun = sqlite3.connect, itertools.count()

        def on_statement(_):
            if next(begun) == number:
                os.kill(os.getpid(), signal.SIGKILL)

        def traced_connect(address, *arguments, **options):
            connection = connect(address, *arguments, **options)
            if "mode=rw" in address:
                connection.set_trace_callback(on_statement)
            return connection

        sqlite3.connect = traced_connect

    old_parts, versions = stored_parts(old_file()), []
    for number in itertools.count():
        ended_by = open_in_child(path := old_file(), lambda: die_before_statement(number))  # noqa: B023
        versions.append(check_whole(path, old_parts))
        if ended_by != signal.SIGKILL:
            break
    assert versions == sorted(versions)
    assert versions.count(OLD) > 10
    assert (ended_by, versions[-1]) == (0, CURRENT)


@unix
def test_a_kill_in_the_middle_of_a_write_leaves_a_whole_file(old_file):
    import resource

    def die_on_writing_past(size):
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # which ends the process
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    old_parts, outcomes = stored_parts(old_file()), Counter()
    for size in SIZE_LIMITS:
        ended_by = open_in_child(path := old_file(), lambda: die_on_writing_past(size))  # noqa: B023
        outcomes[ended_by, check_whole(path, old_parts)] += 1
    # Before the commit; after it, while SQLite copies its log into the file; and never.
    assert set(outcomes) == {(signal.SIGXFSZ, OLD), (signal.SIGXFSZ, CURRENT), (0, CURRENT)}


@unix
def test_a_full_disk_leaves_a_whole_file(old_file):
    old_parts, outcomes = stored_parts(old_file()), Counter()
    for size in SIZE_LIMITS:
        path, outcome = old_file(), "opened"
        with files_limited_to(size):
            try:
                fp.Cluster.open(path).close()
            except fp.StoreError as error:
                assert "the disk is full" in str(error)
                outcome = "refused"
        outcomes[outcome, check_whole(path, old_parts)] += 1
    assert set(outcomes) == {("refused", OLD), ("opened", CURRENT)}


def test_a_header_that_claims_the_new_format_does_not_prevent_the_upgrade(old_file):
    query(path := old_file(), f"PRAGMA user_version = {CURRENT}")
    with fp.Cluster.open(path) as cluster:
        cluster.add_nodes(node("later"))
    assert fp.Cluster.load(path).snapshot() == cluster.snapshot()
