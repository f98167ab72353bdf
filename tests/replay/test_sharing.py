"""Replays with accounts, past use, limits, topology and time limits."""

import csv
import io
import random
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import astuple, replace

import fairpack as fp
from fairpack.formats import Trace, TraceJob
from fairpack.sim import replay
from fairpack.sim.replays import history_of
from support.replay_checks import faults, starts_of


def job(id, submit, runtime, cores=1, user="ana", **fields):
    return TraceJob(id, submit, runtime, {"cpu": 1000 * cores}, user, **fields)


def with_users(*users, **settings):
    return fp.Config(users=list(users), **settings)


def racks(count, size, cores=1):
    """Neighbours are in different racks."""
    labels = [{"rack": f"r{at % count}"} for at in range(count * size)]
    return [fp.Node(f"n{at}", {"cpu": 1000 * cores}, meta=meta) for at, meta in enumerate(labels)]


# Three users in one account and one in another, all of whom could fill the machine.
LABS = [
    job(f"{user}{at}", 0, 100, user=user, account=account)
    for user, account in {"ana": "big", "bo": "big", "cy": "big", "di": "small"}.items()
    for at in range(12)
]


@pytest.mark.parametrize(("accounts", "first"), [(False, 3), (True, 6)])
def test_the_traces_accounts_share_equally(accounts, first):
    jobs = replay(LABS, "1x12", accounts=accounts).jobs
    assert np.count_nonzero((jobs["user"] == "di") & (jobs["start"] == 0)) == first


@pytest.mark.parametrize("policy", ["fcfs", "fair"])
def test_the_summary_has_the_tree(policy):
    config = with_users(fp.User("big", parent="faculty"), fp.User("cy", parent="faculty"))
    result = replay(LABS, "1x12", config, policy=policy, accounts=True)
    summary = result.summary
    assert summary.parents == {
        **{"ana": "big", "bo": "big", "big": "faculty", "cy": "faculty", "di": "small"}
    }
    sizes = [(name, each.users, each.jobs) for name, each in summary.by_account.items()]
    assert sizes == [("faculty", 3, 36), ("big", 2, 24), ("small", 1, 12)]
    assert list(summary.by_user) == ["ana", "bo", "cy", "di"]
    assert np.mean(result.timeline.account_shares["faculty"]) == pytest.approx(0.75, abs=1e-4)
    assert result.timeline.utilisation["cpu"] == pytest.approx([1] * 240)


def test_a_user_in_two_accounts_is_two_users():
    pairs = [("ana", "x"), ("ana", "y"), ("ana", ""), ("x", "x"), ("bo", "y")]
    jobs = [job(str(at), 0, 1, user=user, account=lab) for at, (user, lab) in enumerate(pairs)]
    result = replay(jobs, "1x8", accounts=True)
    assert result.jobs["user"].tolist() == ["x/ana", "y/ana", "ana", "x/x", "bo"]
    assert result.summary.parents == {"x/ana": "x", "y/ana": "y", "x/x": "x", "bo": "y"}


def test_trees_of_different_pools_may_contradict_each_other(tmp_path):
    nodes = [fp.Node(pool, {"cpu": 1000}, pool=pool) for pool in "pq"]
    config = with_users(fp.User("a", "p", parent="b"), fp.User("b", "q", parent="a"))
    jobs = [job("1", 0, 1, user="a", pool="p"), job("2", 0, 1, user="b", pool="q")]
    result = replay(jobs, nodes, config)
    assert sorted(result.summary.by_account) == ["a", "b"]
    fp.sim.write_report(tmp_path / "out.html", result)


def test_past_use_sends_a_user_back_and_is_reported():
    jobs = [job("first", 0, 3600), job("again", 1, 3600), job("new", 2, 3600, user="bo")]
    plain = replay(jobs, "1x1", fp.Config(fair_share=fp.FairShare(hold_after=None)))
    assert (starts_of(plain)["new"], plain.summary.past_use) == (7200, {})
    history = fp.Config(fair_share=fp.FairShare(hold_after=None, usage_half_life="1h"))
    result = replay(jobs, "1x1", history)
    assert starts_of(result)["new"] == 3600
    assert result.summary.past_use == pytest.approx({"ana": 0.625, "bo": 0.5}, abs=0.02)
    assert max(result.timeline.past_use["bo"]) == pytest.approx(0.5, abs=0.02)
    assert replay(jobs, "1x1", history, policy="fcfs").summary.past_use == {}


