"""The events say what the calls and their answers said, once each, and are kept as promised."""

from collections import Counter

from msgspec.structs import replace

import fairpack as fp
from simulation.checks.registry import after
from simulation.expected_events import Expected, expected_events

MOVE_ENDS = {"done": "moved", "dropped": "move_dropped"}
EXITS = ("completed", "failed", "lost")
STOPS = ("stopped", "evicted")


def _differences(model, events, expected, is_whole):
    """A move's event cannot name the job of an allocation that has been collected."""
    events = [_with_job(model, e) if e.kind.startswith("move") else e for e in events]
    left = {}
    for each in expected:
        left.setdefault(each[:4], []).append(each)
    for event in events:
        alike = left.get((event.kind, event.job, event.allocation, event.node), ())
        match = next((each for each in alike if each.words in event.reason), None)
        if match is None:
            yield f"{event} is not expected{f', but {alike[0]} is' if alike else ''}"
        else:
            alike.remove(match)
    if is_whole:
        yield from (f"{e} is missing" for alike in left.values() for e in alike if e.is_sure)


def _with_job(model, event):
    if event.job is None and event.allocation in model.collected:
        return replace(event, job=model.job_of[event.allocation])
    return event


def _is_judged_later(model, call, event):
    if event.kind.startswith("deployment"):
        is_steered = call.method in ("stop", "promote", "revert") and call.arguments[0] == event.job
        is_submitted = call.method == "submit" and call.arguments[0].id == event.job
        return is_steered or is_submitted or (call.method == "schedule" and event.job in model.jobs)
    return event.kind in MOVE_ENDS.values() and bool(model.moves.live or call.method == "move")


@after("call")
def events_are_numbered_in_a_row(run, call):
    news = run.log.news
    first = news.since + 1 if news.is_whole else news.last + 1 - len(news.events)
    numbers = [event.number for event in news.events]
    if numbers != list(range(first, news.last + 1)):
        yield f"after {news.since} come {numbers}, and the last is {news.last}"


@after("call")
def events_have_the_time_of_their_call(run, call):
    for event in run.log.news.events:
        if event.time != (run.log.time or 0):
            yield f"{event} happened at {run.log.time}"


@after("call")
def events_are_what_the_call_told(run, call):
    model, news = run.model, run.log.news
    expected = list(expected_events(model, call))
    events = [event for event in news.events if not _is_judged_later(model, call, event)]
    for event in news.events:
        model.note(f"event: {event.kind}")
        if event.kind == "deployment_reverted":
            expected.append(Expected("submitted", event.job))
    if not news.is_whole and call.method in ("schedule", "revert"):
        events = [event for event in events if event.kind != "submitted"]
    yield from _differences(model, events, expected, news.is_whole)


@after("call")
def stops_come_before_placements(run, call):
    kinds = [event.kind for event in run.log.news.events if event.kind in ("placed", *STOPS)]
    if kinds != sorted(kinds, key="placed".__eq__):
        yield f"a round has {kinds}"


@after("call")
def allocation_has_a_legal_life(run, call):
    log = run.log
    for event in log.news.events:
        if event.allocation is None or event.kind.startswith("move"):
            continue
        life = log.lives.setdefault(event.allocation, [])
        if not (_may_follow(life, event) if life else event.kind == "placed" or log.has_gaps):
            yield f"{event} follows {life}"
        life.append(event)


def _may_follow(life, event):
    last = life[-1]
    if (event.job, event.node) != (last.job, last.node) or last.kind in EXITS:
        return False
    if last.kind in STOPS:
        return event.kind in EXITS
    if event.kind == "started":
        return all(earlier.kind not in ("started", "unhealthy") for earlier in life)
    return event.kind != "placed"


