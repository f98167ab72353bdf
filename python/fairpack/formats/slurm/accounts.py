"""Turns Slurm's associations into a tree of users and accounts."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from fairpack.config import User
from fairpack.errors import FileError, InputError
from fairpack.formats.slurm import amounts, output, sacctmgr
from fairpack.formats.slurm.sacctmgr import ROOT, Association
from fairpack.formats.source import warn
from fairpack.formats.table_file import TableFile
from fairpack.messages.suggestions import quote

MAX_DEPTH = 16

# Slurm serves a share of 0 last, and a weight must be above 0.
_LEAST_WEIGHT = 0.001
# The second is how a dump may write it.
_AS_PARENT = ("parent", "2147483647")
_MODELLED = ("grptres", "grpcpus", "grpmem", "grpmemory", "grpjobs", "maxjobs")


def read_accounts(text: str, file: TableFile) -> list[User]:
    """Each account before what is in it.

    A user who is in several accounts, or has the name of one, is "account/user" in each.
    """
    path = os.fspath(file)
    found = sacctmgr.associations(text, path)
    tree = _Tree(_of_cluster(found, file), path)
    users = list(tree.users(tree.accounts[ROOT], None, 0))
    if tree.unreached:
        first = next(each for each in tree.accounts.values() if each.account in tree.unreached)
        raise FileError(f"the parents of {quote(first.account)} form a circle", path, first.line)
    if tree.left_out:
        names = ", ".join(sorted(tree.left_out)[:20])
        warn(FileError(f"these limits are not modelled: {names}", path))
    return users


def _of_cluster(found: list[Association], file: TableFile) -> list[Association]:
    path = os.fspath(file)
    if not found:
        raise FileError("the file holds no accounts", path)
    clusters = [name for name in dict.fromkeys(each.cluster.lower() for each in found) if name]
    wanted = output.selection(file, ["cluster"] if clusters else []).get(0, clusters)
    chosen = [name for name in clusters if name in wanted]
    if clusters and len(chosen) != 1:
        names = ", ".join(map(quote, clusters[:10]))
        raise FileError(f"pick one of the clusters ({names}) with --where Cluster=NAME", path)
    return [each for each in found if each.cluster.lower() in ("", *chosen)]


class _Tree:
    def __init__(self, found: list[Association], path: str) -> None:
        self.left_out: set[str] = set()
        self.accounts = {each.account: each for each in found if not each.user}
        self._path = path
        members: dict[tuple[str, str], Association] = {}
        # An association for all partitions goes before one for a single partition.
        for each in sorted(found, key=lambda each: "partition" in each.settings):
            if each.user and members.setdefault((each.account, each.user), each) is not each:
                self.left_out.add("a user's own for each partition")
        for name in (ROOT, *(name for each in found for name in (each.parent, each.account))):
            if name:
                self.accounts.setdefault(name, Association(0, "", name, "", "", {}))
        self.unreached = set(self.accounts)
        self._places = Counter(user for _, user in members)
        self._children: defaultdict[str, list[Association]] = defaultdict(list)
        for each in members.values():
            self._children[each.account].append(each)
        for each in self.accounts.values():
            if each.account != ROOT:
                self._children[each.parent or ROOT].append(each)

    def users(self, each: Association, max_jobs: int | None, depth: int) -> Iterator[User]:
        """`max_jobs` is what the accounts above allow each of their users."""
        with self._located(each):
            own = _count(each.settings.get("maxjobs"))
            max_jobs = max_jobs if own is None else own
            caps = [_count(each.settings.get("grpjobs")), max_jobs if each.user else None]
            max_running = min((cap for cap in caps if cap is not None), default=None)
            weight, quota = self._share(each), self._quota(each.settings)
        if each.user:
            is_plain = self._places[each.user] == 1 and each.user not in self.accounts
            name = each.user if is_plain else f"{each.account}/{each.user}"
            yield User(name, "*", weight or 1.0, None, quota, None, None, each.account, max_running)
            return
        if depth == MAX_DEPTH:
            cause = f"accounts nest more than the limit of {MAX_DEPTH} deep"
            raise FileError(cause, self._path, each.line)
        self.unreached.remove(each.account)
        children = self._children[each.account]
        below = [user for child in children for user in self.users(child, max_jobs, depth + 1)]
        if weight is None:
            # Its children compete as if they were its siblings.
            weight = sum(user.weight or 0 for user in below if user.parent == each.account) or 1.0
        parent = None if each.account == ROOT else each.parent or ROOT
        yield User(each.account, "*", weight, None, quota, None, None, parent, max_running)
        yield from below

    @contextmanager
    def _located(self, each: Association) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise FileError(error.cause, self._path, each.line) from None

    def _share(self, each: Association) -> float | None:
        share = each.settings.get("share", "1")
        return None if share.lower() in _AS_PARENT else amounts.count(share) or _LEAST_WEIGHT

    def _quota(self, settings: dict[str, str]) -> dict[str, int] | None:
        self.left_out |= {
            key[:3].title() + key[3:].title().replace("Tres", "TRES")
            for key in settings
            if key.startswith(("grp", "max")) and key not in _MODELLED
        }
        limits = amounts.tres(settings.get("grptres", ""))
        for key, name in (("grpcpus", "cpu"), ("grpmem", "mem"), ("grpmemory", "mem")):
            if key in settings:
                limits |= amounts.tres(f"{name}={settings[key]}")
        quota = {}
        for key, amount in limits.items():
            name = {"cpu": "cpu", "mem": "memory"}.get(key) or key.removeprefix("gres/")
            amount *= 1000 if key == "cpu" else 1
            if not re.fullmatch("cpu|mem|gres/[^:]+", key):
                self.left_out.add(f"GrpTRES {key}")
            else:
                quota[name] = amount
        return quota or None


def _count(text: str | None) -> int | None:
    return None if text in (None, "-1") else amounts.count(str(text))
