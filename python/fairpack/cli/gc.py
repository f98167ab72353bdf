"""`fairpack gc`: collect a stored cluster's finished records."""

from itertools import islice

import click

from fairpack import internals, store
from fairpack.cli import terminal
from fairpack.cluster import Cluster
from fairpack.errors import InputError
from fairpack.records import Collection, Gone

_SHOWN = 50


@click.command("gc")
@click.argument("state")
@click.option(
    "--dry-run",
    is_flag=True,
    help="Show what would be deleted. Works while a service has STATE open.",
)
@click.option(
    "--force", is_flag=True, help="Ignore ages. Unfinished and pinned records are still kept."
)
@click.option(
    "--now",
    type=float,
    metavar="SECONDS",
    help="Advance the cluster's clock to this time. If it follows the wall clock, this needs "
    "--dry-run.  "
    "[default: the cluster's clock]",
)
@click.option("--json", "as_json", is_flag=True, help="Print every record as JSON.")
def command(state: str, dry_run: bool, force: bool, now: float | None, as_json: bool) -> None:
    """Delete the finished records in STATE that are old enough, and say why each went.

    STATE is a state file or a postgresql:// URL.

    \b
    Example:
      fairpack gc state.db --dry-run
    """
    store.require_state(state)
    with (
        terminal.progress("Collecting"),
        (Cluster.load if dry_run else Cluster.open)(state) as cluster,
    ):
        gone = collect(cluster, now, force=force, dry_run=dry_run)
        if gone:
            internals.compact(cluster)
    if as_json:
        terminal.show_json({"dry_run": dry_run, "records": list(gone)})
        return
    if gone:
        rows = [_row(record) for record in islice(gone, _SHOWN)]
        terminal.show(terminal.table(["Kind", "Id", "Reason", "Deleted with"], rows))
    if len(gone) > _SHOWN:
        terminal.show(f"... and {len(gone) - _SHOWN:,} more; --json lists them all")
    terminal.show(f"{'Would collect' if dry_run else 'Collected'} {gone}.")


def collect(
    cluster: Cluster, now: float | None = None, *, force: bool = False, dry_run: bool
) -> Collection:
    """Without `now`, by the wall clock if that is the cluster's, and otherwise by its own time."""
    if cluster.now is None and now is None:
        # Nothing has an age yet, and the choice of clock is left to its owner if it can be.
        gone = cluster.gc(None, force, dry_run=True)
        return cluster.gc(None, force) if gone and force and not dry_run else gone
    if cluster.now is None or not internals.accepts_wall_clock(cluster):
        return cluster.gc(cluster.now if now is None else now, force, dry_run)
    if now is not None and not dry_run:
        cause = "would take this cluster off the wall clock, and its service's calls would fail"
        raise InputError(f"{cause}; use --force, or --now with --dry-run", "--now")
    return cluster.gc(now, force, dry_run)


def _row(record: Gone) -> list[object]:
    return [record.kind, record.id, record.reason, " ".join(map(str, record.taken_by or ()))]
