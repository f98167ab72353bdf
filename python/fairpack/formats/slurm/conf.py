"""Reads the nodes of slurm.conf."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from fairpack.errors import FileError, InputError
from fairpack.formats.slurm import amounts, conf_lines, hostlist
from fairpack.formats.slurm.conf_lines import Line
from fairpack.formats.slurm.hosts import TOO_MANY_NODES, Fleet, Host, names_in
from fairpack.formats.source import warn
from fairpack.messages.suggestions import closest, quote
from fairpack.units import MIB

_NODE_KEYS = """
    NodeName NodeHostname NodeAddr BcastAddr Boards CoreSpecCount CoresPerSocket CpuBind CPUs
    CpuSpecList Features Gres GresConf MemSpecLimit Parameters Port RealMemory Reason
    RestrictedCoresPerGPU Sockets SocketsPerBoard State ThreadsPerCore TmpDisk Topology TRESWeights
    Weight
"""
_SPELLINGS = {key.lower(): key for key in _NODE_KEYS.split()}
_SYNONYMS = {"procs": "cpus", "feature": "features"}
_KINDS = ("nodename", "partitionname", "nodeset", "downnodes")
_MARK = re.compile(
    r"^[ \t]*+(?:(?:NodeName|PartitionName|ClusterName|SlurmctldHost|ControlMachine)[ \t]*+=|"
    r"Include[ \t]++\S+\.conf\b)",
    re.IGNORECASE | re.MULTILINE,
)
_OPENING = re.compile(r"(?:\s++|#.*+)*+(?:(?!nodes\b)\w++[ \t]*+=|include\s)", re.IGNORECASE)
_TOML_TABLE = re.compile(r"^[ \t]*+\[", re.MULTILINE)


def is_conf(text: str) -> bool:
    return bool(_OPENING.match(text) and _MARK.search(text) and not _TOML_TABLE.search(text))


def read(text: str, path: str) -> Fleet:
    fleet = Fleet(path)
    expand = hostlist.Expander()
    by_kind = _by_kind(conf_lines.lines(text, path))
    for line in by_kind["nodename"]:
        host = _host(line)
        with _located(line, "NodeName"):
            names = expand(line.settings["nodename"])
        if not names:
            raise line.error("is empty", "NodeName")
        for name in names:
            if name in fleet.hosts:
                cause = f"{quote(name)} is already defined on line {fleet.hosts[name].line}"
                raise line.error(cause, "NodeName")
            fleet.add(name, host)
    members = _Members(fleet, expand)
    for line in by_kind["nodeset"]:
        members.define(line)
    for line in by_kind["downnodes"]:
        for name in members.of(line, "downnodes"):
            fleet.hosts[name] = replace(fleet.hosts[name], state=line.settings.get("state", "down"))
    for line in by_kind["partitionname"]:
        partition = line.settings["partitionname"]
        for name in members.of(line, "nodes"):
            fleet.join(name, partition)
        if line.settings.get("state", "up").lower() != "up":
            fleet.closed_partitions.add(partition)
    _warn_of_sharing(by_kind)
    return fleet


def _by_kind(lines: Iterator[Line]) -> dict[str, list[Line]]:
    """Lines with their defaults filled in. Those of no kind are under ""."""
    found: dict[str, list[Line]] = {kind: [] for kind in (*_KINDS, "")}
    defaults: dict[str, dict[str, str]] = {kind: {} for kind in _KINDS}
    size = 0
    for line in lines:
        kind = next(iter(line.settings), "")
        if kind not in _KINDS:
            _check_other(line)
            found[""].append(line)
            continue
        if line.rest:
            cause = f"expected NAME=VALUE, not {quote(line.rest)}; a value with spaces needs quotes"
            raise line.error(cause)
        own = {_SYNONYMS.get(key, key): value for key, value in line.settings.items()}
        if kind == "nodename":
            _check_keys(line, own)
        size += sum(len(key) + len(value) for key, value in defaults[kind].items())
        if size > conf_lines.MAX_CHARACTERS:
            limit = f"the limit of {conf_lines.MAX_CHARACTERS // MIB} MiB"
            raise line.error(f"the defaults, once filled in, come to more than {limit}")
        if own[kind].upper() == "DEFAULT":
            defaults[kind] |= own
        else:
            found[kind].append(line._replace(settings=defaults[kind] | own))
        if len(found["nodename"]) > hostlist.MAX_HOSTS:
            raise line.error(TOO_MANY_NODES)
    return found


def _check_other(line: Line) -> None:
    """Finds what would silently lose nodes, or their sizes."""
    key = next(iter(line.settings), "")
    if _SYNONYMS.get(key, key) in _SPELLINGS:
        raise line.error("belongs on a NodeName line; end the line above with a backslash", key)
    if not key or closest(key, _KINDS[:1]):
        raise line.error(f"expected a setting such as NodeName=, not {quote(key or line.rest)}")


def _check_keys(line: Line, settings: dict[str, str]) -> None:
    if "name" in settings or "autodetect" in settings:
        raise line.error("this is gres.conf, which has no sizes; give slurm.conf")
    for key in list(settings.keys() - _SPELLINGS.keys())[:10]:
        if meant := closest(key, _SPELLINGS):
            raise line.error(f"unknown setting; did you mean {quote(_SPELLINGS[meant])}?", key)
        warn(line.error("unknown setting of a node, which is left out", key))


@contextmanager
def _located(line: Line, field: str) -> Iterator[None]:
    try:
        yield
    except FileError:
        raise
    except InputError as error:
        raise line.error(error.cause, field) from None


def _host(line: Line) -> Host:
    settings = line.settings

    def number(key: str, default: int = 0, read: Callable[[str], int] = amounts.count) -> int:
        with _located(line, _SPELLINGS[key]):
            return read(settings[key]) if key in settings else default

    threads = number("threadspercore", 1)
    sockets = number("boards", 1) * number("socketsperboard", number("sockets", 1))
    cores = sockets * number("corespersocket", 1)
    cpus = number("cpus", cores * threads)
    if not cpus:
        raise line.error("must be 1 or more", "CPUs")
    reserved = number("corespeccount") * (1 if cpus == cores else threads)
    with _located(line, "Gres"):
        gres = amounts.gres(settings.get("gres", ""))
    return Host(
        line.path,
        line.number,
        cpus,
        number("realmemory", read=amounts.mebibytes),
        number("tmpdisk", read=amounts.mebibytes),
        reserved or number("cpuspeclist", read=lambda ids: hostlist.count(f"[{ids}]")),
        number("memspeclimit", read=amounts.mebibytes),
        gres,
        names_in(settings.get("features", "")),
        settings.get("state", ""),
    )


class _Members:
    """Resolves lists of nodes, which may name node sets or be "ALL"."""

    def __init__(self, fleet: Fleet, expand: hostlist.Expander) -> None:
        self._hosts = fleet.hosts
        self._expand = expand
        self._sets: dict[str, list[str]] = {}

    def define(self, line: Line) -> None:
        members = self.of(line, "nodes")
        if feature := line.settings.get("features"):
            with _located(line, "Feature"):
                self._expand.spend(len(self._hosts))
            members += (name for name, host in self._hosts.items() if feature in host.features)
        self._sets[line.settings["nodeset"]] = members

    def of(self, line: Line, key: str) -> list[str]:
        found: list[str] = []
        unknown = []
        with _located(line, "Nodes"):
            for name in self._expand(line.settings.get(key, "")):
                if name in self._hosts:
                    found.append(name)
                elif name in self._sets or name.upper() == "ALL":
                    group = self._sets.get(name, self._hosts)
                    self._expand.spend(len(group))
                    found += group
                else:
                    unknown.append(name)
        if unknown:
            cause = f"left out {len(unknown):,} that no NodeName line defines, such as"
            warn(line.error(f"{cause} {quote(unknown[0])}", "Nodes"))
        return found


def _warn_of_sharing(by_kind: dict[str, list[Line]]) -> None:
    """Settings under which Slurm puts more on a node than a replay would."""
    for line in by_kind["partitionname"]:
        sharing = line.settings.get("oversubscribe") or line.settings.get("shared", "")
        if re.fullmatch("FORCE(?!:1$).*", sharing, re.IGNORECASE):
            warn(line.error("is not modelled: jobs will not share a CPU", "OverSubscribe"))
            break
    if any("realmemory" in line.settings for line in by_kind["nodename"]):
        for line in by_kind[""]:
            if "memory" not in line.settings.get("selecttypeparameters", "memory").lower():
                cause = "Slurm does not share out memory here, but fairpack does"
                warn(line.error(cause, "SelectTypeParameters"))
