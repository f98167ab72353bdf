"""The settings of one replay: a policy, and how the simulated world behaves."""

import math
import re
from collections.abc import Iterable
from typing import Any, get_args

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from fairpack.cluster import Cluster
from fairpack.config import Config, Preemption, Retention, User
from fairpack.errors import InputError, dotted
from fairpack.formats import values
from fairpack.formats.documents.convert import FieldError, reader
from fairpack.messages.suggestions import closest, quote, suggest
from fairpack.rebalancing import Goal
from fairpack.sim.replays.account_tree import checked_tree
from fairpack.units import parse_seconds

FEATURES = ("fair", "backfill", "preempt")
_GOALS: tuple[Goal, ...] = get_args(Goal)
_DURATIONS = ("start_delay", "stop_delay", "repair")
_OPTIONAL_DURATIONS = ("mtbf", "checkpoint", "rebalance_every")
_OFF = (None, "never", "none", "off")
# A replay keeps its own record, and a node that is under repair must not be collected.
_RETENTION = Retention(0, 0, 0, 0, node=10**12, allocation=0, interval=None, max_events=0)


class Scenario(Struct, frozen=True):
    """Checked settings, with durations in seconds. `replay` says what each means.

    A `rebalance_every` of infinity makes no moves, but unlike None it has the nodes in use counted.
    """

    config: Config = Config()
    policy: str | None = None
    load: float = 1.0
    start_delay: float = 0.0
    stop_delay: float = 0.0
    mtbf: float | None = None
    repair: float = 3600.0
    checkpoint: float | None = None
    seed: int = 0
    accounts: bool = False
    topology: tuple[str, ...] = ()
    rebalance_every: float | None = None
    rebalance_goal: Goal = "consolidate"
    max_moves: int = 100
    min_age: float | None = None
    account_tree: tuple[User, ...] = ()

    def has(self, feature: str) -> bool:
        return self.policy is None or feature in self.policy.split("+")

    def engine_config(self) -> Config:
        """`config`, with what the policy turns on and off."""
        config = replace(self.config, retention=_RETENTION)
        if self.policy is None:
            return config
        return replace(
            config,
            fair_share=replace(self.config.fair_share, overtake=self.has("backfill")),
            preemption=self.config.preemption or Preemption() if self.has("preempt") else None,
            users=self.config.users if self.has("fair") else [],
        )

    def changed(self, settings: dict[str, Any]) -> "Scenario":
        """With other values for its own fields, or for paths such as "preemption.margin"."""
        scenario = self
        for key, value in sorted(settings.items(), key=lambda item: item[0] != "config"):
            if key in self.__struct_fields__:
                scenario = replace(scenario, **{key: _checked(key, value)})
            else:
                scenario = replace(scenario, config=_with_path(scenario.config, key, value))
        return scenario


def _checked(key: str, value: Any) -> Any:
    if key == "config":
        return Cluster(value).config
    if key == "policy":
        return None if value is None else _policy(value)
    if key == "rebalance_every" and value is not None and value in _OFF:
        return math.inf
    if key == "rebalance_goal":
        return _goal(value)
    if key == "max_moves":
        return _whole_number(value, key)
    if key == "min_age":
        return None if value is None else parse_seconds(value, key)
    if key in _OPTIONAL_DURATIONS and value in _OFF:
        return None
    if key in _DURATIONS + _OPTIONAL_DURATIONS:
        seconds = parse_seconds(value, key)
        if key in _OPTIONAL_DURATIONS and not seconds:
            raise InputError("must be more than 0", key)
        return seconds
    if key == "accounts":
        return _flag(value, key)
    if key == "account_tree":
        return checked_tree(value)
    if key == "topology":
        return _levels(value)
    if key == "seed":
        return checked_seed(value)
    try:
        load = float(value)
    except (TypeError, ValueError):
        load = math.nan
    if not 0.001 <= load <= 1000:
        raise InputError(f"must be a number from 0.001 to 1000, not {quote(str(value))}", key)
    return load


def checked_seed(value: object) -> int:
    return _whole_number(value, "seed")


def _whole_number(value: object, key: str) -> int:
    text = str(value).strip()
    if not (text.isascii() and text.isdigit() and len(text) < 19):
        raise InputError(f"must be a whole number, 0 or more, not {quote(text)}", key)
    return int(text)


def _goal(value: object) -> str:
    goal = str(value).strip().lower()
    if goal not in _GOALS:
        raise InputError(f"unknown goal {quote(goal)}; {suggest(goal, _GOALS)}", "rebalance_goal")
    return goal


def _flag(value: object, key: str) -> bool:
    try:
        return values.flag(str(value))
    except InputError as error:
        raise InputError(error.cause, key) from None


def _levels(value: object) -> tuple[str, ...]:
    """A list of properties, or text that joins them by "," or, as a sweep needs, by "+"."""
    if value is None or isinstance(value, str):
        value = [] if value in _OFF else re.split("[,+]", str(value))
    levels = list(value) if isinstance(value, Iterable) else [value]
    if not all(isinstance(level, str) for level in levels):
        raise InputError(f'must be properties such as "meta.rack", not {value!r:.60}', "topology")
    return tuple(filter(None, (str(level).strip() for level in levels)))


def _policy(value: object) -> str:
    given = [part.strip().lower() for part in str(value).split("+")]
    for part in given:
        if part not in ("fcfs", *FEATURES):
            cause = f"unknown policy {quote(part)}; {suggest(part, ('fcfs', *FEATURES))}"
            raise InputError(cause, "policy")
    return "+".join(feature for feature in FEATURES if feature in given) or "fcfs"


def _with_path(config: Config, path: str, value: Any) -> Config:
    """Sets one value as a settings file would."""
    steps = path.split(".")
    *parents, last = steps
    if steps[0] not in Config.__struct_fields__:
        known = (*Scenario.__struct_fields__[1:], "nodes", *Config.__struct_fields__)
        guess = closest(steps[0], known)
        raise InputError(f"unknown setting; {suggest(guess or steps[0], known)}", path)
    tree = branch = msgspec.to_builtins(config)
    if steps[0] == "users":
        # A file may give users by name; those of the default pool are set that way here.
        users = tree.setdefault("users", [])
        if len(steps) < 3:
            raise InputError('must name a user and a setting, as "users.ana.weight" does', path)
        same = (user for user in users if user["name"] == steps[1] and "pool" not in user)
        branch = next(same, None)
        if branch is None:
            branch = {"name": steps[1]}
            users.append(branch)
        parents = parents[2:]
    for step in parents:
        if not isinstance(branch.get(step), dict):
            branch[step] = {}
        branch = branch[step]
    branch[last] = msgspec.to_builtins(value, enc_hook=lambda scalar: scalar.item())
    try:
        return Cluster(reader(Config)(tree)).config
    except FieldError as error:
        raise InputError(error.cause, dotted(error.steps)) from None
