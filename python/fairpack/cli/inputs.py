"""The options that say which cluster and which jobs a command is about."""

import dataclasses
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import wraps
from pathlib import PurePath
from typing import Any

import click
from msgspec.structs import replace

from fairpack import store
from fairpack.cli import cpu_units, failures, table_options, terminal
from fairpack.cli.arguments import Command, pairs
from fairpack.cli.cpu_units import M
from fairpack.cluster import Cluster
from fairpack.errors import FairpackWarning, FileError
from fairpack.formats import files
from fairpack.formats.source import Loaded, with_locations, without_lines
from fairpack.formats.syntax import syntax_of
from fairpack.formats.tables.opening import read_any
from fairpack.formats.text import MAX_BYTES, unfenced
from fairpack.kubernetes import dumps, load_cluster, recognise
from fairpack.kubernetes.manifests import check_namespace, read_manifests
from fairpack.messages.wording import abridged
from fairpack.models import Job, Node
from fairpack.results import Plan
from fairpack.sim.report import assumptions
from fairpack.sim.whatif.new_nodes import complete_nodes, not_from_kubernetes
from fairpack.sim.whatif.origin import is_kubernetes
from fairpack.sim.whatif.rollouts import warn_of_updates
from fairpack.units import MIB
from fairpack.vocabulary import Vocabulary

STANDARD_INPUT = "-"
KUBERNETES_OPTIONS = ("kubernetes", "kubeconfig", "context", "namespace")

_HCL_SUFFIXES = (".hcl", ".nomad")
_HCL_BLOCK = re.compile(r'^[ \t]*job[ \t]+(?:"[^"\n]*"|[\w-]+)[ \t]*\{', re.MULTILINE)
_NOMAD_JSON = re.compile(r'"(?i:TaskGroups)"\s*:|\A\s*\{\s*"Job"\s*:')


