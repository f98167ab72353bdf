"""`fairpack status`: what a stored cluster holds."""

from collections import Counter
from typing import Any

import click

from fairpack.cli import cpu_units, gc, terminal
from fairpack.cluster import Cluster
from fairpack.deployments import Deployment, summary
from fairpack.messages.wording import part_of, visible

_DEPLOYMENTS_SHOWN = 20


@click.command("status")
@click.argument("state")
@click.option("--json", "as_json", is_flag=True, help="Print the same as JSON.")
def command(state: str, as_json: bool) -> None:
    """Show the nodes, work, updates and records in STATE. It may be open in a running service.

    STATE is a state file or a postgresql:// URL.

    \b
    Example:
      fairpack status state.db
    """
    with terminal.progress("Reading"):
        cluster = Cluster.load(state)
        status = _read(cluster)
    if as_json:
        terminal.show_json(status)
    else:
        _show(status, cpu_units.counts_mhz(cluster.nodes()))


def _read(cluster: Cluster) -> dict[str, Any]:
    metrics = cluster.metrics()
    return {
        "now": cluster.now,
        "nodes": dict(sum(map(Counter, metrics["nodes"].values()), Counter[str]())),
        "jobs": metrics["jobs"],
        "allocations": metrics["allocations"],
        "waiting": metrics["waiting"],
        "finished": dict(Counter(cluster.finished().kind.tolist())),
        "collectable": len(gc.collect(cluster, dry_run=True)),
        "pinned": len(cluster.pins()),
        "resources": cluster.utilisation(),
        "deployments": _open_deployments(cluster) if any(metrics["deployments"].values()) else [],
    }


def _open_deployments(cluster: Cluster) -> list[Deployment]:
    """The updates that are not complete, stalled ones first."""
    deployments = (cluster.deployment(job.id) for job in cluster.jobs())
    unfinished = [each for each in deployments if each.status != "complete"]
    return sorted(unfinished, key=lambda each: not each.stalled)


def _show(status: dict[str, Any], counts_mhz: bool) -> None:
    records = f"{sum(status['finished'].values()):,} finished"
    lines: list[list[object]] = [
        ["Time", "not set" if status["now"] is None else f"{status['now']:.0f}"],
        ["Nodes", _counts(status["nodes"])],
        ["Jobs", _counts(status["jobs"])],
        ["Allocations", _counts(status["allocations"] | {"waiting": status["waiting"]})],
        [
            "Records",
            f"{records}, {status['collectable']:,} due for deletion, {status['pinned']:,} pinned",
        ],
    ]
    terminal.show(terminal.table(["", ""], lines))
    rows: list[list[object]] = [
        [
            name,
            terminal.bar(line.charged / line.usable),
            part_of(name, line.charged, line.usable, counts_mhz),
        ]
        for name, line in status["resources"].items()
        if line.usable > 0
    ]
    if rows:
        terminal.show("")
        terminal.show(terminal.table(["Resource", "", "Charged, of usable"], rows))
    if deployments := status["deployments"]:
        terminal.show("")
        for each in deployments[:_DEPLOYMENTS_SHOWN]:
            terminal.show(visible(f"{each.job}: {summary(each)}"))
        if (more := len(deployments) - _DEPLOYMENTS_SHOWN) > 0:
            terminal.show(f"--json lists the other {more:,} updates.")


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {word}" for word, count in counts.items() if count) or "none"
