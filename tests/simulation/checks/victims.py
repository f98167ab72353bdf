"""Preemption pays: it takes the victims that lose least, within a budget, and comes to an end."""

from simulation.checks.registry import after
from simulation.losses import capacity_of, loss, share_of
from simulation.room import fits, has_quota, is_bursting, system_claims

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
    has_own_weight = not model.users.is_in_a_tree(copy.user) and not fair_share.usage_half_life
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
