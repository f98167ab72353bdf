"""Carries models to the engine and back, as MessagePack."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, TypeVar

import msgspec
import numpy as np

from fairpack import _core, config, models
from fairpack.errors import InputError

M = TypeVar("M", bound=models.Model)

_UNPACKABLE = (TypeError, ValueError, OverflowError, RecursionError)
_MAX_DEPTH = 100


def _as_plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    for kind in (str, int, float):
        if isinstance(value, kind):
            return kind(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple | range | type({}.keys()) | type({}.values())):
        return list(value)
    raise TypeError(f"must be plain data, not {type(value).__name__}")


_encode = msgspec.msgpack.Encoder(enc_hook=_as_plain).encode
decode = msgspec.msgpack.Decoder().decode


def encode(value: object, field: str = "") -> bytes:
    try:
        return _encode(value)
    except _UNPACKABLE as error:
        cause = {
            OverflowError: "is a number too large to hold",
            RecursionError: "contains itself, or is nested too deeply",
        }.get(type(error), str(error))
        raise InputError(cause, _culprit(value, field).lstrip(".")) from None


def encode_each(items: M | Iterable[M], kind: type[M], field: str) -> bytes:
    """One model or many, which must all be of this kind."""
    rows = list(items) if isinstance(items, Iterable) and not isinstance(items, str) else [items]
    for row, item in enumerate(rows):
        if not isinstance(item, kind):
            cause = f"must be a fairpack.{kind.__name__}, not {type(item).__name__}"
            raise InputError(cause, f"{field}[{row}]")
    return encode(rows, field)


def _culprit(value: object, path: str, depth: int = 0) -> str:
    """The path to the innermost part of `value` that cannot be packed."""
    parts: Iterable[tuple[str, object]] = ()
    if isinstance(value, msgspec.Struct):
        parts = ((f".{name}", part) for name, part in msgspec.structs.asdict(value).items())
    elif isinstance(value, Mapping):
        parts = ((f".{name}", part) for name, part in value.items())
    elif isinstance(value, list | tuple):
        parts = ((f"[{row}]", part) for row, part in enumerate(value))
    for step, part in parts if depth < _MAX_DEPTH and not path.endswith(".payload") else ():
        try:
            _encode(part)
        except _UNPACKABLE:
            return _culprit(part, path + step, depth + 1)
    return path


_PARTS: dict[str, type[models.Model]] = {
    "affinities": models.Affinity,
    "constraints": models.Constraint,
    "devices": models.Device,
    "fair_share": config.FairShare,
    "groups": models.Group,
    "ports": models.Port,
    "preemption": config.Preemption,
    "reschedule": models.Reschedule,
    "retention": config.Retention,
    "spreads": models.Spread,
    "users": config.User,
}
_POLICIES = {
    policy.__name__.lower(): policy
    for policy in (config.Reserved, config.Unchecked, config.Volatile, config.Reclaim)
}


def build(kind: type[M], fields: dict[str, Any]) -> M:
    """A model from the engine's account of it. Defaults are left out, so it compares as given."""
    defaults, given = _defaults(kind), {}
    for name, value in fields.items():
        if name not in defaults or value != defaults[name]:
            given[name] = _part(name, value)
    return kind(**given)


def _part(name: str, value: Any) -> Any:
    if name in _PARTS and isinstance(value, list):
        return [build(_PARTS[name], item) for item in value]
    if name in _PARTS and value is not None:
        return build(_PARTS[name], value)
    if name == "admission":
        return {
            key: build(_POLICIES[policy.pop("policy")], policy) for key, policy in value.items()
        }
    if name == "pool_admission":
        return {pool: _part("admission", policies) for pool, policies in value.items()}
    return tuple(value) if name == "dynamic_ports" else value


@cache
def _defaults(kind: type[models.Model]) -> dict[str, Any]:
    """As the engine would give them."""
    defaults = {}
    for field in msgspec.structs.fields(kind):
        default = field.default
        if field.default_factory is not msgspec.NODEFAULT:
            default = field.default_factory()
        elif isinstance(default, str) and default[:1].isdigit():
            default = _core.seconds(default)
        if not field.required:
            defaults[field.name] = list(default) if isinstance(default, tuple) else default
    return defaults
