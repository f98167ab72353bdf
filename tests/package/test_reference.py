"""The docstrings and `docs/reference.md` describe exactly the public calls, arguments and fields.

Docstrings are in Google's style. A call lists its arguments under `Args:`, and a class its fields
under `Attributes:`. A property has a docstring of its own.
"""

import ast
import inspect
import pkgutil
import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path

import docstring_parser
import msgspec
import pytest

from support import public_api

REFERENCE = (Path(__file__).parents[2] / "docs" / "reference.md").read_text()
PINNED = Path(__file__).with_name("public_names.txt").read_text().splitlines()
LINES = public_api.public_lines(PINNED)
# Names relative to `fairpack`, each with the signature that users call it by, or with "".
SIGNATURES = {
    found[1]: found[2] or ""
    for line in sorted(LINES)
    if (found := re.fullmatch(r"fairpack\.([\w.]+)(\(.*\))?", line)) and "__" not in found[1]
}
EXPORTED = {
    f"{module.__name__}.{key}".removeprefix("fairpack.")
    for module in public_api.MODULES
    for key in module.__all__
}


def resolve(name):
    """None for a field that only instances have."""
    try:
        return pkgutil.resolve_name(f"fairpack.{name}")
    except AttributeError:
        return None


def is_call(value):
    return inspect.isfunction(value) or inspect.ismethod(value)


def is_property(value):
    return isinstance(value, property | cached_property)


def is_model(name):
    return bool(SIGNATURES[name]) and issubclass(CLASSES[name], msgspec.Struct)


def is_error(name):
    return issubclass(CLASSES[name], Exception)


OBJECTS = {name: resolve(name) for name in SIGNATURES}
CLASSES = {name: value for name, value in OBJECTS.items() if inspect.isclass(value)}
CALLS = {name: value for name, value in OBJECTS.items() if is_call(value)}
PROPERTIES = {name: value for name, value in OBJECTS.items() if is_property(value)}


def fields_of(owner):
    """Its attributes and properties, apart from those that every exception has."""
    members = {name for name in SIGNATURES if name.rpartition(".")[0] == owner} - set(CALLS)
    keys = {name.rpartition(".")[2] for name in members}
    return keys - set(dir(Exception)) if is_error(owner) else keys


# Docstrings


def documented(value, section):
    """The names in one section of a docstring, which must have a summary and no empty entry."""
    parsed = docstring_parser.parse(value.__doc__ or "", docstring_parser.Style.GOOGLE)
    assert parsed.short_description, "there is no docstring"
    entries = [entry for entry in parsed.params if entry.args[0] == section]
    assert [entry.arg_name for entry in entries if not entry.description] == []
    return [entry.arg_name.lstrip("*") for entry in entries]


def arguments(name):
    return [each.name for each in public_api.parse_parameters(SIGNATURES[name] or "()")]


@pytest.mark.parametrize("name", CALLS)
def test_a_call_documents_its_arguments_in_order(name):
    assert documented(CALLS[name], "param") == arguments(name)


@pytest.mark.parametrize("name", PROPERTIES)
def test_a_property_has_a_docstring(name):
    assert documented(PROPERTIES[name], "param") == []


@pytest.mark.parametrize("name", CLASSES)
def test_a_class_documents_its_fields(name):
    bases = [base for base in CLASSES[name].__mro__ if base in CLASSES.values()]
    listed = {key for base in bases for key in documented(base, "attribute")}
    assert listed == {key for key in fields_of(name) if f"{name}.{key}" not in PROPERTIES}


@pytest.mark.parametrize("name", CLASSES)
def test_a_class_documents_the_arguments_of_its_own_constructor(name):
    """A model's arguments are its fields, and a result's constructor is private."""
    expected = arguments(name) if "__init__" in vars(CLASSES[name]) else []
    assert documented(CLASSES[name], "param") == expected


# The reference


def tables(*header):
    """The rows of the tables with this header, as cells, by the heading that they stand under."""
    found = defaultdict(list)
    for block in REFERENCE.split("\n\n"):
        if block.startswith("#"):
            heading = block.lstrip("# ")
        elif block.startswith(f"| {' | '.join(header)} |\n"):
            for row in block.splitlines()[2:]:
                found[heading].append([cell.strip() for cell in row.split("|")[1:-1]])
    return dict(found)


def rows(*header):
    return [row for table in tables(*header).values() for row in table]


def quoted(cell):
    return re.findall(r"`([^`]+)`", cell)


def listed_as(name):
    """The reference gives a class that is not exported without its module."""
    return name if name in EXPORTED else name.rpartition(".")[2]


def normalised(call):
    """A call or a property, whichever way its defaults are quoted."""
    name, bracket, rest = call.partition("(")
    if not bracket:
        return name
    (function,) = ast.parse(f"def f({rest}: pass").body
    return f"{name}({ast.unparse(function.args)})"


def test_the_reference_lists_every_call_with_its_signature():
    expected = [name for name in PROPERTIES if name.startswith("Cluster.")]
    for name in CALLS:
        owner, _, key = name.rpartition(".")
        shown = f"{listed_as(owner)}.{key}" if owner in CLASSES else name
        expected.append(shown + SIGNATURES[name])
    for name in CLASSES:
        if SIGNATURES[name] and not is_model(name) and not is_error(name):
            expected.append(name + SIGNATURES[name])
    listed = [call for row in rows("Call", "Returns", "What it does") for call in quoted(row[0])]
    assert sorted(map(normalised, listed)) == sorted(map(normalised, expected))


def test_the_reference_lists_every_model_with_its_fields_and_defaults_in_order():
    def default(cell):
        return ast.unparse(ast.parse(cell.strip("`"), mode="eval"))

    listed = {
        model: [(field.strip("`"), default(cell)) for field, cell, _ in table]
        for model, table in tables("Field", "Default", "Meaning").items()
    }
    expected = {}
    for name in filter(is_model, CLASSES):
        assert f"\n### {name}\n" in REFERENCE
        for each in public_api.parse_parameters(SIGNATURES[name]):
            value = "Required" if each.default is each.empty else each.default
            expected.setdefault(name, []).append((each.name, value))
    assert listed == expected


def test_the_reference_lists_every_result_with_its_fields():
    listed = {
        result: sorted(field.strip("`") for field, _ in table)
        for result, table in tables("Field", "Meaning").items()
    }
    for result, fields, _ in rows("Result", "Fields", "Details"):
        listed[result.strip("`")] = sorted(quoted(fields))
    results = [name for name in CLASSES if not SIGNATURES[name] and not is_error(name)]
    assert listed == {listed_as(name): sorted(fields_of(name)) for name in results}


def test_the_reference_lists_every_error_with_the_fields_that_it_adds():
    listed = {name.strip("`"): quoted(meaning) for name, meaning in rows("Class", "Meaning")}
    assert sorted(listed) == sorted(filter(is_error, CLASSES))
    for name, words in listed.items():
        fields = {word for word in words if word.islower()}
        assert fields == set(documented(CLASSES[name], "attribute")), name


def test_the_reference_mentions_every_constant():
    constants = [name for name in EXPORTED if name.rpartition(".")[2].isupper()]
    assert constants
    assert [name for name in constants if f"`{name}`" not in REFERENCE] == []
