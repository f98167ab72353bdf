"""Lists fairpack's public interface as lines of text, and judges whether a listed line still holds.

These are the kinds of line:

    fairpack.Job(id, groups=[], ...)        can be called like this
    fairpack.Plan.due                       exists
    fairpack.Node.mode can be 'draining'    a value of a field
    fairpack.FileError derives from ...     what an exception is caught as
    from fairpack.results import Eviction   where a class is found, by pickles too
    $ fairpack plan --json                  an argument of a command
    metric waiting                          a key of `Cluster.metrics()`
"""

import ast
import dis
import inspect
import pkgutil
from collections import deque
from functools import cached_property
from itertools import zip_longest
from typing import Literal, get_args, get_origin, get_type_hints

import click
import msgspec

import fairpack as fp
from fairpack.cli import main

MODULES = [fp, fp.formats, fp.host, fp.kubernetes, fp.metrics, fp.nomad, fp.sim]
# Exported for annotations. Only fairpack builds them, so their constructors are private.
RESULTS = {
    *(
        fp.Allocation,
        fp.Allocations,
        fp.Collection,
        fp.Deployment,
        fp.MoveStatus,
        fp.RebalancePlan,
        fp.Event,
        fp.Events,
        fp.Explanation,
        fp.Finished,
        fp.Headroom,
    ),
    *(fp.Packing, fp.Plan, fp.QueueEntry, fp.Rows, fp.host.Removal, fp.metrics.Series),
    *(fp.sim.Fleet, fp.sim.Loss, fp.sim.Move, fp.sim.Outcome, fp.sim.Purchase, fp.sim.Replay),
    *(fp.sim.Blocked, fp.sim.Growth, fp.sim.Outage, fp.sim.Run, fp.sim.Stranded),
}
IMPORTED_FOR_TYPE_CHECKERS = {"Cluster": fp.Cluster, "Metric": object}
PROTOCOLS = {"__enter__", "__getitem__", "__iter__", "__len__"}


def public_lines(pinned):
    """A class that is not exported keeps the name that it has in `pinned`, wherever it moves."""
    homes = dict(filter(None, map(imported_class, pinned)))
    exported = {f"{m.__name__}.{key}": getattr(m, key) for m in MODULES for key in m.__all__}
    lines = {*command_lines(), *(f"metric {name}" for name in fp.metrics.SERIES)}
    classes = {value for value in exported.values() if inspect.isclass(value)}
    unvisited = deque(exported.items())
    while unvisited:
        name, value = unvisited.popleft()
        if inspect.isclass(value):
            module, _, key = homes.get(value, own_name(value)).rpartition(".")
            lines.add(f"from {module} import {key}")
            described = class_lines(name, value, name in exported and value not in RESULTS)
        else:
            described = [member_line(name, value)]
        for line, hints in described:
            lines.add(line)
            for reached in set(classes_in(hints)) - classes:
                classes.add(reached)
                unvisited.append((homes.get(reached, own_name(reached)), reached))
    return lines


def own_name(kind):
    return f"{kind.__module__}.{kind.__name__}"


def is_ours(kind):
    return inspect.isclass(kind) and kind.__module__.partition(".")[0] == "fairpack"


def imported_class(line):
    """For an import that works, the class and its dotted name."""
    match line.split():
        case ["from", module, "import", key]:
            try:
                return pkgutil.resolve_name(f"{module}:{key}"), f"{module}.{key}"
            except (ImportError, AttributeError):
                return None


def command_lines():
    context = click.Context(main)
    for command in main.list_commands(context):
        for parameter in main.get_command(context, command).params:
            for flag in [*parameter.opts, *parameter.secondary_opts]:
                yield f"$ fairpack {command} {flag}"


