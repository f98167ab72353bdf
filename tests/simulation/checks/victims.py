"""Preemption pays: it takes the victims that lose least, within a budget, and comes to an end."""

from simulation.checks.peers import is_due_a_copy
from simulation.checks.registry import after
from simulation.losses import capacity_of, loss, share_of
from simulation.movable import spec_of
from simulation.peers import Survey, is_counted_by, must_part
from simulation.residents import is_bound, maybe_as, surely_as
from simulation.room import device_loads, fits, has_quota, is_bursting, occupants, system_claims

# What a pool may lose at once, in its own time: 6 hours where that is worthwhile, and 1 otherwise.
BURST = 7 * 3600
# Far more than any chain of claims that ends.
MOST_EVICTIONS_WITHOUT_INPUT = 12


def _priority(copy):
    return copy.job.spec.priority if copy.job else 50


def _least_dru(model, copy, running):
    """At any prices. Only for a user whose weight is as it was set."""
    ahead = [
        c
        for c in running
        if (c.id <= copy.id if c.group is copy.group else _priority(c) > _priority(copy))
    ]
    share = share_of(ahead, capacity_of(model, copy.pool))
    return model.config.fair_share.min_price * share / model.users.get(copy.user, "weight", 1)


def _is_surely_offered(model, copy, claim, played):
    """Whether the claimant could have evicted it, on a ground on which it did evict."""
    eviction, claimant = claim
    settings, spec = model.config.preemption, copy.job and copy.job.spec
    running = [c for c in model.copies.values() if c.status != "stopping"] + played.stopped
    running = [c for c in running if (c.user, c.pool) == (copy.user, copy.pool)]
    is_fair_game = (
        copy.status == "running"
        and copy.pool == claimant.pool
        and (not spec or (spec.preemptible and not spec.gang and not copy.job.is_per_node))
        and copy.started_at + settings.min_runtime <= model.now
        and not model.users.may_have_guarantee(copy.user)
        and _priority(copy) == min(_priority(c) for c in running if c is not claimant)
    )
    if not is_fair_game:
        return False
    if copy.user == claimant.user:
        return _priority(copy) < _priority(claimant)
    if eviction.ground != "dru":
        return eviction.ground == "guarantee"
    fair_share = model.config.fair_share
    has_past_use = getattr(fair_share, "usage_half_life", None)
    has_own_weight = not model.users.is_in_a_tree(copy.user) and not has_past_use
    least = (1.001 + settings.margin) * eviction.claimant_dru
    return has_own_weight and _least_dru(model, copy, running) > least


def _lone_claim(model, played):
    """The eviction and its claimant, if the round did no more, and only room was lacking."""
    if len(played.placed) != 1 or not played.stopped:
        return None
    claimant = played.placed[0]
    job, spec = claimant.job, claimant.group.spec
    is_plain = not (job.is_per_node or job.spec.gang or job.is_updating or spec.limits)
    is_free = model.config.fair_share.hold_after is None and not has_quota(model, claimant.user)
    is_plain = is_plain and not is_bound(model, spec)
    if is_plain and is_free and all(copy.eviction for copy in played.stopped):
        return played.stopped[0].eviction, claimant
    return None


@after("round")
def victims_lose_least(run, played):
    model = run.model
    if not (claim := _lone_claim(model, played)):
        return
    claimant = claim[1]
    spec, capacity = claimant.group.spec, capacity_of(model, claimant.pool)
    lost = sum(loss(copy, capacity, model.now) for copy in played.stopped)
    for node in model.nodes.values():
        if not node.takes_work or not spec.suits(node) or is_bursting(model, node):
            continue
        if model.moves.may_close(node):
            continue
        before = [c for c in node.staying() if c is not claimant] + model.moves.kept_on(node)
        before += [c for c in played.stopped if c.node is node]
        for copy in node.staying():
            rest = [other for other in before if other is not copy]
            if copy is claimant or not fits(spec, node, rest, system_claims(model, node)):
                continue
            if _is_surely_offered(model, copy, claim, played):
                model.note(f"other victim that would have done, for {claim[0].ground}")
                if (less := loss(copy, capacity, model.now)) < 0.999 * lost:
                    yield f"{played.stopped} lose {lost:.2f}, and {copy} would lose {less:.2f}"


@after("round")
def victim_for_priority_has_a_lower_one(run, played):
    for copy in played.stopped:
        if copy.eviction and copy.eviction.ground == "priority":
            claimant = run.model.jobs[copy.eviction.job].spec
            run.model.note("victim with a negative priority", _priority(copy) < 0)
            if _priority(copy) >= claimant.priority:
                yield f"{copy} has {_priority(copy)}, and {claimant.id} has {claimant.priority}"


