"""`fairpack what-if`: what would move, and what would be stranded."""

import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import click
from msgspec.structs import asdict, replace

from fairpack.cli import arguments, outcomes, terminal
from fairpack.cli import inputs as shared
from fairpack.cli.arguments import Command
from fairpack.cli.outcomes import heading, total
from fairpack.cluster import Cluster
from fairpack.formats.source import with_locations
from fairpack.messages.wording import counted
from fairpack.models import Node
from fairpack.sim.whatif import Move, Outcome, what_if
from fairpack.sim.whatif.selection import select_nodes

_COUNTS = {"callback": arguments.counts}
_MAX_NEW_NODES = 100_000


def _many(name: str, metavar: str, help: str, **more: Any) -> Callable[[Command], Command]:
    return click.option(name, multiple=True, metavar=metavar, help=help, **more)


@click.command("what-if")
@click.argument("jobs", nargs=-1)
@_many("--lose", "NODES", "Lose a node, or all that have a value: rack=r3.")
@_many("--drain", "NODES", "Drain a node, or all that have a value.")
@_many("--add", "FILE", "Add the nodes of a file.")
@_many("--add-like", "NODE=COUNT", "Add copies of a node.", **_COUNTS)
@_many("--submit", "FILE", "Submit or update the jobs of a file.")
@_many("--scale", "JOB[.GROUP]=COUNT", "Set a count, or change it: +2, -2.", **_COUNTS)
@_many("--stop", "JOB", "Stop a job.")
@click.option("--lose-any", metavar="PROPERTY", help="Then try losing each rack, zone or node.")
@shared.options()
@click.option("--save", metavar="FILE", help="Save the cluster, unchanged, as a new state file.")
@click.option("--all", "show_all", is_flag=True, help="Do not cut long lists short.")
@click.option("--json", "as_json", is_flag=True, help="Print the whole answer as JSON.")
def command(
    inputs: shared.Inputs,
    jobs: tuple[str, ...],
    save: str | None,
    show_all: bool,
    as_json: bool,
    **question: Any,
) -> None:
    """Show what would move or be stranded after a change.

    JOBS are files of work that runs already. The changes all come at once, and their options can
    be repeated. Nothing real is touched.

    \b
    Examples:
      fairpack what-if --nomad http://127.0.0.1:4646 --lose rack=r3
      fairpack what-if --nodes nodes.csv jobs.yaml --lose-any meta.rack

    Exits with 0 if nothing is newly stranded, 1 if something is, and 2 for bad input.
    """
    is_asked = any(question.values()) or question["lose_any"] is not None
    if not is_asked and save is None:
        raise click.UsageError("ask something, such as --lose rack=r3 or --lose-any rack")
    cluster, _ = inputs.cluster_with(jobs)
    if save is not None:
        cluster.save(save)
        terminal.tell("saved", f"{save}; use it with --state")
    if not is_asked:
        return
    if not cluster.jobs() and not cluster.allocations() and not question["submit"]:
        terminal.tell("warning", "the cluster has no work, so nothing can be stranded")
    with terminal.progress("Simulating"):
        outcome = _run(cluster, inputs, **question)
    if as_json:
        terminal.show_json({"ok": outcome.ok, **asdict(outcome)})
    else:
        limit = None if show_all else outcomes.SHOWN
        if any(given for name, given in question.items() if name != "lose_any"):
            _show_change(outcome, _node_names(cluster), limit)
        if question["lose_any"] is not None:
            _show_losses(outcome, question["lose_any"], limit)
        _show_waiting(outcome)
        outcomes.show_cpu_unit(outcome.stranded + outcome.shrunk, outcome.hurt, inputs.counts_mhz)
    sys.exit(0 if outcome.ok else 1)


def _run(
    cluster: Cluster,
    inputs: shared.Inputs,
    add: tuple[str, ...],
    add_like: dict[str, str],
    submit: tuple[str, ...],
    **rest: Any,
) -> Outcome:
    node_files = [inputs.read_nodes(path) for path in add]
    job_files = [inputs.read_jobs(path) for path in submit]
    nodes = [*(node for file in node_files for node in file.items), *_copies(cluster, add_like)]
    jobs = [job for file in job_files for job in file.items]
    with with_locations(*node_files, *job_files):
        return what_if(cluster, add=nodes, submit=jobs, **rest)


