import pytest

import fairpack as fp
from fairpack.store import compaction
from support.builders import job, node, run


def fill(location):
    with fp.Cluster.open(location, sync=False) as cluster:
        cluster.add_nodes(node("n"))
        run(cluster, job())
        cluster.finish(cluster.place({"cpu": 1}, now=0).ids, now=0)
    return location


@pytest.fixture
def path(tmp_path):
    """A closed state file with a node, a running service, and a row that ended at time 0."""
    return fill(tmp_path / "state é?#%20.db")


@pytest.fixture(params=["sqlite", "postgres"])
def new_location(request, tmp_path):
    """A place for a cluster, in each kind of store."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return tmp_path / "state é?#%20.db"


@pytest.fixture
def location(new_location):
    """As `path`, in each kind of store."""
    return fill(new_location)


@pytest.fixture
def small_steps(monkeypatch):
    """Compactions come often, and take many steps."""
    monkeypatch.setattr(compaction, "_MIN_LOG_BYTES", 1 << 11)
    monkeypatch.setattr(compaction, "_STEP_BYTES", 1 << 9)
    monkeypatch.setattr(compaction, "_STEP_BYTES_PER_LOGGED", 2)
