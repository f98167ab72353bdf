"""Evaluates an HCL file to blocks, and finds its lines and columns."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from fairpack import _core
from fairpack.errors import FileError, InputError
from fairpack.formats.documents import json_tree
from fairpack.formats.text import FilePath, read_text, unfenced
from fairpack.nomad.functions import Library
from fairpack.units import MIB

MAX_HCL_BYTES = 2 * MIB
_ENVIRONMENT_PREFIX = "NOMAD_VAR_"

# Which file, and the offset in its UTF-8.
Position = tuple[int, int]


class Failure(NamedTuple):
    cause: str
    position: Position


class Attribute(NamedTuple):
    """`failure` is set if the value could not be evaluated, which matters only if it is read."""

    name: str
    position: Position
    value: Any
    failure: Failure | None = None


class Block(msgspec.Struct, array_like=True):
    """`failure` is set on the stand-in for a `dynamic` block that could not be expanded."""

    kind: str
    labels: list[str]
    position: Position
    attributes: list[Attribute]
    blocks: list["Block"]
    failure: Failure | None = None


class HclFile:
    """A file evaluated with its variables. `undeclared` lists those that it has no use for."""

    def __init__(
        self, path: str, text: str, variables: Mapping[str, Any], var_files: Sequence[FilePath]
    ) -> None:
        if len(text.encode()) > MAX_HCL_BYTES:
            limit = MAX_HCL_BYTES // MIB
            raise FileError(f"the file holds more than the limit of {limit} MiB of HCL", path)
        self._paths = [path, *(os.fspath(file) for file in var_files)]
        self._texts = [text, *map(_read_variables, self._paths[1:])]
        environment = {
            name.removeprefix(_ENVIRONMENT_PREFIX): os.fsencode(value).decode(errors="replace")
            for name, value in os.environ.items()
            if name.startswith(_ENVIRONMENT_PREFIX) and name.isprintable()
        }
        library = Library(Path(path).parent)
        try:
            given = msgspec.json.decode(msgspec.json.encode(dict(variables)))
            root, undeclared = _core.evaluate_hcl(
                text, environment, self._texts[1:], given, library.call
            )
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            raise InputError(f"must be plain data by name ({error})", "variables") from None
        self.undeclared: list[tuple[str, Position]] = undeclared
        self.root = msgspec.convert(root, Block)
        if self.root.failure:
            raise self.error(*self.root.failure)

    def error(self, cause: str, position: Position, field: str = "") -> FileError:
        file, offset = position
        before = self._texts[file].encode()[:offset].decode(errors="ignore")
        line = before.count("\n") + 1
        column = len(before) - before.rfind("\n")
        return FileError(cause, self._paths[file], line, column, field)


def _read_variables(path: str) -> str:
    text = unfenced(read_text(path, MAX_HCL_BYTES))
    if not text.lstrip().startswith("{"):
        return text
    json_tree.parse(text, path)
    try:
        values = msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise FileError(f"not valid JSON: {error}", path) from None
    lines = (f"{name} = {msgspec.json.encode(value).decode()}\n" for name, value in values.items())
    return "".join(lines).replace("${", "$${").replace("%{", "%%{")
