"""A cluster's settings, as plain data."""

from collections.abc import Mapping, Sequence
from typing import Literal

from fairpack.models import DurationField, Model, Resources


class _Policy(Model, frozen=True, tag_field="policy", tag=str.lower):
    """What running work is charged for a resource.

    A policy's `max_overcommit` caps the requests on a node at that multiple of what is usable.
    """


class Reserved(_Policy, frozen=True):
    """Charge the request."""


class Unchecked(_Policy, frozen=True):
    """Charge nothing."""

    max_overcommit: float | None = None


class Volatile(_Policy, frozen=True):
    """Charge `factor` of the request, or the last hour's peak use if that is more.

    With `memory_per_disk`, a node's factor is `factor` times its own ratio of memory to disk
    over that one, kept within `min_factor` and `max_factor`.
    """

    factor: float = 0.8
    max_overcommit: float | None = None
    memory_per_disk: float | None = None
    min_factor: float = 0.5
    max_factor: float = 1.0


class Reclaim(_Policy, frozen=True):
    """After a full `window`, give back `factor` of what lies above that `percentile` of use."""

    factor: float = 0.8
    window: DurationField = "7d"
    percentile: float = 99
    max_overcommit: float | None = None


Admission = Mapping[str, Reserved | Unchecked | Volatile | Reclaim]

# None of these overcommits disk or swap.
ADMISSION_PRESETS: Mapping[str, Admission] = {
    "reserved": {},
    "reclaim-cpu": {"cpu": Reclaim()},
    "shared-cpu": {"cpu": Unchecked(max_overcommit=4)},
    "dense": {"cpu": Reclaim(), "memory": Volatile()},
}


class Preemption(Model, frozen=True):
    """Lets waiting work evict running work. `max_victims` is per round."""

    margin: float = 0.05
    min_runtime: DurationField = 0
    max_victims: int | None = None


class FairShare(Model, frozen=True):
    """How prices move, and what a blocked job may do to those behind it.

    A job blocked for `hold_after` may hold room (None: never). Without `overtake`, nothing
    starts ahead of a blocked job at all.
    """

    half_life: DurationField = "6h"
    min_price: float = 0.25
    hold_after: DurationField | None = "30m"
    overtake: bool = True


class User(Model, frozen=True):
    """A user's settings in a pool. "*" for either name gives the defaults for what is None."""

    name: str
    pool: str = "default"
    weight: float | None = None
    guarantee: Resources | None = None
    quota: Resources | None = None
    safe_threshold: float | None = None
    share: Resources | None = None


class Retention(Model, frozen=True):
    """How long finished records are kept, and how often to look (None: only on `gc()`)."""

    job: DurationField = "4h"
    evaluation: DurationField = "1h"
    batch_evaluation: DurationField = "24h"
    deployment: DurationField = "1h"
    node: DurationField = "24h"
    allocation: DurationField = "1h"
    interval: DurationField | None = "5m"


class Config(Model, frozen=True):
    """Everything that can be set on a cluster.

    `pool_admission` overrides `admission` for a pool, resource by resource. Measured use is
    forgotten after `stale_after` without a report.
    """

    strategy: Literal["binpack", "spread", "tight"] = "binpack"
    fair_share: FairShare = FairShare()
    preemption: Preemption | None = None
    users: Sequence[User] = []
    admission: Admission = {}
    pool_admission: Mapping[str, Admission] = {}
    stale_after: DurationField = "1h"
    retention: Retention = Retention()
