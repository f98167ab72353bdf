"""A bad version spreads no further than its trial."""

from simulation.checks.floor import chosen_stops
from simulation.checks.registry import after
from simulation.trials import FOR_UPDATE


def _on_trial(model, group):
    """The places where the version has never been healthy, but for those that have no room."""
    places = {c.place for c in group.active.values() if c.revision == group.spec.revision}
    attempts = group.spec.group.reschedule.attempts
    return [
        place
        for place, slot in group.slots.items()
        if slot.on_trial == group.spec.version
        # On a node that only the new rules allow, a system job has no other version to run.
        if place not in model.nodes or not group.stable or group.stable.suits(model.nodes[place])
        if place not in model.nodes or model.nodes[place].takes_work or place in places
        if place in places
        or model.now < slot.retry_from
        or (attempts is not None and slot.trial_failures > attempts)
    ]


@after("round")
def version_spreads_no_further_than_its_trial(run, played):
    for group, change in played.changes.items():
        spec = group.spec
        begun = [copy for copy in change.placed if copy.begins_trial and not copy.follows_trial]
        if not begun or not group.has_fallback or group.is_going_back:
            continue
        on_trial = _on_trial(run.model, group)
        most = spec.canaries if group.awaits_promotion else max(spec.max_parallel, spec.canaries)
        if (spec.max_parallel or group.awaits_promotion) and len(on_trial) > most:
            yield f"{begun} start, so {on_trial} have never been healthy; {most} may"


@after("round")
def old_copies_wait_for_promotion(run, played):
    for group, change in played.changes.items():
        if not group.awaits_promotion or not group.stable:
            continue
        kept = {
            copy.place
            for copy in group.active.values()
            if copy.revision == group.stable.revision or copy.revision != group.spec.revision
        }
        for copy in chosen_stops(run.model, group, change):
            is_old = copy.revision == group.stable.revision and copy.place not in kept
            # An earlier update's canary may differ from the stable version only in its rules.
            is_old &= not copy.is_extra or copy.placed_as.version == group.stable.version
            if copy.reason in FOR_UPDATE and is_old and run.model.wants(copy):
                yield f"{copy} is stopped as {copy.reason!r} before promotion"
        new = [copy for copy in group.active.values() if copy.revision == group.spec.revision]
        new = [copy for copy in new if copy.id not in group.earlier]
        most = group.spec.canaries + len(group.already_new - group.active.keys())
        if len(new) > most and any(copy in new for copy in change.placed):
            yield f"{new} run before promotion, with canaries={group.spec.canaries}"


@after("round")
def failed_update_replaces_no_more(run, played):
    for group, change in played.changes.items():
        if group.job.has_failed and group.has_fallback and not group.is_going_back:
            for copy in change.placed:
                if copy.begins_trial and not copy.follows_trial:
                    yield f"{copy} starts after its update has failed"
