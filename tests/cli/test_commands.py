import json
import re
from pathlib import Path

import pytest

import fairpack as fp
from fairpack.nomad.nodes import COMMON_DRIVERS
from support.builders import job, node

DEMO = Path(__file__).parents[2] / "examples/demo"
NODES = "id,cpu,memory,disk,gpu\nn1,4000,8GiB,10GiB,2\n"
JOBS = "id,count,cpu,gpu,user\nweb,2,1000,0.6,ana\n"
HCL = """
variable "copies" { default = 1 }
job "web" {
  group "app" {
    count = var.copies
    task "t" {
      driver = "docker"
      resources { cpu = 2500 }
    }
  }
}
"""
API_JSON = json.dumps(
    {
        "Job": {
            "ID": "api",
            "TaskGroups": [{"Name": "g", "Tasks": [{"Name": "t", "Driver": "exec"}]}],
        }
    }
)


def counts(result):
    plan = json.loads(result.stdout)
    return len(plan["placed"]), plan["waiting"]


def test_the_demo_places_everything(fairpack):
    result = fairpack("plan --nodes", DEMO / "nodes.csv", DEMO / "jobs.yaml")
    assert (result.exit_code, result.stderr) == (0, "")
    assert "9.5 of 10" in result.stdout
    assert result.stdout.endswith("39 placed, 0 waiting\n")


def test_the_demos_users_can_all_have_their_guarantees(fairpack):
    files = "--nodes", DEMO / "nodes.csv", "--config", DEMO / "users.toml", DEMO / "jobs.yaml"
    result = fairpack("shares", *files)
    assert (result.exit_code, result.stderr) == (0, "")


def test_json_has_exactly_the_documented_keys(fairpack):
    result = fairpack("plan --nodes n.csv j.csv --json", n_csv=NODES, j_csv=JOBS)
    placed = [
        {"job": "web", "group": "main", "index": at, "node": "n1", "devices": [at]} for at in (0, 1)
    ]
    assert (result.exit_code, json.loads(result.stdout)) == (0, {"placed": placed, "waiting": 0})


def test_like_jobs_are_explained_once(fairpack):
    jobs = "id,memory\n" + "".join(f"pod{at},5GiB\n" for at in range(500)) + "vast,9GiB\n"
    result = fairpack("plan --nodes n.csv j.csv", n_csv=NODES, j_csv=jobs)
    assert result.exit_code == 1
    assert "pod1.main and 498 like it" in result.stdout
    assert result.stdout.count("memory: needs 5120 MiB, only 3072 MiB free") == 1
    assert "can never run" in result.stdout


def test_many_kinds_of_waiting_work_stay_short(fairpack):
    jobs = "id,cpu\n" + "".join(f"pod{at},{5000 + at}\n" for at in range(300))
    result = fairpack("plan --nodes n.csv j.csv", n_csv=NODES, j_csv=jobs)
    assert len(result.stdout.splitlines()) < 70
    assert "And 282 more copies" in result.stdout


def test_one_job_can_be_explained(fairpack):
    command = "plan --nodes n.csv j.csv --explain web --on n1"
    assert "n1 runs a copy" in fairpack(command, n_csv=NODES, j_csv=JOBS).stdout
    (answer,) = json.loads(fairpack(command, "--json").stdout)["explanations"]
    assert answer["groups"][0]["verdict"] == "placed"


def test_jobs_that_neither_run_nor_wait_are_mentioned(fairpack):
    jobs = "[{id: cron, template: true}, {id: agent, type: system, pool: gone}]"
    result = fairpack("plan --nodes n.csv j.yaml", n_csv=NODES, j_yaml=jobs)
    assert result.exit_code == 0
    assert "templates are not run: cron" in result.stderr
    assert "no node can run agent.main: not in pool gone" in result.stderr


@pytest.mark.parametrize(
    ("command", "files", "message"),
    [
        ("--nodes n.csv j.csv k.csv", {"k_csv": "id\nok\nweb\n"}, "k.csv:3: "),
        ("--nodes n.csv k.csv", {"k_csv": "id,gpu\na,1\nb,1.5\n"}, "k.csv:3: "),
        ("--nodes n.csv --nodes m.csv j.csv", {"m_csv": "id,cpu\nn1,1\n"}, "m.csv:2: "),
        ("--nodes n.csv --config c.toml j.csv", {"c_toml": "\nstale_after = -1"}, "c.toml:2: "),
        ("--nodes n.csv j.nomad", {"j_nomad": 'job "a" {\n  group {{\n'}, "j.nomad:2:"),
        ("--nodes n.csv gone.csv", {}, "gone.csv: cannot read"),
        ("--state gone.db", {}, "gone.db"),
        ("--nodes n.csv j.csv --explain nope", {}, 'no job "nope"'),
        ("--nodes n.csv j.csv --var x", {}, "NAME=VALUE"),
        ("--nodes n.csv j.csv --mhz-per-core nan", {}, "above 0"),
        ("--nodes n.csv", {}, "at least one file"),
        ("j.csv", {}, "--nodes"),
    ],
)
def test_bad_input(fairpack, command, files, message):
    result = fairpack("plan --json", command, n_csv=NODES, j_csv=JOBS, **files)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert not Path("gone.db").exists()


