"""A cluster scheduler that you import: hand it nodes and jobs, and get back a plan."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from fairpack._core import __version__
from fairpack.cluster import Cluster
from fairpack.config import (
    ADMISSION_PRESETS,
    Config,
    FairShare,
    Preemption,
    Reclaim,
    Reserved,
    Retention,
    Unchecked,
    User,
    Volatile,
)
from fairpack.deployments import Deployment
from fairpack.errors import (
    EventsExpiredError,
    FairpackError,
    FairpackWarning,
    FileError,
    InputError,
    InternalError,
    NotFoundError,
    StoreError,
)
from fairpack.events import Event, Events
from fairpack.explanations import Explanation, Headroom, QueueEntry
from fairpack.models import (
    Adoption,
    Affinity,
    Constraint,
    Device,
    DisruptionBudget,
    Group,
    Job,
    Node,
    Peers,
    Port,
    Reschedule,
    Spread,
    Taint,
    Toleration,
)
from fairpack.packing import Packing, pack
from fairpack.rebalancing import Move, MoveStatus, RebalancePlan
from fairpack.records import Collection, Finished
from fairpack.results import Allocation, Allocations, Plan, Rows

__all__ = [
    "ADMISSION_PRESETS",
    "Adoption",
    "Affinity",
    "Allocation",
    "Allocations",
    "Cluster",
    "Collection",
    "Config",
    "Constraint",
    "Deployment",
    "Device",
    "DisruptionBudget",
    "Event",
    "Events",
    "EventsExpiredError",
    "Explanation",
    "FairShare",
    "FairpackError",
    "FairpackWarning",
    "FileError",
    "Finished",
    "Group",
    "Headroom",
    "InputError",
    "InternalError",
    "Job",
    "Move",
    "MoveStatus",
    "Node",
    "NotFoundError",
    "Packing",
    "Peers",
    "Plan",
    "Port",
    "Preemption",
    "QueueEntry",
    "RebalancePlan",
    "Reclaim",
    "Reschedule",
    "Reserved",
    "Retention",
    "Rows",
    "Spread",
    "StoreError",
    "Taint",
    "Toleration",
    "Unchecked",
    "User",
    "Volatile",
    "__version__",
    "pack",
]

if TYPE_CHECKING:
    from fairpack import formats as formats
    from fairpack import host as host
    from fairpack import kubernetes as kubernetes
    from fairpack import metrics as metrics
    from fairpack import nomad as nomad
    from fairpack import sim as sim
else:

    def __getattr__(name: str) -> ModuleType:
        # Loaded on first use, so that importing fairpack needs only NumPy and msgspec.
        if name in ("formats", "host", "kubernetes", "metrics", "nomad", "sim"):
            return import_module(f"fairpack.{name}")
        raise AttributeError(f"module 'fairpack' has no attribute {name!r}")
