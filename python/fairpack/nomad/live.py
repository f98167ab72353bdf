"""Imports a running Nomad cluster."""

import warnings
from collections.abc import Container

from msgspec.structs import replace

from fairpack.cluster import Cluster
from fairpack.config import Config
from fairpack.errors import FairpackWarning, InputError
from fairpack.models import Adoption, Duration, Job
from fairpack.nomad.client import Client
from fairpack.nomad.importer import ClusterImporter
from fairpack.units import parse_seconds


def load_cluster(
    url: str | None = None,
    *,
    token: str | None = None,
    config: Config | None = None,
    timeout: Duration = 30,
    deployments: bool = False,
) -> Cluster:
    """Import a Nomad cluster's nodes, jobs and allocations, with GET requests alone.

    CPU stays in MHz. Anything that affects placement and is left out gives a `FairpackWarning`.

    Args:
        url: The address of Nomad's HTTP API. None means `NOMAD_ADDR`, or else the local agent.
        token: An ACL token. None means `NOMAD_TOKEN`.
        config: The new cluster's settings. None takes the strategy from Nomad's scheduler
            algorithm.
        timeout: The time allowed for each request, in seconds or as a duration.
        deployments: Whether to read `canary`, `auto_promote`, `auto_revert` and the deadlines of
            `update` blocks. An update may then wait for `Cluster.promote`, or fail.

    Raises:
        NomadError: Nomad cannot be reached, or refuses a request.
    """
    seconds = parse_seconds(timeout, "timeout")
    if not 0 < seconds <= 86_400:
        raise InputError("must be above 0 and at most a day", "timeout")
    with Client(url, token, seconds) as client:
        found = ClusterImporter(client).read(config, deployments)
    cluster = Cluster(found.config)
    cluster.add_nodes(found.nodes)
    refused = _submit(cluster, found.jobs)
    cluster.adopt(_without_jobs(found.adoptions, refused))
    for message in [*found.warnings, *refused.values()]:
        warnings.warn(message, FairpackWarning, stacklevel=2)
    return cluster


def _submit(cluster: Cluster, jobs: list[Job]) -> dict[str, str]:
    """One odd job must not sink the import. Gives a warning for each that is refused, by id."""
    refused = {}
    for job in jobs:
        try:
            cluster.submit(job)
        except InputError as error:
            refused[job.id] = f"job {job.id!r} is left out, but its work keeps its room: {error}"
    return refused


def _without_jobs(adoptions: list[Adoption], jobs: Container[str | None]) -> list[Adoption]:
    return [
        replace(adoption, job=None, group=None, index=None) if adoption.job in jobs else adoption
        for adoption in adoptions
        if adoption.job not in jobs or adoption.status != "complete"
    ]
