"""Constraints, affinities and spreads: those that are written, and those a group implies."""

import re

from fairpack.messages.suggestions import quote, suggest
from fairpack.models import Affinity, Constraint, Spread
from fairpack.nomad.fields import Fields

# The node attributes that stand for drivers and host volumes.
DRIVER = "driver.{}"
NO_DRIVER = "0"
HOST_VOLUME = "host_volume.{}"
WRITABLE = "rw"
READ_ONLY = "ro"
ANY_INDEX = "[*]"

_DISTINCT = ("distinct_hosts", "distinct_property")
_UNARY = ("is_set", "is_not_set")
_OPERATORS = [
    *["=", "==", "is", "!=", "not", "<", "<=", ">", ">=", "regexp", "version", "semver"],
    *["set_contains", "set_contains_all", "set_contains_any", *_UNARY, *_DISTINCT],
]
_TARGET = re.compile(
    r"\$\{(node\.(unique\.id|unique\.name|datacenter|class|pool)|(attr|meta|device)\.[^{}]+)\}"
)


def constraints(owner: Fields, *, device: str = "") -> list[Constraint]:
    found = []
    for rule in owner.children("Constraints"):
        attribute, operator, value = _comparison(rule)
        if attribute == "${device.ids}":
            rule.warn("a constraint on ${device.ids} is not modelled, and is left out")
        else:
            found.append(Constraint(attribute, operator, value, device))
    return found


def task_constraints(task: Fields) -> list[Constraint]:
    found = constraints(task)
    for operator in {rule.operator for rule in found}.intersection(_DISTINCT):
        task.warn(f"Nomad refuses {operator} on a task; here it applies to the group")
    return found


def affinities(owner: Fields) -> list[Affinity]:
    return [
        Affinity(*_comparison(rule), weight=rule.whole("Weight", 50, least=-100, most=100))
        for rule in owner.children("Affinities")
    ]


def spreads(owner: Fields) -> list[Spread]:
    found = []
    for rule in owner.children("Spreads"):
        _check_target(rule, "Attribute")
        targets = rule.children("SpreadTarget")
        percents = {target.text("Value"): target.whole("Percent", most=100) for target in targets}
        found.append(Spread(rule.text("Attribute"), rule.whole("Weight", 50, most=100), percents))
    return found


def needs_driver(name: str) -> Constraint:
    """Refuses only nodes known to lack the driver, so nodes that list no drivers will do."""
    return Constraint(_attribute(DRIVER.format(name)), "!=", NO_DRIVER)


def volume_constraints(group: Fields) -> list[Constraint]:
    found = []
    for name, volume in sorted(group.named("Volumes").items()):
        if volume.text("Type", "host") != "host":
            kind = volume.text("Type").upper()
            volume.warn(
                f"the {kind} volume {quote(name)} is not modelled: any node may get the group"
            )
            continue
        source = volume.text("Source")
        if volume.truth("PerAlloc"):
            source += ANY_INDEX
            volume.warn("per_alloc is not modelled: a copy may go to the volume of another index")
        if volume.truth("Sticky"):
            volume.warn("a sticky volume is not modelled: a copy may go to another of that name")
        test = ("is_set", "") if volume.truth("ReadOnly") else ("=", WRITABLE)
        found.append(Constraint(_attribute(HOST_VOLUME.format(source)), *test))
    return found


def _attribute(key: str) -> str:
    return f"${{attr.{key}}}"


def _comparison(rule: Fields) -> tuple[str, str, str]:
    attribute = rule.text("LTarget")
    operator = rule.text("Operand", "=")
    value = rule.text("RTarget")
    if operator not in _OPERATORS:
        cause = f"{quote(operator)} is not an operator; {suggest(operator, _OPERATORS)}"
        raise rule.error(cause, "Operand")
    if operator != "distinct_hosts" and not _TARGET.fullmatch(value):
        _check_target(rule, "LTarget")
    if value.startswith("${") and not _TARGET.fullmatch(value):
        rule.warn(f"{quote(value)} is no property of a node, so it counts as missing", "RTarget")
    elif operator in _UNARY and value:
        rule.warn(f"Nomad refuses a value for {operator}", "RTarget")
    elif operator not in _UNARY + _DISTINCT and not value:
        rule.warn(f"Nomad refuses {operator} without a value")
    return attribute, operator, value


def _check_target(rule: Fields, key: str) -> None:
    target = rule.text(key)
    if _TARGET.fullmatch(target):
        return
    if not target:
        rule.warn("Nomad refuses a rule without an attribute", key)
    elif target.startswith("$"):
        rule.warn(f"{quote(target)} is no property of a node", key)
    else:
        meant = f"${{{target}}}" if _TARGET.fullmatch(f"${{{target}}}") else "${meta.rack}"
        rule.warn(f"{quote(target)} is plain text, not a property like {quote(meant)}", key)
