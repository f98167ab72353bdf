"""The options that say which cluster and which jobs a command is about."""

import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import wraps
from pathlib import PurePath
from typing import Any

import click
from msgspec.structs import replace

from fairpack.cli import cpu_units, terminal
from fairpack.cli.arguments import Command, pairs
from fairpack.cli.cpu_units import M
from fairpack.cluster import Cluster
from fairpack.errors import FairpackWarning
from fairpack.formats import files
from fairpack.formats.source import Loaded, with_locations, without_lines
from fairpack.formats.syntax import syntax_of
from fairpack.formats.text import read_text, unfenced
from fairpack.models import Job, Node
from fairpack.results import Plan

_HCL_SUFFIXES = (".hcl", ".nomad")
_HCL_BLOCK = re.compile(r'^[ \t]*job[ \t]+(?:"[^"\n]*"|[\w-]+)[ \t]*\{', re.MULTILINE)
_NOMAD_JSON = re.compile(r'"(?i:TaskGroups)"\s*:|\A\s*\{\s*"Job"\s*:')


@dataclass
class Inputs:
    """What the shared options say. Call `cluster` first: it settles the unit of CPU."""

    nodes: Sequence[str] = ()
    nomad: str | None = None
    state: str | None = None
    config: str | None = None
    strategy: str | None = None
    variables: Mapping[str, str] = field(default_factory=dict)
    var_files: Sequence[str] = ()
    mhz_per_core: float | None = None
    counts_mhz: bool = field(default=False, init=False)
    has_read_nodes: bool = field(default=False, init=False)

    @property
    def names_a_cluster(self) -> bool:
        return bool(self.nodes) or self.nomad is not None or self.state is not None

    @property
    def files(self) -> list[str | None]:
        return [*self.nodes, *self.var_files, self.state, self.config]

    def cluster(self) -> Cluster:
        """A cluster in memory, so that nothing done to it reaches a state file or Nomad.

        Its clock is set: pass `now=cluster.now` to keep time still.
        """
        if not self.names_a_cluster:
            raise click.UsageError("say which cluster, with --nodes, --state or --nomad")
        cluster = self._existing()
        self.counts_mhz = self.nomad is not None or cpu_units.counts_mhz(cluster.nodes())
        self.configure(cluster)
        loaded = [self.read_nodes(path) for path in self.nodes]
        with with_locations(*loaded):
            cluster.add_nodes([node for file in loaded for node in file.items])
        if cluster.now is None:
            cluster.submit([], now=0)
        return cluster

    def cluster_with(self, paths: Iterable[str]) -> tuple[Cluster, list[Job]]:
        """The cluster with the jobs of these files submitted, and those jobs."""
        with terminal.progress("Reading"):
            cluster = self.cluster()
            return cluster, self.submit(cluster, paths)

    def configure(self, cluster: Cluster) -> None:
        """Applies --config, and then --strategy."""
        if self.config is not None:
            loaded = files.read_config(self.config)
            with with_locations(loaded):
                cluster.configure(loaded.items[0])
        if self.strategy is not None:
            cluster.configure(replace(cluster.config, strategy=self.strategy))

    def submit(self, cluster: Cluster, paths: Iterable[str]) -> list[Job]:
        """Submits the jobs of these files, all or none, and returns them."""
        return submit_loaded(cluster, [self.read_jobs(path) for path in paths])

    def read_nodes(self, path: str, extras: Sequence[str] = ()) -> Loaded[Node]:
        """A nodes file, with CPU in the cluster's unit."""
        self.has_read_nodes = True
        return self._in_cluster_unit(files.read_nodes(path, extras), path)

    def read_jobs(self, path: str, text: str | None = None) -> Loaded[Job]:
        """A jobs file of our own or of Nomad's, with CPU in the cluster's unit."""
        text = read_text(path) if text is None else text
        if not is_nomad_job(path, text):
            return self._in_cluster_unit(files.read_jobs(path, text), path)
        from fairpack.nomad.files import parse_job

        job = parse_job(
            path, text, self.variables, self.var_files, self.mhz_per_core, self.counts_mhz
        )
        if (self.names_a_cluster or self.has_read_nodes) and not self.counts_mhz:
            self._warn_of_units(f"{path} counts CPU in MHz, and the nodes in thousandths of a core")
        return without_lines("jobs", [job], path)

    def _existing(self) -> Cluster:
        if self.nomad is not None and self.state is not None:
            raise click.UsageError("give --state or --nomad, not both")
        if self.nomad is not None:
            from fairpack import nomad

            return nomad.load_cluster(self.nomad or None)
        return Cluster() if self.state is None else Cluster.load(self.state)

    def _in_cluster_unit(self, loaded: Loaded[M], path: str) -> Loaded[M]:
        if self.counts_mhz:
            self._warn_of_units(
                f"{path} counts CPU in thousandths of a core, and the cluster in MHz"
            )
            with with_locations(loaded):
                loaded.items[:] = [
                    cpu_units.to_mhz(item, self.mhz_per_core) for item in loaded.items
                ]
        return loaded

    def _warn_of_units(self, mismatch: str) -> None:
        if self.mhz_per_core is None:
            advice = "a core is taken for 1000 MHz unless you give --mhz-per-core"
            warnings.warn(f"{mismatch}; {advice}", FairpackWarning, stacklevel=1)


