import csv
import json
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

import fairpack as fp
from fairpack.formats import Trace, TraceJob
from fairpack.sim.replays.rebalancer import Rebalancer
from fairpack.sim.replays.scenario import Scenario
from support import replay_checks as checks

# On two nodes of two cores, the short jobs leave a long one alone on each.
CHURN = "id,submit,runtime,cpu_cores\na,0,1000,1\nb,0,50,1\nc,10,1000,1\nd,10,50,1\n"


@pytest.fixture
def churn(cli):
    Path("churn.csv").write_text(CHURN)
    return "churn.csv"


def moved_row(result):
    [row] = np.flatnonzero(result.jobs["moves"])
    return {name: column[row] for name, column in result.jobs.items()}


def test_a_moved_job_waits_for_its_old_copy_and_starts_over(churn):
    result = fp.sim.replay(churn, "2x2", rebalance_every=100, stop_delay=20)
    job, summary = moved_row(result), result.summary
    assert (job["finish"], job["lost"], job["wait"]) == (1120, 100 - job["submit"], 20)
    assert (summary.preemptions, summary.restarts) == (0, 0)
    figures = summary.rebalancing
    assert (figures.plans, figures.moves, figures.dropped, figures.gain) == (1, 1, 0, 1)
    assert (
        figures.work_lost == summary.work_lost == pytest.approx(job["lost"] / (2100 + job["lost"]))
    )
    assert figures.node_hours == pytest.approx((10 + 2 * 110 + 1000) / 3600)
    # The mean stops at 1010, when c would have ended.
    assert figures.nodes_in_use == pytest.approx((10 + 2 * 110 + 890) / 1010)
    assert result.allocations["outcome"].tolist().count("moved") == 1
    assert (result.timeline.nodes_in_use[10], result.timeline.nodes_in_use[-1]) == (2, 1)


def test_a_moved_job_resumes_from_its_checkpoint(churn):
    job = moved_row(fp.sim.replay(churn, "2x2", rebalance_every=100, checkpoint=40))
    assert (job["finish"], job["lost"]) == (1020, 20 - job["submit"])


def test_young_jobs_stay_put_although_nothing_else_advances_the_clock(churn):
    assert (
        moved_row(fp.sim.replay(churn, "2x2", rebalance_every=100, min_age=250))["finish"] == 1300
    )


@pytest.mark.parametrize(
    "settings", [{"rebalance_every": "never"}, {"rebalance_every": "7m", "max_moves": 0}]
)
def test_without_moves_a_replay_is_the_same_but_for_its_figures(settings):
    plain = fp.sim.replay("synthetic:400", policy="fair+backfill+preempt")
    measured = fp.sim.replay("synthetic:400", policy="fair+backfill+preempt", **settings)
    assert replace(measured.summary, rebalancing=None) == plain.summary
    assert (plain.timeline.nodes_in_use, "moves" in plain.jobs) == ([], False)
    assert measured.summary.rebalancing.moves == 0 < measured.summary.rebalancing.nodes_in_use


def test_fit_starts_a_blocked_job_sooner(churn):
    Path(churn).write_text(CHURN + "huge,15,10,2\n")
    runs = [
        fp.sim.replay(churn, "2x2", rebalance_every=every, rebalance_goal="fit")
        for every in ("never", 100)
    ]
    assert [run.jobs["start"][-1] for run in runs] == [1000, 100]


def test_balance_evens_the_load():
    jobs = [TraceJob(name, 0, 1000, {"cpu": 1000}) for name in "ab"]
    before, after = (
        fp.sim.replay(jobs, "2x2", rebalance_every=every, rebalance_goal="balance").summary
        for every in ("never", 10)
    )
    assert before.rebalancing.load_deviation == 0.5
    assert after.rebalancing.load_deviation < 0.05


def test_relieve_shortens_overload():
    jobs = [TraceJob(name, 0, 36_000, {"cpu": 1000}, used={"cpu": 1.5}) for name in "ab"]
    config = fp.Config(admission={"cpu": fp.Reclaim()})
    before, after = (
        fp.sim.replay(jobs, "2x2", config, rebalance_every=every, rebalance_goal="relieve").summary
        for every in ("never", "10m")
    )
    assert after.rebalancing.moves == 1
    assert after.overloaded < before.overloaded / 10


def random_trace(seed):
    rng = np.random.default_rng(seed)

    def job(at):
        resources = {"cpu": 1000 * int(rng.choice([1, 1, 1, 2, 3, 8]))}
        times = float(rng.integers(20_000)), float(rng.choice([60, 400, 900, 5000]))
        user = f"u{at % 3}"
        kinds = [{}, {}, {"count": 2}, {"preemptible": False}, {"service": user, "max_per_node": 2}]
        return TraceJob(str(at), *times, resources, user, **kinds[rng.integers(5)])

    return Trace(list(map(job, range(200))))


def node_hours(result):
    columns = result.allocations
    times = np.unique([columns["start"], columns["end"]])
    in_use = (
        len(set(columns["node"][(columns["start"] <= time) & (time < columns["end"])]))
        for time in times[:-1]
    )
    return np.diff(times) @ list(in_use) / 3600


