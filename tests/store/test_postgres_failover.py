"""A short run of `benches/failover.py`, and that its checks can fail."""

import copy

import pytest

import fairpack as fp
from support.failover_checks import violations
from support.failover_faults import FAULTS, HOSTILE_SETTINGS, Episode, draw_faults


@pytest.fixture(scope="module")
def server(start_postgres):
    with start_postgres(**HOSTILE_SETTINGS) as server:
        yield server


def test_each_kind_of_fault_breaks_no_promise(server):
    outcome = Episode(server, seed=0).run(draw_faults(len(FAULTS), seed=0))
    assert outcome.violations == []
    assert outcome.counts["returned"] > len(FAULTS)
    assert outcome.counts["took over"] > 4


def test_a_store_that_misjudges_a_lost_reply_is_caught(server):
    faults = ["cut after a commit, before its reply"] * 3
    assert Episode(server, seed=0, defect="recovery").run(faults).violations
