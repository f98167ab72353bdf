"""Reads the timestamps and durations of a table of jobs, as seconds."""

import re
from datetime import UTC, datetime

from fairpack.errors import InputError
from fairpack.formats import values
from fairpack.messages.suggestions import quote
from fairpack.units import parse_seconds

_DATE = re.compile(r"([0-9]{4})[-/]([0-9]{1,2})[-/]([0-9]{1,2})(?:[T ] *([0-9]{1,2})(:.*))?")
_OTHER_DATE = re.compile(
    r"[0-9]{1,2}([-/. ])(?:[0-9]{1,2}|[A-Za-z]{3,9})\1[0-9]{2,4}\b|[A-Za-z]{3,9},? "
)
_CLOCK = re.compile(r"(?:([0-9]{1,6})-)?([0-9]{1,9}):([0-5][0-9]):([0-5][0-9](?:\.[0-9]+)?)")


def timestamp(cell: str) -> float:
    """A time since the start, or a date that begins with its year. Without a zone, it is UTC."""
    if _OTHER_DATE.match(cell):
        raise InputError(f"{quote(cell)} must begin with its year; write it as YYYY-MM-DD")
    if not (date := _DATE.fullmatch(cell)):
        return duration(cell)
    year, month, day, hour, rest = date.groups()
    rest = (rest or ":00").replace(" UTC", "Z")
    try:
        parsed = datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}T{hour or '':0>2}{rest}")
    except ValueError:
        raise InputError(f"{quote(cell)} is not a date such as 2024-03-01 14:30:00") from None
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()


def look_like_day_numbers(times: list[float | None]) -> bool:
    """Whether these could be a spreadsheet's dates from 1995 to 2050, saved without a format."""
    known = [time for time in times if time is not None]
    has_fractions = any(time != round(time, 3) for time in known)
    return has_fractions and all(34_700 < time < 54_800 for time in known)


def duration(cell: str) -> float:
    """Seconds, a duration such as "4h", or a clock reading such as "1-02:30:00"."""
    if clock := _CLOCK.fullmatch(cell):
        days, hours, minutes, seconds = (float(part or 0) for part in clock.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    if ":" in cell:
        raise InputError(f"{quote(cell)} may be hours or minutes; write it as HH:MM:SS")
    return parse_seconds(values.duration(cell))