@dataclass
class Inputs:
    """What the shared options say. Call `cluster` first: it settles the unit of CPU."""

    nodes: Sequence[str] = ()
    nomad: str | None = None
    kubernetes: Sequence[str] = ()
    kubeconfig: str | None = None
    context: str | None = None
    namespace: str | None = None
    state: str | None = field(default=None, repr=False)  # A URL may hold a password.
    config: str | None = None
    strategy: str | None = None
    variables: Mapping[str, str] = field(default_factory=dict)
    var_files: Sequence[str] = ()
    mhz_per_core: float | None = None
    counts_mhz: bool = field(default=False, init=False)
    counts_cores: bool = field(default=False, init=False)
    has_read_nodes: bool = field(default=False, init=False)
    has_read_manifests: bool = field(default=False, init=False)
    unread: list[str] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        if [*self.kubernetes, *self.nodes].count(STANDARD_INPUT) > 1:
            raise click.UsageError("standard input can be read only once")
        if self.namespace is not None:
            check_namespace(self.namespace, "--namespace")
        if not self.has_work:
            # Without its pods, a dump would make every answer too hopeful.
            self.kubernetes = [path for path in self.nodes if recognise.is_kubernetes_path(path)]
            self.nodes = [path for path in self.nodes if path not in self.kubernetes]

    @property
    def names_kubernetes(self) -> bool:
        return bool(self.kubernetes) or self.kubeconfig is not None or self.context is not None

    @property
    def has_work(self) -> bool:
        """Whether the cluster comes with work of its own."""
        return self.names_kubernetes or self.nomad is not None or self.state is not None

    @property
    def names_a_cluster(self) -> bool:
        return bool(self.nodes) or self.has_work

    @property
    def files(self) -> list[str | None]:
        return [
            *self.nodes,
            *self.kubernetes,
            *self.var_files,
            self.kubeconfig,
            self.state_file,
            self.config,
        ]

    @property
    def state_file(self) -> str | None:
        return None if self.state is None or store.is_url(self.state) else self.state

    def cluster(self) -> Cluster:
        """A cluster in memory, so that nothing done to it reaches a state file or a real one.

        Its clock is set: pass `now=cluster.now` to keep time still.
        """
        if not self.names_a_cluster:
            raise click.UsageError(
                "say which cluster, with --nodes, --state or --nomad;"
                " or for Kubernetes, with --kubernetes or --kubeconfig"
            )
        cluster = self._existing()
        self.counts_mhz = self.nomad is not None or cpu_units.counts_mhz(cluster.nodes())
        self.counts_cores = self.counts_mhz and cpu_units.counts_cores(cluster.nodes())
        self.configure(cluster)
        loaded = [self.read_nodes(path) for path in self.nodes]
        with with_locations(*loaded):
            cluster.add_nodes([node for file in loaded for node in file.items])
        if loaded and self.has_work and is_kubernetes(cluster):
            complete_nodes(cluster, not_from_kubernetes(cluster))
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
        loaded = self.read_job_files(cluster, paths)
        if self.has_read_manifests:
            warn_of_updates(cluster, [job for file in loaded for job in file.items])
        return submit_loaded(cluster, loaded)

    def vocabulary(self, cluster: Cluster) -> Vocabulary:
        """The words for answers about the cluster. Read all job files first."""
        if not (self.has_read_manifests or is_kubernetes(cluster)):
            return Vocabulary(self.counts_mhz)
        from fairpack.kubernetes.names import KubernetesVocabulary

        return KubernetesVocabulary(cluster)

    def sources(self, jobs: Sequence[str]) -> list[str]:
        """For a page, whose reader has not seen the command. It names no folder and no address."""
        paths = (*self.nodes, *self.kubernetes, self.state_file, *jobs, self.config)
        names = [
            "standard input" if p == STANDARD_INPUT else PurePath(p).name or p for p in paths if p
        ]
        if self.nomad is not None or (self.names_kubernetes and not self.kubernetes):
            names.insert(0, f"a running {'Kubernetes' if self.nomad is None else 'Nomad'} cluster")
        if self.state is not None and self.state_file is None:
            names.insert(0, "a database")
        return [f"The cluster and its work are as in {abridged(names)}."] if names else []

    def assumptions(self, words: Vocabulary) -> Iterator[str]:
        """What is not modelled, and every warning so far. Call it once the answer is known."""
        yield from assumptions.not_modelled(words, is_nomad=self.counts_mhz)
        yield from assumptions.from_warnings(failures.warned)

    def read_job_files(
        self, cluster: Cluster, paths: Iterable[str], texts: Mapping[str, str] | None = None
    ) -> list[Loaded[Job]]:
        """Job files of any kind. `texts` has those that were read already.

        Manifests are read together, since one may define another's class. Their disruption budgets
        are set on the cluster at once.
        """
        loaded = []
        manifests = []
        texts = dict(texts or {})
        for path in paths:
            if path == STANDARD_INPUT and STANDARD_INPUT in (*self.kubernetes, *self.nodes):
                raise click.UsageError("standard input can be read only once")
            if path not in texts and (
                path == STANDARD_INPUT or not recognise.is_kubernetes_path(path)
            ):
                texts[path] = read_input(path, "jobs")
            if path not in texts or is_manifest(path, texts[path]):
                manifests.append(path)
            else:
                loaded.append(self._read_jobs(path, texts[path]))
        if manifests:
            found = read_manifests(manifests, cluster, texts, self.namespace)
            self.has_read_manifests = True
            self.unread += found.unread
            complete_nodes(cluster, not_from_kubernetes(cluster))
            cluster.set_disruption_budgets(found.budgets)
            loaded.append(self._in_cluster_unit(found.jobs, manifests[0]))
        return loaded

    def read_nodes(self, path: str, extras: Sequence[str] = ()) -> Loaded[Node]:
        """A nodes file, with CPU in the cluster's unit."""
        self.has_read_nodes = True
        is_dump = path != STANDARD_INPUT and recognise.is_kubernetes_path(path)
        role = "node-types" if extras else "nodes"
        text = None if is_dump else read_input(path, role)
        if text is not None and not recognise.is_kubernetes(text):
            file = table_options.described(path, role)
            return self._in_cluster_unit(files.read_nodes(file, extras, text), path)
        if path in self.nodes and not self.has_work:
            raise FileError("this is from Kubernetes; give it with --kubernetes, not --nodes", path)
        loaded = dumps.read_nodes([path], {} if text is None else {path: text})
        unpriced = {name: [None] * len(loaded.items) for name in extras}
        return self._in_cluster_unit(dataclasses.replace(loaded, extras=unpriced), path)

    def _read_jobs(self, path: str, text: str) -> Loaded[Job]:
        """A jobs file of our own or of Nomad's, with CPU in the cluster's unit."""
        if not is_nomad_job(path, text):
            file = table_options.described(path, "jobs")
            return self._in_cluster_unit(files.read_jobs(file, text), path)
        from fairpack.nomad.files import parse_job

        job = parse_job(
            path,
            text,
            self.variables,
            self.var_files,
            self.mhz_per_core,
            self.counts_mhz,
            count_cores=self.counts_cores,
        )
        if (self.names_a_cluster or self.has_read_nodes) and not self.counts_mhz:
            self._warn_of_units(f"{path} counts CPU in MHz, and the nodes in thousandths of a core")
        return without_lines("jobs", [job], path)

    def _existing(self) -> Cluster:
        if self.nomad is not None and self.state is not None:
            raise click.UsageError("give --state or --nomad, not both")
        if self.names_kubernetes:
            return self._kubernetes_cluster()
        if self.nomad is not None:
            from fairpack import nomad

            return nomad.load_cluster(self.nomad or None)
        return Cluster() if self.state is None else Cluster.load(self.state)

    def _kubernetes_cluster(self) -> Cluster:
        if self.nomad is not None or self.state is not None:
            raise click.UsageError("a Kubernetes cluster does not go with --state or --nomad")
        if not self.kubernetes:
            return load_cluster(kubeconfig=self.kubeconfig or "", context=self.context)
        if self.kubeconfig is not None or self.context is not None:
            raise click.UsageError("give --kubernetes for a dump, or --kubeconfig and --context")
        paths = ("/dev/stdin" if path == STANDARD_INPUT else path for path in self.kubernetes)
        return load_cluster(*paths)

    def _in_cluster_unit(self, loaded: Loaded[M], path: str) -> Loaded[M]:
        if self.counts_mhz:
            self._warn_of_units(
                f"{path} counts CPU in thousandths of a core, and the cluster in MHz"
            )
            with with_locations(loaded):
                if self.counts_cores:
                    loaded.items[:] = [cpu_units.with_cores(item) for item in loaded.items]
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


