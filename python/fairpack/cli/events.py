"""`fairpack events`: what has happened in a stored cluster, and why."""

import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass

import click

from fairpack import internals
from fairpack.cli import cpu_units, event_feed, failures, summary, terminal
from fairpack.cli.event_lines import Lines
from fairpack.cli.event_story import Story
from fairpack.cluster import Cluster
from fairpack.errors import NotFoundError
from fairpack.events import Event, Events
from fairpack.explanations import Explanation, explanation_lines
from fairpack.messages.suggestions import closest, quote
from fairpack.messages.wording import abridged, cpu_unit_note
from fairpack.sim.report.overview import with_node_names
from fairpack.sim.whatif.selection import NodeNames, select_node


@click.command("events")
@click.argument("state")
@click.option(
    "--job",
    metavar="ID",
    help="Tell this job's story: its events, those of its nodes that explain them, and how it "
    "stands now.",
)
@click.option("--node", metavar="NODE", help="Only the events of this node and its work.")
@click.option(
    "--allocation", type=click.IntRange(min=1), metavar="ID", help="Only this allocation's events."
)
@click.option(
    "--since",
    type=click.IntRange(min=0),
    default=0,
    metavar="N",
    help="Only the events after number N.",
)
@click.option(
    "--tail", type=click.IntRange(min=0), metavar="N", help="Only the last N of the events so far."
)
@click.option("-f", "--follow", is_flag=True, help="Go on to print new events, until Ctrl-C.")
@click.option(
    "--json", "as_json", is_flag=True, help="Print JSON: with --follow, one event to a line."
)
def command(
    state: str,
    job: str | None,
    node: str | None,
    allocation: int | None,
    since: int,
    tail: int | None,
    follow: bool,
    as_json: bool,
) -> None:
    """Show what has happened in STATE, and why. It may be open in a running service.

    STATE is a state file or a postgresql:// URL. It is only read.

    \b
    Examples:
      fairpack events state.db --job web
      fairpack events state.db --follow --tail 10
    """
    wanted = _Wanted(job, node, allocation, since, tail)
    if not follow:
        _list(state, wanted, as_json)
        return
    try:
        _follow(state, wanted, as_json)
    except KeyboardInterrupt:  # It is how this ends, so there is no error to report.
        sys.exit(failures.INTERRUPTED)


@dataclass
class _Wanted:
    """The options that choose events. Call `first` once, and then `later`."""

    job: str | None
    node: str | None
    allocation: int | None
    since: int
    tail: int | None
    _story: Story | None = None

    def check(self, cluster: Cluster, kept: Events) -> Iterator[NotFoundError]:
        """Gives an error for each name that is neither in the cluster nor in its events."""
        if self.job is not None and not any(event.job == self.job for event in kept):
            try:
                internals.job_outline(cluster, self.job)
            except NotFoundError:
                jobs = {job.id for job in internals.job_outlines(cluster)}
                jobs |= {event.job for event in kept if event.job is not None}
                yield _unknown("job", self.job, jobs, cluster, kept)
        if self.node is not None and not any(event.node == self.node for event in kept):
            try:
                self.node = select_node(cluster, self.node, "--node")
            except NotFoundError:
                nodes = {node.name or node.id for node in cluster.nodes()}
                nodes |= {event.node for event in kept if event.node is not None}
                yield _unknown("node", self.node, nodes, cluster, kept)

    def first(self, cluster: Cluster, kept: Events) -> list[Event]:
        event_feed.tell_of_gap(
            "warning" if self.since else "note", cluster, self.since, kept.expired
        )
        if self.since > kept.last:
            terminal.tell("note", f"the latest event is number {kept.last}")
        if self.job is not None:
            self._story = Story(self.job, cluster, kept)
        events = [event for event in self.later(kept) if event.number > self.since]
        return events if self.tail is None else events[max(len(events) - self.tail, 0) :]

    def later(self, events: Sequence[Event]) -> list[Event]:
        return [
            event
            for event in (self._story.pick(events) if self._story else events)
            if self.node in (None, event.node) and self.allocation in (None, event.allocation)
        ]


def _list(state: str, wanted: _Wanted, as_json: bool) -> None:
    with terminal.progress("Reading"):
        cluster = Cluster.load(state)
        kept = cluster.events()
    for error in wanted.check(cluster, kept):
        raise error
    events = wanted.first(cluster, kept)
    if as_json:
        answer = {"events": events, "last": kept.last, "expired": kept.expired}
        story = {} if wanted.job is None else {"explanation": _standing(cluster, wanted.job)}
        terminal.show_json(answer | story)
        return
    _write(Lines().of(events, cluster))
    if not events:
        why = "" if cluster.config.retention.max_events else f"; {event_feed.retention(cluster)}"
        terminal.tell("note", f"there are no {'such ' if kept else ''}events{why}")
    if wanted.job is not None:
        _show_standing(cluster, wanted.job, after_lines=bool(events))


def _follow(state: str, wanted: _Wanted, as_json: bool) -> None:
    with terminal.progress("Reading"):
        feed = event_feed.Feed(state)
    lines = Lines()

    def show(events: list[Event]) -> None:
        if as_json:
            for event in events:
                terminal.show_json(event)
            sys.stdout.flush()
        else:
            _write(lines.of(events, feed.cluster))

    with closing(feed):
        kept = feed.cluster.events()
        for error in wanted.check(feed.cluster, kept):
            terminal.tell("warning", error)  # It may yet come.
        if not feed.cluster.config.retention.max_events:
            terminal.tell("warning", event_feed.retention(feed.cluster))
        show(wanted.first(feed.cluster, kept))
        for events in feed.after(max(kept.last, wanted.since)):
            show(wanted.later(events))


def _write(lines: Iterator[str]) -> None:
    """Past rich, which takes too long over each of 100,000 lines."""
    stream = terminal.console().file
    stream.writelines(f"{line}\n" for line in lines)
    stream.flush()


def _unknown(
    kind: str, name: str, known: Collection[str], cluster: Cluster, kept: Events
) -> NotFoundError:
    cause = f"there is no {kind} {quote(name)}, and no event of one"
    if kept.expired:
        cause += f" ({event_feed.retention(cluster)})"
    # Many share a long prefix, and people leave that out.
    containing = (each for each in sorted(known) if name and name.lower() in each.lower())
    if meant := closest(name, known) or next(containing, None):
        cause += f"; did you mean {quote(meant)}?"
    elif known:
        cause += f"; the {kind}s are {abridged([quote(each) for each in sorted(known)])}"
    return NotFoundError(cause, f"--{kind}")


def _standing(cluster: Cluster, job: str) -> Explanation | None:
    with suppress(NotFoundError):
        return cluster.explain(job)
    return None


def _show_standing(cluster: Cluster, job: str, *, after_lines: bool) -> None:
    if after_lines:
        terminal.show()
    if (answer := _standing(cluster, job)) is None:
        terminal.show(f"Now: {job} has been garbage collected.")
        return
    lines = list(explanation_lines(with_node_names(answer, NodeNames(cluster))))
    if not answer.waiting:  # The details are then only scores.
        lines = [line for line in lines if not line.startswith("  ")]
    terminal.show("Now:")
    summary.show_lines(lines)
    if cpu_unit_note(lines):
        summary.show_lines(cpu_unit_note(lines, cpu_units.counts_mhz(cluster.nodes())), "dim")
