"""The sample of each stored format must stay readable, and mean what it meant.

A new format needs an entry in FORMATS, and a sample from `write_sample.py`.
"""

import io
import json
import re
import shutil
import uuid
import zlib
from typing import NamedTuple, get_args

import msgpack
import pytest

import fairpack as fp
from fairpack.events import EventKind
from support.sample_history import STATUSES
from support.samples import (
    SAMPLES,
    SNAPSHOT_HEADER_BYTES,
    assert_is_the_sample,
    commits_in,
    copy_of_state_file,
    format_of_snapshot,
    log_position,
    query,
    sample,
    snapshot_in,
    write_state,
)


class Format(NamedTuple):
    """What a format's sample must hold.

    `undo_effects` are those that only undo others, and so are never written. `variants` are the
    stored names of enum values. `fields` are paths into a snapshot, with `*` for every item, to
    what is often empty or false.
    """

    effects: str
    undo_effects: str
    variants: dict[str, str]
    fields: dict[str, str]


FORMAT_1 = Format(
    effects="Clock Counters Config Catalog User Pool Account Node Renumber Pin Job GangBroken "
    "Seat Evaluation Deployment Issue Allocation Usage Reading Sample Offer Mix",
    undo_effects="Retract Unsample",
    variants={
        "0.5.*.*.0": "reclaim volatile unchecked",
        "0.4.*.0": "reserved",
        "4.*.2": "ready down disconnected",
        "4.*.4": "eligible ineligible draining",
        "8.*": "Job Evaluation Deployment Allocation Node",
        "9.*.0.0.2": "service batch system sysbatch",
        "9.*.0.6.*.1.3.*.1": "AtMost Same Spread Apart",
        "9.*.0.7.*.1": "NodeId NodeName Datacenter Class Pool Attribute Meta",
        "9.*.2.*.0": "Open BackingOff Exiting Done GaveUp",
        "9.*.4.*.2": "running successful cancelled",
        "10.*.4": "Row Copy",
        "10.*.5": "pending running stopping complete failed lost",
        "10.*.6": "Placed Adopted Rescheduled Replacement JobStopped ScaledDown Updated "
        "BrokeRules Drained NodeLost GangBroken Preempted",
        "10.*.11.5.2": "guarantee dru priority",
        "11.*.*.2": "None Peaks Ring",
    },
    fields={
        "when a node's status changed": "4.*.3",
        "a drain's deadline": "4.*.5",
        "a removed node": "4.*.6",
        "prices": "5.*.1.*",
        "a hold's start": "5.*.3.3",
        "a blocked user": "6.*.2",
        "a user's settings": "7.*",
        "a stopped job": "9.*.0.5",
        "an older revision": "9.*.0.6.*.2.1",
        "a broken gang": "9.*.1",
        "a replacement that is not yet healthy": "9.*.2.*.1",
        "failures in a row": "9.*.2.*.2",
        "times of retries": "9.*.2.*.3",
        "nodes that a copy failed on": "9.*.2.*.4",
        "an open evaluation": "9.*.3.*.2",
        "an evaluation's deployment": "9.*.3.*.4",
        "a healthy allocation": "10.*.7",
        "an allocation that breaks its rules": "10.*.8",
        "devices": "10.*.11.0",
        "ports": "10.*.11.1",
        "exits to wait for": "10.*.11.2",
        "an external id": "10.*.11.3",
        "protection after a hold": "10.*.11.4",
        "an estimate of use": "11.*.*.1.2",
        "a stale reading": "11.*.*.1.3",
        "the workload that tight has learned": "12.0",
        "what tight has yet to learn": "12.1",
        **{f"count {at} of ended allocations": f"13.{at}" for at in range(4)},
    },
)
FORMAT_2 = FORMAT_1._replace(
    effects=f"{FORMAT_1.effects} RowRules Rollout Move MoveBatch Budget Events KeyedRows "
    "LastAllocation",
    # Compiled rules are no longer stored.
    variants={
        path: names
        for path, names in FORMAT_1.variants.items()
        if path not in ("9.*.0.6.*.1.3.*.1", "9.*.0.7.*.1")
    }
    | {
        "9.*.0.0.1.*.16": "highest_index worst",
        "9.*.2.*.6": "Current Stable",
        "9.*.4.*.2": "running successful cancelled failed",
        "9.*.5.0": "NotNeeded Awaited Given",
        "9.*.5.3.1": "NotHealthyInTime NoProgress GaveUp",
        "10.*.6": FORMAT_1.variants["10.*.6"] + " Unhealthy Evicted TimedOut StartsElsewhere Moved",
        "15.0.*.4": "Waiting Started Done Dropped",
        "10.*.13": "Update Restart",
        "9.*.0.0.1.*.27": "evict stay",
        "4.*.0.16.*.2": "NoSchedule PreferNoSchedule NoExecute",
        "17.*.2": " ".join(kind.title().replace("_", "") for kind in get_args(EventKind)),
    },
    fields={
        **FORMAT_1.fields,
        "the rules of a row": "10.*.4.0.1",
        **{f"part {at} of the rules of rows": f"14.*.{at}" for at in range(6)},
        **{f"option {at} of updates": f"9.*.0.0.1.*.{at}" for at in range(13, 22)},
        "skipped indexes": "9.*.0.6.*.3",
        "a count that waits for promotion": "9.*.0.6.*.4.0",
        "a stable version": "9.*.0.7",
        "since when health is awaited": "9.*.2.*.5",
        "nodes that are avoided": "9.*.2.*.7",
        **{f"part {at} of a system job's reservation": f"9.*.2.*.8.{at}" for at in range(3)},
        **{f"part {at} of a rollout": f"9.*.5.{at}" for at in range(8)},
        "a relocating allocation": "10.*.12",
        "a requested stop": "10.*.14",
        "the half-life of past use": "0.1.5",
        **{f"part {at} of lost work": f"5.*.4.{at}" for at in ("0", "2.0", "2.1")},
        "when holds are repaid": "5.*.5",
        "the exits before a hold": "5.*.3.6",
        **{f"part {at} of a timer": f"6.*.2.{at}" for at in range(2, 6)},
        **{f"part {at} of held quota": f"6.*.2.6.5.*.{at}" for at in range(4)},
        **{f"part {at} of past use": f"6.*.3.{at}" for at in range(4)},
        "a parent": "7.*.7",
        "max_running": "7.*.8",
        "max_runtime": "9.*.0.0.14",
        "a topology": "9.*.0.0.15",
        "min_count": "9.*.0.0.1.*.22",
        **{f"part {at} of a toleration": f"9.*.0.0.1.*.23.*.{at}" for at in range(3)},
        **{f"rule {at} across jobs": f"9.*.0.0.1.*.{at}" for at in range(24, 27)},
        **{f"part {at} of peers": f"9.*.0.0.1.*.26.*.{at}" for at in range(3)},
        **{f"part {at} of a hard spread": f"9.*.0.0.1.*.4.*.{at}" for at in range(3, 8)},
        **{f"part {at} of a disruption budget": f"16.*.{at}" for at in range(5)},
        **{f"part {at} of a dropped peer": f"9.*.0.6.*.2.*.6.{at}" for at in range(2)},
        "alternatives": "9.*.0.0.6.*.4.*.5",
        "an interrupted copy": "9.*.2.*.9",
        "a copy that timed out": "9.*.2.*.10",
        "when a copy last failed": "9.*.2.*.11",
        "what an allocation was moved from": "10.*.11.6",
        "a move's devices": "15.0.*.3",
        **{f"part {at} of a move's reservation": f"15.0.*.4.0.{at}" for at in range(3)},
        "the use that a move will bring": "15.0.*.4.0.0.1",
        "a node that is being emptied": "15.0.*.5",
        **{f"part {at} of an event": f"17.*.{at}" for at in (*range(7), "7.0", "7.1")},
        **{f"part {at} of keyed rows": f"18.*.{at}" for at in (*range(6), "6.0.0")},
        "skipped ids": "19",
        "a deadline for moves": "15.1.*.1",
        **{f"part {at} of a claim": f"15.1.*.3.{at}" for at in range(3)},
    },
)
FORMATS = {1: FORMAT_1, 2: FORMAT_2}
CURRENT = format_of_snapshot(fp.Cluster().snapshot())
each_format = pytest.mark.parametrize("version", FORMATS)


