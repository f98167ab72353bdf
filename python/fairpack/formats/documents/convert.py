"""Turns parsed documents into models, led by the models' own annotations."""

import datetime
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from msgspec import Struct, structs

from fairpack.config import ADMISSION_PRESETS, Admission
from fairpack.errors import InputError
from fairpack.formats import shorthands, values
from fairpack.formats.documents import expansions
from fairpack.formats.documents.tree import MAX_DEPTH, TOO_DEEP, TWICE, RawScalar, Repeated
from fairpack.formats.source import Steps
from fairpack.messages.suggestions import quote, suggest
from fairpack.models import Duration, Node, Resources

Reader = Callable[[Any], Any]


class FieldError(Exception):
    """A value that does not suit its field. `steps` grows as the exception rises."""

    def __init__(self, cause: str, steps: Steps = ()) -> None:
        self.cause, self.steps = cause, steps


def within(step: str | int, read: Reader, value: Any) -> Any:
    """Reads the value that lies at `step`."""
    try:
        return read(value)
    except FieldError as error:
        error.steps = (step, *error.steps)
        raise
    except InputError as error:
        raise FieldError(error.cause, (step,)) from None


def entries(model: type[Struct], value: Any) -> Iterator[tuple[Steps, Any]]:
    """The items of a list of models, which may be one alone or, if they have names, a mapping."""
    key = model.__struct_fields__[0]
    if isinstance(value, list):
        yield from (((index,), item) for index, item in enumerate(value))
    elif key in ("id", "name") and is_keyed(value) and not value.keys() & _keys(model):
        for name, item in value.items():
            if item.get(key, name) != name:
                raise FieldError(f"differs from the key {quote(name)} above it", (name, key))
            yield (name,), {key: name, **item}
    elif value is not None:
        yield (), value


def is_keyed(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(item, dict) for item in value.values())


@cache
def reader(kind: Any) -> Reader:
    """The function that reads a value annotated as `kind`."""
    origin, arguments = get_origin(kind), get_args(kind)
    if kind in _SIMPLE:
        return _SIMPLE[kind]
    if origin is Literal:
        return lambda value: values.choice(_text(value), arguments)
    if origin in (Union, UnionType):
        return _union(arguments)
    if origin is Mapping:
        return partial(_mapping, reader(arguments[1]))
    if origin is Sequence and issubclass(arguments[0], Struct):
        return partial(_models, arguments[0], reader(arguments[0]))
    if origin is Sequence:
        return partial(_list, reader(arguments[0]))
    if origin is tuple:
        return partial(_pair, reader(arguments[0]))
    return _model(kind)


def _model(model: type[Struct]) -> Reader:
    fields = structs.fields(model)
    readers = {field.name: reader(field.type) for field in fields}
    if model is Node:
        readers["resources"] = partial(_resources, round_up=False)
    required = [field.name for field in fields if field.required]
    expand = expansions.EXPANSIONS.get(model, lambda value: value)

    def read(value: Any) -> Struct:
        given = _dict(expand(value))
        for key in given:
            if key not in readers:
                raise FieldError(f"unknown key; {suggest(key, _keys(model))}", (key,))
        result = {key: within(key, readers[key], item) for key, item in given.items()}
        for key in required:
            if key not in result:
                raise FieldError(f"this {model.__name__.lower()} has no {quote(key)}")
        return model(**result)

    return read


def _keys(model: type[Struct]) -> list[str]:
    return list(dict.fromkeys((*model.__struct_fields__, *expansions.KEYS.get(model, ()))))


def _models(model: type[Struct], read: Reader, value: Any) -> list[Any]:
    return [
        within(steps[0], read, item) if steps else read(item)
        for steps, item in entries(model, value)
    ]


def _union(members: tuple[Any, ...]) -> Reader:
    if NoneType not in members:
        return partial(_tagged, {str(member.__struct_config__.tag): member for member in members})
    rest = tuple(member for member in members if member is not NoneType)
    read = reader(Union[rest])  # noqa: UP007 (the members are only known at run time)
    # TOML has no null.
    nothing = (None, False, "never", "none", "off")

    def optional(value: Any) -> Any:
        plain = value.value if isinstance(value, RawScalar) else value
        plain = plain.strip().lower() if isinstance(plain, str) else plain
        is_nothing = any(type(plain) is type(word) and plain == word for word in nothing)
        return None if is_nothing else read(value)

    return optional