def test_the_strategy_overrides_the_settings(fairpack):
    files = {"n_csv": "id,cpu\na,4000\nb,4000\n", "j_csv": "id,count,cpu\nx,2,1000\n"}

    def nodes(options):
        command = "plan --json --nodes n.csv j.csv --config c.toml"
        result = fairpack(command, options, c_toml='strategy = "spread"', **files)
        return [placed["node"] for placed in json.loads(result.stdout)["placed"]]

    assert (nodes(""), nodes("--strategy binpack")) == (["a", "b"], ["a", "a"])


def test_mhz_are_never_taken_for_millicores_in_silence(fairpack):
    command = "plan --json --nodes n.csv web --var copies=4"
    unconverted = fairpack(command, n_csv=NODES, web=HCL)
    assert (counts(unconverted), "--mhz-per-core" in unconverted.stderr) == ((1, 3), True)
    converted = fairpack(command, "--mhz-per-core 2500")
    assert (counts(converted), converted.stderr) == ((4, 0), "")


def test_variable_files_and_api_json(fairpack):
    command = "plan --json --nodes n.csv w.hcl a.json --var-file v.hcl --mhz-per-core 5000"
    result = fairpack(command, n_csv=NODES, w_hcl=HCL, a_json=API_JSON, v_hcl="copies = 3")
    assert counts(result) == (4, 0)


def test_a_saved_import_stays_in_mhz(fairpack):
    drivers = {f"driver.{name}": "1" for name in COMMON_DRIVERS}
    with fp.Cluster.open("s.db") as cluster:
        cluster.add_nodes(node("a", 5000, resources={"disk": 9000}, attributes=drivers))
    nomad = fairpack("plan --json --state s.db w.hcl --var copies=3", w_hcl=HCL)
    assert (counts(nomad), nomad.stderr) == ((2, 1), "")
    ours = fairpack("plan --json --state s.db j.csv", j_csv="id,count,cpu\nx,3,1 core\n")
    assert (counts(ours), "--mhz-per-core" in ours.stderr) == ((3, 0), True)
    assert counts(fairpack("plan --json --state s.db j.csv --mhz-per-core 2500")) == (2, 1)
    for option in ("", "--explain x"):
        shown = fairpack("plan --state s.db j.csv --mhz-per-core 2500", option).stdout
        assert "cpu: needs 2500, none free" in shown
        assert "cpu is in MHz." in shown
    assert "0 of 5,000 MHz" in fairpack("status s.db").stdout


def test_a_state_file_is_read_even_while_open_and_never_written(fairpack):
    with fp.Cluster.open("s.db") as cluster:
        cluster.add_nodes(node("a"))
        cluster.submit(job("old", cpu=7000, user="bo"))
        cluster.schedule()
        result = fairpack("plan --json --state s.db j.csv", j_csv="id,count,cpu\nx,2,1000\n")
        assert counts(result) == (1, 1)
    before = Path("s.db").read_bytes()
    assert "7000" in fairpack("shares --state s.db j.csv").stdout
    assert Path("s.db").read_bytes() == before


def test_shares(fairpack):
    config = "[users.ana]\nguarantee = {cpu = 1000, gpu = 1}\nsafe_threshold = 1.5\n"
    command = "shares --nodes n.csv --config c.toml j.csv"
    result = fairpack(command, n_csv=NODES, j_csv=JOBS, c_toml=config)
    rows = [line.split() for line in result.stdout.splitlines()]
    assert ["ana", "1", "0.600", "0", "cpu", "2000", "1000", "1500", "1000"] in rows
    (pool,) = json.loads(fairpack(command, "--json").stdout)["pools"]
    assert pool["users"][0]["protected"]["cpu"] == 1500
    greedy = fairpack(command, c_toml="[users.ana]\nguarantee = {cpu = 9000}")
    assert greedy.stderr.count("guarantees add up") == 1


@pytest.fixture
def accounts(fairpack):
    """A state file in which ana and bo share the account lab, a half-life after work began."""
    users = [fp.User(name, parent="lab\x1b") for name in ("ana", "bo")]
    users.append(fp.User("lab\x1b", max_running=2))
    cluster = fp.Cluster(fp.Config(fair_share=fp.FairShare(usage_half_life="1h"), users=users))
    cluster.add_nodes(fp.Node("n1", {"cpu": 8000}))
    for user, count in (("ana", 3), ("cy", 1)):
        cluster.submit(fp.Job(user, [fp.Group("main", count, {"cpu": 1000})], user=user), now=0)
    cluster.schedule(now=0)
    cluster.schedule(now=3600)
    cluster.save("s.db")


