"""Compaction goes in steps, and the file is whole after each."""

import sqlite3
from contextlib import closing

import pytest

import fairpack as fp
from support.crashes import CONFIG, calls


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    monkeypatch.setattr(fp.store, "_MIN_LOG_BYTES", 1 << 11)
    monkeypatch.setattr(fp.store, "_STEP_BYTES", 1 << 9)
    monkeypatch.setattr(fp.store, "_STEP_BYTES_PER_LOGGED", 2)


def is_compacting(cluster):
    return cluster._store._compaction is not None


def commits_in_log(path):
    with closing(sqlite3.connect(path)) as file:
        return file.execute("SELECT count(*) FROM log").fetchone()[0]


@pytest.mark.parametrize("seed", range(2))
def test_the_file_holds_every_call_after_every_step(tmp_path, seed):
    path, calls_in_a_compaction, logs = tmp_path / "state.db", 0, []
    with fp.Cluster.open(path, CONFIG, sync=False) as cluster:
        for _, _ in zip(range(300), calls(cluster, seed), strict=False):
            assert fp.Cluster.load(path).snapshot() == cluster.snapshot()
            calls_in_a_compaction += is_compacting(cluster)
            logs.append(commits_in_log(path))
    assert calls_in_a_compaction > 20
    assert max(logs) < 150


def test_a_compaction_that_was_cut_short_is_begun_again(tmp_path):
    path = tmp_path / "state.db"
    with fp.Cluster.open(path, sync=False) as cluster:
        cluster.add_nodes(fp.Node(f"n{at}", {"cpu": 1000}) for at in range(200))
        while not is_compacting(cluster):
            cluster.place({"cpu": 1}, now=0)
        before = cluster.snapshot()
    left_in_log = commits_in_log(path)
    with fp.Cluster.open(path, sync=False) as cluster:
        assert cluster.snapshot() == before
        for _ in range(left_in_log + 1000):
            cluster.place({"cpu": 1}, now=0)
    assert fp.Cluster.load(path).snapshot() == cluster.snapshot()
    assert commits_in_log(path) < 1000
