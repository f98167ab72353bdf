"""Carries models to the engine and back, as MessagePack."""

import struct
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, TypeVar

import msgspec
import numpy as np

from fairpack import _core
from fairpack.errors import InputError, Steps
from fairpack.models import DurationField, Model, Node
from fairpack.units import parse_seconds

T = TypeVar("T")
M = TypeVar("M", bound=msgspec.Struct)

_ENCODING_ERRORS = (TypeError, ValueError, OverflowError, RecursionError)
# How MessagePack begins a long array: a marker, and the length.
_ARRAY_HEADER, _ARRAY_32 = struct.Struct(">BI"), 0xDD
_MAX_DEPTH = 100


def _is_too_long(value: object, most: int) -> bool:
    """A range or an array's view takes no memory until it is read."""
    if isinstance(value, np.ndarray):
        return value.size > most
    try:
        return hasattr(value, "__len__") and len(value) > most
    except OverflowError:
        return True


def _as_plain(value: Any) -> Any:
    if _is_too_long(value, _core.MAX_ROWS):
        raise ValueError(f"has more than {_core.MAX_ROWS} items")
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


_encoder = msgspec.msgpack.Encoder(enc_hook=_as_plain)
_encode = _encoder.encode
decode = msgspec.msgpack.Decoder().decode


def encode(value: object, field: str = "") -> bytes:
    try:
        return _encode(value)
    except _ENCODING_ERRORS as error:
        raise _refusal(error, value, (field,) if field else ()) from None


def encode_each(items: M | Iterable[M], kind: type[M], field: str) -> bytes:
    """One model or many, which must all be of this kind. It keeps none that it has encoded."""
    most = _core.MAX_NODES if kind is Node else _core.MAX_ROWS
    if _is_too_long(items, most):
        raise InputError(f"has more than {most} items", field)
    if type(items) is list and set(map(type, items)) == {kind}:
        return encode(items, field)
    rows = items if isinstance(items, Iterable) and not isinstance(items, str) else [items]
    array, count = bytearray(_ARRAY_HEADER.size), 0
    for item in rows:
        if not isinstance(item, kind):
            cause = f"must be a fairpack.{kind.__name__}, not {type(item).__name__}"
            raise InputError(cause, (field, count))
        try:
            _encoder.encode_into(item, array, -1)
        except _ENCODING_ERRORS as error:
            raise _refusal(error, item, (field, count)) from None
        count += 1
    _ARRAY_HEADER.pack_into(array, 0, _ARRAY_32, count)
    return bytes(array)


def _refusal(error: Exception, value: object, path: Steps) -> InputError:
    cause = {
        OverflowError: "is a number too large to hold",
        RecursionError: "contains itself, or is nested too deeply",
    }.get(type(error), str(error))
    return InputError(cause, _path_of_fault(value, path))


def _path_of_fault(value: object, path: Steps) -> Steps:
    """The path to the innermost part of `value` that cannot be encoded."""
    if len(path) >= _MAX_DEPTH or path[-1:] == ("payload",):
        return path
    parts: Iterable[tuple[str | int, object]] = ()
    if isinstance(value, msgspec.Struct):
        parts = msgspec.structs.asdict(value).items()
    elif isinstance(value, Mapping):
        parts = ((str(name), part) for name, part in value.items())
    elif isinstance(value, list | tuple):
        parts = enumerate(value)
    for step, part in parts:
        try:
            _encode(part)
        except _ENCODING_ERRORS:
            return _path_of_fault(part, (*path, step))
    return path


def prepare_decoding(*kinds: type[msgspec.Struct]) -> None:
    """msgspec reads a type's annotations at its first use, and may swallow a Ctrl-C meanwhile."""
    for kind in kinds:
        msgspec.msgpack.Decoder(kind)


def decode_as(kind: type[T], encoded: bytes) -> T:
    """A model, or a list of them, from the engine. It compares equal to what the caller gave."""
    models: T = _restore_defaults(msgspec.msgpack.decode(encoded, type=kind))
    return models


def _restore_defaults(value: Any) -> Any:
    """The engine sends every field, and sends a default such as "1h" as 3600.0."""
    if isinstance(value, Model):
        defaults = _decoded_defaults(type(value))
        given = {
            name: _restore_defaults(field) if name != "payload" else field
            for name, field in msgspec.structs.asdict(value).items()
            if name not in defaults or field != defaults[name]
        }
        return type(value)(**given)
    if isinstance(value, list):
        return [_restore_defaults(item) for item in value]
    if isinstance(value, dict):
        return {key: _restore_defaults(item) for key, item in value.items()}
    return value


@cache
def _decoded_defaults(kind: type[Model]) -> dict[str, Any]:
    """The default of each field that has one, as it is when it comes back from the engine."""
    defaults = {}
    for field in msgspec.structs.fields(kind):
        if field.default_factory is not msgspec.NODEFAULT:
            defaults[field.name] = field.default_factory()
        elif isinstance(field.default, str) and field.type in (DurationField, DurationField | None):
            defaults[field.name] = parse_seconds(field.default)
        elif isinstance(field.default, tuple):
            defaults[field.name] = msgspec.convert(field.default, field.type)
        elif not field.required:
            defaults[field.name] = field.default
    return defaults
