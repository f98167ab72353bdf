"""Public names are kept for good, so adding one is a decision and removing one is a break.

Run this file to add what is new to public_names.txt.
"""

import inspect
from pathlib import Path

import click
import msgspec

import fairpack as fp
from fairpack.cli import main

PINNED = Path(__file__).with_name("public_names.txt")
MODULES = [fp, fp.formats, fp.host, fp.metrics, fp.nomad, fp.sim]


def parameters(function):
    signature = inspect.signature(function)
    plain = [
        parameter.replace(annotation=parameter.empty, default=shown(parameter))
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    return str(signature.replace(parameters=plain, return_annotation=signature.empty))


def shown(parameter):
    default = parameter.default
    return default if default is parameter.empty or " at 0x" not in repr(default) else ...


def members(name, kind):
    if issubclass(kind, msgspec.Struct):
        yield f"{name}({', '.join(kind.__struct_fields__)})"
    elif inspect.isfunction(kind.__init__) and not name.endswith(("Allocations", "Rows")):
        yield name + parameters(kind.__init__)
    else:
        yield name
    own = {key for base in kind.__mro__ if "fairpack" in base.__module__ for key in vars(base)}
    for key in own - set(getattr(kind, "__struct_fields__", ())):
        member = getattr(kind, key)
        is_called = inspect.isfunction(member) or inspect.ismethod(member)
        if not key.startswith("_"):
            yield f"{name}.{key}{parameters(member) if is_called else ''}"


def public_names():
    for module in MODULES:
        for key in module.__all__:
            name, value = f"{module.__name__}.{key}", getattr(module, key)
            if inspect.isclass(value):
                yield from members(name, value)
            else:
                yield name + (parameters(value) if inspect.isfunction(value) else "")
    context = click.Context(main)
    for command in main.list_commands(context):
        for parameter in main.get_command(context, command).params:
            yield from (f"$ fairpack {command} {flag}" for flag in parameter.opts)


def test_the_public_names_are_the_pinned_ones():
    assert sorted(public_names()) == PINNED.read_text().splitlines()


def test_every_command_has_an_example_in_its_help():
    context = click.Context(main)
    for name in main.list_commands(context):
        assert f"fairpack {name}" in main.get_command(context, name).help


if __name__ == "__main__":
    PINNED.write_text("".join(f"{name}\n" for name in sorted(public_names())))
