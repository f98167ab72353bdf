from datetime import timedelta

import numpy as np
import pytest

import fairpack as fp
from fairpack import _core


@pytest.mark.parametrize(
    ("resource", "given", "amount"),
    [
        ("memory", "32GiB", 32768),
        ("memory", " 32 gi ", 32768),
        ("memory", "1.5GiB", 1536),
        ("memory", "1GB", 954),
        ("disk", "1B", 1),
        ("cpu", "0.1 cores", 100),
        ("cpu", "250m", 250),
        ("gpu", 0.07, 0.07),
        ("gpu", np.float32(0.07), 0.07),
        ("gpu", 1e-9, 0.001),
    ],
)
def test_amounts_are_never_rounded_down(resource, given, amount):
    assert _core.amount(resource, given) == amount


def test_capacity_is_never_rounded_up():
    assert _core.amount("memory", "1GB", round_up=False) == 953


@pytest.mark.parametrize("text", ["512m", ".+5Gi", "Gi", "1 2Gi", "-1Gi", "3 bits", "1" * 10**5])
def test_unclear_sizes_are_refused_briefly(text):
    with pytest.raises(fp.InputError) as error:
        _core.amount("memory", text)
    assert len(str(error.value)) < 200


@pytest.mark.parametrize(
    ("given", "seconds"),
    [("1h30m", 5400), ("4H", 14400), ("2 hours 5 min", 7500), (timedelta(1, 1), 86401), ("7", 7)],
)
def test_durations(given, seconds):
    assert _core.seconds(given) == seconds
    config = fp.Config(stale_after=given)
    assert fp.Cluster(config).config.stale_after == seconds


@pytest.mark.parametrize("given", ["P1M", "1 5m", "1h+5m", "-1s", "", "h", timedelta(-1), "inf"])
def test_unclear_durations_are_refused(given):
    with pytest.raises(fp.InputError):
        _core.seconds(given)
    with pytest.raises(fp.InputError, match="stale_after"):
        fp.Cluster(fp.Config(stale_after=given))
