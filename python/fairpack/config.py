"""A cluster's settings, as plain data."""

from collections.abc import Mapping, Sequence
from typing import Literal

from fairpack.models import DisruptionBudget, DurationField, Model, Resources


class _Policy(Model, frozen=True, tag_field="policy", tag=str.lower):
    """What running work is charged for a resource.

    A policy's `max_overcommit` caps the requests on a node at that multiple of what is usable.
    """


class Reserved(_Policy, frozen=True):
    """The default admission policy, which charges the full request."""


class Unchecked(_Policy, frozen=True):
    """The admission policy that charges nothing.

    Attributes:
        max_overcommit: The most that may be requested on a node, as a multiple of what is usable.
            None means no limit.
    """

    max_overcommit: float | None = None


class Volatile(_Policy, frozen=True):
    """The admission policy that charges part of the request, or the last hour's peak use if more.

    Work that has not been measured is charged its full request.

    Attributes:
        factor: The fraction of the request that is charged.
        max_overcommit: The most that may be requested on a node, as a multiple of what is usable.
            None means no limit.
        memory_per_disk: If set, each node's factor is scaled by its ratio of memory to disk,
            divided by this.
        min_factor: The lowest factor that such scaling may give.
        max_factor: The highest factor that such scaling may give.
    """

    factor: float = 0.8
    max_overcommit: float | None = None
    memory_per_disk: float | None = None
    min_factor: float = 0.5
    max_factor: float = 1.0


class Reclaim(_Policy, frozen=True):
    """The admission policy that gives back part of what work has not used over a long window.

    Steady work is charged its use, plus a margin: the part that is not given back. For work with
    bursts the margin grows, up to five times and never past the request, to cover nine in ten of
    the samples above the percentile. Work that has been measured for less than one window is
    charged its full request.

    Attributes:
        factor: The fraction of the unused request that is given back, unless bursts need it. 1
            leaves no margin, even for bursts.
        window: The period over which use is measured.
        percentile: The percentile of the samples that counts as the use.
        max_overcommit: The most that may be requested on a node, as a multiple of what is usable.
            None means no limit.
    """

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
    """Settings that let waiting work (the claimant) evict running work (its victims).

    Attributes:
        margin: The fraction by which a victim's DRU must exceed the claimant's.
        min_runtime: How long new work is safe from preemption.
        max_victims: The most allocations evicted in one round. None means no limit.
        max_lost_work: The fraction of a pool's time that preemption for DRU may destroy in the long
            run. None means no limit.
    """

    margin: float = 0.05
    min_runtime: DurationField = 0
    max_victims: int | None = None
    max_lost_work: float | None = 0.03


class FairShare(Model, frozen=True):
    """How prices and past use weigh in fair share, and when work may start ahead of a blocked job.

    Attributes:
        half_life: The time in which a price moves halfway to its target.
        min_price: The lowest price. 1 keeps all prices fixed.
        hold_after: How long a job whose turn has come is blocked before it can get a hold (a
            backfill reservation). None turns holds off.
        overtake: Whether other work may start ahead of a blocked job.
        hold_out_of_turn_after: How long a job is blocked before it can get a hold although users
            with a lower DRU are waiting.
        usage_half_life: The time in which past use comes to count half as much, such as "7d". None
            means that past use does not count.
    """

    half_life: DurationField = "6h"
    min_price: float = 0.25
    hold_after: DurationField | None = "30m"
    overtake: bool = True
    hold_out_of_turn_after: DurationField = "12h"
    usage_half_life: DurationField | None = None


class User(Model, frozen=True):
    """A user's settings in one pool.

    A setting that is None is left as it was, or falls back on the defaults.

    Attributes:
        name: The user's name, or "*" to set the defaults for all users.
        pool: The pool's name, or "*" to set the defaults for all pools.
        weight: The user's relative share of a busy pool. It is 1 if never set.
        guarantee: The amounts up to which the user's work goes first and is protected.
        quota: A hard cap on what the user runs.
        safe_threshold: The multiple of the guarantee that is protected. It is 1 if never set.
        share: Amounts that replace the pool's capacity as the divisor in DRU.
        parent: The account that the user is in, or "" for none. An account is a user with children,
            and its settings apply to all below it together.
        max_running: The most copies and rows that the user may run at once, or -1 for no limit.
    """

    name: str
    pool: str = "default"
    weight: float | None = None
    guarantee: Resources | None = None
    quota: Resources | None = None
    safe_threshold: float | None = None
    share: Resources | None = None
    parent: str | None = None
    max_running: int | None = None


class Retention(Model, frozen=True):
    """How long garbage collection keeps finished records, in seconds or as text such as "4h".

    Attributes:
        job: How long a stopped or finished job is kept after its last change.
        evaluation: How long a closed evaluation is kept, unless its job is a batch job.
        batch_evaluation: How long a closed evaluation of a batch job is kept.
        deployment: How long a deployment is kept after it ends.
        node: How long a node is kept after it goes down.
        allocation: How long a row, or an allocation of a service or system job, is kept after it
            ends.
        interval: How often collection runs by itself. None means only when you call `gc`.
        event: How long an event is kept. A forced collection does not shorten it.
        max_events: The most events that are kept, however young. 0 turns events off.
        key: How long a key given to `place` is known. A forced collection does not shorten it.
    """

    job: DurationField = "4h"
    evaluation: DurationField = "1h"
    batch_evaluation: DurationField = "24h"
    deployment: DurationField = "1h"
    node: DurationField = "24h"
    allocation: DurationField = "1h"
    interval: DurationField | None = "5m"
    event: DurationField = "72h"
    max_events: int = 100_000
    key: DurationField = "24h"


class Config(Model, frozen=True):
    """All of a cluster's settings.

    Attributes:
        strategy: Which node fits best: the fullest ("binpack"), the emptiest ("spread"), or the one
            that leaves free room least fragmented ("tight").
        fair_share: The settings for prices, holds and overtaking.
        preemption: The settings for preemption. None turns it off.
        users: Users' settings, which are applied as by `Cluster.set_user`.
        admission: An admission policy for each resource, or one of `ADMISSION_PRESETS`. Other
            resources are `Reserved()`.
        pool_admission: For each pool, policies that override `admission` resource by resource.
        stale_after: How long a usage report stays valid.
        retention: When finished records are deleted.
        assume_healthy_after: How long a copy that takes another's place outside an update must run
            to count as available without `mark_healthy`. None means that it never does.
        disruption_budgets: Budgets, which are applied as by `Cluster.set_disruption_budgets`.
    """

    strategy: Literal["binpack", "spread", "tight"] = "binpack"
    fair_share: FairShare = FairShare()
    preemption: Preemption | None = None
    users: Sequence[User] = []
    admission: Admission = {}
    pool_admission: Mapping[str, Admission] = {}
    stale_after: DurationField = "1h"
    retention: Retention = Retention()
    assume_healthy_after: DurationField | None = "5m"
    disruption_budgets: Sequence[DisruptionBudget] = []
