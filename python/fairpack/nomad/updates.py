"""Turns the `update` and `migrate` blocks of a job into fields of its groups."""

from typing import Any

from fairpack.models import JobType
from fairpack.nomad.fields import Fields, first_to_set

_HEALTHY_DEADLINE = 300.0
_PROGRESS_DEADLINE = 600.0


class Updates:
    """Reads one job's blocks. Without `deployments`, it reads only their paces."""

    def __init__(self, job: Fields, kind: JobType, deployments: bool) -> None:
        self._job = job
        self._kind = kind
        self._deployments = deployments
        # Nomad promotes a job whole, and by itself only if every group with canaries agrees.
        self._promotes_itself = deployments and all(
            self._update(group, "AutoPromote").truth("AutoPromote")
            for group in job.children("TaskGroups")
            if self._canaries(group)
        )

    def options(self, group: Fields) -> dict[str, Any]:
        """Keyword arguments of `Group`, in a combination that `submit` accepts."""
        if self._kind in ("batch", "sysbatch"):
            return {}
        max_parallel = self._update(group, "MaxParallel").whole("MaxParallel", 1)
        options: dict[str, Any] = {"max_parallel": max_parallel}
        if self._kind == "service" and (pace := self._drain_parallel(group)) != max_parallel:
            options["drain_parallel"] = pace
        options |= self._canary_options(group)
        # With a max_parallel of 0, Nomad makes no deployment, so there is none to fail.
        if self._deployments and max_parallel:
            options["health_deadline"] = self._deadline(group)
            options["auto_revert"] = self._update(group, "AutoRevert").truth("AutoRevert")
        return options

    def _update(self, group: Fields, key: str) -> Fields:
        return first_to_set(key, group.child("Update"), self._job.child("Update"))

    def _canaries(self, group: Fields) -> int:
        return self._update(group, "Canary").whole("Canary")

    def _drain_parallel(self, group: Fields) -> int:
        migrate = first_to_set("MaxParallel", group.child("Migrate"), self._job.child("Migrate"))
        if pace := migrate.whole("MaxParallel", 1):
            return pace
        cause = "a drain that moves nothing is not modelled: it moves one copy at a time"
        migrate.warn(cause, "MaxParallel")
        return 1

    def _canary_options(self, group: Fields) -> dict[str, Any]:
        if not (canaries := self._canaries(group)):
            return {}
        if self._kind == "system":
            cause = "a system job's canaries are not modelled: its update waits for no promotion"
        elif not self._deployments:
            cause = (
                "canaries are not modelled unless the job is loaded with deployments=True: "
                "an update takes no extra room"
            )
        else:
            return {"canaries": canaries, "auto_promote": self._promotes_itself}
        self._update(group, "Canary").warn(cause, "Canary")
        return {}

    def _deadline(self, group: Fields) -> float:
        """Nomad retries unhealthy copies until the progress deadline, and without one does not."""
        progress = self._update(group, "ProgressDeadline")
        healthy = self._update(group, "HealthyDeadline")
        return (
            progress.seconds("ProgressDeadline", _PROGRESS_DEADLINE)
            or healthy.seconds("HealthyDeadline", 0)
            or _HEALTHY_DEADLINE
        )
