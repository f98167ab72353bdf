"""After a crash, a store is whole or refused, and a rescue issues no id again."""

import json
import random
import shutil
import sqlite3
from contextlib import closing, suppress

import numpy as np
import pytest

import fairpack as fp
from fairpack.store import rescue as store_rescue
from fairpack.store import sqlite_mark
from support import commands
from support.builders import node
from support.samples import copy_of_state_file, query, sample
from support.stores import files_in, in_child_then_killed, needs_linux, stored

pytestmark = [needs_linux, pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")]

ROWS = 30


def place(location, sync=True, rows=ROWS):
    cluster = fp.Cluster.open(location, sync=sync)
    cluster.add_nodes(node("n"))
    for now in range(rows):
        cluster.place({"cpu": 1}, now=now)
    return cluster


@pytest.fixture
def crashed(tmp_path):
    (tmp_path / "live").mkdir()
    path = tmp_path / "live" / "state.db"
    in_child_then_killed(lambda: place(path))
    return path


def side(path, name):
    return path.with_name(f"{path.name}-{name}")


def flip(file, at):
    data = bytearray(file.read_bytes())
    data[at] ^= 1
    file.write_bytes(data)


def halve(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def reboot(monkeypatch):
    monkeypatch.setattr(sqlite_mark, "boot_id", lambda: b"another boot id.")


def rescue(damaged, new):
    return json.loads(commands.fairpack("rescue", damaged, new, "--json").stdout)


def next_id(location):
    with fp.Cluster.open(location, sync=False) as cluster:
        cluster.add_nodes(node("for one more"))
        return cluster.place({"cpu": 1}, now=1000).ids[0]


def assert_refused(path):
    before = files_in(path.parent)
    for read in (fp.Cluster.open, fp.Cluster.load, fp.Cluster.follow):
        with pytest.raises(fp.StoreError, match=r"damaged.*fairpack rescue"):
            read(path)
        assert files_in(path.parent) == before


DAMAGE = {
    "a flipped bit": lambda path: flip(side(path, "wal"), side(path, "wal").stat().st_size // 2),
    "in the last commit": lambda path: flip(side(path, "wal"), -1),
    "in the header": lambda path: flip(side(path, "wal"), 17),
    "truncated": lambda path: halve(side(path, "wal")),
    "deleted": lambda path: side(path, "wal").unlink(),
    "with its index": lambda path: [side(path, each).unlink() for each in ("wal", "shm", "lock")],
    "the last rows": lambda path: query(path, "DELETE FROM log WHERE number > 20"),
    "a row in the middle": lambda path: query(path, "DELETE FROM log WHERE number = 20"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_lost_commits_are_noticed_and_the_rest_is_rescued(crashed, tmp_path, damage):
    DAMAGE[damage](crashed)
    assert_refused(crashed)
    before = files_in(crashed.parent)
    report = rescue(crashed, new := tmp_path / "new.db")
    assert files_in(crashed.parent) == before
    kept = len(fp.Cluster.load(new).allocations())
    assert report["running"] == kept == max(report["last_whole_commit"] - 1, 0) < ROWS
    assert report["last_whole_commit"] + report["lost_commits"] == ROWS + 1
    assert report["lost_allocation_ids"] == {"first": kept + 1, "last": ROWS}
    assert report["now"] == (kept - 1 if kept else None)
    assert not report["more_may_be_lost"]
    assert next_id(new) == report["next_allocation_id"] > ROWS


def test_a_rescue_into_each_kind_of_store_says_what_was_lost(crashed, new_location):
    DAMAGE["the last rows"](crashed)
    output = commands.fairpack("rescue", crashed, new_location).output
    assert "at commit 20, when the cluster's time was 18, with 19 live allocations" in output
    assert "Lost: 11 commits" in output
    assert "Allocations 20 to 30 may be running" in output
    assert next_id(new_location) > ROWS
    again = commands.fairpack("rescue", crashed, new_location, code=2)
    assert "already holds a cluster" in again.output


@pytest.mark.parametrize("lost", ["= 20", "> 19"])
def test_rows_that_are_missing_from_a_closed_store(new_location, tmp_path, request, lost):
    place(new_location, sync=False).close()
    if isinstance(new_location, str):
        delete = f"DELETE FROM fairpack_log WHERE cluster = %s AND number {lost}"
        request.getfixturevalue("postgres").execute(delete, new_location.rpartition("=")[2])
    else:
        query(new_location, f"DELETE FROM log WHERE number {lost}")
    with pytest.raises(fp.StoreError, match=r"damaged.*fairpack rescue"):
        fp.Cluster.open(new_location)
    report = rescue(new_location, tmp_path / "new.db")
    assert (report["lost_commits"], report["lost_allocation_ids"]["last"]) == (12, ROWS)
    assert next_id(tmp_path / "new.db") == ROWS + 1


def test_a_store_with_a_live_writer_is_not_rescued(location, tmp_path):
    with fp.Cluster.open(location):
        result = commands.fairpack("rescue", location, tmp_path / "new.db", code=2)
    assert "it is open in a writer" in result.output
    assert rescue(location, tmp_path / "new.db")["damage"] is None
    assert stored(tmp_path / "new.db") == stored(location)


def test_a_file_of_format_1_is_rescued(tmp_path):
    query(path := copy_of_state_file(1, tmp_path), "DELETE FROM log WHERE number = 9")
    report = rescue(path, tmp_path / "new.db")
    assert (report["last_whole_commit"], report["more_may_be_lost"]) == (8, True)
    assert report["next_allocation_id"] > 10**9


def test_without_a_whole_snapshot_nothing_is_saved(crashed, tmp_path):
    crashed.write_bytes(b"")
    assert_refused(crashed)
    result = commands.fairpack("rescue", crashed, tmp_path / "new.db", code=2)
    assert "nothing can be saved" in result.output
    assert "ids up to" in result.output
    assert not (tmp_path / "new.db").exists()


def test_a_stale_wal_does_not_take_a_closed_file_back(crashed, tmp_path):
    stale = side(crashed, "wal").read_bytes()
    assert next_id(crashed) == ROWS + 1
    whole = stored(crashed)
    side(crashed, "wal").write_bytes(stale)
    assert_refused(crashed)
    assert rescue(crashed, tmp_path / "new.db")["lost_commits"] == 0
    assert fp.Cluster.load(tmp_path / "new.db").nodes() == fp.Cluster.restore(whole).nodes()


@pytest.mark.parametrize("is_renamed", [False, True])
def test_a_file_that_has_lost_all_its_side_files(crashed, tmp_path, is_renamed):
    if sqlite_mark.read_attribute(crashed) is None:
        pytest.skip("the file system has no extended attributes")
    if is_renamed:
        crashed = crashed.rename(crashed.with_name("renamed.db"))
    for file in crashed.parent.glob(f"{crashed.name}-*"):
        file.unlink()
    assert_refused(crashed)
    assert rescue(crashed, tmp_path / "new.db")["more_may_be_lost"]
    assert next_id(tmp_path / "new.db") > ROWS


@pytest.mark.parametrize(
    "spoil",
    [lambda mark: mark.unlink(), lambda mark: flip(mark, 40), lambda mark: flip(mark, -9), halve],
)
def test_a_spoilt_mark_refuses_nothing(crashed, spoil):
    spoil(side(crashed, "mark"))
    assert len(fp.Cluster.load(crashed).allocations()) == ROWS
    assert next_id(crashed) > ROWS


def test_a_mark_of_another_cluster_or_of_an_earlier_time_refuses_nothing(crashed, path):
    mark = side(crashed, "mark").read_bytes()
    assert next_id(crashed) == ROWS + 1
    for each in (crashed, path):
        side(each, "mark").write_bytes(mark)
    assert next_id(crashed) == ROWS + 2
    assert next_id(path) > ROWS


@pytest.mark.parametrize("sync", [False, True])
def test_only_what_was_not_synced_may_go_with_the_power(tmp_path, monkeypatch, sync):
    path = tmp_path / "state.db"
    in_child_then_killed(lambda: place(path, sync))
    halve(side(path, "wal"))
    assert_refused(path)
    reboot(monkeypatch)
    if sync:
        assert_refused(path)
    else:
        assert len(fp.Cluster.load(path).allocations()) < ROWS < next_id(path)


def test_ids_are_reserved_ahead_of_a_mark_that_the_power_left_stale(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite_mark, "BLOCK", 4)
    path = tmp_path / "state.db"
    monkeypatch.setattr(sqlite_mark.MarkFile, "note", lambda *_: None)
    in_child_then_killed(lambda: place(path, sync=False))
    halve(side(path, "wal"))
    reboot(monkeypatch)
    assert ROWS < next_id(path) <= ROWS + 5


@pytest.mark.parametrize("sync", [False, True])
def test_a_copy_of_the_state_file_alone_warns_and_issues_no_id_again(tmp_path, caplog, sync):
    in_child_then_killed(lambda: place(tmp_path / "state.db", sync))
    fp.Cluster.load(tmp_path / "state.db")
    assert not caplog.records
    fp.Cluster.load(copy := shutil.copyfile(tmp_path / "state.db", tmp_path / "copy.db"))
    assert next_id(copy) > ROWS
    assert caplog.text.count("its last commits may be missing") == 2


@pytest.mark.parametrize("removed", [("wal", "shm"), ("wal", "shm", "mark", "lock")])
@pytest.mark.parametrize("kind", ["copied", "saved", "format 1"])
def test_a_backup_that_is_put_back_after_a_crash_opens(path, tmp_path, kind, removed):
    backup = tmp_path / "backup.db"
    if kind == "saved":
        fp.Cluster.load(path).save(backup)
    else:
        shutil.copyfile(path if kind == "copied" else sample(1, "state.db"), backup)
    in_child_then_killed(lambda: place(path, sync=False, rows=300))
    is_known = "mark" not in removed or sqlite_mark.read_attribute(path)
    for name in removed:
        side(path, name).unlink()
    if is_known:
        assert_refused(path)
    shutil.copyfile(backup, path)
    assert stored(path) == stored(backup)
    with fp.Cluster.open(path) as cluster:
        assert cluster.allocations() == fp.Cluster.load(backup).allocations()
    assert not is_known or next_id(path) > 300


@pytest.mark.parametrize("is_read_throughout", [False, True])
def test_a_reader_cannot_make_a_crashed_file_pass_for_a_backup(path, tmp_path, is_read_throughout):
    def serve():
        cluster = fp.Cluster.open(path, sync=False)
        (reader := sqlite3.connect(path, isolation_level=None)).execute("BEGIN")
        reader.execute("SELECT * FROM head").fetchall()
        for _ in range(100):
            cluster.place({"cpu": 1}, now=0)
            if not is_read_throughout:
                reader.rollback()
        return cluster, reader

    backup = shutil.copyfile(path, tmp_path / "backup.db")
    in_child_then_killed(serve)
    side(path, "wal").unlink()
    assert_refused(path)
    if not is_read_throughout:
        assert next_id(shutil.copyfile(backup, path)) > 102


def test_a_backup_that_is_put_beside_a_crashs_side_files_is_rescued(crashed, path, tmp_path):
    shutil.copyfile(path, crashed)
    assert_refused(crashed)
    rescue(crashed, tmp_path / "new.db")
    assert fp.Cluster.load(tmp_path / "new.db").jobs() == fp.Cluster.load(path).jobs() != []


def test_backups_open(path, tmp_path):
    closed, live = shutil.copy2(path, tmp_path / "closed.db"), tmp_path / "live.db"
    with fp.Cluster.open(path) as cluster:
        cluster.place({"cpu": 1}, now=1)
        with closing(sqlite3.connect(path)) as file, closing(sqlite3.connect(live)) as copy:
            file.backup(copy)
            file.execute("VACUUM INTO ?", (str(vacuumed := tmp_path / "vacuumed.db"),))
        cluster.place({"cpu": 1}, now=1)
    for backup in (closed, live, vacuumed):
        shutil.copyfile(backup, path)
        with fp.Cluster.open(path) as cluster:
            assert len(cluster.allocations()) == len(fp.Cluster.load(backup).allocations())
            cluster.place({"cpu": 1}, now=1)


def test_any_damage_to_any_file_is_harmless_or_refused(tmp_path, small_steps):
    (folder := tmp_path / "live").mkdir()
    path, draw, refusals = folder / "state.db", random.Random(1), 0
    in_child_then_killed(lambda: place(path, sync=False, rows=100))
    original, expected = files_in(folder), stored(path)
    for at in range(30):
        for name, data in original.items():
            (folder / name).write_bytes(data)
        file = folder / draw.choice(["state.db", "state.db-wal", "state.db-shm", "state.db-mark"])
        flip(file, draw.choice(np.flatnonzero(np.fromfile(file, np.uint8))))
        try:
            assert stored(path) == expected
        except fp.StoreError:
            refusals += 1
            with suppress(fp.StoreError):
                store_rescue.rescue(path, tmp_path / f"{at}.db")
    rescued = list(tmp_path.glob("*.db"))
    assert all(next_id(each) > 100 for each in rescued)
    assert 3 < len(rescued) <= refusals < 25
