import json

import pytest

import fairpack as fp
from fairpack.store import compaction
from support import commands
from support.builders import job, node, run


def fairpack(*arguments, code=0):
    return commands.fairpack(*arguments, code=code).output


def test_status_and_a_dry_run_work_beside_a_service(location):
    with fp.Cluster.open(location) as service:
        run(service, job("big", cpu=9000))
        assert "1 running, 1 waiting" in fairpack("status", location)
        assert "Would collect 1 allocation." in fairpack("gc", location, "--dry-run", "--force")
        status = json.loads(fairpack("status", location, "--json"))
        assert (status["nodes"], status["resources"]["cpu"]["charged"]) == ({"ready": 1}, 1000)
        assert fp.Cluster.load(location).snapshot() == service.snapshot()


def test_gc_keeps_to_the_clock_of_the_clusters_callers(location):
    assert fairpack("gc", location) == "Collected nothing.\n"
    records = json.loads(fairpack("gc", location, "--now", 3600, "--json"))["records"]
    assert [(r["kind"], r["id"], r["reason"]) for r in records] == [
        ("allocation", 2, "completed 1h ago")
    ]
    assert not fp.Cluster.load(location).allocations(status="complete")


def test_gc_follows_the_wall_clock_and_shrinks_the_file(tmp_path, monkeypatch):
    path = tmp_path / "state.db"
    monkeypatch.setattr(compaction, "_MIN_LOG_BYTES", 1000)
    with monkeypatch.context() as past, fp.Cluster.open(path) as cluster:
        past.setattr("time.time", lambda: 1e9)
        cluster.add_nodes(node("n"))
        cluster.finish(cluster.place({"cpu": [1] * 5000}).ids)
    size = path.stat().st_size
    assert fairpack("gc", path).endswith("--json lists them all\nCollected 5,000 allocations.\n")
    assert path.stat().st_size < size / 10


def test_gc_takes_no_service_off_the_wall_clock(tmp_path):
    path = tmp_path / "state.db"
    with fp.Cluster.open(path) as cluster:
        cluster.add_nodes(node("n"))
        cluster.finish(cluster.place({"cpu": 1}).ids)
    later = "--now", cluster.now + 7200
    assert "Would collect 1 allocation." in fairpack("gc", path, *later, "--dry-run")
    assert "off the wall clock" in fairpack("gc", path, *later, code=2)
    with fp.Cluster.open(path) as cluster:
        assert cluster.schedule().waiting == 0


@pytest.mark.parametrize("options", [[], ["--force"]])
def test_gc_chooses_no_clock_for_a_cluster_that_has_none(tmp_path, options):
    fp.Cluster().save(tmp_path / "state.db")
    fairpack("gc", tmp_path / "state.db", *options)
    assert "not set" in fairpack("status", tmp_path / "state.db")


@pytest.mark.parametrize("command", ["gc", "status"])
def test_a_missing_file_is_not_created(tmp_path, command):
    assert "there is no such file" in fairpack(command, tmp_path / "typo.db", code=2)
    assert not list(tmp_path.iterdir())
