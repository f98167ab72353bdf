"""Looks into a store of either kind, and runs writers in other processes."""

import os
import signal
import sys
import traceback
from contextlib import closing, contextmanager, suppress

import pytest

import fairpack as fp
from fairpack.store.location import backend_at

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's locks and boot id")


def stored(location):
    return fp.Cluster.load(location).snapshot()


def head_of(location):
    with closing(backend_at(location)) as backend, backend.reading() as view:
        return view.head()


def numbers_in_log(location):
    with closing(backend_at(location)) as backend, backend.reading() as view:
        return [commit.number for commit in view.commits(0)]


def files_in(folder):
    """Reading them drops this process's POSIX locks, as any backup does."""
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}


def start_child(work):
    if (child := os.fork()) == 0:
        try:
            work()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    return child


def in_child(work):
    assert os.waitpid(start_child(work), 0)[1] == 0


def in_child_then_killed(work):
    """Whatever `work` returns is never closed."""

    def work_and_die():
        _kept = work()
        os.kill(os.getpid(), signal.SIGKILL)

    status = os.waitpid(start_child(work_and_die), 0)[1]
    assert os.waitstatus_to_exitcode(status) == -signal.SIGKILL


@contextmanager
def child_that_waits(first, then=lambda _: None):
    """Runs `first` in a child. Yields its pid, and a call that has it run `then` and end."""
    (ready, is_ready), (go, let_go) = os.pipe(), os.pipe()

    def work():
        result = first()
        os.write(is_ready, b"!")
        os.read(go, 1)
        then(result)

    def finish():
        os.write(let_go, b"!")
        assert os.waitpid(child, 0)[1] == 0

    child = start_child(work)
    os.close(is_ready)
    try:
        assert os.read(ready, 1) == b"!"
        yield child, finish
    finally:
        with suppress(ChildProcessError):
            if os.waitpid(child, os.WNOHANG)[0] == 0:
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)
        for descriptor in (ready, go, let_go):
            os.close(descriptor)
