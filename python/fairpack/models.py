"""What a caller describes: nodes, jobs and the rules between them.

These are plain data. They are checked when a cluster is handed them, not when they are built.
"""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct

MAX_AMOUNT = 2**31 - 1

Amount = int | float | str
Resources = Mapping[str, Amount]
Duration = int | float | str | timedelta
if TYPE_CHECKING:
    DurationField = Duration
else:
    # msgspec decodes by these annotations, and cannot tell an encoded timedelta from text.
    DurationField = int | float | str
JobType = Literal["service", "batch", "system", "sysbatch"]
NodeStatus = Literal["ready", "down", "disconnected"]
NodeMode = Literal["eligible", "ineligible", "draining"]


class Model(
    Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True, forbid_unknown_fields=True
):
    """The options that all models share."""


class Device(Model, frozen=True):
    """`count` devices of one kind and model.

    A node's devices are numbered from 0 through its whole list. `unhealthy` counts from 0 within
    this entry; an unhealthy device keeps its number and takes no new work.
    """

    kind: str = "gpu"
    count: int = 1
    model: str = ""
    vendor: str = ""
    attributes: Mapping[str, str] = {}
    unhealthy: Sequence[int] = []


class Node(Model, frozen=True):
    """A machine. `cpu` is in thousandths of a core; `memory`, `swap` and `disk` are in MiB.

    `name` is what `${node.unique.name}` sees, and defaults to the id. `networks` names the host
    networks, each with ports of its own. `dynamic_ports` is an inclusive range.
    """

    id: str
    resources: Resources = {}
    reserved: Resources = {}
    devices: Sequence[Device] = []
    allow_swap: bool = False
    datacenter: str = "dc1"
    pool: str = "default"
    node_class: str = ""
    attributes: Mapping[str, str] = {}
    meta: Mapping[str, str] = {}
    name: str = ""
    networks: Sequence[str] = ("default",)
    reserved_ports: Sequence[int] = []
    dynamic_ports: tuple[int, int] = (20000, 32000)
    status: NodeStatus = "ready"
    mode: NodeMode = "eligible"


class Constraint(Model, frozen=True):
    """A hard rule, such as `Constraint("${meta.rack}", "distinct_property", "2")`.

    A rule on `${device.*}` limits the devices that the ask may use; `device` narrows it to one
    kind.
    """

    attribute: str = ""
    operator: str = "="
    value: str | int = ""
    device: str = ""


class Affinity(Model, frozen=True):
    """A preference for nodes that match or, with a negative weight (down to -100), against them."""

    attribute: str
    operator: str = "="
    value: str | int = ""
    weight: int = 50


class Spread(Model, frozen=True):
    """A preference for an even balance over a property's values, or for `targets` in percent."""

    attribute: str
    weight: int = 50
    targets: Mapping[str, float] = {}


class Port(Model, frozen=True):
    """A port on the node: `static` if given, otherwise one from the node's dynamic range."""

    label: str
    static: int | None = None
    network: str = "default"


class Reschedule(Model, frozen=True):
    """When failed work runs again: at most `attempts` times (None: always) within `interval`."""

    attempts: int | None = None
    interval: DurationField = "24h"
    delay: DurationField = "30s"
    backoff: Literal["constant", "exponential", "fibonacci"] = "exponential"
    max_delay: DurationField = "1h"


class Group(Model, frozen=True):
    """`count` copies of one piece of work, each of which becomes an allocation on one node.

    `resources` may also hold `memory_max`, a burst limit that plays no part in fit. `payload` is
    the caller's own plain data. `prefer` lists node ids. `avoid_swap` insists on a node where
    nobody swaps, and `dedicated_cpu` is charged in full under every admission policy.
    """

    name: str
    count: int = 1
    resources: Resources = {}
    constraints: Sequence[Constraint] = []
    spreads: Sequence[Spread] = []
    affinities: Sequence[Affinity] = []
    ports: Sequence[Port] = []
    prefer: Sequence[str] = []
    max_parallel: int = 0
    payload: Any = None
    reschedule: Reschedule | None = None
    dedicated_cpu: bool = False
    avoid_swap: bool = False


class Job(Model, frozen=True):
    """Groups that are submitted, updated and stopped together.

    The pool "all" means every node. A `template`, such as a periodic job, is kept but never run.
    """

    id: str
    groups: Sequence[Group] = []
    type: JobType = "service"
    user: str = "default"
    priority: int = 50
    gang: bool = False
    constraints: Sequence[Constraint] = []
    spreads: Sequence[Spread] = []
    affinities: Sequence[Affinity] = []
    datacenters: Sequence[str] = ("*",)
    pool: str = "default"
    preemptible: bool = True
    expected_runtime: DurationField | None = None
    template: bool = False


class Adoption(Model, frozen=True):
    """Work that already runs on `node`, for `Cluster.adopt`.

    With `job` it is copy `index` of `group`, and `resources` defaults to the group's. Without,
    it belongs to `user`, like a row from `place`. Devices that are not listed are chosen.
    """

    node: str
    job: str | None = None
    group: str | None = None
    index: int | None = None
    resources: Resources | None = None
    devices: Sequence[int] = []
    ports: Mapping[str, int] = {}
    user: str = "default"
    external_id: str | None = None
    status: Literal["running", "stopping", "complete"] = "running"