@after("call")
def deployment_ends_once_after_it_starts(run, call):
    log = run.log
    for event in log.news.events:
        stage = event.kind.removeprefix("deployment_")
        if stage == event.kind or stage in ("promoted", "reverted"):
            continue
        was_under_way = log.deploying.get(event.job, None if log.has_gaps else False)
        # A system job's update can fail, and has no record of a deployment.
        if stage != "failed" and was_under_way == (stage == "started"):
            yield f"{event} comes while {'one' if was_under_way else 'none'} is under way"
        log.deploying[event.job] = stage == "started"


@after("deployment")
def events_tell_how_an_update_went(run, report):
    log, before, now = run.log, report.before, report.after
    if not log or not log.news.is_whole or report.call == "query":
        return
    is_steered = report.call != "submit"
    is_reverted = is_steered and now.version != before.version
    has_failed = now.status == "failed" or (is_reverted and report.call == "schedule")
    happened = {
        "reverted": is_reverted,
        "failed": is_steered and has_failed and before.status != "failed",
        "promoted": is_steered
        and _has_canaries(before)
        and not (_has_canaries(now) or is_reverted),
    }
    for what, times in happened.items():
        if len(events := log.about(report.job.id, f"deployment_{what}")) != times:
            yield f"{before!r} became {now!r}, and the events of being {what} are {events}"


def _has_canaries(deployment):
    return any(line.canaries for line in deployment.groups)


@after("moves")
def events_tell_how_moves_ended(run, update):
    if run.log and run.log.move_ends is not None:
        expected = [
            Expected(
                MOVE_ENDS[move.status],
                run.model.job_of.get(move.allocation),
                move.allocation,
                move.source,
                move.reason or move.target,
            )
            for move in update.ended
        ]
        yield from _differences(run.model, run.log.move_ends, expected, is_whole=True)


@after("no call")
def what_is_undone_leaves_no_events(run, what):
    news = run.log.news
    run.model.note(f"no events after {what}")
    if news.last != news.since:
        yield f"{what} left {news.events}"


@after("kept events")
def events_stay_as_they_were_first_read(run, kept):
    """Collection renumbers nodes, and forgets their names and those of jobs."""
    gone = {event.node for event in kept} - run.model.nodes.keys() - {None}
    run.model.note("events read again after their node has gone", bool(gone))
    for event in kept:
        if event != run.log.seen.get(event.number):
            yield f"{run.log.seen.get(event.number)} has become {event}"
    if [event.number for event in kept] != list(range(kept.expired + 1, run.log.news.last + 1)):
        yield f"{len(kept)} events are kept and {kept.expired} gone, of {run.log.news.last}"


@after("kept events")
def one_job_has_its_own_events(run, kept):
    for job, _ in Counter(event.job for event in kept if event.job).most_common(1):
        since = kept[len(kept) // 2].number
        own = [event for event in kept if event.job == job and event.number > since]
        if (told := run.cluster.events(since, job)) != own:
            yield f"since {since}, {job} has {own}, not {told}"


@after("kept events")
def events_are_kept_no_longer_than_promised(run, kept):
    log = run.log
    if len(kept) > log.most:
        yield f"{len(kept)} are kept, with max_events={log.most}"
    oldest = next((event for event in kept if event.number > log.last_undated), None)
    if oldest and oldest.time + log.age < log.collected_at:
        yield f"{oldest} has outlasted a pass at {log.collected_at}"


@after("kept events")
def events_are_kept_as_long_as_promised(run, kept):
    log = run.log
    if kept.expired and len(kept) < log.most:
        run.model.note("events gone for their age")
        youngest = log.seen.get(kept.expired)
        if youngest and log.time < youngest.time + log.age:
            yield f"{youngest} is gone at {log.time}, and {len(kept)} are kept"
    elif kept.expired:
        run.model.note("events gone for their number")


@after("kept events")
def reader_who_is_behind_is_told(run, kept):
    for since in range(max(1, kept.expired - 1), kept.expired + 1):
        try:
            is_right = run.cluster.events(since) == kept and since == kept.expired
        except fp.EventsExpiredError:
            is_right = since < kept.expired
        if not is_right:
            yield f"the events up to {kept.expired} are gone, and a reader at {since} is misled"
