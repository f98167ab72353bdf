import pytest

import fairpack as fp
from support.builders import job, node, run


@pytest.fixture
def path(tmp_path):
    """A closed state file with a node, a running service, and a row that ended at time 0."""
    path = tmp_path / "state é?#%20.db"
    with fp.Cluster.open(path, sync=False) as cluster:
        cluster.add_nodes(node("n"))
        run(cluster, job())
        cluster.finish(cluster.place({"cpu": 1}, now=0).ids, now=0)
    return path
