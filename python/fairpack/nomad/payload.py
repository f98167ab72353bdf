"""A digest of what a group runs, so that a new image replaces allocations as it does in Nomad.

A digest rather than the text, because environments and templates often hold secrets.
"""

import hashlib
import json
from typing import Any

from fairpack.nomad.asks import is_proxy
from fairpack.nomad.fields import Fields, as_text
from fairpack.nomad.schema import LOOSE_LISTS

_LISTS = {"Artifacts": LOOSE_LISTS["artifact"], "Templates": LOOSE_LISTS["template"]}


def job_digest(job: Fields) -> str:
    return _digest(job.get("Meta"))


def payload(inherited: str, group: Fields) -> dict[str, str]:
    tasks = {
        task.text("Name"): _contents(task) for task in group.children("Tasks") if not is_proxy(task)
    }
    return {"digest": _digest([inherited, _digest(group.get("Meta")), tasks])}


def _digest(value: Any) -> str:
    text = json.dumps(_normal(value) or None, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _contents(task: Fields) -> dict[str, Any]:
    contents = {key: task.get(key) for key in ("Driver", "User", "Config", "Env", "Meta")}
    for key, inner in _LISTS.items():
        items = task.get(key) if isinstance(task.get(key), list) else []
        kept = [item for item in items if isinstance(item, dict)]
        contents[key] = [{name: item.get(name) for name in inner.values()} for item in kept]
    return contents


def _normal(value: Any) -> Any:
    """Evens out the ways in which a file and the API spell the same thing."""
    if isinstance(value, dict):
        items = ((key, _normal(item)) for key, item in value.items())
        return {key: item for key, item in items if item}
    if isinstance(value, list):
        is_block = len(value) == 1 and isinstance(value[0], dict)
        return _normal(value[0]) if is_block else [_normal(item) for item in value]
    return as_text(value)
