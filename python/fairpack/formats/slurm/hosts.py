"""A node as Slurm describes it, whichever file that is in, and its translation."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from fairpack.errors import FileError
from fairpack.formats.slurm import labels
from fairpack.formats.slurm.amounts import Gres, is_unset
from fairpack.formats.slurm.hostlist import MAX_HOSTS
from fairpack.formats.source import Loaded, warn
from fairpack.messages.suggestions import quote
from fairpack.models import MAX_AMOUNT, Device, Node

MAX_LABEL_CHARACTERS = 4096
TOO_MANY_NODES = f"there are more than the limit of {MAX_HOSTS:,} nodes"

# The beginnings of states, which `sinfo` abbreviates and cuts short.
_DOWN = ("down", "futr", "future", "inval", "not_resp", "no_resp", "error")
_CLOSED = ("drain", "drng", "fail", "maint", "npc", "perfctrs")


@dataclass(frozen=True)
class Host:
    """Sizes are in MiB. Slurm gives a node 1 MiB unless it is told more."""

    path: str
    line: int
    cpus: int
    memory: int = 0
    disk: int = 0
    reserved_cpus: int = 0
    reserved_memory: int = 0
    gres: Sequence[Gres] = ()
    features: Sequence[str] = ()
    state: str = ""


def names_in(text: str) -> list[str]:
    """Of a list that is too long for a node, the last name holds all the rest."""
    names = [] if is_unset(text) else text.split(",", MAX_LABEL_CHARACTERS)
    return [name for name in map(str.strip, names) if name]


class Fleet:
    """The hosts by name, and the partitions of each."""

    def __init__(self, path: str) -> None:
        self.hosts: dict[str, Host] = {}
        self.closed_partitions: set[str] = set()
        self._partitions: dict[str, dict[str, None]] = {}
        self._path = path

    def add(self, name: str, host: Host) -> None:
        self.hosts[name] = host
        if len(self.hosts) > MAX_HOSTS:
            raise FileError(TOO_MANY_NODES, host.path, host.line)
        self._check_labels(host.features, host)

    def join(self, name: str, partition: str) -> None:
        partitions = self._partitions.setdefault(name, {})
        partitions[partition] = None
        self._check_labels(partitions, self.hosts[name])

    def _check_labels(self, names: Collection[str], host: Host) -> None:
        if len(",".join(names)) > MAX_LABEL_CHARACTERS:
            limit = f"the limit of {MAX_LABEL_CHARACTERS:,} characters"
            cause = f"a node's list of features or partitions is longer than {limit}"
            raise FileError(cause, host.path, host.line)

    def loaded(self, extras: Collection[str]) -> Loaded[Node]:
        if not self.hosts:
            raise FileError("the file is Slurm's, but defines no nodes", self._path)
        nodes = [self._node(name, host) for name, host in self.hosts.items()]
        hosts = list(self.hosts.values())
        idle = [node.id for node in nodes if (node.status, node.mode) != ("ready", "eligible")]
        if idle:
            cause = f"{len(idle):,} of {len(nodes):,} nodes will take no work, such as"
            why = "down, drained or in no partition that is up"
            warn(FileError(f"{cause} {quote(idle[0])}: {why}", self._path))
        huge = {g.name: None for host in hosts for g in host.gres if g.amount > MAX_AMOUNT}
        if huge:
            names = ", ".join(map(quote, list(huge)[:10]))
            warn(FileError(f"left out GRES that count over {MAX_AMOUNT:,}: {names}", self._path))
        return Loaded(
            "nodes",
            nodes,
            lambda cause, at, steps: FileError(cause, hosts[at].path, hosts[at].line, field=steps),
            {name: [None] * len(nodes) for name in extras},
        )

    def _node(self, name: str, host: Host) -> Node:
        memory = host.memory if host.memory > 1 else 0
        resources = {"cpu": 1000 * host.cpus, "memory": memory, "disk": host.disk}
        for each in host.gres:
            if each.name not in ("gpu", "cpu", "memory", "disk") and each.amount <= MAX_AMOUNT:
                resources[each.name] = resources.get(each.name, 0) + each.amount
        reserved = {"cpu": 1000 * host.reserved_cpus, "memory": memory and host.reserved_memory}
        partitions = self._partitions.get(name, {})
        meta = {labels.PARTITIONS: ",".join(partitions), labels.FEATURES: ",".join(host.features)}
        words = re.findall("[a-z_]+", host.state.lower())
        is_down = "*" in host.state or any(word.startswith(_DOWN) for word in words)
        is_closed = "$" in host.state or any(word.startswith(_CLOSED) for word in words)
        if self._partitions and self.closed_partitions.issuperset(partitions):
            is_closed = True
        return Node(
            name,
            {key: amount for key, amount in resources.items() if amount},
            {key: amount for key, amount in reserved.items() if amount},
            [Device("gpu", each.amount, each.type) for each in host.gres if each.name == "gpu"],
            meta={key: value for key, value in meta.items() if value},
            status="down" if is_down else "ready",
            mode="ineligible" if is_closed else "eligible",
        )