def test_the_summary_says_whose_limit_was_in_the_way():
    config = with_users(
        fp.User("*", max_running=1),
        fp.User("lab", quota={"cpu": "3 cores"}, max_running=-1),
        *(fp.User(name, parent="lab") for name in ("ana", "bo")),
    )
    jobs = [
        *(job("a", 0, 100, 2), job("b", 10, 100, 2, "bo"), job("huge", 0, 1, 4, "bo")),
        *(job(f"c{at}", 0, 20, user="cy") for at in range(3)),
    ]
    limits = replay(jobs, "1x8", config).summary.limits
    assert list(map(astuple, limits)) == [("lab", "cpu", 1, 90, 1), ("cy", "max_running", 2, 60, 0)]
    assert replay(jobs, "1x8", config, policy="backfill").summary.limits == []


def test_a_wait_for_room_is_not_blamed_on_a_limit():
    jobs = [job("other", 0, 100, user="bo"), job("a", 1, 10), job("b", 1, 10)]
    [limit] = replay(jobs, "1x1", with_users(fp.User("ana", max_running=1))).summary.limits
    assert (limit.jobs, limit.wait) == (1, 10)


def test_topology_keeps_gangs_together():
    jobs = [job("a", 0, 10, count=3), job("b", 20, 10, count=5), job("lone", 40, 10)]
    apart, together = (replay(jobs, racks(3, 3), topology=levels) for levels in ((), "rack"))
    assert astuple(apart.summary.spans["meta.rack"]) == (2, 0, 3, 3)
    assert astuple(together.summary.spans["meta.rack"])[:2] == (2, 0.5)
    assert replay(jobs[2:], racks(3, 3), topology="rack").summary.spans == {}


def test_a_job_that_overruns_ends_at_its_limit():
    jobs = [job("long", 0, 500, count=2, max_runtime=100), job("exact", 1, 50, max_runtime=50)]
    told = []
    result = replay(jobs, "2x1", stop_delay=5, progress=told.append)
    summary = result.summary
    assert (summary.finished, summary.timed_out, summary.preemptions, sum(told)) == (2, 1, 0, 2)
    assert (result.jobs["runtime"].tolist(), summary.work_lost) == ([100, 50], 0)
    assert result.allocations["outcome"].tolist() == ["timed out", "timed out", "complete"]
    assert starts_of(result) == {"long": 0, "exact": 105}


def test_a_claimant_that_starts_elsewhere_was_not_preempted():
    jobs = [job("a1", 0, 200), job("a2", 0, 5000), job("b", 100, 10, user="bo")]
    result = replay(jobs, "2x1", policy="fair+preempt", stop_delay=1000)
    assert history_of(result).job.tolist().count(2) == 2
    assert (starts_of(result)["b"], result.jobs["preemptions"].tolist()) == (200, [0, 1, 0])