def _tagged(models: dict[str, type[Struct]], value: Any) -> Any:
    key = str(next(iter(models.values())).__struct_config__.tag_field)
    given = {key: value} if isinstance(value, str) else dict(_dict(value))
    if key not in given:
        raise FieldError(f"needs a {quote(key)}: one of {', '.join(models)}")
    tag = within(key, lambda tag: values.choice(_text(tag), models), given.pop(key))
    return reader(models[tag])(given)


def _mapping(read: Reader, value: Any) -> dict[str, Any]:
    result = {}
    for key, item in _dict({} if value is None else value).items():
        name = within(key, values.text, key)
        if name in result:
            raise FieldError(TWICE, (key,))
        result[name] = within(key, read, item)
    return result


def _admission(value: Any) -> Admission:
    if isinstance(value, str):
        return dict(ADMISSION_PRESETS[values.choice(_text(value), ADMISSION_PRESETS)])
    return _mapping(reader(get_args(Admission)[1]), value)


def _resources(value: Any, round_up: bool = True) -> dict[str, int | float]:
    result = {}
    for key, spelling in _mapping(_spelling, value).items():
        name = key.lower() if key.lower() in shorthands.RESOURCES else key
        if name in result:
            raise FieldError(TWICE, (key,))
        try:
            result[name] = values.amount(spelling, name, round_up)
        except InputError as error:
            raise FieldError(error.cause, (key,)) from None
    return result


def _list(read: Reader, value: Any) -> list[Any]:
    if not isinstance(value, list):
        return [] if value is None else [read(value)]
    return [within(index, read, item) for index, item in enumerate(value)]


def _pair(read: Reader, value: Any) -> tuple[Any, ...]:
    if not isinstance(value, list) or len(value) != 2:
        raise _wrong("a list of two", value)
    return tuple(_list(read, value))


def _dict(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise _wrong("a mapping of keys to values", value)
    return value


def _text(value: Any, expected: str = "text") -> str:
    if isinstance(value, str):
        return values.text(value)
    if isinstance(value, RawScalar):
        return value.text
    if isinstance(value, int) and value.bit_length() > 1024:
        raise FieldError("is too large")
    if isinstance(value, int | float):
        return str(value).lower()
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    raise _wrong(expected, value)


def _spelling(value: Any) -> str:
    if type(value) is int and 0 <= value < 2**53:
        return str(value)
    if isinstance(value, str):
        return values.normalise_number(values.text(value), None if "," in value else ".")
    if isinstance(value, RawScalar):
        return value.text.replace("_", "")
    return _text(value, "a number")


def _payload(value: Any, depth: int = 0) -> Any:
    if isinstance(value, dict | list):
        if depth >= MAX_DEPTH:
            raise FieldError(TOO_DEEP)
        read = partial(_payload, depth=depth + 1)
        if isinstance(value, list):
            return _list(read, value)
        return {_payload(key): within(key, read, item) for key, item in value.items()}
    plain = value.value if isinstance(value, RawScalar) else value
    if isinstance(plain, str):
        values.text(plain)  # Only to check it: a payload is the caller's, to the letter.
    elif isinstance(plain, int) and not -(2**63) <= plain < 2**64:
        raise FieldError("is too large a number; put it in quotes")
    elif isinstance(plain, float) and not math.isfinite(plain):
        raise FieldError("must be a finite number")
    return plain if isinstance(plain, str | int | float | None) else _text(plain)


def _wrong(expected: str, value: Any) -> FieldError:
    if isinstance(value, Repeated):
        return FieldError(TWICE)
    if value is None:
        return FieldError(f"has no value; it must be {expected}")
    kinds: dict[type, str] = {dict: "a mapping", list: "a list"}
    return FieldError(f"must be {expected}, not {kinds.get(type(value)) or quote(_text(value))}")


_SIMPLE: dict[Any, Reader] = {
    str: _text,
    str | int: _text,
    bool: lambda value: values.flag(_text(value, "true or false")),
    int: lambda value: values.whole(_spelling(value)),
    float: lambda value: values.number(_spelling(value)),
    Duration: lambda value: values.duration(_spelling(value)),
    Resources: _resources,
    Admission: _admission,
    Any: _payload,
}