def _copies(cluster: Cluster, counts: dict[str, str]) -> Iterator[Node]:
    """Where several nodes are meant, they take turns as the original."""
    taken = {node.id for node in cluster.nodes()} if counts else set()
    ids = (id for id in map("new-{}".format, itertools.count(1)) if id not in taken)
    for wanted, count in counts.items():
        is_count = count.isascii() and count.isdigit() and len(count) < 9
        if not is_count or int(count) > _MAX_NEW_NODES:
            cause = f"expected a count from 0 to {_MAX_NEW_NODES:,}, not {count!r}"
            raise click.BadParameter(cause, param_hint="--add-like")
        originals = map(cluster.node, select_nodes(cluster, wanted, "--add-like"))
        for node in itertools.islice(itertools.cycle(originals), int(count)):
            yield replace(node, id=next(ids), name="", status="ready", mode="eligible")


def _node_names(cluster: Cluster) -> dict[str | None, str]:
    return {None: "", **{node.id: node.name for node in cluster.nodes() if node.name}}


def _show_change(outcome: Outcome, names: dict[str | None, str], limit: int | None) -> None:
    sections = {"moved": outcome.moved, "started": outcome.started, "stopped": outcome.stopped}
    counts = ", ".join(f"{len(moves):,} {word}" for word, moves in sections.items() if moves)
    if outcome.stranded:
        verdict = terminal.text(f"{counted(total(outcome.stranded), 'allocation')} stranded", "red")
    else:
        verdict = terminal.text("Nothing stranded", "green")
    terminal.show(verdict + terminal.text(f"; {counts or 'nothing moved'}"))
    if outcome.stranded:
        heading("Stranded (no node to run on)", "bold red")
        outcomes.show_stranded(outcome.stranded, limit)
    if outcome.shrunk:
        heading("Shrunk (elastic gangs run without these)", "bold yellow")
        outcomes.show_stranded(outcome.shrunk, limit)
    for word, moves in sections.items():
        if moves:
            heading(word.capitalize())
            rows: list[list[object]] = [
                [_copy_name(m), *(names.get(n, n) for n in (m.source, m.target)), m.reason]
                for m in moves
            ]
            outcomes.show_some(["work", "from", "to", "reason"], rows, limit)
    outcomes.show_utilisation({"before": outcome.before, "after": outcome.after})


def _copy_name(move: Move) -> str:
    return f"row {move.index}" if move.job is None else f"{move.job}.{move.group}[{move.index}]"


def _show_losses(outcome: Outcome, name: str, limit: int | None) -> None:
    tried = f"{counted(len(outcome.losses), 'value')} of {name}"
    if outcome.before != outcome.after or outcome.moved or outcome.stranded:
        terminal.show("")
    if outcome.hurt:
        verdict = f"Of {tried}, {len(outcome.hurt):,} cannot be lost without stranding work"
        terminal.show(terminal.text(verdict, "red"))
        terminal.show("")
        outcomes.show_hurt(outcome.hurt, name, limit)
        return
    terminal.show(terminal.text(f"Any one of {tried} can be lost", "green"))
    if shrinking := sum(bool(loss.shrunk) for loss in outcome.losses):
        terminal.show(f"For {shrinking:,} of them, an elastic gang would shrink.")
    tightest = max(
        outcome.losses, key=lambda x: max(map(outcomes.fullness, x.after.values()), default=0)
    )
    outcomes.show_utilisation({"all": outcome.after, f"without {tightest.value}": tightest.after})


def _show_waiting(outcome: Outcome) -> None:
    if outcome.waiting_before:
        waited = f"{counted(outcome.waiting_before, 'copy was', 'copies were')} already waiting"
        terminal.show("")
        terminal.show(f"{waited}, which does not count as stranded; `fairpack plan` says why.")
