"""Ctrl-C at each point of a store's calls leaves memory and the store in agreement."""

import os
import sys
from itertools import count

import pytest

import fairpack as fp
from support.builders import node
from support.samples import copy_of_state_file
from support.stores import stored

# Python drops an interruption that falls in a finaliser.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")

# To try every point takes minutes.
STRIDE = 1 if os.environ.get("FAIRPACK_SLOW") else 131


def interrupted(call, at):
    """Raises where Python looks for signals: as a function begins, and after a native call.

    Returns the exception, whose frames a caller may keep too, or False if the call was over first.
    """
    points, was_raised = count(), []

    def profile(frame, event, _):
        is_ours = "fairpack.store" in frame.f_globals.get("__name__", "")
        if event in ("call", "c_return") and is_ours and next(points) == at:
            was_raised.append(True)
            raise KeyboardInterrupt

    sys.setprofile(profile)
    try:
        call()
    except KeyboardInterrupt as error:
        return error
    finally:
        sys.setprofile(None)
    return bool(was_raised)


def interrupted_open(location, at):
    opened = []
    return interrupted(lambda: opened.append(fp.Cluster.open(location, sync=False)), at)


def points():
    return count(0, STRIDE)


def assert_can_write(cluster, location, at):
    cluster.set_user("ana", weight=at + 2)
    assert stored(location) == cluster.snapshot()


def test_in_open(location):
    for at in points():
        kept = interrupted_open(location, at)
        with fp.Cluster.open(location, sync=False) as cluster:
            assert_can_write(cluster, location, at)
        if not kept:
            break
    assert at > 50


@pytest.mark.parametrize("is_old", [False, True])
def test_in_creating_or_upgrading_a_file(tmp_path_factory, is_old):
    for at in count(0, 2 * STRIDE - 1):
        folder = tmp_path_factory.mktemp("interrupted")
        path = copy_of_state_file(1, folder) if is_old else folder / "state.db"
        nodes = fp.Cluster.load(path).nodes() if is_old else []
        kept = interrupted_open(path, at)
        with fp.Cluster.open(path, sync=False) as cluster:
            assert cluster.nodes() == nodes
        if not kept:
            break
    assert at > 50


def test_in_commits_and_compactions(location, small_steps):
    for at in points():
        with fp.Cluster.open(location, sync=False) as cluster:
            fp._core.allow_log(cluster._engine, 0)
            kept = interrupted(lambda: cluster.set_user("bo", weight=at + 2), at)  # noqa: B023
            assert stored(location) == cluster.snapshot()
            assert_can_write(cluster, location, at)
        if not kept:
            break
    assert at > 50


def test_in_catch_up(location):
    with fp.Cluster.open(location, sync=False) as writer, fp.Cluster.follow(location) as standby:
        for at in points():
            writer.set_user("ana", weight=at + 2)
            kept = interrupted(standby.catch_up, at)
            standby.catch_up()
            assert standby.snapshot() == writer.snapshot()
            if not kept:
                break
    assert at > 20


def test_in_take_over(location):
    for at in points():
        with fp.Cluster.follow(location, sync=False) as standby:
            kept = interrupted(standby.take_over, at)
            standby.take_over(force=False)
            assert_can_write(standby, location, at)
        if not kept:
            break
    assert at > 50


def test_in_close(location):
    for at in points():
        cluster = fp.Cluster.open(location, sync=False)
        cluster.add_nodes(node(f"n{at}"))
        kept = interrupted(cluster.close, at)
        assert stored(location) == cluster.snapshot()
        if at == 0:  # before it began
            cluster.close()
        if not kept:
            break
    assert at > 0
