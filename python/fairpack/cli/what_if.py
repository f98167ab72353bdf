"""`fairpack what-if`: what would move, and what would be stranded."""

import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from fairpack import store
from fairpack.cli import arguments, outcomes, terminal
from fairpack.cli import inputs as shared
from fairpack.cli.arguments import Command
from fairpack.cli.what_if_answer import Answer
from fairpack.cluster import Cluster
from fairpack.formats.source import with_locations
from fairpack.messages.wording import abridged
from fairpack.models import Node
from fairpack.sim.report import assumptions, conclusions
from fairpack.sim.report.findings import Findings
from fairpack.sim.whatif.converge import LoseAs
from fairpack.sim.whatif.new_nodes import fresh_copy
from fairpack.sim.whatif.question import Question, answer
from fairpack.sim.whatif.selection import select_nodes

_MAX_NEW_NODES = 100_000
_ALL_SERVICES = "*"
# The options that ask something besides --lose-any, and what a report's subject calls each.
_ASKS = {
    "lose": "lose",
    "drain": "drain",
    "add": "add the nodes of",
    "add_like": "add nodes like",
    "submit": "submit",
    "scale": "scale",
    "stop": "stop",
    "grow": "grow",
}


def _many(name: str, metavar: str, help: str, **more: Any) -> Callable[[Command], Command]:
    return click.option(name, multiple=True, metavar=metavar, help=help, **more)


@click.command("what-if")
@click.argument("jobs", nargs=-1)
@_many("--lose", "NODES", "Lose a node, or all that have a value: rack=r3.")
@_many("--drain", "NODES", "Drain a node, or all that have a value.")
@_many("--add", "FILE", "Add the nodes of a file.")
@_many("--add-like", "NODE=COUNT", "Add copies of a node.", callback=arguments.counts)
@_many("--submit", "FILE", "Submit or update the jobs of a file.")
@_many(
    "--scale",
    "JOB[.GROUP]=COUNT",
    "Set a count, or change it: +2, -2.",
    callback=arguments.new_counts,
)
@_many("--stop", "JOB", "Stop a job.")
@_many("--lose-any", "PROPERTY", "Then try losing each rack, zone or node.")
@_many(
    "--grow",
    "[JOB]",
    "Find how far all services, or this one, can grow.",
    is_flag=False,
    flag_value=_ALL_SERVICES,
)
@click.option(
    "--fail-on-outage", is_flag=True, help="Fail if a service loses all or most copies at once."
)
@click.option("--allow-untested", is_flag=True, help="Pass though a part could not be tested.")
@outcomes.lose_as_option
@click.option("--force", is_flag=True, help="Let a drain evict pods that have no controller.")
@click.option(
    "--delete-emptydir-data", is_flag=True, help="Let a drain evict pods that have an emptyDir."
)
@shared.options()
@click.option(
    "--save",
    metavar="FILE",
    help="Save the cluster, unchanged, to a new state file or a postgresql:// URL.",
)
@click.option("--all", "show_all", is_flag=True, help="Do not cut long lists short.")
@click.option("--json", "as_json", is_flag=True, help="Print the whole answer as JSON.")
@click.option("--report", metavar="FILE", help="Also write a page of HTML.")
def command(
    inputs: shared.Inputs,
    jobs: tuple[str, ...],
    save: str | None,
    show_all: bool,
    as_json: bool,
    report: str | None,
    lose_as: LoseAs | None,
    **asked: Any,
) -> None:
    """Show what would move or be stranded after a change.

    JOBS are files of work that runs already. The changes all come at once, and their options can
    be repeated. Nothing real is touched.

    \b
    Examples:
      fairpack what-if --nomad http://127.0.0.1:4646 --lose rack=r3
      fairpack what-if --nodes nodes.csv jobs.yaml --lose-any meta.rack
      fairpack what-if --kubernetes cluster.json --drain node-7
      fairpack what-if --state prod.db --grow --lose-any zone --report growth.html

    Exits with 0 if the answer is yes, and 2 for bad input. Exits with 1 if work is stranded, is
    lost for good or blocks a drain, if there is no room to grow, or if something was not tested.
    """
    # In "--grow jobs.yaml", the file is one of JOBS.
    files = [name for name in asked["grow"] if _is_file(name)]
    asked["grow"] = [_ALL_SERVICES if name in files else name for name in asked["grow"]]
    jobs += tuple(files)
    is_asked = any(asked[name] for name in (*_ASKS, "lose_any"))
    if not is_asked and (save is None or report is not None):
        raise click.UsageError("ask something, such as --lose rack=r3 or --lose-any rack")
    if asked["fail_on_outage"] and not (asked["lose"] or asked["lose_any"]):
        raise click.UsageError("--fail-on-outage needs --lose or --lose-any")
    read = [*jobs, *asked["add"], *asked["submit"], *inputs.files]
    arguments.check_output("--report", report, read)
    if report is not None and save is not None and Path(report).resolve() == Path(save).resolve():
        raise click.UsageError("--report and --save name the same file")
    cluster, submitted = inputs.cluster_with(jobs)
    if save is not None:
        cluster.save(save)
        terminal.tell("saved", f"{store.name_of(save)}; use it with --state")
    if not is_asked:
        return
    with terminal.progress("Simulating"):
        running = {job.id for job in submitted}
        found = _run(cluster, inputs, lose_as=lose_as or "dead", said_to_run=running, **asked)
    rests_on = list(found.assumptions())
    if found.question.loses_nodes:
        rests_on += assumptions.lost_nodes(cluster, lose_as, found.words)
    rests_on += inputs.assumptions(found.words)
    placed = [assumptions.placed_from_files(cluster)] if submitted else []
    if report is not None:
        from fairpack.sim.report.what_if_page import write_what_if_report

        untested = [f"Not tested: {sentence}." for sentence in found.outcome.untested]
        sources = [*inputs.sources(jobs), *placed]
        plain = Findings(cluster, found.question, found.outcome, found.words, is_plain=True)
        write_what_if_report(report, plain, _phrases(asked), [*untested, *sources, *rests_on])
    if as_json:
        terminal.show_json(_as_json(found, lose_as) | {"assumptions": rests_on})
    else:
        Answer(found, None if show_all else outcomes.SHOWN).show()
        outcomes.show_assumptions([*placed, *rests_on])
    sys.exit(0 if found.outcome.ok else 1)