def _is_in_the_way(victim, copy):
    """Whether a rule of either may keep the copy from its node while the victim runs."""
    resident = maybe_as(victim)
    return any(
        must_part(spec.labelled(copy.labels), copy.node.spec, resident)
        or any(is_counted_by(spread, copy.group, resident) for spread in spec.skews)
        or (spec.limits and copy.job is victim.job)
        for spec in (copy.group.specs if copy.group else [spec_of(copy)])
    )


def _still_has_room(model, victim):
    node = victim.node
    beside = node.staying() + model.moves.kept_on(node)
    taken = {port for copy in beside for port in copy.ports.values()}
    # During an update it may have started as the stable version.
    specs = filter(None, (victim.placed_as or spec_of(victim), victim.maybe_as))
    return (
        all(fits(spec, node, beside, system_claims(model, node)) for spec in specs)
        and all(load <= 1 for load in device_loads([victim, *beside]).values())
        and taken.isdisjoint(victim.ports.values())
        and not (is_bursting(model, node) or victim.has_burst)
    )


@after("round")
def no_victim_is_needless(run, played):
    model = run.model
    for victim in played.stopped:
        if not victim.eviction or (victim.job and victim.job.spec.gang):
            continue
        if any(has_quota(model, copy.user) for copy in played.placed) or model.moves.live:
            continue
        if victim.was == "pending" and victim.group and victim.place in victim.group.places():
            continue  # It has lost nothing, and has been placed again.
        if model.config.fair_share.hold_after is None and _still_has_room(model, victim):
            model.note("victim that only a rule across jobs needs")
            if not any(_is_in_the_way(victim, copy) for copy in played.placed + played.rows):
                yield f"{victim} could have run on"


def _is_outranked(model, copy, job):
    """Whether it surely is the job's to evict, by priority."""
    spec = copy.job and copy.job.spec
    return (
        (copy.user, copy.pool, copy.status) == (job.spec.user, job.spec.pool, "running")
        and (not spec or (spec.preemptible and not spec.gang and not copy.job.is_per_node))
        and _priority(copy) < job.spec.priority
        and copy.started_at + model.config.preemption.min_runtime <= model.now
    )


@after("settled")
def claimant_evicts_the_peers_in_its_way(run, played):
    model, settings = run.model, run.model.config.preemption
    if not settings or settings.max_victims or not model.config.fair_share.overtake:
        return
    for group in () if model.holds or model.moves.live else model.groups():
        job, spec = group.job, group.spec
        is_free = not (
            has_quota(model, job.spec.user) or model.users.may_have_guarantee(job.spec.user)
        )
        if not (is_free and job.may_preempt and is_due_a_copy(model, group)) or spec.limits:
            continue
        for node in model.nodes.values():
            if node.takes_work and spec.suits(node) and not is_bursting(model, node):
                victims = [c for c in node.copies.values() if _is_outranked(model, c, job)]
                if victims and _fits_without(model, group, node, victims):
                    yield f"{group} waits, and could evict {victims}"


def _fits_without(model, group, node, victims):
    """It does not count on a victim to be near."""
    rest = [copy for copy in model.copies.values() if copy not in victims]
    against = [maybe_as(copy) for copy in rest]
    # A victim is a peer until it has exited, so nothing goes first because of it.
    against += [maybe_as(copy) for copy in victims if group.spec.near]
    survey = Survey(group.spec, group, model.nodes.values(), against, [*map(surely_as, rest)])
    beside = [each for each in occupants(model, node) if each not in victims]
    has_room = fits(group.spec, node, beside, system_claims(model, node))
    return has_room and not survey.obstacles(node.spec)


@after("round")
def lost_work_stays_within_the_budget(run, played):
    """The evictions of one moment are paid for together, however large, and leave a debt."""
    for pool, lost in run.model.lost_work.items():
        if lost.last_at == run.model.now and lost.last:
            run.model.note("eviction for DRU with over an hour's debt", lost.debt_before > 3600)
            if lost.debt_before > 1.001 * (BURST + lost.largest_before):
                yield f"{pool} loses more, with a debt of {lost.debt_before:.0f} s"


@after("round")
def preemption_settles(run, played):
    for (group, place), times in run.model.evictions_since_input.items():
        if times > MOST_EVICTIONS_WITHOUT_INPUT:
            yield f"{group}[{place}] has been evicted {times} times with no input but exits"
