"""A key makes `place` safe to repeat, for as long as `Retention.key` says and no longer."""

from simulation.checks.registry import after


@after("placing")
def repeated_key_gets_the_same_rows(run, placing):
    first = placing.first
    if first and first.request == placing.request:
        run.model.note("key that is repeated")
        ended = (row.id >= 0 and row.id not in run.model.copies for row in first.rows)
        run.model.note("key that is repeated after a row has ended", any(ended))
        if placing.rows != first.rows:
            yield f"it got {first.rows}, and then {placing.rows}"


@after("placing")
def repeated_key_places_nothing(run, placing):
    if placing.first and (listed := len(run.cluster.allocations())) != len(run.model.copies):
        yield f"there were {len(run.model.copies)} allocations, and are {listed}"


@after("placing")
def key_is_refused_with_another_ask(run, placing):
    if placing.first and placing.first.request != placing.request:
        run.model.note("key with another ask")
        if placing.rows is not None:
            yield f"it was used for {placing.first.request}, and is accepted for {placing.request}"


@after("placing")
def new_or_expired_key_gets_new_rows(run, placing):
    if placing.first:
        return
    if placing.rows is None:
        yield f"{placing.request} is refused"
    elif old := [row for row in placing.rows if 0 <= row.id <= run.model.last_id]:
        yield f"{old} are not new"
