from collections import Counter

from simulation import sabotage
from simulation.control_plane import ControlPlane
from simulation.runner import replay
from simulation.shrinking import shrink
from simulation.transcript import program


def first_failure(features):
    for seed in range(50):
        plane = ControlPlane(seed, frozenset(features), Counter())
        failure = plane.run()
        if failure and len(plane.script.steps) > 30:
            return plane.script, failure
    raise AssertionError("no long episode fails")


def test_a_failure_shrinks_to_a_short_program(capsys):
    with sabotage.ignoring("evict"):
        script, failure = first_failure(["health_checks", "drains", "crashes", "batch", "ports"])
        short = shrink(script, failure)
        assert replay(short)[0].name == failure.name
        text = program(short)
    assert len(short.steps) <= 6
    assert short.twins == ()
    assert text.startswith(f"# Fails {failure.name}")
    exec(text, {})
    assert "<Plan: " in capsys.readouterr().out
    assert replay(short) is None
