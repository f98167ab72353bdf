"""`fairpack rescue`: save what is whole of a damaged store."""

from collections.abc import Iterator
from typing import Any

import click

from fairpack import store
from fairpack.cli import terminal
from fairpack.cluster import Cluster
from fairpack.messages.wording import counted
from fairpack.store.rescue import Rescue, rescue


@click.command("rescue")
@click.argument("damaged")
@click.argument("new")
@click.option("--json", "as_json", is_flag=True, help="Print the same as JSON.")
def command(damaged: str, new: str, as_json: bool) -> None:
    """Save what is whole of DAMAGED to NEW, and say what was lost.

    Each is a state file or a postgresql:// URL. DAMAGED is only read, and NEW must hold no cluster.
    NEW issues no allocation id or event number that DAMAGED did.

    \b
    Example:
      fairpack rescue state.db rescued.db

    Exits with 0 once NEW is written, whatever was lost, and with 2 if nothing could be saved.
    """
    with terminal.progress("Rescuing"):
        facts = _facts(rescue(damaged, new), new)
    if as_json:
        terminal.show_json(facts)
        return
    for line in _lines(facts):
        terminal.show(line)


def _facts(found: Rescue, new: str) -> dict[str, Any]:
    cluster, ids = Cluster.load(new), found.lost_allocation_ids
    return {
        "saved_to": store.name_of(new),
        "damage": found.damage,
        "last_whole_commit": found.last_whole_commit,
        "now": cluster.now,
        "running": len(cluster.allocations()),
        "lost_commits": found.last_commit - found.last_whole_commit,
        "more_may_be_lost": not found.is_exact,
        "lost_allocation_ids": {"first": ids[0], "last": ids[-1]} if ids else None,
        "next_allocation_id": found.next_allocation_id,
        "next_event_number": found.next_event_number,
    }


def _lines(facts: dict[str, Any]) -> Iterator[str]:
    whole, lost = facts["last_whole_commit"], facts["lost_commits"]
    yield f"The state is damaged: {facts['damage']}." if facts["damage"] else "No damage was found."
    when = "" if facts["now"] is None else f", when the cluster's time was {facts['now']:.0f}"
    running = counted(facts["running"], "live allocation")
    yield f"Saved to {facts['saved_to']}: the state at commit {whole:,}{when}, with {running}."
    if lost:
        more = ", and perhaps more" if facts["more_may_be_lost"] else ""
        yield f"Lost: {counted(lost, 'commit')} after that{more}."
    elif facts["more_may_be_lost"]:
        yield "Later commits may have been lost; nothing says how many were made."
    else:
        yield "No commit was lost."
    if ids := facts["lost_allocation_ids"]:
        which = f"{ids['first']:,} to {ids['last']:,}"
        yield f"Allocations {which} may be running, unknown to it. Stop or adopt them."
    if lost:
        yield "Work that ended in the lost commits is live again, so check it against the nodes."
    yield f"The next allocation id is {facts['next_allocation_id']:,}."