def decoded(packed):
    """The MessagePack values that follow each other in `packed`."""
    return list(msgpack.Unpacker(io.BytesIO(packed), use_list=False, strict_map_key=False))


def variant(value):
    """An enum value is stored as its name, or as a map from its name to its fields."""
    return next(iter(value)) if isinstance(value, dict) else value


def values_at(snapshot, path):
    found = decoded(snapshot[SNAPSHOT_HEADER_BYTES:])[-1:]  # the state, without its log position
    for step in path.split("."):
        parents = [tuple(each.values()) if isinstance(each, dict) else each for each in found]
        chosen = slice(None) if step == "*" else slice(int(step), int(step) + 1)
        found = [child for each in parents if isinstance(each, tuple) for child in each[chosen]]
    return found


def test_every_format_has_a_sample():
    assert list(FORMATS) == list(range(1, CURRENT + 1))


@each_format
@pytest.mark.parametrize("read", [fp.Cluster.open, fp.Cluster.load])
def test_a_state_file_means_what_it_meant(tmp_path, version, read):
    path = copy_of_state_file(version, tmp_path)
    assert query(path, "PRAGMA user_version") == [version]
    with read(path) as cluster:
        assert_is_the_sample(cluster, version)


@each_format
def test_a_snapshot_means_what_it_meant(version):
    snapshot = sample(version, "state.snapshot").read_bytes()
    assert format_of_snapshot(snapshot) == version
    assert_is_the_sample(fp.Cluster.restore(snapshot), version)


