"""Snapshots and commits with right checksums, whose contents no cluster can have."""

import io
import zlib
from functools import reduce
from operator import getitem

import msgpack
import pytest

import fairpack as fp
from fairpack import _core
from support import samples

# Fields of the stored state, and of its records.
SEQUENCES, NODES, POOLS, JOBS, ALLOCATIONS = 2, 4, 5, 9, 10
NODE, ORIGIN, STATUS, DETAILS = 1, 4, 5, 11
STABLE = 7
GAVE_UP = ["GaveUp", False, 0, [], [], 0.0, None, False, None, False, False, 0.0]


class Stored:
    """Two jobs on one node, the first with allocations 1 and 2, as plain data."""

    def __init__(self, path):
        cluster = fp.Cluster()
        cluster.add_nodes(fp.Node("n", {"cpu": 4000, "gpu": 2}))
        groups = [fp.Group("g", 2, {"cpu": 100, "gpu": 0.25})]
        idle = fp.Group("h", 0)
        cluster.submit([fp.Job("a", groups), fp.Job("b", [*groups, idle])], now=10)
        cluster.schedule(now=10)
        cluster.save(path)
        self.bytes = samples.snapshot_in(path)
        self.cluster_id, self.last_commit = samples.log_position(path)
        body = io.BytesIO(self.bytes[samples.SNAPSHOT_HEADER_BYTES :])
        self.position, self.state = msgpack.Unpacker(body, strict_map_key=False, use_list=False)

    def at(self, *path, change=None):
        """A part of the state, with the values at the paths in `change` replaced."""
        return edited(reduce(getitem, path, self.state), change or {})

    def snapshot(self, change):
        body = msgpack.packb(self.position) + msgpack.packb(self.at(change=change))
        return self.bytes[:12] + zlib.crc32(body).to_bytes(4, "little") + body

    def commit(self, effects):
        number, data = self.last_commit + 1, b"".join(map(msgpack.packb, effects))
        place = self.cluster_id.to_bytes(16, "little") + number.to_bytes(8, "little")
        return number, zlib.crc32(place + data), data


def edited(value, change):
    for path, new in change.items():
        value = replaced(value, path, new)
    return value


def replaced(value, path, new):
    if not path:
        return new
    copy = dict(value) if isinstance(value, dict) else list(value)
    copy[path[0]] = replaced(value[path[0]], path[1:], new)
    return copy


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return Stored(tmp_path_factory.mktemp("impossible") / "state.db")


SNAPSHOTS = {
    "prices from the future": ({(POOLS, 0, 2): 1e9}, "a hold"),
    "a negative amount": ({(NODES, 0, 0, 1, "cpu"): -1}, "a node"),
    "work on a down node": ({(NODES, 0, 2): "down"}, "a node"),
    "work on a removed node": ({(NODES, 0, 6): True}, "a node"),
    "a job in another pool than its owner": ({(JOBS, 0, 0, 0, 10): "other"}, "a job"),
    "two groups of one name": ({(JOBS, 1, 0, 0, 1, 1, 0): "g"}, "a job"),
    "two jobs of one name": ({(JOBS, 1, 0, 0, 0): "a"}, "a job"),
    "two jobs of one submission": ({(JOBS, 1, 0, 2): 1}, "a job"),
    "two allocations of one replica": ({(ALLOCATIONS, 2, ORIGIN, "Copy", 2): 0}, "a job"),
    "a device that is not there": ({(ALLOCATIONS, 1, DETAILS, 0): [7]}, "an allocation"),
    "a counter that has gone back": ({(SEQUENCES, 2): 0}, "an event"),
}


def allocation(stored, change):
    return {"Allocation": [1, stored.at(ALLOCATIONS, 1, change=change)]}


def user(name, parent):
    return {"User": [[name, "*"], [name, "*", None, None, None, None, None, parent, None]]}


