"""A short run of the simulation. benches/simulation.py is the long one."""

from collections import Counter
from itertools import cycle
from typing import get_args

import pytest

from fairpack.events import EventKind
from simulation import features
from simulation.control_plane import ControlPlane
from simulation.episodes import run_episodes
from simulation.features import draw_features
from simulation.runner import replay
from simulation.shrinking import shrink
from simulation.transcript import program

EXPECTED = (
    "placed: as a canary",
    "placed: as surge",
    "placed: as the stable version, during an update",
    "placed: by a drain, on trial",
    "placed: pending under stop_first",
    "placed: row",
    "placed: service gang",
    "placed: system",
    "placed: with devices",
    "records collected",
    "round with no input, before due",
    "scale-down of the worst copies",
    "settled",
    "stop that reaches the floor",
    "promote",
    "revert",
    "auto_revert",
    "gang below its count",
    "hold that its work outlasts",
    "large job that starts in a stream, with no quota",
    "placement that reaches its account's cpu limit",
    "placement that reaches its account's max_running limit",
    "round with a hold on a quota",
    "round with a hold on nodes",
    "service that is due to restart, with holds on",
    "stopped: exceeded max_runtime",
    "stopped: starts elsewhere",
    "episode on over 96 nodes",
    *(f"proposal with moves, to {goal}" for goal in ("consolidate", "balance", "fit", "relieve")),
    "move that starts, of a batch copy",
    "move that starts, of a row",
    "move that starts, of a service, with surge",
    "move that is cancelled",
    "move that is dropped later",
    "move that is overdue",
    "job changed during its move",
    "job that starts in the room made for it",
    "source lost, of a move that is started",
    "target lost, of a move that is waiting",
    *(f"placement under {kind}" for kind in ("apart_from", "near", "max_skew")),
    "placement that only other work's rules bind",
    "placement that waits for a peer's exit",
    "proposed move under rules across jobs",
    "round in which a copy waits under rules across jobs",
    "node that explain rules out for a rule across jobs",
    "budget that blocks a drain",
    "stop that reaches a budget",
    "stop of a copy that is not to be replaced",
    "victim with a negative priority",
    *(f"event: {kind}" for kind in get_args(EventKind) if kind != "rescued"),
    *(f"no events after a {what}" for what in ("dry run", "refused call", "trial", "transaction")),
    "events gone for their age",
    "events gone for their number",
    "events read again after their node has gone",
    "key that is repeated after a row has ended",
    "key that has expired",
    "key with another ask",
    "row that is refused: no room",
    "row that is refused: over a limit",
    "episode with the standby twin",
)
# The features that are offered, and those that are forced. The rarest situations need several at
# once, and few others.
MIXES = (
    (features.ALL, ""),
    (features.ALL, "apart near hard_spreads budgets drains no_replacement rebalancing"),
    (("fifo", "prices", "turns"), "backlog holds quotas accounts max_running outages streams"),
    (("surge", "rows", "usage", "node_faults", "batch", "worst_first"), "rebalancing own_moves"),
    (features.ALL, ""),
)


def assert_passed(outcome):
    if outcome.examples:
        seed, script, failure = next(iter(outcome.examples.values()))
        pytest.fail(f"seed {seed}:\n{program(shrink(script, failure))}", pytrace=False)


def test_promises_hold_and_the_situations_arise():
    """Any change of plans shifts the rare situations, so it goes on until all have arisen."""
    unseen = set(EXPECTED)
    for first_seed, (offered, forced) in zip(range(0, 30_000, 1000), cycle(MIXES)):
        outcome = run_episodes(first_seed, 4000, offered, forced=forced.split())
        assert_passed(outcome)
        unseen = {situation for situation in unseen if not outcome.situations[situation]}
        if not unseen:
            break
    assert not unseen


def test_promises_hold_with_the_released_features():
    assert_passed(run_episodes(0, 6_000, features.RELEASED))


def test_a_seed_decides_the_episode():
    def script(seed):
        plane = ControlPlane(seed, draw_features(seed, features.ALL), Counter())
        plane.run()
        return plane.script

    assert script(5) == script(5) != script(6)
    assert replay(script(5)) is None
