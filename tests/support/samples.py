"""The stored samples of each format, and ways to look inside state files and snapshots."""

import io
import json
import shutil
import sqlite3
from contextlib import closing
from functools import reduce
from operator import getitem
from pathlib import Path

import msgpack

import fairpack as fp
from plain_data import first_difference
from support.sample_history import SampleHistory, read_back

SAMPLES = Path(__file__).parents[1] / "store" / "samples"
SNAPSHOT_HEADER_BYTES = 16
# What the cluster now does better than the release that wrote a sample, by its place under "later".
CORRECTIONS = {
    1: {
        # A copy that keeps failing is tried on the node that it failed on longest ago.
        (6, 5, 3): "failures2-n1",
        # `tight` has a score of its own for CPU and memory.
        (12, 0, 3): "updates1-n1",
        (12, 2, 3): "updates2-n1",
        # `due` covers the renewal of a hold, and prices that move.
        **{(at, 1): due for at, due in [(8, 3792), (14, 3832), (20, 4032)]},
        **{(at, 1): due for at, due in [(26, 7032), (32, 9032), (38, 11032)]},
    }
}


def sample(version, name):
    return SAMPLES / f"format{version}" / name


def copy_of_state_file(version, folder):
    return Path(shutil.copyfile(sample(version, "state.db"), folder / "state.db"))


def assert_is_the_sample(cluster, version):
    """The cluster answers, and goes on, as the one that wrote the sample did."""
    cluster._engine.audit()
    expected = json.loads(sample(version, "answers.json").read_text())
    for (*path, last), value in CORRECTIONS.get(version, {}).items():
        reduce(getitem, path, expected["later"])[last] = value
    assert first_difference(read_back(cluster), expected) is None
    cluster._engine.audit()


def write_state(path):
    """Write a new sample's state file, and return a snapshot of the same cluster."""
    cluster = fp.Cluster()
    SampleHistory(cluster, 1).run()
    cluster.save(path)
    with fp.Cluster.open(path, sync=False) as cluster:
        SampleHistory(cluster, 2).run()
    return cluster.snapshot()


def format_of_snapshot(snapshot):
    return int.from_bytes(snapshot[8:12], "little")


def query(path, statement, *parameters):
    """The first column of each row."""
    with closing(sqlite3.connect(path)) as file, file:
        return [row[0] for row in file.execute(statement, parameters)]


def snapshot_in(path):
    return b"".join(query(path, "SELECT bytes FROM snapshot ORDER BY part"))


def log_position(path):
    """The cluster's id, and the number of the last commit that the file's snapshot includes."""
    body = io.BytesIO(snapshot_in(path)[SNAPSHOT_HEADER_BYTES:])
    (high, low), last_commit = next(msgpack.Unpacker(body))
    return high << 64 | low, last_commit


def commits_in(path):
    return query(path, "SELECT effects FROM log ORDER BY number")
