"""Cuts a failing script down to one that fails in the same way (delta debugging)."""

from msgspec import NODEFAULT, Struct
from msgspec.structs import fields, replace

from simulation.runner import replay

# The checks and the simulated processes read these.
_NEEDED = {"payload", "reschedule", "resources", "groups", "type", "fair_share"}


def shrink(script, failure):
    def attempt(candidate):
        nonlocal script
        outcome = replay(candidate)
        if outcome is None or outcome[0].name != failure.name:
            return False
        script = candidate._replace(steps=candidate.steps[: outcome[1]])
        return True

    attempt(script)
    before = None
    while script != before:
        before = script
        for name in script.twins:
            attempt(script._replace(twins=tuple(twin for twin in script.twins if twin != name)))
        size = len(script.steps)
        while size := size // 2:
            for at in reversed(range(0, len(script.steps), size)):
                if at < len(script.steps):
                    attempt(script._replace(steps=script.steps[:at] + script.steps[at + size :]))
        for simplify in _simplifications(script):
            config, steps = _rewrite(script.config, simplify), _rewrite(script.steps, simplify)
            if (config, steps) != (script.config, script.steps):
                attempt(script._replace(config=config, steps=steps))
    return script


def _simplifications(script):
    """Functions that each make one kind of value simpler, wherever in the script it is."""
    structs, named = {}, {}

    def survey(value):
        if isinstance(value, Struct):
            structs[type(value), getattr(value, "id", None)] = None
            if type(value).__name__ in ("Node", "Group"):
                named[_name_of(value)] = None
        return value

    _rewrite((script.config, script.steps), survey)
    for name in named:
        yield _without(name)
    for kind in dict.fromkeys(kind for kind, _ in structs):
        for field in fields(kind):
            if field.name not in _NEEDED and not field.required:
                default = default_of(field)
                yield _with_field(kind, field.name, default)
                if kind.__name__ == "Group":
                    for job in (id for other, id in structs if other.__name__ == "Job"):
                        yield _within_job(job, _with_field(kind, field.name, default))


def default_of(field):
    return field.default_factory() if field.default is NODEFAULT else field.default


def _name_of(value):
    return getattr(value, "id", None) or getattr(value, "name", None)


def _without(name):
    def simplify(value):
        if type(value) is list and len(value) > 1:
            return [v for v in value if not (isinstance(v, Struct) and _name_of(v) == name)]
        return value

    return simplify


def _with_field(kind, name, default):
    return lambda value: replace(value, **{name: default}) if type(value) is kind else value


def _within_job(job, simplify):
    return lambda value: _rewrite(value, simplify) if getattr(value, "id", None) == job else value


def _rewrite(value, simplify):
    if isinstance(value, Struct):
        parts = {name: _rewrite(getattr(value, name), simplify) for name in value.__struct_fields__}
        value = replace(value, **parts)
    elif isinstance(value, list | tuple):
        parts = [_rewrite(part, simplify) for part in value]
        value = type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)
    return simplify(value)
