"""Files and snapshots that must not be accepted."""

import random
import sqlite3
import subprocess
import sys
import zlib
from contextlib import closing

import pytest

import fairpack as fp
from support.history import History, config


def tamper(path, statement):
    with closing(sqlite3.connect(path)) as file, file:
        file.execute(statement)


def refused(path, cause):
    before = path.read_bytes()
    for attempt in (fp.Cluster.open, fp.Cluster.load):
        with pytest.raises(fp.StoreError, match=cause) as caught:
            attempt(path)
        assert str(caught.value).startswith(f"{path}: ")
    assert path.read_bytes() == before


def test_a_second_writer(path):
    link = path.with_name("link.db")
    link.symlink_to(path)
    with fp.Cluster.open(path):
        for name in (path, link):
            with pytest.raises(fp.StoreError, match="already open in another writer"):
                fp.Cluster.open(name)
        other = [sys.executable, "-m", "fairpack", "gc", path]
        result = subprocess.run(other, capture_output=True, text=True)
        assert result.returncode == 2
        assert "already open in another writer" in result.stderr
    fp.Cluster.open(link).close()


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("PRAGMA user_version = 999", "format version 999.*upgrade fairpack"),
        ("PRAGMA application_id = 7", "not a fairpack state file"),
        ("DELETE FROM log WHERE number = 2", "commit 2 is missing or altered"),
        ("UPDATE log SET effects = substr(effects, 2) WHERE number = 3", "commit 3 is missing"),
        ("UPDATE log SET effects = 5", "commit 1 is missing"),
        ("UPDATE snapshot SET bytes = substr(bytes, 1, 40)", "checksum is wrong"),
        ("DELETE FROM snapshot", "snapshot is missing"),
        ("DROP TABLE log", "damaged"),
    ],
)
def test_an_altered_file(path, statement, cause):
    tamper(path, statement)
    refused(path, cause)


def test_a_truncated_file(path):
    path.write_bytes(path.read_bytes()[:5000])
    refused(path, "damaged")


@pytest.mark.parametrize("content", [b"\n", b"id,cpu\nn1,4000\n", bytes(4096), None])
def test_a_foreign_file(tmp_path, content):
    path = tmp_path / "other"
    if content is None:
        tamper(path, "CREATE TABLE people (name)")
    else:
        path.write_bytes(content)
    refused(path, "not a fairpack state file")
    assert list(tmp_path.iterdir()) == [path]


def test_bad_paths(tmp_path):
    with pytest.raises(fp.StoreError, match="no such file"):
        fp.Cluster.load(tmp_path / "missing.db")
    with pytest.raises(fp.StoreError, match="check its folder"):
        fp.Cluster.open(tmp_path / "missing" / "state.db")
    with pytest.raises(fp.StoreError, match="not a fairpack state file"):
        fp.Cluster.open(tmp_path)
    for name in ("", "a\0b", None, 3):
        with pytest.raises(fp.InputError, match="path: must be the name of a file"):
            fp.Cluster.open(name)
    assert not list(tmp_path.iterdir())


def test_a_flipped_byte_in_a_file_is_harmless_or_refused(path):
    draw, original, expected = random.Random(1), path.read_bytes(), fp.Cluster.load(path).snapshot()
    refusals = 0
    for at in draw.sample([at for at, byte in enumerate(original) if byte], 200):
        path.write_bytes(original[:at] + bytes([original[at] ^ 0x41]) + original[at + 1 :])
        try:
            assert fp.Cluster.load(path).snapshot() == expected, at
        except fp.StoreError:
            refusals += 1
    assert refusals > 100


@pytest.fixture(scope="module")
def snapshot():
    history, cluster = History(3), fp.Cluster(config())
    for _ in range(50):
        history.step(cluster)
    return cluster.snapshot()


def sealed(header, body):
    return header[:12] + zlib.crc32(body).to_bytes(4, "little") + body


def test_snapshots_that_are_not_ours(snapshot):
    for given, cause in [
        (b"", "not a fairpack snapshot"),
        (snapshot[:-1], "checksum is wrong"),
        (snapshot[:8] + b"\xff" + snapshot[9:], "format version 255"),
        (sealed(snapshot, b"\x91" * 100_000), "damaged"),
        (sealed(snapshot, b"\xdd\xff\xff\xff\xff"), "damaged"),
    ]:
        with pytest.raises(fp.StoreError, match=cause):
            fp.Cluster.restore(given)


def mutant(snapshot, draw):
    """Altered under a right checksum, as no accident would do it."""
    body = bytearray(snapshot[16:])
    at = draw.randrange(len(body))
    huge = [b"\xce\xff\xff\xff\xfe", b"\xcf" + b"\xff" * 8, b"\xcb\x7f\xf8" + bytes(6), b"\xff"]
    body[at : at + 1] = draw.choice([bytes([draw.randrange(256)]), bytes([body[at] ^ 1]), *huge])
    return sealed(snapshot, bytes(body))


def test_an_altered_snapshot_is_refused_or_works(snapshot, capfd):
    draw, accepted = random.Random(1), 0
    for _ in range(400):
        try:
            cluster = fp.Cluster.restore(mutant(snapshot, draw))
        except fp.StoreError:
            continue
        accepted += 1
        list(cluster.allocations(status=["running", "complete", "failed", "lost"]))
        cluster.finish(cluster.schedule(now=1e6).placed.ids, "failed", now=1e6)
        cluster.gc(now=1e6, force=True)
    assert 10 < accepted < 200
    assert "panicked" not in capfd.readouterr().err
