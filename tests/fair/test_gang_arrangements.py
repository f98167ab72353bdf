"""A gang is placed whenever some arrangement of it fits."""

from collections import Counter

import pytest

import fairpack as fp
from support.builders import cluster_of, group, node, run
from support.gang_arrangements import compare

pytestmark = pytest.mark.filterwarnings("ignore::fairpack.FairpackWarning")


def test_it_places_the_gangs_that_exhaustive_search_can():
    outcomes = Counter(compare(seed) for seed in range(600))
    assert outcomes.keys() == {(True, True), (False, False)}
    assert outcomes[True, True] > 100


def test_a_search_that_gives_up_does_not_call_the_gang_impossible():
    """Sixty members of different sizes fill twenty nodes exactly, in very few ways."""
    sizes = [size for at in range(20) for size in (2600 + at**2, 3300 + 7 * at)]
    sizes += [10_000 - sizes[2 * at] - sizes[2 * at + 1] for at in range(20)]
    groups = [group(f"g{at}", size) for at, size in enumerate(sizes)]
    cluster = cluster_of(*(node(f"n{at}", 10_000) for at in range(20)))
    assert not run(cluster, fp.Job("gang", groups, "batch", gang=True)).placed
    assert {each.verdict for each in cluster.explain("gang").groups} == {"gang"}
