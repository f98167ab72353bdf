import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import fairpack as fp
from fairpack.host import Directories, Removal, directories, removal
from support.kernel_files import read_tree, write_tree

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs a Unix")


@pytest.fixture
def root(tmp_path):
    return tmp_path / "allocations"


def present(root):
    return sorted(int(path.name) for path in root.iterdir() if path.name.isdecimal())


@pytest.fixture(autouse=True)
def disk(root, monkeypatch):
    """A filesystem of 100 blocks and 100 inodes, of which each directory takes `each`."""
    disk = SimpleNamespace(blocks=10, inodes=10, each=0)

    def statvfs(_):
        ours = disk.each * len(present(root))
        free = 100 - disk.blocks - ours
        return SimpleNamespace(
            f_blocks=105, f_bfree=free + 5, f_bavail=free, f_files=100,
            f_ffree=100 - disk.inodes - ours,
        )  # fmt: skip

    monkeypatch.setattr(os, "statvfs", statvfs)
    return disk


def populate(root, live=0, finished=(), **settings):
    """A collector restarted with `settings` over these finished ids, and live ones from 100."""
    before = Directories(root, max_count=1000, max_disk_percent=100, max_inode_percent=100)
    for id in [*sorted(finished), *range(100, 100 + live)]:
        (before.create(id, now=0) / "log").write_text("output")
    for id in finished:
        before.finish(id, now=0)
    return Directories(root, **settings)


def test_nothing_goes_exactly_at_the_limits(root, disk):
    collector = populate(root, live=45, finished=range(5))
    disk.blocks, disk.inodes = 80, 70
    assert collector.tick(now=60) == []
    assert len(present(root)) == 50


def test_just_the_surplus_goes_earliest_finished_first(root):
    collector = populate(root, live=48, finished=[3, 0, 4, 1, 2])
    assert collector.tick(now=60) == [Removal(id, "count") for id in (3, 0, 4)]
    assert present(root) == [1, 2, *range(100, 148)]


def test_over_the_count_work_goes_as_soon_as_it_finishes(root):
    collector = populate(root, live=60)
    assert collector.finish([130], now=1) == [Removal(130, "count")]
    assert present(root) == collector.live() == [id for id in range(100, 160) if id != 130]


def test_a_directory_goes_with_its_record(root):
    collector = populate(root, finished=[0, 1, 2], min_age="1h")
    assert collector.forget(np.array([1, 999])) == [Removal(1, "record")]
    assert present(root) == [0, 2]


@pytest.mark.parametrize(
    ("kind", "others", "reason"), [("blocks", 65, "disk"), ("inodes", 55, "inodes")]
)
def test_pressure_is_relieved_without_overshoot(root, disk, kind, others, reason):
    collector = populate(root, live=1, finished=[4, 3, 2, 1, 0], max_parallel=4)
    vars(disk).update({kind: others, "each": 5})
    assert collector.tick(now=0) == [Removal(id, reason) for id in (4, 3, 2)]
    assert collector.finished() == [1, 0]


def test_crossing_a_threshold_triggers_nothing_until_the_interval_is_up(root, disk):
    collector = populate(root, live=1, finished=[0])
    assert collector.tick(now=100) == []
    disk.blocks = 99
    assert collector.tick(now=159) == []
    assert collector.tick(now=160) == [Removal(0, "disk")]
    assert present(root) == [100]


def test_creation_runs_a_pass_that_counts_the_newcomer(root):
    collector = populate(root, finished=[1, 0], max_count=2)
    assert collector.create(7) == collector.path(7) == root / "7"
    assert present(root) == [0, 7]


def test_a_pass_spares_the_young_even_after_a_restart(root):
    settings = {"max_count": 0, "min_age": "1h", "interval": 0}
    assert populate(root, live=1, **settings).finish(100, now=1000.5) == []
    collector = Directories(root, **settings)
    assert collector.tick(now=4600) == []
    assert collector.tick(now=4600.5) == [Removal(100, "count")]


def test_an_explicit_call_ignores_limits_but_not_life(root):
    collector = populate(root, live=1, finished=[2, 1, 0], min_age="1h")
    assert collector.collect([]) == []
    assert collector.collect([1, 100]) == [Removal(1, "explicit")]
    assert collector.collect() == [Removal(2, "explicit"), Removal(0, "explicit")]
    assert present(root) == [100]
    assert len(list((root / ".fairpack").iterdir())) == 1


def test_live_work_whose_record_is_gone_goes_only_when_it_finishes(root):
    assert populate(root, live=1).forget(100) == []
    assert present(root) == [100]
    assert Directories(root).finish(100) == [Removal(100, "record")]


def test_the_order_survives_retries_restarts_and_a_clock_set_back(root):
    populate(root, live=3).finish([102, 100, 102], now=50)
    Directories(root).finish([102, 101], now=1e-7)
    assert Directories(root).finished() == [102, 100, 101]


def test_creating_again_makes_a_finished_directory_live(root):
    collector = populate(root, finished=[0], max_count=0)
    assert (collector.create(0) / "log").read_text() == "output"
    assert Directories(root).collect() == []


@pytest.mark.parametrize("most", [1, 3])
def test_removals_overlap_up_to_the_bound_and_leave_no_thread(root, monkeypatch, most):
    together, threads = threading.Barrier(most, timeout=30), set()

    def remove(path):
        threads.add(threading.current_thread())
        together.wait()

    monkeypatch.setattr(directories, "remove_tree", remove)
    assert len(populate(root, finished=range(9), max_parallel=most).collect()) == 9
    assert len(threads) == most
    assert not threads & set(threading.enumerate()) - {threading.current_thread()}


