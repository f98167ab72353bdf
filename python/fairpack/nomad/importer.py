"""Reads a running Nomad cluster as models."""

from collections import defaultdict
from fractions import Fraction
from statistics import median_low
from typing import Any, NamedTuple
from urllib.parse import quote

from fairpack.config import Config
from fairpack.errors import Steps, dotted
from fairpack.models import Adoption, Job, Node
from fairpack.nomad import nodes
from fairpack.nomad.allocations import Adopter, Host
from fairpack.nomad.asks import CpuScale
from fairpack.nomad.client import Client, NomadError
from fairpack.nomad.fields import Fields, Origin
from fairpack.nomad.jobs import job_id, to_job

_EVERYWHERE = {"namespace": "*"}
_NAMED_IN_A_WARNING = 3


class ImportedCluster(NamedTuple):
    """A cluster as models, and what was left out of it."""

    config: Config
    nodes: list[Node]
    jobs: list[Job]
    adoptions: list[Adoption]
    warnings: list[str]


class ClusterImporter:
    """Reads a cluster, and gathers warnings by their cause so that each is given once."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._subjects: dict[str, dict[str, None]] = defaultdict(dict)

    def read(self, config: Config | None = None, deployments: bool = False) -> ImportedCluster:
        # Allocations come first, so that the job and node of each are still there to be listed.
        query = {**_EVERYWHERE, "resources": "true", "task_states": "false"}
        allocations = self._list("allocation", "/v1/allocations", query)
        jobs = self._jobs()
        machines = self._nodes()
        tasks = [t for job in jobs for g in job.children("TaskGroups") for t in g.children("Tasks")]
        drivers = nodes.COMMON_DRIVERS | {task.text("Driver") for task in tasks}
        drivers.update(name for machine in machines for name in machine.child("Drivers").data)
        models = [nodes.to_node(machine, drivers) for machine in machines]
        hosts = {
            node.id: Host(node.status == "down", nodes.device_numbers(machine))
            for node, machine in zip(models, machines, strict=True)
        }
        scale = CpuScale(core=Fraction(median_low([*map(nodes.core_mhz, machines)] or [1000])))
        adopter = Adopter(hosts, allocations)
        filled = [adopter.fill(to_job(job, scale, deployments), job) for job in jobs]
        return ImportedCluster(
            config or self._config(), models, filled, adopter.adoptions(), self._warnings()
        )

    def _list(self, kind: str, path: str, query: dict[str, str]) -> list[Fields]:
        return [self._fields(kind, item) for item in self._client.get_pages(path, query)]

    def _nodes(self) -> list[Fields]:
        # The list leaves out attributes and meta.
        ids = [stub.text("ID") for stub in self._list("node", "/v1/nodes", {})]
        found = self._client.get_each((f"/v1/node/{quote(name, safe='')}", {}) for name in ids)
        return [self._fields("node", item) for item in found]

    def _jobs(self) -> list[Fields]:
        requests = [
            (f"/v1/job/{quote(stub.text('ID'), safe='')}", {"namespace": _namespace(stub)})
            for stub in self._list("job", "/v1/jobs", _EVERYWHERE)
            if not stub.truth("Stop") and stub.text("Status") != "dead"
        ]
        found: dict[str, Fields] = {}
        for item in self._client.get_each(requests):
            job = self._fields("job", item)
            if found.setdefault(job_id(_namespace(job), job.text("ID")), job) is not job:
                job.warn("a job of another namespace comes to the same id, so this one is left out")
        return list(found.values())

    def _config(self) -> Config:
        try:
            reply = self._client.get("/v1/operator/scheduler/configuration")
        except NomadError as error:
            if error.status not in (403, 404):
                raise
            if error.status == 403:
                self._subjects["binpack is assumed, for want of operator:read"]["scheduler"] = None
            return Config()
        settings = self._fields("scheduler", reply).child("SchedulerConfig")
        switches = settings.child("PreemptionConfig")
        if switches.truth("ServiceSchedulerEnabled") or switches.truth("BatchSchedulerEnabled"):
            settings.warn("Nomad preempts, which the import does only if its config says so")
        return (
            Config(strategy="spread")
            if settings.text("SchedulerAlgorithm") == "spread"
            else Config()
        )

    def _fields(self, kind: str, data: Any) -> Fields:
        name = data.get("Name") or data.get("ID") if isinstance(data, dict) else None
        subject = f"{kind} {name!r:.100}" if name else kind

        def error(cause: str, steps: Steps) -> NomadError:
            where = f"{subject}, {dotted(steps)}" if steps else subject
            return NomadError(f"{self._client.address}: {where}: {cause}")

        return Fields(
            data, Origin(error, lambda cause, _: self._subjects[cause].setdefault(subject))
        )

    def _warnings(self) -> list[str]:
        messages = []
        for cause, subjects in self._subjects.items():
            named = list(subjects)[:_NAMED_IN_A_WARNING]
            more = f" and {len(subjects) - len(named)} more" if len(subjects) > len(named) else ""
            messages.append(f"{', '.join(named)}{more}: {cause}")
        return messages


def _namespace(job: Fields) -> str:
    return job.text("Namespace", "default")