def submit_loaded(cluster: Cluster, loaded: Sequence[Loaded[Job]]) -> list[Job]:
    jobs = [job for file in loaded for job in file.items]
    with with_locations(*loaded):
        cluster.submit(jobs, now=cluster.now or 0)
    return jobs


def schedule(cluster: Cluster, jobs: Sequence[Job]) -> Plan:
    """One round at the cluster's own time, with progress towards the copies of `jobs`."""
    total = sum(group.count for job in jobs for group in job.groups)
    seen = 0

    def show(placed: int) -> None:
        nonlocal seen
        advance(placed - seen)
        seen = placed

    with terminal.progress("Placing", total or None) as advance:
        return cluster.schedule(now=cluster.now, progress=show)


def is_nomad_job(path: str, text: str) -> bool:
    if PurePath(path.lower().removesuffix(".gz")).suffix in _HCL_SUFFIXES:
        return True
    text = unfenced(text)
    if syntax_of(text, path) == "json":
        return bool(_NOMAD_JSON.search(text))
    is_ours = path.lower().removesuffix(".gz").endswith((".csv", ".toml", ".yaml", ".yml"))
    return not is_ours and bool(_HCL_BLOCK.search(text))


def _speed(_: click.Context, __: click.Parameter, mhz: float | None) -> float | None:
    if mhz is not None and not 0 < mhz < 1e9:
        raise click.BadParameter(f"must be a speed in MHz above 0, not {mhz}")
    return mhz


_OPTIONS = {
    "nodes": click.option(
        "--nodes", multiple=True, metavar="FILE", help="Nodes, as CSV, JSON, YAML or TOML."
    ),
    "nomad": click.option(
        "--nomad", metavar="URL", help="Start from a running Nomad cluster. It is only read."
    ),
    "state": click.option(
        "--state", metavar="FILE", help="Start from a state file. It is only read."
    ),
    "config": click.option("--config", metavar="FILE", help="Settings, as TOML, YAML or JSON."),
    "strategy": click.option(
        "--strategy",
        type=click.Choice(["binpack", "spread", "tight"]),
        help="How to choose a node.  [default: that of the settings, or binpack]",
    ),
    "variables": click.option(
        "--var",
        "variables",
        multiple=True,
        metavar="NAME=VALUE",
        callback=pairs,
        help="Set a variable of Nomad job files.",
    ),
    "var_files": click.option(
        "--var-file", "var_files", multiple=True, metavar="FILE", help="Read such variables."
    ),
    "mhz_per_core": click.option(
        "--mhz-per-core",
        type=float,
        metavar="MHZ",
        callback=_speed,
        help="Convert between Nomad's MHz and thousandths of a core.",
    ),
}


def options(*, without: Sequence[str] = ()) -> Callable[[Command], Command]:
    """Adds the shared options to a command, which gets them as one argument, `inputs`.

    `without` names fields of `Inputs` that the command has no use for.
    """
    names = [each.name for each in fields(Inputs) if each.init and each.name not in without]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def gathered(**arguments: Any) -> Any:
            inputs = Inputs(**{name: arguments.pop(name) for name in names})
            return command(inputs=inputs, **arguments)

        result: Command = gathered
        for name in reversed(names):
            result = _OPTIONS[name](result)
        return result

    return decorate
