"""What a release pickled must load, and hold the same."""

import pickle
import pickletools
from pathlib import Path

import pytest

from plain_data import first_difference
from support.pickle_sample import contents

RELEASES = sorted(Path(__file__).with_name("released").iterdir())
# These are tied to a live cluster or to a machine.
NOT_VALUES = {"Collector", "Directories", "Finished", "Meter"}

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)


def sample_of(release):
    """By name, a pickle and its contents. The file itself holds only built-in types."""
    return pickle.loads((release / "pickles.pickle").read_bytes())


@each_release
def test_released_pickles_load(release):
    for name, (pickled, expected) in sample_of(release).items():
        assert first_difference(contents(pickle.loads(pickled)), expected) is None, name


@each_release
def test_the_sample_has_every_public_class(release):
    lines = (release / "public_names.txt").read_text().splitlines()
    classes = {line.split()[-1] for line in lines if line.startswith("from ")}
    pickles = [pickled for pickled, _ in sample_of(release).values()]
    named = {argument for pickled in pickles for _, argument, _ in pickletools.genops(pickled)}
    assert classes - named == NOT_VALUES
