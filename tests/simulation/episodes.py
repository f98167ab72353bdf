"""Many episodes, and what came of them."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from simulation.control_plane import ControlPlane
from simulation.features import draw_features
from simulation.script import Failure, Script


class Example(NamedTuple):
    seed: int
    script: Script
    failure: Failure


@dataclass
class Outcome:
    steps: int = 0
    situations: Counter = field(default_factory=Counter)
    failed: Counter = field(default_factory=Counter)  # episodes, by the name of their failure
    examples: dict = field(default_factory=dict)  # the shortest of each name


def run_episodes(seed, steps, offered, stride=1, forced=()):
    """Episodes with the seeds `seed`, `seed + stride` and so on, until `steps` calls are made."""
    outcome = Outcome()
    while outcome.steps < steps:
        plane = ControlPlane(seed, draw_features(seed, offered, forced), outcome.situations)
        if failure := plane.run():
            outcome.failed[failure.name] += 1
            known = outcome.examples.get(failure.name)
            if known is None or len(plane.script.steps) < len(known.script.steps):
                outcome.examples[failure.name] = Example(seed, plane.script, failure)
        outcome.steps += plane.runner.calls
        seed += stride
    return outcome
