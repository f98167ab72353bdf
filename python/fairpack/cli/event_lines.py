"""Events as lines of text."""

import time
from collections.abc import Iterator, Sequence

from fairpack.cluster import Cluster
from fairpack.events import Event
from fairpack.messages.wording import visible
from fairpack.sim.whatif.selection import NodeNames

# A caller may pass the wall clock as `now`, so a time is known for a date by its size.
_FIRST_DATE, _LAST_DATE = 1e9, 1e10  # in 2001 and 2286


class Lines:
    """Its columns only grow, so that later lines stay under earlier ones."""

    def __init__(self) -> None:
        self._widths = 0, 0, 0

    def of(self, events: Sequence[Event], cluster: Cluster) -> Iterator[str]:
        has_dates = cluster.now is None or _is_date(cluster.now)
        cells = [(str(each.number), _when(each.time, has_dates), each.kind) for each in events]
        a, b, c = self._widths
        for number, when, kind in cells:
            a, b, c = max(a, len(number)), max(b, len(when)), max(c, len(kind))
        self._widths = a, b, c
        names = NodeNames(cluster)
        for (number, when, kind), event in zip(cells, events, strict=True):
            story = ": ".join(filter(None, (_subject(event, names), _reason(event))))
            yield visible(
                f"{number:>{a}}  {when:{'<' if has_dates else '>'}{b}}  {kind:{c}}  {story}"
            )


def _is_date(seconds: float) -> bool:
    return _FIRST_DATE <= seconds < _LAST_DATE


def _when(seconds: float, has_dates: bool) -> str:
    if _is_date(seconds):
        return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(seconds))
    return "not dated" if has_dates and not seconds else f"{round(seconds, 3):.15g} s"


def _subject(event: Event, names: NodeNames) -> str:
    parts = [] if event.job is None else [f"job {event.job}"]
    if event.allocation is not None:
        where = "" if event.node is None else f" on {names[event.node]}"
        parts.append(f"allocation {event.allocation}{where}")
    elif event.node is not None:
        parts.append(f"node {names[event.node]}")
    return ", ".join(parts)


def _reason(event: Event) -> str:
    return "" if event.reason in (event.kind, f"marked {event.kind}") else event.reason