@pytest.mark.parametrize("seed", range(6))
def test_everything_at_once_loses_no_job_and_overfills_no_node(seed):
    rng = random.Random(seed)
    jobs = [
        job(
            *(str(at), rng.randrange(20_000), rng.randrange(1, 3000), rng.choice([1, 1, 2, 4])),
            user=f"u{at % 6}",
            account=f"lab{at % 3}",
            count=rng.choice([1, 1, 1, 2, 3]),
            priority=rng.choice([50, 80]),
        )
        for at in range(150)
    ]
    config = with_users(
        fp.User("lab0", quota={"cpu": 12_000}),
        fp.User("lab1", guarantee={"cpu": 8000}, max_running=4),
        fair_share=fp.FairShare(usage_half_life="2h"),
        preemption=fp.Preemption(),
    )
    trace, nodes = Trace(jobs), racks(3, 3, cores=4)
    world = {"start_delay": 7, "stop_delay": 200 * seed, "mtbf": "6h", "repair": 200, "seed": seed}
    result = replay(trace, nodes, config, accounts=True, topology="meta.rack", **world)
    assert faults(result, trace, nodes, start_delay=7) == []
    assert {limit.user for limit in result.summary.limits} == {"lab0", "lab1"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"trace": [replace(LABS[0], account="")], "accounts": True}, "accounts: the trace names"),
        ({"accounts": True, "config": with_users(fp.User("big", parent="ana"))}, "make a cycle"),
        ({"accounts": "perhaps"}, "accounts: must be true or false"),
        ({"topology": "meta.rakc"}, 'topology: no node .* did you mean "meta.rack"'),
        ({"topology": "rack+meta.rack"}, "topology: .* is given twice"),
        ({"topology": [3]}, "topology: must be properties"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(fp.InputError, match=message):
        replay(**{"trace": LABS, "nodes": racks(2, 1)} | arguments)


def test_logs_give_their_accounts(tmp_path):
    def read(name, text):
        (tmp_path / name).write_text(text)
        return fp.formats.load_trace(tmp_path / name).jobs

    line = "1 0 0 10 1 -1 -1 1 -1 -1 1 7 {} -1 -1 -1 -1 -1\n"
    assert [job.account for job in read("a.swf", line.format(7) + line.format(-1))] == ["g7", ""]
    assert read("a.csv", "submit,runtime,cpu,Group\n0,1,1,007")[0].account == "007"
    [both] = read("a.csv", "submit,runtime,cpu,group,account,max_runtime\n0,1,1,5,lab,1-00:00:00")
    assert (both.account, both.max_runtime) == ("lab", 86_400)


@pytest.fixture
def command(cli):
    rows = "".join(f"u{at % 2},=lab\x1b,0,100,1,2\n" for at in range(4))
    Path("jobs.csv").write_text(f"user,account,submit,runtime,cpu_cores,count\n{rows}")
    Path("nodes.csv").write_text("id,cpu,meta.rack\na,1000,r1\nb,1000,r2\nc,1000,r1\nd,1000,r2\n")
    Path("c.yaml").write_text("fair_share: {usage_half_life: 1m}\nusers: {u0: {max_running: 1}}")
    options = ("jobs.csv", "--nodes", "nodes.csv", "--config", "c.yaml", "--accounts")
    return lambda name, *more: cli(name, *options, *more).stdout


def table(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_the_command_compares_topologies(command):
    output = command("replay", "--topology", "none", "--topology", "meta.rack", "--report", "r")
    lines = [" ".join(line.split()) for line in output.splitlines()]
    assert "c, topology none c, topology meta.rack" in lines
    assert "gangs within one meta.rack 0.0% 100.0%" in lines
    assert "user u0's max_running 0 - 2" in lines
    assert any(line.startswith("=lab\\x1b 2 100.0%") for line in lines)
    assert "peak past use" in output
    assert "gangs within one meta.rack" in Path("r").read_text()


def test_the_tables_have_accounts_and_limits(command):
    [account] = table(command("replay", "--csv", "accounts"))
    assert (account["account"], account["jobs"]) == ("'=lab\x1b", "2")
    [user] = table(command("replay", "--csv", "users"))
    assert (list(user)[-2:], user["parent"]) == (["parent", "past_use"], "'=lab\x1b")
    [limit] = table(command("replay", "--csv", "limits"))
    assert (limit["user"], limit["resource"], limit["never_fit"]) == ("u0", "max_running", "2")


def test_a_sweep_can_vary_the_topology_and_resume(command):
    arguments = ("sweep", "--set", "topology=none,rack", "--workers", 1, "--journal", "j", "--csv")
    runs = table(command(*arguments))
    assert [run["spans.meta.rack.in_one"] for run in runs] == ["0", "1"]
    assert table(command(*arguments)) == runs