def _is_file(name: str) -> bool:
    return name == shared.STANDARD_INPUT or ("." in name and Path(name).is_file())


def _phrases(asked: dict[str, Any]) -> list[str]:
    shown = asked | {
        "add_like": [f"{node} ({count})" for node, count in asked["add_like"]],
        "scale": [
            f"{name} {'to' if count.isdigit() else 'by'} {count}"
            for name, count in asked["scale"].items()
        ],
        "grow": ["all services"] if _ALL_SERVICES in asked["grow"] else asked["grow"],
    }
    return [f"{verb} {abridged(shown[name])}" for name, verb in _ASKS.items() if shown[name]]


def _as_json(found: Findings, lose_as: LoseAs | None) -> dict[str, object]:
    outcome = found.outcome
    fields = outcomes.without_empty(outcome, "lost", "blocked", "growth", "waiting_after_add")
    del fields["fail_on_outage"], fields["allow_untested"]
    if not (lose_as or (found.question.loses_nodes and found.words.is_kubernetes)):
        del fields["lose_as"]
    first = {"ok": outcome.ok, "conclusion": conclusions.conclusion(found).text}
    return first | fields | {"losses": outcomes.losses_as_json(outcome.losses)}


def _run(
    cluster: Cluster,
    inputs: shared.Inputs,
    add: Sequence[str],
    add_like: Sequence[tuple[str, str]],
    submit: Sequence[str],
    grow: Sequence[str],
    **rest: Any,
) -> Findings:
    node_files = [inputs.read_nodes(path) for path in add]
    earlier = len(inputs.unread)
    job_files = inputs.read_job_files(cluster, submit)
    question = Question(
        add=[*(node for file in node_files for node in file.items), *_copies(cluster, add_like)],
        submit=[job for file in job_files for job in file.items],
        grow=_ALL_SERVICES in grow or grow,
        unread=inputs.unread[earlier:],
        **rest,
    )
    with with_locations(*node_files, *job_files):
        outcome = answer(cluster, question)
    return Findings(cluster, question, outcome, inputs.vocabulary(cluster))


def _copies(cluster: Cluster, counts: Sequence[tuple[str, str]]) -> Iterator[Node]:
    """Where several nodes are meant, they take turns as the original."""
    taken = {node.id for node in cluster.nodes()} if counts else set()
    ids = (id for id in map("new-{}".format, itertools.count(1)) if id not in taken)
    for wanted, count in counts:
        is_count = count.isascii() and count.isdigit() and len(count) < 9
        if not is_count or int(count) > _MAX_NEW_NODES:
            cause = f"expected a count from 0 to {_MAX_NEW_NODES:,}, not {count!r}"
            raise click.BadParameter(cause, param_hint="--add-like")
        originals = map(cluster.node, select_nodes(cluster, wanted, "--add-like"))
        for node in itertools.islice(itertools.cycle(originals), int(count)):
            yield fresh_copy(node, next(ids))
