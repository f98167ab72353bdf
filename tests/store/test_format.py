"""The stored sample of the format must stay readable, and mean what it meant.

A change to a fact or an effect needs a new FORMAT_VERSION and a migration. Then add its sample:

    PYTHONPATH=tests python tests/store/test_format.py
"""

import json
import shutil
import tempfile
from pathlib import Path

import msgspec

import fairpack as fp
from support.history import History, config

SAMPLES = Path(__file__).with_name("samples")
CURRENT = SAMPLES / f"v{fp._core.FORMAT_VERSION}.db"
STATUSES = ("pending", "running", "stopping", "complete", "failed", "lost")


def contents(cluster):
    listed = cluster.allocations(status=STATUSES)
    return msgspec.json.decode(
        msgspec.json.encode(
            {
                "now": cluster.now,
                "nodes": {n.id: [n.status, cluster.free(n.id)["memory"]] for n in cluster.nodes()},
                "jobs": [job.id for job in cluster.jobs()],
                "allocations": [f"{a.id} {a.job} {a.user} {a.node} {a.status}" for a in listed],
                "pins": [f"{kind} {id}" for kind, id in cluster.pins()],
            }
        )
    )


def write_sample():
    """A snapshot and a log, each of a life with most kinds of fact and effect in it."""
    with tempfile.TemporaryDirectory() as folder:
        with fp.Cluster.open(Path(folder, "sample.db"), config("tight")) as cluster:
            history = History(5)
            for half in ("snapshot", "log"):
                for step in range(80):
                    history.step(cluster)
                    if step == 60:
                        cluster.gc(now=history.now, force=True)
                cluster.set_user(half, quota={"cpu": 9000})
                cluster.pin("node", cluster.nodes()[-1].id)
                if half == "snapshot":
                    cluster._store.compact()
        SAMPLES.mkdir(exist_ok=True)
        shutil.copyfile(Path(folder, "sample.db"), CURRENT)
    CURRENT.with_suffix(".json").write_text(json.dumps(contents(cluster), indent=1) + "\n")


def test_every_sample_opens_as_it_was_written(tmp_path):
    samples = sorted(SAMPLES.glob("*.db"))
    assert CURRENT in samples
    for sample in samples:
        with fp.Cluster.open(shutil.copy(sample, tmp_path)) as cluster:
            assert contents(cluster) == json.loads(sample.with_suffix(".json").read_text())
            cluster._engine.audit()
            cluster.schedule(now=cluster.now + 1)


if __name__ == "__main__":
    write_sample()
