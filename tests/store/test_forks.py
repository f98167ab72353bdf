"""Nothing that a forked child does or leaves undone harms its parent's store."""

import gc
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest

import fairpack as fp
from fairpack import internals
from support.builders import node
from support.stores import (
    child_that_waits,
    files_in,
    in_child,
    in_child_then_killed,
    needs_fork,
    needs_linux,
    stored,
)

pytestmark = [needs_fork, pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")]


def refuse_to_write(cluster, _):
    with pytest.raises(fp.StoreError, match="not to its children"):
        cluster.add_nodes(node("child"))


def refuse_to_open(_, location):
    with pytest.raises(fp.StoreError, match="already open in another writer"):
        fp.Cluster.open(location)


def read(cluster, location):
    with fp.Cluster.follow(location) as standby:
        assert standby.snapshot() == stored(location) == cluster.snapshot()


def forget(cluster, _):
    cluster.__dict__.clear()
    gc.collect(0)


ACTS = [
    refuse_to_write,
    refuse_to_open,
    read,
    lambda cluster, _: internals.compact(cluster),
    lambda cluster, _: cluster.close(),
    forget,
]


def test_a_child_leaves_a_live_parent_whole(location):
    with fp.Cluster.open(location, sync=False) as cluster:
        for at, act in enumerate(ACTS):
            cluster.add_nodes(node(f"n{at}"))
            in_child(lambda: act(cluster, location))  # noqa: B023
            refuse_to_open(cluster, location)
            assert stored(location) == cluster.snapshot()


def test_a_child_that_outlives_the_writer_changes_no_file(path):
    def crash():
        (successor := fp.Cluster.open(path)).add_nodes(node("later"))
        return successor

    def act(_):
        for each in ACTS[3:]:
            each(cluster, path)

    cluster = fp.Cluster.open(path)
    cluster.add_nodes(node("a"))
    with child_that_waits(lambda: None, act) as (_, finish):
        cluster.close()
        in_child_then_killed(crash)
        before = files_in(path.parent)
        finish()
    assert files_in(path.parent) == before
    assert len(fp.Cluster.load(path).nodes()) == 3


DAEMON = """
import os, sys, fairpack as fp
with fp.Cluster.open(sys.argv[1]) as cluster:
    cluster.add_nodes(fp.Node("parent", {"cpu": 1}))
    if os.fork() or os.setsid() or os.fork():
        os._exit(0)
    print(flush=True)
    sys.stdin.readline()
    with fp.Cluster.open(sys.argv[1]) as own:
        own.add_nodes(fp.Node("daemon", {"cpu": 1}))
"""


def test_a_daemon_keeps_no_lock_and_may_open_the_store_itself(location):
    command = [sys.executable, "-c", DAEMON, location]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        parent.wait()
        with fp.Cluster.open(location) as cluster:
            cluster.add_nodes(node("between"))
        parent.communicate(b"\n")
    nodes = [each.id for each in fp.Cluster.load(location).nodes()]
    assert nodes == ["n", "parent", "between", "daemon"]


def test_an_inherited_standby_goes_on_by_itself(location):
    def take_over():
        standby.take_over()
        standby.add_nodes(node("child"))

    with fp.Cluster.follow(location) as standby:
        in_child(take_over)
        assert standby.catch_up() == 1


def give_up_permissions(_):
    os.setgid(65534)
    os.setuid(65534)


def rename(folder):
    folder.rename(folder.with_name("renamed"))


@pytest.mark.parametrize("mode", [0o755, 0o700])
@pytest.mark.parametrize("change", [give_up_permissions, rename])
def test_a_writer_that_can_no_longer_open_its_files_goes_on(change, mode, small_steps, caplog):
    def serve():
        with fp.Cluster.open(folder / "state.db", sync=False) as cluster:
            in_child(lambda: None)
            change(folder)
            for at in range(100):
                cluster.add_nodes(node(f"n{at}"))
                if at % 50 == 0:
                    in_child(cluster.close)
        assert not caplog.records

    if change is give_up_permissions and os.getuid():
        pytest.skip("needs root")
    with tempfile.TemporaryDirectory() as top:
        Path(top).chmod(0o755)
        (folder := Path(top, "folder")).mkdir(mode)
        in_child(serve)
        (path,) = Path(top).glob("*/state.db")
        assert not any(files_in(path.parent).get(f"state.db-{each}") for each in ("wal", "mark"))
        with fp.Cluster.open(path) as cluster:
            assert len(cluster.nodes()) == 100
            assert cluster.place({"cpu": 1}, now=0).ids[0] == 1


@needs_linux
def test_a_child_never_uses_an_index_that_is_no_longer_the_files(tmp_path):
    def read(_):
        with pytest.raises(fp.StoreError, match="from a new process"):
            stored(path)

    (folder := tmp_path / "folder").mkdir()
    path = tmp_path / "renamed" / "state.db"
    cluster = fp.Cluster.open(folder / "state.db")
    rename(folder)
    with child_that_waits(lambda: stored(path), read) as (_, finish):
        cluster.close()
        fp.Cluster.open(path).close()
        finish()


def test_forks_while_other_threads_write_and_read(path):
    def keep_on(call):
        while not is_over.is_set():
            call()

    is_over = threading.Event()
    with fp.Cluster.open(path, sync=False) as cluster:
        calls = [lambda: cluster.set_user(os.urandom(4).hex(), weight=2), lambda: stored(path)]
        threads = [threading.Thread(target=keep_on, args=[call]) for call in calls]
        for thread in threads:
            thread.start()
        try:
            for _ in range(5):
                in_child(lambda: fp.Cluster.load(path))
        finally:
            is_over.set()
            for thread in threads:
                thread.join()
        assert stored(path) == cluster.snapshot()