def test_a_failed_removal_is_reported_passed_over_and_tried_again(root, monkeypatch, caplog):
    def remove(path):
        if path.name == "0":
            raise PermissionError("not yours")
        shutil.rmtree(path)

    collector = populate(root, finished=[0, 1, 2], max_count=2)
    with monkeypatch.context() as patch:
        patch.setattr(directories, "remove_tree", remove)
        assert collector.tick(now=0) == [Removal(0, "count", "not yours"), Removal(1, "count")]
        assert collector.forget(0) == [Removal(0, "record", "not yours")]
    assert "not yours" in caplog.text
    assert collector.tick(now=60) == [Removal(0, "record")]


def test_a_disk_that_refuses_the_bookkeeping_is_still_collected(root, disk, monkeypatch):
    def refuse(*_):
        raise OSError("no space left")

    collector = populate(root, live=1)
    disk.blocks = 100
    monkeypatch.setattr(Path, "rename", refuse)
    assert collector.finish(100) == [Removal(100, "disk")]
    assert Directories(root).live() == []


def test_links_are_removed_and_never_followed(root, tmp_path):
    outside = write_tree(tmp_path / "outside", {"folder/precious": "kept"})
    collector = populate(root, live=1, finished=[0, 1, 2])
    (root / "0/folder").symlink_to(outside)
    (root / "0/file").symlink_to(outside / "folder/precious")
    (root / "0/neighbour").symlink_to(root / "100")
    shutil.rmtree(root / "1")
    (root / "1").symlink_to(outside)
    shutil.rmtree(root / "2")
    assert collector.collect() == [Removal(id, "explicit") for id in range(3)]
    assert present(root) == [100]
    assert read_tree(outside) | read_tree(root / "100") == {
        "folder/precious": "kept",
        "log": "output",
    }


def test_a_folder_swapped_for_a_link_during_removal_is_not_followed(root, tmp_path, monkeypatch):
    def swap_then_enter(name, folder, enter=removal._enter):
        if name == "inner":
            (root / "0/inner").rename(tmp_path / "moved")
            (root / "0/inner").symlink_to(tmp_path / "moved")
        return enter(name, folder)

    collector = populate(root, finished=[0])
    write_tree(root / "0/inner", {"precious": "kept"})
    monkeypatch.setattr(removal, "_enter", swap_then_enter)
    assert collector.collect()[0].error
    assert read_tree(tmp_path / "moved") == {"precious": "kept"}


def test_what_it_did_not_make_is_left_alone(root):
    write_tree(root, {"5/theirs": "kept", ".fairpack/notes": "kept"})
    collector = Directories(root, max_count=0)
    with pytest.raises(fp.host.HostError, match="in the way"):
        collector.create(5)
    assert collector.finish(5) + collector.forget(5) + collector.collect() == []
    assert read_tree(root) == {"5/theirs": "kept", ".fairpack/notes": "kept"}


def test_a_very_deep_tree_goes(root):
    collector = populate(root, finished=[0])
    folder = os.open(root / "0", os.O_RDONLY)
    for _ in range(3000):
        os.mkdir("deeper", dir_fd=folder)
        folder, above = os.open("deeper", os.O_RDONLY, dir_fd=folder), folder
        os.close(above)
    os.close(folder)
    assert collector.collect() == [Removal(0, "explicit")]
    assert present(root) == []


def test_read_only_folders_go(tmp_path):
    script = """
import os, pathlib
from fairpack.host.removal import remove_tree
if os.getuid() == 0:  # whom no mode would stop
    os.setuid(65534)
os.makedirs("7/cache/module")
open("7/cache/module/file", "w").close()
for folder, mode in ("7/cache/module", 0o555), ("7/cache", 0), ("7", 0o500):
    os.chmod(folder, mode)
remove_tree(pathlib.Path("7"))
"""
    tmp_path.chmod(0o777)
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert not list(tmp_path.iterdir())


def test_a_volume_that_is_still_mounted_is_not_emptied(root, tmp_path):
    volume = write_tree(tmp_path / "volume", {"precious": "kept"})
    populate(root, finished=[0])
    (root / "0/data").mkdir()
    mount = 'mount --bind "$0" "$1" && shift && exec "$@"'
    mounted = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, volume, root / "0/data"]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"]).returncode:
        pytest.skip("needs a mount namespace of its own")
    script = "import sys, fairpack; print(fairpack.host.Directories(sys.argv[1]).collect())"
    said = subprocess.check_output([*mounted, sys.executable, "-c", script, root], text=True)
    assert "busy" in said
    assert read_tree(volume) == {"precious": "kept"}
    assert not (root / "0/log").exists()


def test_the_real_filesystem_is_measured(root, monkeypatch):
    monkeypatch.undo()
    assert populate(root, finished=[0], max_disk_percent=100, max_inode_percent=100).tick() == []
    assert Directories(root, max_disk_percent=0).tick() == [Removal(0, "disk")]


@pytest.mark.parametrize(
    "setting",
    [
        {"max_disk_percent": 101},
        {"max_inode_percent": float("nan")},
        {"max_count": -1},
        {"max_parallel": 0},
        {"min_age": "soon"},
        {"interval": -1},
    ],
)
def test_bad_settings_are_named(root, setting):
    with pytest.raises(fp.InputError, match=next(iter(setting))):
        Directories(root, **setting)
    assert not root.exists()


@pytest.mark.parametrize("bad", ["../x", "100", b"d", -1, 1.5, True, None])
def test_a_bad_id_changes_nothing(root, bad):
    collector = populate(root, live=1)
    for call, ids in (
        (collector.create, bad),
        (collector.finish, [100, bad]),
        (collector.forget, bad),
    ):
        with pytest.raises(fp.InputError):
            call(ids)
    assert collector.live() == present(root) == [100]
