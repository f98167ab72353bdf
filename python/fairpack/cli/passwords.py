"""Keeps a database's URL out of what is printed, even if it was given where a file is expected."""

import json
import re
from collections.abc import Iterable

_URL = re.compile(r"postgres(?:ql)?(?:\+\w+)?(?::|//).*", re.I | re.S)
_HIDDEN = "postgresql://..."

# Each way in which the running command's URLs may be quoted, longest first.
_spellings: list[str] = []


def note_urls(arguments: Iterable[str]) -> None:
    urls = [found[0] for found in map(_URL.search, arguments) if found]
    secret = [url for url in urls if "@" in url or "password" in url.lower()]
    secret += [url.replace("//", "/") for url in secret]  # as `pathlib` has it
    quoted = [repr(url)[1:-1] for url in secret]
    quoted += [json.dumps(url, ensure_ascii=False)[1:-1] for url in secret]
    _spellings[:] = sorted({*secret, *quoted}, key=len, reverse=True)


def hide(text: str) -> str:
    for spelling in _spellings:
        text = text.replace(spelling, _HIDDEN)
    return text
