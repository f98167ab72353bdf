"""Kills a writer at random moments, and checks what its file then holds; or fills its disk."""

import contextlib
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import fairpack as fp
from fairpack.store import compaction
from support.history import History, config

AGES = {"job": 200, "evaluation": 60, "batch_evaluation": 300, "node": 100, "allocation": 90}
# A pass is a commit of its own, so here it is a call of its own too.
CONFIG = config(**AGES, interval=None)


@contextlib.contextmanager
def files_limited_to(size):
    import resource

    former = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, former[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, former)


def calls(cluster, seed):
    """Yield after each call, or each block of calls."""
    history = History(seed)
    while True:
        draw = history.random.random()
        if draw < 0.1:
            cluster.gc(now=history.now)
        elif draw < 0.2:
            with cluster.transaction():
                for _ in range(4):
                    history.step(cluster)
        else:
            history.step(cluster)
        yield


def write_for_ever(path, seed):
    compaction._MIN_LOG_BYTES = 1 << 12  # so that many a kill falls in a compaction
    compaction._STEP_BYTES, compaction._STEP_BYTES_PER_LOGGED = 1 << 10, 1  # and between its steps
    with fp.Cluster.open(path, CONFIG, sync=seed % 4 == 0) as cluster:
        os.write(1, b"!")
        for _ in calls(cluster, seed):
            os.write(1, b".")


def kill_once(folder, seed):
    """Return how many calls had returned, and how many more (0 or 1) the file held."""
    path = Path(folder) / f"{seed}.db"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-m", "support.crashes", str(path), str(seed)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment, bufsize=0) as writer:
        try:
            assert writer.stdout.read(1) == b"!"
            time.sleep(random.Random(seed).uniform(0, 0.1))
        finally:
            writer.kill()
        returned = len(writer.stdout.readall())
    assert writer.returncode == -signal.SIGKILL

    twin = fp.Cluster(CONFIG)
    steps = calls(twin, seed)
    for _ in range(returned):
        next(steps)
    before = twin.snapshot()
    next(steps)
    seen = fp.Cluster.load(path).snapshot()
    assert seen in (before, twin.snapshot()), f"seed {seed}: not the state after {returned} calls"
    with fp.Cluster.open(path) as survivor:
        assert survivor.snapshot() == seen
        survivor._engine.audit()
        survivor.add_nodes(fp.Node("after", {"cpu": 1}))
    assert fp.Cluster.load(path).snapshot() == survivor.snapshot()
    return returned, int(seen != before)


if __name__ == "__main__":
    write_for_ever(sys.argv[1], int(sys.argv[2]))