COMMITS = {
    "a job in a distant slot": (lambda s: [{"Job": [2**32 - 1, s.at(JOBS, 0, 0)]}], "a job"),
    "a job that is in use is deleted": (lambda s: [{"Job": [0, None]}], "a deletion"),
    "a job's stable version is another job": (
        lambda s: [{"Job": [1, s.at(JOBS, 1, 0, change={(STABLE,): s.at(JOBS, 0, 0)})]}],
        "a job",
    ),
    "a node goes down and keeps its work": (
        lambda s: [{"Node": [0, s.at(NODES, 0, change={(2,): "down"})]}],
        "a node",
    ),
    "a node that is in use is deleted": (
        lambda s: [{"Renumber": [{"Out": [0]}, {"Out": []}]}],
        "a deletion",
    ),
    "running work is deleted": (lambda s: [{"Allocation": [1, None]}], "a deletion"),
    "an undoing": (lambda s: ["Retract"], "a deletion"),
    "a node that is not there": (lambda s: [allocation(s, {(NODE,): 9})], "an allocation"),
    "an id is issued again": (lambda s: [{"Issue": s.at(ALLOCATIONS, 1)}], "an allocation"),
    "ids go back": (lambda s: [{"LastAllocation": 1}], "a counter"),
    "time goes back": (lambda s: [{"Clock": [5.0, "Caller"]}], "its clock"),
    "a node loses a device that is held": (
        lambda s: [{"Node": [0, s.at(NODES, 0, change={(0, 3): []})]}],
        "a node",
    ),
    "a distant replica": (lambda s: [{"Seat": [0, 0, 2**31 - 1, GAVE_UP]}], "a job"),
    "a replica runs and has given up": (lambda s: [{"Seat": [0, 0, 0, GAVE_UP]}], "a job"),
    "it does so only in the middle": (
        lambda s: [{"Seat": [0, 0, 0, GAVE_UP]}, allocation(s, {(STATUS,): "failed"})],
        "a job",
    ),
    "a sample of nothing": (lambda s: [{"Sample": [99, 0, 1]}], "a measurement"),
    "ended work is still measured": (
        lambda s: [{"Sample": [1, 0, 1]}, allocation(s, {(STATUS,): "failed"})],
        "an allocation",
    ),
    "more events expire than there are": (lambda s: [{"Events": {"Expire": 999}}], "an event"),
    "a cycle of accounts": (lambda s: [user("x", "y"), user("y", "x")], "its tree of accounts"),
}


@pytest.mark.parametrize("case", SNAPSHOTS)
def test_an_impossible_snapshot_is_refused(stored, case):
    change, what = SNAPSHOTS[case]
    with pytest.raises(fp.StoreError, match=f"{what} is invalid"):
        fp.Cluster.restore(stored.snapshot(change))


@pytest.mark.parametrize("case", COMMITS)
def test_an_impossible_commit_is_refused_and_leaves_a_standby_as_it_was(stored, case):
    effects, what = COMMITS[case]
    commit = stored.commit([{"Pin": [{"Job": "a"}, True]}, *effects(stored)])
    with pytest.raises(fp.StoreError, match=f"{what} is invalid"):
        _core.Engine.restore(stored.bytes, [commit])
    standby = _core.Engine.restore(stored.bytes, [])
    before = standby.snapshot()
    with pytest.raises(fp.StoreError, match=f"{what} is invalid"):
        _core.apply_commits(standby, [commit])
    assert standby.snapshot() == before
    standby.audit()


def test_possible_changes_are_accepted(stored):
    renamed = fp.Cluster.restore(stored.snapshot({(JOBS, 1, 0, 0, 0): "c"}))
    assert [job.id for job in renamed.jobs()] == ["a", "c"]
    effects = [allocation(stored, {(STATUS,): "failed"}), {"Seat": [0, 0, 0, GAVE_UP]}]
    engine = _core.Engine.restore(stored.bytes, [stored.commit([*effects, user("x", "y")])])
    engine.audit()
    assert len(fp.Cluster.restore(engine.snapshot()).allocations()) == 3
