"""A short run of `benches/failover.py`, and that its checks can fail."""

import fairpack as fp
from support.failover_checks import violations
from support.failover_faults import FAULTS, Episode, draw_faults


def test_each_kind_of_fault_breaks_no_promise(postgres):
    outcome = Episode(postgres, seed=0).run(draw_faults(len(FAULTS), seed=0))
    assert outcome.violations == []
    assert outcome.counts["returned"] > len(FAULTS)
    assert outcome.counts["took over"] > 2


def test_a_store_that_misjudges_a_lost_reply_is_caught(postgres):
    faults = ["cut after a commit, before its reply"] * 2
    assert Episode(postgres, seed=0, defect="recovery").run(faults).violations


def test_each_check_can_fail():
    cluster = fp.Cluster()
    cluster.add_nodes(fp.Node("n", {"cpu": 100}))
    cluster.place({"cpu": [1, 1]}, user="a", now=0)
    cluster.place({"cpu": 1}, user="b", now=0)
    cluster.place({"cpu": 1}, user="c", now=0)

    def call(name, ids, time=1, term="x", what="returned", events=(), **ask):
        ask = {"call": name, "rows": len(ids), "is_transaction": False, "key": None} | ask
        began = {"what": "began", "attempt": name, "time": time, "term": term, **ask}
        return [began, {"what": what, "attempt": name, "ids": ids, "events": events}]

    def took_over(term, began, time, force=True):
        return [
            {
                "what": "took over",
                "term": term,
                "began": began,
                "time": time,
                "force": force,
                "race": 0,
            }
        ]

    def broken(*changes, a=None, b=None):
        calls = [*(a or call("a", [1, 2])), *(call("b", [3]) if b is None else b), *call("c", [4])]
        journal = [*calls, *(note for change in changes for note in change)]
        return {promise for promise, _ in violations(journal, cluster)}

    assert broken() == set()
    assert broken(call("d", [5])) == {"no call that returned is lost"}
    assert "no id is reused" in broken(call("d", [3]))
    assert broken(b=[]) == {"only calls change the state"}
    assert broken(a=call("a", [1, 2], rows=1)) == {"a call is applied once"}
    assert broken(a=call("a", [1, 2], rows=3)) == {"no call is half applied"}
    assert broken(a=call("a", [1, 2], is_transaction=True)) == {"no call is half applied"}
    assert broken(b=call("b", [3], what="not stored")) == {"a call that was not stored is absent"}
    assert broken(b=call("b", [3], events=[[2, "placed", 3]])) == {"an event stays as it was read"}
    assert broken([{"what": "memory", "by": "s", "checksum": 0}]) == {"memory and database agree"}
    assert broken([{"what": "diverged", "error": ""}]) == {"a standby sees only commits that last"}
    one_writer = {"there is one writer"}
    assert broken(took_over("x", 0, 0.1), took_over("y", 0.2, 0.3)) == one_writer
    assert broken(b=call("b", [3], term="y")) == one_writer
    assert broken(took_over("x", 0, 0.1, False), took_over("y", 0, 0.1, False)) == one_writer
    cluster.configure(fp.Config(retention=fp.Retention(max_events=0)))
    cluster.place({"cpu": 1}, user="d", now=0)
    assert broken(call("d", [5])) == {"each row has one event"}