@pytest.mark.parametrize("goal", ["consolidate", "balance", "fit"])
@pytest.mark.parametrize("seed", range(4))
def test_moves_among_failures_and_preemptions_keep_every_promise(goal, seed):
    trace, nodes = random_trace(seed), checks.uniform(8, cpu=8000)
    result = fp.sim.replay(
        trace,
        nodes,
        policy=["fair+backfill", "fair+backfill+preempt"][seed % 2],
        start_delay=5,
        stop_delay=[0, 30, 30, 400][seed],
        mtbf="3h",
        repair="5m",
        seed=seed,
        rebalance_every="5m",
        rebalance_goal=goal,
        max_moves=2,
    )
    assert checks.faults(result, trace, nodes, start_delay=5) == []
    figures = result.summary.rebalancing
    assert 0 < figures.moves <= figures.moves + figures.dropped <= 2 * figures.plans
    assert 0 < figures.work_lost < result.summary.work_lost
    assert figures.node_hours == pytest.approx(node_hours(result))
    moved = [trace.jobs[int(id)] for id in result.jobs["id"][result.jobs["moves"] > 0]]
    assert all(job.preemptible and job.count == 1 for job in moved)


def test_plans_pause_while_no_job_arrives_or_finishes():
    class Restless:
        """A cluster that always has a move to make."""

        def rebalance(self, goal, *_, **__):
            return fp.RebalancePlan(goal, [fp.Move(1, "a", "b")], 1, 1, [], [], (1, 1))

        submit = move = lambda *_: None

    rebalancer = Rebalancer(Restless(), Scenario(rebalance_every=60), 0)
    assert sum(rebalancer.ask(progress=5) for _ in range(300)) == 100
    assert rebalancer.ask(progress=6)


def test_the_command_compares_intervals_and_budgets(cli, churn):
    question = "replay", churn, "--nodes", "2x2", "--rebalance-every", "never"
    question += "--rebalance-every", "100s", "--max-moves", 0, "--max-moves", 1
    runs = json.loads(cli(*question, "--json").stdout)["runs"]
    assert [(run["name"], run["rebalancing"]["moves"]) for run in runs] == [
        ("no moves", 0),
        ("0 moves every 100s", 0),
        ("1 move every 100s", 1),
    ]
    lines = [" ".join(line.split()) for line in cli(*question).stdout.splitlines()]
    assert {"nodes in use, mean 2.0 2.0 1.1", "moves 0 0 1"} <= set(lines)

    def column(table, name):
        rows = csv.DictReader(cli(*question, "--csv", table).stdout.splitlines())
        return [float(row[name]) for row in rows]

    assert column("summary", "rebalancing.moves") == [0, 0, 1]
    assert sum(column("jobs", "moves")) == 1
    assert max(column("timeline", "nodes_in_use")) == 2


def test_a_report_shows_rebalancing_only_if_a_run_has_it(churn):
    runs = [fp.sim.replay(churn, "2x2", rebalance_every=every) for every in (None, 100)]
    fp.sim.write_report("both.html", runs)
    fp.sim.write_report("plain.html", runs[0])
    assert Path("both.html").read_text().count("nodes in use over time") == 2
    assert "nodes in use" not in Path("plain.html").read_text()


def test_a_sweep_varies_the_interval_and_its_journal_keeps_the_figures(cli, churn):
    question = "sweep", churn, "--nodes", "2x2", "--set", "rebalance-every=never,100s"
    question += "--max-moves", 5, "--workers", 1, "--journal", "runs.jsonl"
    header, *rows = cli(*question).stdout.splitlines()
    assert "nodes in use" in header
    assert [row.split()[-2] for row in rows] == ["0", "1"]
    kept = Path("runs.jsonl").read_text()
    runs = json.loads(cli(*question, "--json").stdout)["runs"]
    assert [run["summary"]["rebalancing"]["moves"] for run in runs] == [0, 1]
    assert Path("runs.jsonl").read_text() == kept


@pytest.mark.parametrize("command", ["replay", "sweep"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--max-moves", "5"], "--max-moves needs --rebalance-every"),
        (["--rebalance-goal", "fit"], "--rebalance-goal needs --rebalance-every"),
        (["--rebalance-every", "0"], "rebalance_every: must be more than 0"),
        (["--rebalance-every", "1h", "--max-moves", "-1"], "max_moves: must be a whole number"),
        (["--rebalance-every", "1h", "--rebalance-goal", "balanse"], 'did you mean "balance"'),
        (["--rebalance-every", "1h", "--min-age", "old"], "min_age"),
    ],
)
def test_bad_settings_name_their_cause(cli, churn, command, arguments, message):
    assert message in cli(command, churn, "--nodes", "2x2", *arguments, code=2).stderr


def test_an_interval_that_is_too_short_for_the_trace_is_refused():
    with pytest.raises(fp.InputError, match="rebalance_every: would give more than the limit"):
        fp.sim.replay([TraceJob("a", 0, 10**7, {"cpu": 1000})], "1x1", rebalance_every=1)
