"""`explain` agrees with the round."""

from simulation.checks.registry import after

BLOCKED = ("never_fits", "no_room", "limited", "over_quota", "held", "gang", "behind")


@after("forecast")
def verdict_foretells_the_round(run, forecast):
    explanations, played = forecast
    placed = {(copy.job.id, copy.group.name) for copy in played.placed if not copy.move}
    for name, explanation in explanations.items():
        for group in explanation.groups:
            run.model.note(f"verdict {group.verdict}")
            is_placed = (name, group.group) in placed
            if group.verdict in (BLOCKED if is_placed else ("fits",)):
                outcome = "places some" if is_placed else "places none"
                yield f"{name}.{group.group} is {group.verdict!r}, and the round {outcome}"


@after("inspection")
def waiting_agrees_with_explain(run, played):
    told = {name: run.cluster.explain(name).waiting for name in run.model.jobs}
    if sum(told.values()) != played.waiting:
        yield f"the plan has {played.waiting} waiting, and explain {told}"
