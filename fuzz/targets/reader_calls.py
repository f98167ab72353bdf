"""The Python readers, each with the name of the file that it is given."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path

import fairpack as fp
from fairpack import formats, kubernetes, nomad
from fairpack.formats import files, shorthands, values
from fairpack.formats.slurm import hostlist
from fairpack.formats.trace import timestamps
from fairpack.kubernetes.kubeconfig import read_context
from fairpack.sim.sizing.node_types import EXTRAS

# These are otherwise imported on first use, which is too late to instrument them.
for module in ("dumps", "manifests", "yaml_documents"):
    import_module(f"fairpack.kubernetes.{module}")

_CELL_READERS = [
    *(values.text, values.flag, values.number, values.whole, values.duration),
    *(partial(values.normalise_number, point=point) for point in (".", ",", None)),
    *(shorthands.constraint, shorthands.taint, shorthands.toleration, shorthands.labels),
    *(shorthands.peers, shorthands.spread, shorthands.topology),
    *(timestamps.timestamp, timestamps.duration, hostlist.count),
]


def _cell(path: str) -> None:
    text = Path(path).read_text("utf-8", "replace")
    for reader in _CELL_READERS:
        with suppress(fp.InputError):
            reader(text)


def _nodes(path: str) -> None:
    fp.Cluster().add_nodes(formats.load_nodes(path))


def _jobs(path: str) -> None:
    fp.Cluster().submit(formats.load_jobs(path), now=0)


def _config(path: str) -> None:
    fp.Cluster(formats.load_config(path))


def _nomad_job(path: str) -> None:
    fp.Cluster().submit(nomad.load_job(path, deployments=True), now=0)


def _manifests(path: str) -> None:
    fp.Cluster().submit(kubernetes.load_jobs(path), now=0)


READERS: list[tuple[str, Callable[[str], object]]] = [
    ("cell", _cell),
    ("nodes", _nodes),
    ("node-types", partial(files.read_nodes, extras=EXTRAS)),
    ("jobs", _jobs),
    ("jobs.json", _jobs),
    ("jobs.toml", _jobs),
    ("config", _config),
    ("accounts", formats.load_accounts),
    ("trace", formats.load_trace),
    ("local-trace", partial(formats.load_trace, timezone="Europe/Berlin", dates="dmy")),
    ("job.nomad", _nomad_job),
    ("manifests", _manifests),
    ("dump", kubernetes.load_cluster),
    ("kubeconfig", partial(read_context, name=None)),
]