def class_lines(name, kind, is_built_by_users):
    """Yield each line, with the annotations that may lead to further public classes."""
    if is_built_by_users and issubclass(kind, msgspec.Struct):
        yield name + parameters(kind), []
    elif is_built_by_users and inspect.isfunction(kind.__init__):
        yield member_line(name, kind.__init__)
    else:
        yield name, []
    if issubclass(kind, Exception):
        for base in kind.__mro__[1 : kind.__mro__.index(Exception)]:
            yield f"{name} derives from {base.__name__}", []
    if issubclass(kind, tuple):
        yield f"{name} unpacks as {', '.join(kind._fields)}", []
    bases = list(filter(is_ours, kind.__mro__))
    fields = dict.fromkeys(key for base in bases for key in instance_attributes(base))
    fields |= get_type_hints(kind)
    for key in filter(is_public, fields):
        yield f"{name}.{key}", [fields[key]]
        if get_origin(fields[key]) is Literal:
            yield from ((f"{name}.{key} can be {value!r}", []) for value in get_args(fields[key]))
    for key in filter(is_public, {key for base in bases for key in vars(base)} - set(fields)):
        yield member_line(f"{name}.{key}", getattr(kind, key))


def is_public(key):
    return not key.startswith("_") or key in PROTOCOLS


def instance_attributes(kind):
    """Those that the class's own `__init__` sets."""
    init = vars(kind).get("__init__")
    steps = dis.get_instructions(init) if inspect.isfunction(init) else ()
    return [step.argval for step in steps if step.opname == "STORE_ATTR"]


def member_line(name, member):
    if inspect.isfunction(member) or inspect.ismethod(member):
        signature = "" if name.endswith("__") else parameters(member)
        return name + signature, hints_of(member)
    if isinstance(member, property | cached_property):
        getter = member.fget if isinstance(member, property) else member.func
        return name, hints_of(getter)
    return name, []


def hints_of(function):
    return list(get_type_hints(function, localns=IMPORTED_FOR_TYPE_CHECKERS).values())


def classes_in(hints):
    for hint in hints:
        if is_ours(hint) and not hint.__name__.startswith("_"):
            yield hint
        yield from classes_in(hint if isinstance(hint, list) else get_args(hint))


def parameters(function):
    """Its signature, with defaults and without annotations."""
    signature = inspect.signature(function)
    fields = msgspec.structs.fields(function) if inspect.isclass(function) else ()
    made = {f.name: f.default_factory() for f in fields if callable(f.default_factory)}
    plain = [
        parameter.replace(annotation=parameter.empty, default=made.get(key, parameter.default))
        for key, parameter in signature.parameters.items()
        if key != "self"
    ]
    return str(signature.replace(parameters=plain, return_annotation=signature.empty))


def name_of(line):
    return line.partition("(")[0]


def broken(pinned, present):
    """The pinned lines that a program can no longer rely on."""
    by_name = {name_of(line): line for line in present}
    return sorted(line for line in pinned if not still_holds(line, by_name.get(name_of(line))))


def still_holds(old, new):
    if new is None or "(" not in old:
        return new is not None
    return "(" in new and accepts_the_same_calls(parse_parameters(old), parse_parameters(new))


def parse_parameters(line):
    """As `inspect.Parameter`s, whose defaults are source text."""
    parsed = ast.parse(f"def f{line[line.index('(') :]}: pass").body[0].args
    kinds = inspect.Parameter
    named = [(each, kinds.POSITIONAL_ONLY) for each in parsed.posonlyargs]
    named += [(each, kinds.POSITIONAL_OR_KEYWORD) for each in parsed.args]
    defaults = [None] * (len(named) - len(parsed.defaults)) + parsed.defaults + parsed.kw_defaults
    named += [(each, kinds.KEYWORD_ONLY) for each in parsed.kwonlyargs]
    starred = [(parsed.vararg, kinds.VAR_POSITIONAL), (parsed.kwarg, kinds.VAR_KEYWORD)]
    named += [(each, kind) for each, kind in starred if each]
    listed = [
        inspect.Parameter(each.arg, kind, default=ast.unparse(default) if default else kinds.empty)
        for (each, kind), default in zip_longest(named, defaults)
    ]
    return sorted(listed, key=lambda each: each.kind)


def accepts_the_same_calls(old, new):
    """Parameters may be added with defaults, after those that can be given by position."""

    def positional(listed):
        return [each for each in listed if each.kind <= each.POSITIONAL_OR_KEYWORD]

    keeps_positions = positional(new)[: len(positional(old))] == positional(old)
    required = [each for each in new if each.default is each.empty]
    starred = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return (
        keeps_positions
        and all(each in new for each in old)
        and all(each in old or each.kind in starred for each in required)
    )
