"""Answers as built-in types, so that those of different releases can be compared."""

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict

import fairpack as fp

# The fields of answers that hold sentences, which may be reworded.
PROSE = {("Reason", "note"), ("Kept", "reason"), ("Gone", "reason"), ("PoolShares", "warnings")}
TYPE_KEY = "@type"


def plain(value, prose):
    """`value` in built-in types. Sentences are moved to the list `prose`."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, Struct):
        name = type(value).__name__
        fields = {TYPE_KEY: name}
        for field, inner in asdict(value).items():
            if (name, field) in PROSE:
                prose.append(inner)
            else:
                fields[field] = plain(inner, prose)
        return fields
    if isinstance(value, dict):
        return {key: plain(inner, prose) for key, inner in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist(), prose)
    if isinstance(value, fp.Rows):
        return plain({"ids": value.ids, "nodes": value.nodes, "devices": value.devices}, prose)
    if isinstance(value, fp.Finished):
        columns = ("kind", "id", "status", "job", "user", "node", "since", "expiry")
        return {name: plain(getattr(value, name), prose) for name in columns}
    return [plain(inner, prose) for inner in value]


def first_difference(ours, theirs, path=""):
    """The path to the first value that differs, with both values, or None.

    A later release may add fields to an answer, so those that only `ours` has are ignored.
    """
    if ours == theirs:
        return None
    if isinstance(ours, dict) and isinstance(theirs, dict):
        keys = theirs if TYPE_KEY in theirs else theirs | ours
        parts = [(f".{k}", ours.get(k, "(absent)"), theirs.get(k, "(absent)")) for k in keys]
    elif isinstance(ours, list) and isinstance(theirs, list):
        padding = ["(absent)"] * abs(len(ours) - len(theirs))
        pairs = zip(ours + padding, theirs + padding, strict=False)
        parts = [(f"[{at}]", *pair) for at, pair in enumerate(pairs)]
    else:
        are_both_nan = ours != ours and theirs != theirs
        return None if are_both_nan else (path, ours, theirs)
    found = (first_difference(here, there, path + part) for part, here, there in parts)
    return next(filter(None, found), None)
