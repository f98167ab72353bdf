"""Finds the associations in the output of `sacctmgr show`, `sacctmgr dump` or `sshare`."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple, TypeVar

from fairpack.errors import FileError
from fairpack.formats import values
from fairpack.formats.slurm import output
from fairpack.formats.slurm.output import Forms, Layout
from fairpack.formats.source import warn
from fairpack.messages.suggestions import quote

T = TypeVar("T")

COMMAND = "sacctmgr -P show assoc tree"
ROOT = "root"
MAX_ASSOCIATIONS = 200_000

_TITLES = """
    cluster account user partition share parentname parentid id lft rgt lineage priority descr org
    admin qos defqos defacct comment flags normshares rawusage normusage effectvusage levelfs
"""
_KNOWN = set(_TITLES.split())
_SYNONYMS = {"parname": "parentname", "fairshare": "share", "shares": "share", "acct": "account"}
_WHOLE = ("account", "user", "parentname", "grptres")
_ENTRY = re.compile(r"""\s*(Cluster|Parent|Account|User)\s+-\s+('[^']*'|"[^"]*"|[^:\s]+)""", re.I)
_DUMP = re.compile(r"(?:\s++|#.*+)*+(?:Cluster|Parent|Account) - ", re.IGNORECASE)
# The colon in "gres/gpu:a100=2" does not end the option.
_OPTION = re.compile(r""":(\w+)[-+]?=('[^']*+'|"[^"]*+"|(?:gres/\w++:|[^:])*+)""")


class Association(NamedTuple):
    """An account under `parent` or, with `user`, that user's place in it.

    `settings` has the share and the limits, by their titles in lower case.
    """

    line: int
    cluster: str
    account: str
    user: str
    parent: str
    settings: dict[str, str]


def is_sacctmgr(text: str) -> bool:
    return bool(_DUMP.match(text)) or _layout(text) is not None


def associations(text: str, path: str) -> list[Association]:
    if _DUMP.match(text):
        return list(_within_limit(_from_dump(text, path), path))
    if layout := _layout(text):
        return _from_table(text, path, layout)
    raise FileError(f"found no header with Account and User or Share; run `{COMMAND}`", path, 1)


def _within_limit(entries: Iterator[T], path: str) -> Iterator[T]:
    yield from islice(entries, MAX_ASSOCIATIONS)
    if next(entries, None):
        raise FileError(f"there are more than the limit of {MAX_ASSOCIATIONS:,} associations", path)


def _key(title: str) -> str:
    key = title.lower().replace(" ", "")
    return _SYNONYMS.get(key, key)


def _is_known(title: str) -> bool:
    return _key(title) in _KNOWN or title.lower().startswith(("grp", "max", "rawshares"))


def _layout(text: str) -> Layout | None:
    layout = output.find_header(text, _is_known)
    if layout is None:
        return None
    titles = list(map(_key, layout.titles))
    if "rawshares" in titles:
        # The FairShare of sshare is a result, not a setting.
        titles = [{"share": "factor", "rawshares": "share"}.get(title, title) for title in titles]
    if "account" not in titles or {"user", "share", "parentname"}.isdisjoint(titles):
        return None
    return layout._replace(titles=titles)


def _from_table(text: str, path: str, layout: Layout) -> list[Association]:
    """With `tree`, each account is indented by one more space than its parent."""
    forms = Forms(("qos", "descr", "comment") if layout.delimiter == "," else ("descr",), {})
    rows = []
    for line, cells in _within_limit(output.rows(text, path, layout, forms), path):
        if cells is None:
            cause = f"the row does not have the header's {len(layout.titles)} columns"
            raise FileError(cause, path, line)
        rows.append((line, dict(zip(layout.titles, cells, strict=True))))
    # Without `tree`, a fixed-width table puts the names to the right.
    is_tree = any(row["account"].startswith(" ") for _, row in rows)
    is_tree &= not layout.spans or any(row["account"].endswith(" ") for _, row in rows)
    found = []
    cut = None
    above: list[tuple[int, str]] = []
    for line, row in rows:
        depth = len(row["account"]) - len(row["account"].lstrip()) if is_tree else 0
        settings = {title: values.text(cell) for title, cell in row.items() if cell.strip()}
        if layout.spans and (shortened := [t for t in _WHOLE if settings.get(t, "")[-1:] == "+"]):
            cut = cut or FileError(f"{quote(settings[shortened[0]])} is cut short", path, line)
            if "grptres" in shortened:
                settings["grptres"] = settings["grptres"].rpartition(",")[0]
        cluster, account, user, parent = (
            settings.pop(title, "") for title in ("cluster", "account", "user", "parentname")
        )
        if not account:
            continue
        if not user:
            above = [entry for entry in above if entry[0] < depth]
            parent = parent or (above[-1][1] if above else "")
            if parent == account:  # a user's row, in a table without the users' names
                continue
            above.append((depth, account))
        found.append(Association(line, cluster, account, user, parent, settings))
    if cut:
        cause = f"{cut.cause}, so names may not match and limits be missed; run `{COMMAND}`"
        warn(FileError(cause, path, cut.line))
    accounts = {each.account for each in found} - {ROOT}
    if len(accounts) > 1 and not is_tree and "parentname" not in layout.titles:
        cause = "the table does not say which account is in which, so all are side by side"
        warn(FileError(f"{cause}; if they nest, run `{COMMAND}`", path))
    return found


def _from_dump(text: str, path: str) -> Iterator[Association]:
    output.check_lines(text, path)
    cluster, parent = "", ROOT
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        entry = _ENTRY.match(line)
        if not entry:
            raise FileError('expected "Cluster", "Parent", "Account" or "User -"', path, number)
        kind, name = entry[1].lower(), _unquoted(entry[2]).lower()
        options = _OPTION.findall(line, entry.end())
        settings = {_key(key): _unquoted(value) for key, value in options}
        if kind == "cluster":
            cluster, parent = name, ROOT
            yield Association(number, cluster, ROOT, "", "", settings)
        elif kind == "parent":
            parent = name
        elif kind == "account":
            yield Association(number, cluster, name, "", parent, settings)
        else:
            yield Association(number, cluster, parent, _unquoted(entry[2]), "", settings)


def _unquoted(text: str) -> str:
    return values.text(text.strip().strip("'\""))