@each_format
def test_writing_a_sample_again_loses_nothing(version):
    cluster = fp.Cluster.restore(sample(version, "state.snapshot").read_bytes())
    assert_is_the_sample(fp.Cluster.restore(cluster.snapshot()), version)


@each_format
def test_a_snapshot_remembers_where_its_time_comes_from(version):
    new, on_wall_clock, on_callers_clock = (
        fp.Cluster.restore(sample(version, f"{name}.snapshot").read_bytes())
        for name in ("new", "wall-clock", "state")
    )
    assert new.now is None
    assert on_wall_clock.now > 1e9
    on_wall_clock.schedule()
    with pytest.raises(fp.InputError, match="now"):
        on_callers_clock.schedule()


@each_format
def test_the_log_holds_every_kind_of_effect(tmp_path, version):
    commits = commits_in(copy_of_state_file(version, tmp_path))
    kinds = {variant(effect) for commit in commits for effect in decoded(commit)}
    assert kinds == set(FORMATS[version].effects.split())


def test_the_engine_has_no_other_kind_of_effect(tmp_path):
    """The error for an effect that it does not know lists those that it does."""
    path, unknown = copy_of_state_file(CURRENT, tmp_path), msgpack.packb("Unknown")
    cluster_id, last_commit = log_position(path)
    covered = cluster_id.to_bytes(16, "little") + (last_commit + 1).to_bytes(8, "little") + unknown
    query(path, "UPDATE log SET effects = ?, checksum = ?", unknown, zlib.crc32(covered))
    with pytest.raises(fp.StoreError, match="expected one of") as caught:
        fp.Cluster.load(path)
    listed = f"{FORMATS[CURRENT].effects} {FORMATS[CURRENT].undo_effects} Unknown".split()
    assert set(re.findall(r"`(\w+)`", str(caught.value))) == set(listed)


@each_format
def test_both_snapshots_hold_every_kind_of_record(tmp_path, version):
    in_file = snapshot_in(copy_of_state_file(version, tmp_path))
    for snapshot in (in_file, sample(version, "state.snapshot").read_bytes()):
        for path, names in FORMATS[version].variants.items():
            assert set(map(variant, values_at(snapshot, path))) - {None} == set(names.split()), path
        fields = FORMATS[version].fields
        assert [name for name, path in fields.items() if not any(values_at(snapshot, path))] == []


def test_the_current_format_is_written_as_in_its_sample(tmp_path, monkeypatch):
    written, stored = tmp_path / "written.db", copy_of_state_file(CURRENT, tmp_path)
    monkeypatch.setattr(uuid, "uuid4", lambda: uuid.UUID(int=log_position(stored)[0]))
    assert write_state(written) == sample(CURRENT, "state.snapshot").read_bytes()
    assert snapshot_in(written) == snapshot_in(stored)
    assert commits_in(written) == commits_in(stored)
    checksums = "SELECT checksum FROM log ORDER BY number"
    assert query(written, checksums) == query(stored, checksums)


def test_a_random_history_in_format_1_opens(tmp_path):
    with fp.Cluster.open(shutil.copy(SAMPLES / "v1.db", tmp_path)) as cluster:
        listed = cluster.allocations(status=STATUSES)
        assert json.loads((SAMPLES / "v1.json").read_text()) == {
            "now": cluster.now,
            "nodes": {n.id: [n.status, cluster.free(n.id)["memory"]] for n in cluster.nodes()},
            "jobs": [job.id for job in cluster.jobs()],
            "allocations": [f"{a.id} {a.job} {a.user} {a.node} {a.status}" for a in listed],
            "pins": [f"{kind} {id}" for kind, id in cluster.pins()],
        }
        cluster._engine.audit()
        cluster.schedule(now=cluster.now + 1)
