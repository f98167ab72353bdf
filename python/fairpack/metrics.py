"""A cluster's counters and gauges, as plain data and for Prometheus."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from fairpack.cluster import Cluster
from fairpack.errors import FairpackError

if TYPE_CHECKING:
    from prometheus_client import Metric

__all__ = ["SERIES", "Collector", "Series"]


class Series(NamedTuple):
    """One key of `Cluster.metrics()`.

    Attributes:
        help: What the metric measures.
        labels: The names of its labels. Its numbers are nested in one level of dict for each.
    """

    help: str
    labels: tuple[str, ...] = ()


_BY_RESOURCE = ("pool", "resource")

# A name that ends in "_total" is a counter.
SERIES = {
    "allocations_created_total": Series("Allocations ever placed or adopted."),
    "allocations_ended_total": Series("Allocations that have given up their room.", ("status",)),
    "preemptions_total": Series("Allocations told to stop in favour of other work."),
    "rounds_total": Series("Calls of schedule in this process."),
    "round_seconds_total": Series("Time spent in those calls."),
    "allocations": Series("Allocations that hold room.", ("status",)),
    "waiting": Series("Copies that should run and do not, system jobs aside."),
    "jobs": Series("Jobs that have not been collected.", ("state",)),
    "deployments": Series("Jobs whose update is not complete.", ("state",)),
    "nodes": Series("Nodes, each in its gravest state.", ("pool", "state")),
    "resource_usable": Series("Capacity of the nodes that are not down.", _BY_RESOURCE),
    "resource_requested": Series("What the work on them asked for.", _BY_RESOURCE),
    "resource_charged": Series("What admission counts of that.", _BY_RESOURCE),
    "resource_used": Series("The latest measured use that is not stale.", _BY_RESOURCE),
    "resource_price": Series("The resource's price in fair share.", _BY_RESOURCE),
    "user_dru": Series("The DRU of the user's last running allocation.", ("pool", "user")),
    "user_running": Series("What the user's work asked for.", ("pool", "user", "resource")),
}


class Collector:
    """Exports a cluster's metrics to Prometheus, reading them at each scrape.

    Register it with `prometheus_client.REGISTRY.register(Collector(cluster))`.

    Args:
        cluster: The cluster to read.
        prefix: What each metric's name starts with, before an underscore.
        users: Whether to include the series that have a value for each user.

    Raises:
        FairpackError: The `prometheus` extra is not installed.
    """

    def __init__(self, cluster: Cluster, *, prefix: str = "fairpack", users: bool = True) -> None:
        try:
            from prometheus_client import core
        except ImportError as error:
            cause = "the collector needs prometheus-client: install fairpack's `prometheus` extra"
            raise FairpackError(cause) from error
        self._cluster = cluster
        self._prefix = prefix
        self._counter = core.CounterMetricFamily
        self._gauge = core.GaugeMetricFamily
        self._series = {n: s for n, s in SERIES.items() if users or "user" not in s.labels}

    def describe(self) -> Iterator["Metric"]:
        """List the metric families without their values. Prometheus calls it."""
        return self._families({})

    def collect(self) -> Iterator["Metric"]:
        """Read the metric families with their current values. Prometheus calls it."""
        return self._families(self._cluster.metrics())

    def _families(self, values: dict[str, Any]) -> Iterator["Metric"]:
        for name, series in self._series.items():
            kind = self._counter if name.endswith("_total") else self._gauge
            family = kind(f"{self._prefix}_{name}", series.help, labels=series.labels)
            for labels, value in _samples(values.get(name, {})):
                family.add_metric(labels, value)
            yield family


def _samples(value: Any, labels: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], float]]:
    if isinstance(value, dict):
        for label, inner in value.items():
            yield from _samples(inner, (*labels, label))
    else:
        yield labels, value
