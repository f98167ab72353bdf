"""Whose place a new copy takes, and so how long it awaits health: the table in docs/services.md."""

from math import inf

from simulation.rules import MOVED

FOR_UPDATE = ("updated", "rules changed")


def judge(copy, slot, beside, assumed_after, is_under_a_budget):
    """`beside` are the other copies with its index, as under surge or with canaries."""
    group, spec = copy.group, copy.group.spec
    is_new = copy.revision == spec.revision and spec.suits(copy.node)
    maybe_stable = any(
        other.revision == copy.revision and other.suits(copy.node) for other in group.specs[1:]
    )
    copy.is_misfit = not spec.suits(copy.node)
    copy.maybe_misfit = copy.is_misfit or maybe_stable

    role = _role(copy, slot, beside, is_new, maybe_stable)
    role = _under_options(role, spec, is_under_a_budget)
    copy.role = "uncertain" if role == "restart or update" else role
    copy.least_trial, copy.most_trial = {
        "first": (0, 0),
        "unchecked": (0, 0),
        "update": (inf, inf),
        "drain": (assumed_after, assumed_after),
        "restart": (assumed_after, assumed_after),
        "restart or update": (assumed_after, inf),
        "uncertain": (0, inf),
    }[role]

    copy.begins_trial = role == "update" and slot.on_trial != spec.version
    is_extra_again = bool(beside) and slot.had_new_copy
    slot.had_new_copy |= is_new
    copy.follows_trial = slot.maybe_on_trial or is_extra_again
    if copy.begins_trial:
        slot.on_trial = slot.tried = spec.version
        slot.on_trial_since, slot.trial_failures = inf, 0
    elif role != "update":
        slot.on_trial = None
    slot.maybe_on_trial = copy.role in ("update", "uncertain")
    if is_new and copy.role == "uncertain":
        slot.maybe_tried = spec.version


def _role(copy, slot, beside, is_new, maybe_stable):
    group, job, version = copy.group, copy.job, copy.group.spec.version
    replaces = slot.left_for in FOR_UPDATE or any(other.surely_outdated for other in beside)
    is_drain = slot.left_for == "drained" or any(other.node.mode == "draining" for other in beside)
    is_drain |= copy.placed_for == MOVED
    is_retry = slot.on_trial == version

    is_forgotten = slot.is_uncertain and (not replaces or copy.revision == slot.last)
    may_be_old = job.is_going_back or maybe_stable or not is_new
    returns_beside_a_canary = beside and not is_drain and may_be_old
    if is_forgotten or slot.was_shared or returns_beside_a_canary:
        return "uncertain"
    if is_new and job.is_going_back and is_drain:
        return "restart or update"
    if is_new and job.is_updating and slot.tried == version and not is_retry:
        return "restart or update"
    follows_old_copy = slot.last not in (None, copy.revision)
    falls_back = group.has_fallback and not group.is_going_back
    falls_back = falls_back and (not job.is_per_node or group.specs[-1].suits(copy.node))
    is_untried = (follows_old_copy or slot.is_late) and group.specs[-1].revision != copy.revision
    spreads = is_untried and falls_back and group.is_under_way()
    if is_new and not maybe_stable and (replaces or spreads or is_retry):
        return "update"
    if slot.last is None:
        return "uncertain" if job.is_updating else "first"
    is_after_extra = slot.had_new_copy and job.is_updating
    may_be_updated = is_new and (maybe_stable or slot.last_version != version or is_after_extra)
    if slot.maybe_on_trial or replaces or may_be_updated:
        return "restart or update"
    return "drain" if is_drain else "restart"


def _under_options(role, spec, is_under_a_budget):
    if not spec.keeps_up:
        return "uncertain"
    if not (spec.checks_health or is_under_a_budget):
        return "unchecked"
    return "uncertain" if "update" in role and not spec.checks_updates else role
