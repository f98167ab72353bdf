import os
import shutil
import uuid
from pathlib import Path

import pytest


def pytest_make_parametrize_id(val, argname):
    """Workers must agree on the tests' names, and bytes may hold a time, as gzip's header does."""
    return argname if isinstance(val, bytes) else None


def _skip_except_in_ci(reason):
    give_up = pytest.fail if os.environ.get("CI") else pytest.skip
    give_up(reason)


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets; docs/data.md says where each comes from."""
    folder = os.environ.get("FAIRPACK_DATA")
    if folder and Path(folder).is_dir():
        return Path(folder)
    _skip_except_in_ci("set FAIRPACK_DATA to the folder of public data sets")


@pytest.fixture(scope="session")
def chromium_program():
    for name in ("chromium", "chromium-browser", "google-chrome"):
        if program := shutil.which(name):
            return program
    _skip_except_in_ci("Chromium is not on PATH")


@pytest.fixture(scope="session")
def start_nomad():
    """`with start_nomad() as server:` runs a real Nomad server on loopback, with no client."""
    if not shutil.which(os.environ.get("NOMAD_BIN") or "nomad"):
        _skip_except_in_ci("no Nomad binary: set NOMAD_BIN or put nomad on PATH")
    from support.nomad_peer import NomadServer

    return NomadServer


@pytest.fixture(scope="module")
def nomad(start_nomad):
    """An empty Nomad server, shared by the tests of one file."""
    with start_nomad() as server:
        yield server


@pytest.fixture(scope="session")
def start_kubernetes():
    """`with start_kubernetes() as kube:` runs a real control plane on loopback, with no kubelet."""
    from support.kube_peer import KubeCluster, missing_programs

    if missing := missing_programs():
        _skip_except_in_ci(
            f"no {', '.join(missing)}: set KUBE_BIN to the folder of Kubernetes and etcd"
        )
    return KubeCluster


@pytest.fixture(scope="session")
def start_postgres():
    """`with start_postgres() as server:` runs a real PostgreSQL server on loopback."""
    from support.postgres_server import PostgresServer, find_programs

    if not find_programs():
        _skip_except_in_ci("no PostgreSQL server: set POSTGRES_BIN or put postgres on PATH")
    return PostgresServer


@pytest.fixture(scope="session")
def postgres(start_postgres):
    """A PostgreSQL server, which the tests of one worker share."""
    with start_postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    """The URL of a cluster that does not exist yet. It ends in a parameter, so `&` adds another."""
    return f"{postgres.url()}?cluster={uuid.uuid4().hex}"
