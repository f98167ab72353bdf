"""Each limit that the manual states for files refuses input that is far past it, and cheaply.

A limit on records cannot be known to be passed before that many have been read. Such limits are
lowered here, which shows that nothing past them is read.
"""

import gzip
import io
import sys
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fairpack as fp
from fairpack import kubernetes, nomad
from fairpack.formats import load_accounts, load_jobs, load_nodes, load_trace
from fairpack.units import MIB
from support.memory_cap import error_under_cap

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the cap is Linux's")


class Case(NamedTuple):
    read: Any
    name: str
    make: Any
    cause: str
    cap: int = 128  # MiB
    lowered: dict[str, int] = {}


def packed(content):
    return gzip.compress(content.encode(), 1)


def repeated(head, unit, mebibytes=12, tail=""):
    """Gzipped, so that gigabytes take no time to write."""
    return lambda: packed(head) + packed(unit * (MIB // len(unit))) * mebibytes + packed(tail)


def numbered(head, line, count):
    return lambda: (head + "".join(line.replace("#", str(n)) for n in range(count))).encode()


def text(content):
    return content.encode


def workbook(old, new):
    def make():
        book = openpyxl.Workbook()
        book.active.append(["id", "cpu"])
        book.save(plain := io.BytesIO())
        out = io.BytesIO()
        with zipfile.ZipFile(plain) as source, zipfile.ZipFile(out, "w", 8, compresslevel=1) as to:
            for name in source.namelist():
                content = source.read(name)
                to.writestr(name, content.replace(old, new()) if "sheet1" in name else content)
        return out.getvalue()

    return make


def parquet(rows):
    def make():
        pq.write_table(pa.table({"id": pa.nulls(rows, pa.int8())}), out := io.BytesIO())
        return out.getvalue()

    return make


def hcl(expression, top=""):
    return text(f'job "j" {{\n datacenters = [jsonencode({expression})]\n}}\n{top}')


def aliases():
    lines = (f"x-{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 30))
    return text("x-0: &a0 ha\n" + "".join(lines))


SACCT = "JobID|User|Submit|Elapsed|NCPUS\n"
SINFO = "NODELIST|CPUS|MEMORY|PARTITION\n"
SCONTROL = "NodeName=a CPUTot=1 RealMemory=9 "
CONF = "NodeName=a\n"
FEW_ASSOCIATIONS = {"fairpack.formats.slurm.sacctmgr.MAX_ASSOCIATIONS": 1000}
FEW_HOSTS = {"fairpack.formats.slurm.hostlist.MAX_HOSTS": 1000}
LOOPS = "[for a in range(1000) : [for b in range(1000) : [for c in range(1000) : 1]]]"
LOCALS = "locals {\n" + "".join(f"l{n} = local.l{n + 1}\n" for n in range(9000)) + "}"
TASKS = "".join(f'task "t{n}" {{}}\n' for n in range(2000))
VAULT = f'job "j" {{\ngroup "g" {{\nvault {{ role = "{"r" * MIB}" }}\n{TASKS}}}\n}}'
# The evaluator's thread has a stack and a heap of its own.
HCL_CAP = 512

CASES = {
    # docs/files.md
    "size": Case(load_jobs, "a.csv", repeated("", "a", 5000), "128 MiB", 256),
    "size of YAML": Case(load_jobs, "a.yaml", repeated("", "- [a]\n", 33), "32 MiB", 256),
    "size of TOML": Case(load_jobs, "a.toml", repeated("", "[[a]]\n", 33), "32 MiB", 256),
    "lines": Case(load_jobs, "a.csv", repeated("id\n", "a\n"), "2,000,000 lines"),
    "columns": Case(load_jobs, "a.csv", repeated("id,cpu", ",ab"), "16,384 columns"),
    "columns of a row": Case(load_jobs, "a.csv", repeated("id,cpu\na", ",ab"), "16,384 columns"),
    "cells": Case(load_jobs, "a.csv", repeated("id,cpu\n", "," * 99 + "\n", 25), "000 cells", 192),
    "cell": Case(load_jobs, "a.csv", repeated("id,cpu\n", "ab"), "too long"),
    "size of xlsx": Case(
        load_nodes, "a", workbook(b"<row", lambda: b" " * 129 * MIB + b"<row"), "128 MiB"
    ),
    "tags of xlsx": Case(
        load_nodes, "a", workbook(b"</row>", lambda: b"<c/>" * 4 * MIB + b"</row>"), "XML tags"
    ),
    # The reader's own child process inherits the cap, and has yet to load PyArrow.
    "lines of Parquet": Case(load_nodes, "a", parquet(50_000_000), "2,000,000 lines", 1024),
    "JSON values": Case(load_jobs, "a.json", repeated("[", "[],", 16), "10,000,000 values"),
    "nested JSON": Case(load_jobs, "a.json", repeated("", "[", 4), "64 levels"),
    "nested YAML": Case(load_jobs, "a.yaml", repeated("", "- "), "64 levels"),
    "nested TOML": Case(load_jobs, "a.toml", repeated("a = ", "[", 2), "64 levels"),
    "aliases": Case(load_jobs, "a.yaml", aliases(), "aliases expand"),
    # docs/replay.md
    "lines of SWF": Case(load_trace, "a.swf", repeated("; a\n", "1\n"), "2,000,000 lines"),
    "fields of SWF": Case(load_trace, "a.swf", repeated("; a\n", "ab "), "not a number"),
    # docs/slurm.md
    "lines of sacct": Case(load_trace, "a", repeated(SACCT, "a\n"), "2,000,000 lines"),
    "fields of sacct": Case(load_trace, "a", repeated(SACCT, "ab|"), "no row can be used"),
    "titles of sacct": Case(load_trace, "a", repeated(SACCT[:-1], "|User"), "16,384 columns"),
    "lines of a row": Case(load_trace, "a", text(SACCT + "1|a\n" + "a\n" * 9999), "no row can"),
    "size of slurm.conf": Case(load_nodes, "a", repeated(CONF, "a=b ", 33), "32 MiB", 256),
    "lines of slurm.conf": Case(load_nodes, "a", repeated(CONF, "ab=c\n"), "2,000,000 lines"),
    "lines of scontrol": Case(load_nodes, "a", repeated(SCONTROL, "a=b\n"), "2,000,000 lines"),
    "lines of a dump": Case(load_accounts, "a", repeated("Cluster - a\n", "#a\n"), "000 lines"),
    "nested includes": Case(load_nodes, "a", text(CONF + "include a\n"), "16 deep"),
    "includes": Case(load_nodes, "a", text(CONF + "include empty\n" * 9999), "1,000 files"),
    "a range of nodes": Case(load_nodes, "a", text("NodeName=a[1-9999999999]"), "200,000 nodes"),
    "a list of nodes": Case(load_nodes, "a", repeated("NodeName=", "ab,"), "200,000 nodes"),
    "a list of ranges": Case(load_nodes, "a", repeated("NodeName=a[", "12,", 12, "1]"), "0 nodes"),
    "nodes of sinfo": Case(
        load_nodes, "a", numbered(SINFO, "n#x[1-99999]|1|1|p\n", 999), "0 nodes"
    ),
    "nodes of scontrol": Case(load_nodes, "a", repeated("", SCONTROL + "\n"), "200,000 nodes"),
    "nodes of slurm.conf": Case(
        load_nodes, "a", repeated("", "NodeName=a\n"), "0 nodes", 192, FEW_HOSTS
    ),
    "names": Case(
        load_nodes,
        "a",
        numbered("NodeName=a[1-20000]\n", "PartitionName=p# Nodes=ALL\n", 500),
        "50,000 names",
        lowered={"fairpack.formats.slurm.hostlist.MAX_EXPANDED": 50_000},
    ),
    "GRES": Case(load_nodes, "a", repeated("NodeName=a Gres=", "ab:1,"), "100 GRES"),
    "features": Case(load_nodes, "a", repeated("NodeName=a Features=", "ab,"), "4,096 char"),
    "partitions": Case(load_nodes, "a", repeated(SCONTROL + "Partitions=", "ab,"), "4,096 char"),
    "associations": Case(
        load_accounts,
        "a",
        repeated("Account|User|Share\n", "root|user1234567|1\n"),
        "1,000 associations",
        lowered=FEW_ASSOCIATIONS,
    ),
    "associations of a dump": Case(
        load_accounts,
        "a",
        repeated("Cluster - a\n", "User - user1234567\n"),
        "1,000 associations",
        lowered=FEW_ASSOCIATIONS,
    ),
    "nested accounts": Case(
        load_accounts,
        "a",
        text("Cluster - a\n" + "".join(f"Account - a{n}\nParent - a{n}\n" for n in range(9999))),
        "16 deep",
    ),
    # docs/kubernetes-translation.md
    "size of a list": Case(
        kubernetes.load_cluster,
        "a",
        repeated("[\n", '{"kind": "Secret", "data": "' + "a" * 9999 + '"},\n', 5000),
        "more than the limit of 0 GiB",
        lowered={"fairpack.kubernetes.streams.MAX_BYTES": 200 * MIB},
    ),
    "size of manifests": Case(kubernetes.load_jobs, "a", repeated("", "a", 5000), "128 MiB", 256),
    "values of a dump": Case(
        kubernetes.load_cluster, "a", repeated('{"a": 1}', "[]", 20), "10,000,000 values"
    ),
    "lines of a dump in JSON": Case(
        kubernetes.load_cluster, "a", repeated('{"a": 1}', "\n1", 20), "10,000,000 values"
    ),
    "objects": Case(
        kubernetes.load_cluster,
        "a",
        repeated("[\n", '{"kind": "Secret"},\n', 5000),
        "1,000 objects",
        lowered={"fairpack.kubernetes.inventory.MAX_OBJECTS": 1000},
    ),
    "items of manifests": Case(kubernetes.load_jobs, "a", repeated("", "- a\n"), "5,000,000 lines"),
    "aliases of manifests": Case(kubernetes.load_jobs, "a", aliases(), "aliases expand"),
    "nested manifests": Case(kubernetes.load_jobs, "a", repeated("a: ", "[", 4), "200 levels"),
    # docs/nomad.md
    "size of HCL": Case(nomad.load_job, "a", repeated("", "a = 1\n", 4), "2 MiB"),
    "size of a job in JSON": Case(nomad.load_job, "a", repeated("{", " ", 5000), "16 MiB"),
    "nested HCL": Case(nomad.load_job, "a", repeated("", "a {\n", 1), "limit of 64", HCL_CAP),
    "expressions": Case(nomad.load_job, "a", hcl("local.l0", LOCALS), "limit of 1024", HCL_CAP),
    "expansion": Case(nomad.load_job, "a", hcl(LOOPS), "64 MiB", HCL_CAP),
    "inherited blocks": Case(nomad.load_job, "a", text(VAULT), "16 MiB", HCL_CAP),
    "range()": Case(nomad.load_job, "a", hcl("range(1e12)"), "limit of 1024", HCL_CAP),
    "file()": Case(nomad.load_job, "a", hcl('file("sparse")'), "bytes read", HCL_CAP),
    "decoded values": Case(
        nomad.load_job,
        "a",
        hcl('jsondecode(replace(format("%5000000s", ""), " ", "[],"))'),
        "200,000 values",
        HCL_CAP,
    ),
    "fileset()": Case(
        nomad.load_job,
        "a",
        hcl('[for a in range(1000) : [for b in range(1000) : fileset(".", "*")]]'),
        "100 files",
        HCL_CAP,
        {"fairpack.nomad.functions.MAX_LISTED_FILES": 100},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_input_past_a_limit_is_refused_under_a_cap_on_memory(name, tmp_path, monkeypatch):
    case = CASES[name]
    monkeypatch.chdir(tmp_path)
    Path(case.name).write_bytes(case.make())
    Path("empty").touch()
    with Path("sparse").open("wb") as file:
        file.truncate(4096 * MIB if name == "file()" else 0)
    error = error_under_cap(case.cap, case.read, case.name, constants=case.lowered)
    assert isinstance(error, fp.FileError), repr(error)
    assert case.cause in error.cause


def test_the_cap_holds():
    assert error_under_cap(64, bytearray, 32 * MIB) is None
    assert isinstance(error_under_cap(64, bytearray, 128 * MIB), MemoryError)
