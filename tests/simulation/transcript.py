"""A script as a Python program that needs only fairpack, with the answers as comments."""

import textwrap

from msgspec import Struct
from msgspec.structs import fields

from simulation.runner import replay
from simulation.shrinking import default_of
from simulation.twins import TWINS

_MODULES = ("contextlib", "os", "tempfile")


def _source(value):
    if isinstance(value, Struct):
        given = ((field, getattr(value, field.name)) for field in fields(value))
        parts = [
            _source(part) if field.required else f"{field.name}={_source(part)}"
            for field, part in given
            if field.required or part != default_of(field)
        ]
        return f"fp.{type(value).__name__}({', '.join(parts)})"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_source, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key!r}: {_source(part)}' for key, part in value.items())}}}"
    return repr(value)


def _call(method, arguments, keywords):
    parts = [*map(_source, arguments), *(f"{k}={_source(v)}" for k, v in keywords.items())]
    return f"cluster.{method}({', '.join(parts)})"


def _allocation(a):
    what = f"{a.job}.{a.group}[{a.index}] {a.payload!r}" if a.job else "row"
    return f"#{a.id} {what} on {a.node}, {a.status}: {a.reason}"


def _move(m):
    return f"#{m.allocation} to {m.target}, {m.status}{f': {m.reason}' if m.reason else ''}"


class Transcript:
    def __init__(self):
        self.lines = []
        self._last_call = ""

    def undone(self, block, calls, now):
        self.lines.append(f"with contextlib.suppress(fp.InputError), cluster.{block}():")
        self.lines += [f"    {_call(m, given, named | {'now': now})}" for m, given, named in calls]

    def call(self, method, arguments, keywords):
        text = _call(method, arguments, keywords)
        self._last_call = f"show({text})" if method == "schedule" else text
        self.lines.append(self._last_call)

    def drop_call(self):
        self.lines[-1] = f"# refused: {self.lines[-1]}"

    def repeat_on_twin(self):
        self.lines.append(self._last_call.replace("cluster.", "twin.", 1))

    def answer(self, method, answer):
        if method == "schedule":
            placed, stopped, waiting, due = answer
            self.lines[-1] += f"  # {waiting} waiting, due {due}"
            self.lines += [f"#   stop {_allocation(a)}" for a in stopped]
            self.lines += [f"#   place {_allocation(a)}" for a in placed]
        elif method == "place":
            self.lines += [f"#   {row.why or f'#{row.id} on {row.node}'}" for row in answer]
        elif method == "rebalance":
            self.lines += [f"#   {line}" for line in str(answer).splitlines()]
        elif method in ("move", "moves"):
            self.lines += [f"#   {_move(move)}" for move in answer]


def program(script):
    """Of several twins it shows the first. Shrinking leaves only the one that differs."""
    script = script._replace(twins=script.twins[:1])
    transcript = Transcript()
    outcome = replay(script, transcript)
    body = [
        f"config = {_source(script.config)}",
        "cluster = fp.Cluster(config)",
        *(TWINS[name].creation for name in script.twins),
        *transcript.lines,
    ]
    modules = [name for name in _MODULES if any(f"{name}." in line for line in body)]
    verdict = f"Fails {outcome[0]}" if outcome else "Passes"
    return "\n".join(
        [
            *textwrap.wrap(verdict, 100, initial_indent="# ", subsequent_indent="# "),
            *(f"import {name}" for name in (*modules, "fairpack as fp")),
            "def show(plan): print(plan, plan.due, *plan.stopped, *plan.placed, sep='\\n  ')",
            *body,
        ]
    )