def read_input(path: str, role: str = "") -> str:
    file = table_options.described(path, role)
    if path != STANDARD_INPUT:
        return read_any(file, role)
    data = sys.stdin.buffer.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise FileError(f"the input holds more than the limit of {MAX_BYTES // MIB} MiB", path)
    return read_any(file, role, data)


def is_manifest(path: str, text: str) -> bool:
    return recognise.is_kubernetes(text) and not is_nomad_job(path, text)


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
        "--nodes", multiple=True, metavar="FILE", help="Nodes, as a table, JSON, YAML or TOML."
    ),
    "nomad": click.option(
        "--nomad", metavar="URL", help="Start from a running Nomad cluster. It is only read."
    ),
    "kubernetes": click.option(
        "--kubernetes",
        multiple=True,
        metavar="FILE",
        help="Start from what `kubectl get -o json` or `-o yaml` printed.",
    ),
    "kubeconfig": click.option(
        "--kubeconfig",
        metavar="FILE",
        help="Start from a running Kubernetes cluster. It is only read.",
    ),
    "context": click.option(
        "--context", metavar="NAME", help="The kubeconfig's context.  [default: the current one]"
    ),
    "namespace": click.option(
        "--namespace", metavar="NAME", help="For manifests that name none.  [default: default]"
    ),
    "state": click.option(
        "--state",
        metavar="FILE",
        help="Start from a state file, or a postgresql:// URL. It is only read.",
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


def options(*, without: Sequence[str] = (), dates: bool = False) -> Callable[[Command], Command]:
    """Adds the shared options to a command, which gets them as one argument, `inputs`.

    `without` names fields of `Inputs` that the command has no use for. `dates` adds the
    options for traces.
    """
    names = [each.name for each in fields(Inputs) if each.init and each.name not in without]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def gathered(**arguments: Any) -> Any:
            inputs = Inputs(**{name: arguments.pop(name) for name in names})
            return command(inputs=inputs, **arguments)

        result = table_options.options(gathered, dates=dates)
        for name in reversed(names):
            result = _OPTIONS[name](result)
        return result

    return decorate
