"""How what-if and sizing show stranded work, losses and utilisation."""

from collections.abc import Mapping, Sequence

from rich.text import Text

from fairpack.cli import terminal
from fairpack.messages.wording import counted, cpu_unit_note
from fairpack.models import Constraint
from fairpack.results import Utilisation
from fairpack.sim.whatif import Loss
from fairpack.sim.whatif.stranded import Stranded

SHOWN = 20


def heading(words: str, style: str = "bold") -> None:
    terminal.show("")
    terminal.show(terminal.text(words, style))


def show_some(
    headers: list[str], rows: list[list[object]], limit: int | None, right: tuple[int, ...] = ()
) -> None:
    terminal.show(terminal.table(headers, rows[:limit], right=right))
    if limit is not None and len(rows) > limit:
        terminal.show(terminal.text(f"and {len(rows) - limit:,} more; --all shows them", "dim"))


def show_stranded(stranded: Sequence[Stranded], limit: int | None) -> None:
    rows: list[list[object]] = [[_name(each), f"{each.count:,}", _why(each)] for each in stranded]
    show_some(["work", "copies", "why"], rows, limit, right=(1,))


def show_hurt(hurt: Sequence[Loss], name: str, limit: int | None) -> None:
    rows: list[list[object]] = []
    for loss in sorted(hurt, key=lambda loss: -total(loss.stranded)):
        worst = loss.stranded[0]
        others = len(loss.stranded) - 1
        work = _name(worst) + (f" and {counted(others, 'other')}" if others else "")
        rows.append([loss.value, f"{loss.nodes:,}", f"{total(loss.stranded):,}", work, _why(worst)])
    show_some([name, "nodes", "stranded", "work", "why"], rows, limit, right=(1, 2))


def show_cpu_unit(stranded: Sequence[Stranded], hurt: Sequence[Loss], counts_mhz: bool) -> None:
    """Gives the unit of CPU if a reason has an amount of it."""
    work = [*stranded, *(loss.stranded[0] for loss in hurt)]
    for note in cpu_unit_note((each.why for each in work), counts_mhz):
        terminal.show("")
        terminal.show(terminal.text(note, "dim"))


def show_utilisation(columns: Mapping[str, Mapping[str, Utilisation]]) -> None:
    """One column for each moment. A resource that nothing asks for is left out."""
    asked = (name for uses in columns.values() for name, use in uses.items() if use.requested)
    rows: list[list[object]] = [
        [name, *(_gauge(uses.get(name)) for uses in columns.values())]
        for name in dict.fromkeys(asked)
    ]
    if rows:
        terminal.show("")
        terminal.show(terminal.table(["", *columns], rows))


def fullness(use: Utilisation) -> float:
    return use.charged / use.usable if use.usable > 0 else 0.0


def total(stranded: Sequence[Stranded]) -> int:
    return sum(each.count for each in stranded)


def _gauge(use: Utilisation | None) -> Text:
    if use is None or use.usable <= 0:
        return Text("none")
    return Text.assemble(terminal.bar(fullness(use), 16), f" {fullness(use):4.0%}")


def _name(work: Stranded) -> str:
    if work.job is not None:
        return f"{work.job}.{work.group}"
    rules = list(map(_spelling, work.constraints))
    if work.datacenters != ("*",):
        rules.append(f"in {' or '.join(work.datacenters)}")
    return f"rows of {work.user}" + (f" ({', '.join(rules)})" if rules else "")


def _spelling(rule: Constraint) -> str:
    if parts := rule.any_of or rule.all_of:
        return f"({(' or ' if rule.any_of else ' and ').join(map(_spelling, parts))})"
    return f"{rule.attribute} {rule.operator} {rule.value}".strip()


def _why(work: Stranded) -> str:
    return work.why + (f" ({work.outdated:,} still run the old version)" if work.outdated else "")
