"""`fairpack shares`: how each user stands."""

import warnings
from collections import Counter

import click
import msgspec

from fairpack.cli import inputs as shared
from fairpack.cli import summary, terminal
from fairpack.errors import GuaranteeWarning
from fairpack.results import PoolShares, UserShare

_COLUMNS = ("running", "guarantee", "protected", "at_risk", "quota")
# Below this width, each user gets a heading and not columns of their own.
_WIDE = 100


@click.command("shares")
@click.argument("jobs", nargs=-1)
@shared.options()
@click.option("--json", "as_json", is_flag=True, help="Print the shares as JSON.")
def command(inputs: shared.Inputs, jobs: tuple[str, ...], as_json: bool) -> None:
    """Show each user's use, protection and DRU, and the prices.

    With JOBS, shows how things would stand once they had been planned. Work within what is
    protected is safe from other users; the rest is at risk if preemption is on. The user with the
    lowest DRU (dominant resource usage) is served first. A price below 1 makes a plentiful resource
    count for less in it.

    \b
    Examples:
      fairpack shares --state state.db
      fairpack shares --nodes nodes.csv --config users.toml jobs.yaml
    """
    # Each pool's warnings are shown with it.
    warnings.simplefilter("ignore", GuaranteeWarning)
    cluster, submitted = inputs.cluster_with(jobs)
    if jobs:
        shared.schedule(cluster, submitted)
    pools = list(cluster.shares().values())
    if as_json:
        terminal.show_json({"pools": pools})
        return
    waiting = Counter[tuple[str, str]]()
    for entry in cluster.queue():
        waiting[entry.pool, entry.user] += entry.count
    for at, pool in enumerate(pools):
        if at:
            terminal.show()
        _show_pool(pool, waiting, inputs.counts_mhz)
    if not pools:
        terminal.show("There are no nodes and no users.")


def _show_pool(pool: PoolShares, waiting: Counter[tuple[str, str]], counts_mhz: bool) -> None:
    units = dict.fromkeys(("memory", "swap", "disk"), "MiB")
    units["cpu"] = "MHz" if counts_mhz else "1/1000 core"
    terminal.show(terminal.text(f"Pool {pool.pool}", "bold underline"))
    prices: list[list[object]] = [
        [name, capacity, units.get(name, ""), f"{pool.prices.get(name, 1):.2f}"]
        for name, capacity in pool.capacity.items()
    ]
    terminal.show(terminal.table(["resource", "capacity", "unit", "price"], prices, right=(1, 3)))
    for warning in pool.warnings:
        terminal.tell("warning", warning)
    users = sorted(pool.users, key=lambda user: -user.dru)
    columns = [name for name in _COLUMNS if _is_shown(name, users)]
    headers = ["resource", *(name.replace("_", " ") for name in columns)]
    rows: list[list[object]] = []
    is_wide = terminal.console().width >= _WIDE
    for user in users:
        own = [f"{user.weight:g}", f"{user.dru:.3f}", f"{waiting[pool.pool, user.user]:,}"]
        lines = _lines(user, columns)
        if is_wide:
            rows.append([terminal.text(user.user, "bold"), *own, *(lines or [[]])[0]])
            rows += ([""] * 4 + line for line in lines[1:])
            continue
        terminal.show()
        summary.show_lines(["{}: weight {}, DRU {}, {} waiting".format(user.user, *own)], "bold")
        if lines:
            terminal.show(terminal.table(headers, lines, right=tuple(range(1, len(headers)))))
    if rows:
        headers = ["user", "weight", "DRU", "waiting", *headers]
        terminal.show()
        terminal.show(terminal.table(headers, rows, right=(1, 2, 3, *range(5, len(headers)))))


def _is_shown(column: str, users: list[UserShare]) -> bool:
    if column == "guarantee":
        return any(user.guarantee != user.protected for user in users)
    return column != "quota" or any(user.quota for user in users)


def _lines(user: UserShare, columns: list[str]) -> list[list[object]]:
    amounts = [msgspec.structs.asdict(user)[column] for column in columns]
    resources = dict.fromkeys(name for named in amounts for name in named)
    absent = ["-" if column == "quota" else 0 for column in columns]
    return [
        [name, *(a.get(name, none) for a, none in zip(amounts, absent, strict=True))]
        for name in resources
    ]
