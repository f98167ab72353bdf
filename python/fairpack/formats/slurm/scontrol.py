"""Reads the nodes that `scontrol show nodes` prints, with or without --oneliner."""

import re

from fairpack.errors import FileError, InputError
from fairpack.formats.slurm import amounts, hostlist
from fairpack.formats.slurm.hosts import TOO_MANY_NODES, Fleet, Host, names_in
from fairpack.formats.slurm.output import check_lines

_RECORD = re.compile(r"^[ \t]*+NodeName=", re.MULTILINE)
_MARK = re.compile(r"^[ \t]*+NodeName=\S++\s[^#]{0,500}?\bCPUTot=", re.MULTILINE)
_FIELD = re.compile(r"(?<!\S)(\w++)=(\S*+)")


def is_scontrol(text: str) -> bool:
    return bool(_MARK.search(text[:10_000]))


def read(text: str, path: str) -> Fleet:
    check_lines(text, path)
    fleet = Fleet(path)
    before, *records = _RECORD.split(text, hostlist.MAX_HOSTS + 1)
    if len(records) > hostlist.MAX_HOSTS:
        raise FileError(TOO_MANY_NODES, path)
    line = before.count("\n") + 1
    for record in records:
        # Free text, such as a reason, comes after the fields that it might seem to repeat.
        fields = dict(reversed(_FIELD.findall(f"NodeName={record}")))
        try:
            host = _host(fields, path, line)
        except InputError as error:
            raise FileError(error.cause, path, line) from None
        fleet.add(fields["NodeName"], host)
        for partition in names_in(fields.get("Partitions", "")):
            fleet.join(fields["NodeName"], partition)
        line += record.count("\n")
    return fleet


def _host(fields: dict[str, str], path: str, line: int) -> Host:
    for key in ("CPUTot", "RealMemory"):
        if key not in fields:
            raise InputError(f"the node has no {key}; the file may be cut short")
    cpus = amounts.count(fields["CPUTot"])
    if "CPUEfctv" in fields:
        reserved = cpus - amounts.count(fields["CPUEfctv"])
    elif "CPUSpecList" in fields:
        reserved = hostlist.count(f"[{fields['CPUSpecList']}]")
    else:
        threads = amounts.count(fields.get("ThreadsPerCore", "1"))
        reserved = amounts.count(fields.get("CoreSpecCount", "0")) * threads
    return Host(
        path,
        line,
        cpus,
        amounts.mebibytes(fields["RealMemory"]),
        amounts.mebibytes(fields.get("TmpDisk", "0")),
        reserved,
        amounts.mebibytes(fields.get("MemSpecLimit", "0")),
        amounts.gres(fields.get("Gres", "")),
        names_in(fields.get("AvailableFeatures") or fields.get("Features", "")),
        fields.get("State", ""),
    )