def test_shares_shows_the_tree(fairpack, accounts):
    header, *rows = fairpack("shares --state s.db").stdout.split("\n\n")[1].splitlines()
    assert [re.match(r" *\S+", row)[0] for row in rows] == ["lab\\x1b", "  ana", "  bo", "cy"]
    lab, ana, _, cy = (dict(zip(re.split("  +", header), r.split(), strict=False)) for r in rows)
    assert (lab["waiting"], lab["copies"], lab["max running"]) == ("1", "2", "2")
    assert (lab["running"], lab["past use"]) == ("2000", "1000")
    assert (ana["waiting"], ana["max running"], cy["past use"]) == ("1", "-", "500")
    assert float(ana["effective weight"]) < float(cy["effective weight"])


def test_shares_shows_the_tree_on_a_narrow_terminal(fairpack, accounts, monkeypatch):
    monkeypatch.setattr("fairpack.cli.shares._WIDE", 20_000)
    lines = fairpack("shares --state s.db").stdout.splitlines()
    lab, ana = (line for line in lines if "1 waiting" in line)
    assert lab.startswith("lab\\x1b: weight 1") and lab.endswith("copies 2, max running 2")
    assert ana.startswith("  ana: weight 1") and ana.endswith("copies 2")


def test_shares_puts_new_keys_after_the_released_ones(fairpack, accounts):
    ana = json.loads(fairpack("shares --state s.db --json").stdout)["pools"][0]["users"][0]
    released = ["user", "weight", "dru", "running", "guarantee", "protected", "at_risk", "quota"]
    assert (list(ana)[:8], ana["parent"]) == (released, "lab\x1b")


@pytest.mark.parametrize(
    ("name", "text", "found"),
    [
        ("a_csv", "id,cpu,meta.rack\nn,1,r\n", "1 node"),
        ("nodes_csv", "id,cpu\nn,1\n", "1 node"),
        ("nodes_csv", JOBS, "1 job"),
        ("a_yaml", "- {id: n, allow_swap: true}", "1 node"),
        ("a_yaml", "nodes: [{id: n}]\njobs: [{id: a}, {id: b}]", "1 node, 2 jobs"),
        ("a_toml", "[users.ana]\nweight = 2", "settings"),
        ("a_toml", "[web]\ncount = 2", "1 job"),
        ("a_nomad", HCL, "1 job"),
        ("a_json", API_JSON, "1 job"),
    ],
)
def test_validate_tells_what_a_file_holds(fairpack, name, text, found):
    path = name.replace("_", ".")
    result = fairpack("validate", path, **{name: text})
    assert (result.exit_code, result.output) == (0, f"{path}: valid ({found})\n")


def test_validate_reports_every_bad_file(fairpack):
    files = {"a_csv": "id,count\nx,-1\n", "b_csv": JOBS, "c_yaml": "- id: x\n  cuont: 2\n"}
    result = fairpack("validate a.csv b.csv c.yaml", **files)
    assert (result.exit_code, result.stdout) == (2, "b.csv: valid (1 job)\n")
    assert [line.split()[1] for line in result.stderr.splitlines()] == ["a.csv:2:", "c.yaml:2:"]


def test_names_cannot_steer_the_terminal(fairpack):
    jobs = json.dumps([{"id": "[red]\u202e", "user": "\u202e", "count": 5, "cpu": 1000}])
    for command in "plan", "shares":
        output = fairpack(command, "--nodes n.csv j.json", n_csv=NODES, j_json=jobs).stdout
        assert "\\u202e" in output
        assert "\u202e" not in output


def test_a_running_nomad_is_planned_on_in_mhz(fairpack, nomad):
    nomad.add_nodes([{"id": "n1", "resources": {"cores": 4}}])
    (imported,) = fp.nomad.load_cluster(nomad.address).nodes()
    fitting = imported.resources["cpu"] // 2500
    arguments = f"--nomad {nomad.address} w.hcl --var copies={fitting + 1}"
    result = fairpack("plan --json", arguments, w_hcl=HCL)
    assert (counts(result), result.stderr) == ((fitting, 1), "")
    assert "MHz" in fairpack("plan", arguments).stdout


def test_bench_reports_rows_and_rounds(fairpack):
    figures = json.loads(fairpack("bench --nodes 100 --users 5 --json").stdout)
    assert figures["allocations"] > 1000
    assert figures["copies_of_jobs_per_second"] > 0
    rounds = [figures[f"{name}_round_ms"] for name in ("median", "99th_percentile", "slowest")]
    assert 0 < rounds[0] <= rounds[1] <= rounds[2]
