"""Ctrl-C or a signal's handler, at each point of a call, leaves memory and the store alike."""

import os
import sys
from contextlib import suppress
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


def ctrl_c():
    raise KeyboardInterrupt


def interrupted(call, at, handler=ctrl_c):
    """Runs `handler` where Python looks for signals: as a call begins, and after a native one.

    Returns the exception, whose frames a caller may keep too, or False if the call was over first.
    """
    points, was_raised = count(), []

    def profile(frame, event, _):
        is_ours = "fairpack.store" in frame.f_globals.get("__name__", "")
        if event in ("call", "c_return") and is_ours and next(points) == at:
            was_raised.append(True)
            handler()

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


@pytest.mark.parametrize("exits", [False, True])
@pytest.mark.parametrize("closes", [False, True])
def test_a_handler_that_uses_the_cluster(location, small_steps, closes, exits):
    def handler():
        if closes:
            cluster.close()
        else:
            with suppress(fp.FairpackError):
                cluster.set_user("handler", weight=at + 2)
        if exits:
            ctrl_c()

    def call():
        cluster.set_user("bo", weight=at + 2)
        fp._core.allow_log(cluster._engine, 0)
        with suppress(fp.StoreError):
            cluster.set_user("bo", weight=at + 3)
            cluster.catch_up()

    for at in (int(1.6**power) if STRIDE > 1 else power for power in count(2)):
        with fp.Cluster.open(location, sync=False) as cluster:
            cluster.place({"cpu": 0}, now=0)
            try:
                was_run = interrupted(call, at, handler)
            except fp.StoreError as error:
                was_run = closes and "has been closed" in str(error)
                assert was_run
            assert stored(location) == cluster.snapshot()
            if closes and was_run:
                fp.Cluster.open(location, sync=False).close()
        if not was_run:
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
