"""`fairpack plan`: where jobs would run, and why the rest would wait."""

import sys

import click

from fairpack.cli import inputs as shared
from fairpack.cli import terminal
from fairpack.cluster import Cluster
from fairpack.results import Plan


@click.command("plan")
@click.argument("jobs", nargs=-1)
@shared.options()
@click.option("--json", "as_json", is_flag=True, help="Print the plan as JSON.")
def command(inputs: shared.Inputs, jobs: tuple[str, ...], as_json: bool) -> None:
    """Show where JOBS would run, and why the rest would wait.

    JOBS are files: CSV, JSON, YAML or TOML, or Nomad jobs in HCL or API JSON. Nothing is started.

    \b
    Example:
      fairpack plan --nodes nodes.csv jobs.yaml

    Exits with 0 if everything is placed, 1 if something waits, and 2 for bad input.
    """
    if not jobs and inputs.state is None and inputs.nomad is None:
        raise click.UsageError("name at least one file of jobs")
    with terminal.progress("Reading"):
        cluster = inputs.cluster()
        inputs.submit(cluster, jobs)
    plan = schedule(cluster)
    if as_json:
        terminal.show_json(_as_json(plan))
    else:
        terminal.show(f"{len(plan.placed):,} placed, {plan.waiting:,} waiting")
    sys.exit(1 if plan.waiting else 0)


def schedule(cluster: Cluster) -> Plan:
    with terminal.progress("Placing"):
        return cluster.schedule(now=cluster.now)


def _as_json(plan: Plan) -> dict[str, object]:
    placed = [
        {"job": a.job, "group": a.group, "index": a.index, "node": a.node, "devices": a.devices}
        for a in plan.placed
    ]
    return {"placed": placed, "waiting": plan.waiting}
