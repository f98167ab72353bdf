"""`fairpack replay`: what a history of jobs would have met under other settings."""

from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import PurePath
from typing import Any

import click
from msgspec.structs import asdict

from fairpack.cli import arguments, simulation, terminal
from fairpack.messages.wording import counted
from fairpack.sim import replays
from fairpack.sim.replays import Replay
from fairpack.sim.replays.inputs import Workload, read_nodes
from fairpack.sim.replays.scenario import Scenario
from fairpack.sim.report import figures
from fairpack.sim.report.replay_page import write_report

_TABLES = ("summary", "sizes", "users", "jobs", "timeline")
_SHOWN_USERS = 10
_UNSET: list[str | None] = [None]


@click.command("replay")
@click.argument("trace")
@click.option(
    "--policy",
    "policies",
    multiple=True,
    metavar="POLICY",
    help="fcfs, or any of fair, backfill and preempt joined by +. Repeat it to compare.",
)
@click.option(
    "--config", "configs", multiple=True, metavar="FILE", help="Settings. Repeat it to compare."
)
@click.option(
    "--set",
    "changes",
    multiple=True,
    metavar="NAME=VALUE",
    callback=arguments.settings,
    help="Change one setting, such as fair_share.hold_after=0.",
)
@click.option("--seed", metavar="N", help="For failures and synthetic jobs.  [default: 0]")
@simulation.options
@click.option(
    "--csv",
    "table",
    type=click.Choice(_TABLES),
    is_flag=False,
    flag_value="summary",
    help="Print one table of the results as CSV.  [default table: summary]",
)
@click.option("--report", metavar="FILE", help="Also write a page of HTML.")
def command(
    trace: str,
    policies: Sequence[str],
    configs: Sequence[str],
    changes: dict[str, str],
    nodes: str | None,
    as_json: bool,
    table: str | None,
    report: str | None,
    **settings: str | None,
) -> None:
    """Run a history of jobs through the scheduler, on a simulated clock.

    TRACE is a log in the Standard Workload Format, one of Alibaba's traces, a CSV file with the
    columns submit, runtime, user and cpu_cores, or synthetic:COUNT. Times are seconds, or such
    as 90s, 5m and 2h.

    \b
    Example:
      fairpack replay synthetic:5000 --policy fcfs --policy fair+backfill --report out.html
    """
    if as_json and table:
        raise click.UsageError("give --json or --csv, not both")
    if "nodes" in changes:
        raise click.UsageError("give the nodes with --nodes")
    arguments.check_output("--report", report, [trace, nodes, *configs])
    scenarios = list(_scenarios(configs, policies, simulation.given(settings) | changes))
    with terminal.progress("Reading"):
        fleet = read_nodes(nodes)
        loaded, fleet = Workload(trace).on(fleet, scenarios[0][1].seed)
    runs = []
    for name, scenario in scenarios:
        with terminal.progress(f"Replaying {name}", len(loaded.jobs)) as advance:
            runs.append(replays.run(loaded, fleet, scenario, name, advance))
    if report is not None:
        write_report(report, runs)
    if as_json:
        terminal.show_json({"trace": loaded.name, "runs": list(map(_as_json, runs))})
    elif table:
        _show_csv(runs, table)
    else:
        _show_text(runs)


def _scenarios(
    configs: Sequence[str], policies: Sequence[str], settings: dict[str, Any]
) -> Iterator[tuple[str, Scenario]]:
    stems = [PurePath(path).stem for path in configs]
    labels = dict(zip(configs, stems if len(set(stems)) == len(stems) else configs, strict=True))
    for path, policy in product([*configs] or _UNSET, [*policies] or _UNSET):
        chosen = {"config": simulation.read_config(path)} | simulation.given({"policy": policy})
        scenario = Scenario().changed(settings | chosen)
        label = labels[path] if path and (len(configs) > 1 or not scenario.policy) else None
        yield ", ".join(filter(None, (label, scenario.policy))) or "default", scenario


def _as_json(run: Replay) -> dict[str, object]:
    return {"name": run.name, **asdict(run.summary), "timeline": run.timeline}


def _show_text(runs: list[Replay]) -> None:
    first = runs[0].summary
    sizes = {"job": first.jobs, "user": len(first.by_user), "node": first.nodes}
    counts = "{} of {} on {}".format(*map(counted, sizes.values(), sizes))
    terminal.show(terminal.text(f"{runs[0].trace}:", "bold"), counts)
    for reason in first.skipped:
        terminal.show(f"Rows left out: {reason}")
    _show_table(["", *(run.name for run in runs)], figures.comparison([r.summary for r in runs]))
    for run in runs:
        of = f" ({run.name})" if len(runs) > 1 else ""
        summary = run.summary
        headings = figures.COHORT_HEADINGS
        _show_table([f"size{of}", *headings], figures.cohort_rows(summary.by_size))
        if len(runs) == 1:
            _show_table(["user", *headings], figures.cohort_rows(summary.by_user, _SHOWN_USERS))
    if len(runs) > 1 or len(first.by_user) > _SHOWN_USERS:
        terminal.show("")
        terminal.show(terminal.text("--csv users lists every user.", "dim"))


def _show_table(headings: list[str], rows: list[list[str]]) -> None:
    if rows:
        terminal.show("")
        right = tuple(range(1, len(headings)))
        terminal.show(terminal.table(headings, [list(row) for row in rows], right=right))


def _show_csv(runs: list[Replay], table: str) -> None:
    if table == "summary":
        simulation.show_csv([{"run": run.name} | figures.flat(run.summary) for run in runs])
    elif table in ("sizes", "users"):
        key = table.removesuffix("s")
        rows = [
            {"run": run.name, key: name} | figures.flat_cohort(cohort)
            for run in runs
            for name, cohort in getattr(run.summary, f"by_{key}").items()
        ]
        simulation.show_csv(rows)
    elif table == "jobs":
        jobs = (
            (run.name, *row)
            for run in runs
            for row in zip(*(column.tolist() for column in run.jobs.values()), strict=True)
        )
        simulation.show_rows(["run", *runs[0].jobs], jobs)
    else:
        simulation.show_csv([row for run in runs for row in _timeline_rows(run)])


def _timeline_rows(run: Replay) -> Iterator[dict[str, object]]:
    timeline = run.timeline
    families = {
        "utilisation": timeline.utilisation,
        "price": timeline.prices,
        "share": timeline.shares,
    }
    columns = {"time": timeline.times, "waiting": timeline.waiting}
    for family, series in families.items():
        columns |= {f"{family}.{name}": values for name, values in series.items()}
    for row in zip(*columns.values(), strict=True):
        yield {"run": run.name, **dict(zip(columns, row, strict=True))}
