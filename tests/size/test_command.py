import json

import pytest

import fairpack as fp
from support.commands import fairpack

TYPES = """\
id,cpu,memory,price,datacenter,meta.rack
small,4000,16GiB,0.25,east|west,r1..r4
large,16000,64GiB,0.9,east|west,r1..r4
"""
JOBS = "id,type,cpu,memory,count\nweb,service,2000,4GiB,24\n"
ASK = ["size", "jobs.csv", "--node-types", "types.csv"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "types.csv").write_text(TYPES)
    (tmp_path / "jobs.csv").write_text(JOBS)
    return tmp_path


def test_the_nodes_that_it_writes_pass_the_other_commands():
    shown = fairpack(*ASK, "--survive", "meta.rack", "--output", "fleet.json", code=0).stdout
    assert shown.startswith("4 nodes at a cost of 3.6; any fleet costs at least as much")
    assert "2 in east, 2 in west" in shown
    fairpack("plan", "jobs.csv", "--nodes", "fleet.json", code=0)
    fairpack("what-if", "jobs.csv", "--nodes", "fleet.json", "--lose-any", "rack", code=0)


@pytest.mark.parametrize("name", ["jobs.csv", "types.csv", "nodes.csv", "no/such.json"])
def test_the_output_is_checked_first_and_never_replaces_an_input(folder, name):
    (folder / "nodes.csv").write_text("id,cpu\nold,1000\n")
    before = {file: file.read_bytes() for file in folder.iterdir()}
    assert "--output" in fairpack(*ASK, "--nodes", "nodes.csv", "--output", name, code=2).stderr
    assert {file: file.read_bytes() for file in folder.iterdir()} == before


def test_it_starts_from_a_cluster(folder):
    (folder / "nodes.csv").write_text("id,cpu,memory\nold,44000,128GiB\n")
    answer = json.loads(fairpack(*ASK, "--nodes", "nodes.csv", "--json", code=0).stdout)
    assert (answer["counts"], answer["cost"], answer["lower_bound"]) == ({"small": 1}, 0.25, 0.25)


def test_a_job_that_fits_no_type_exits_with_1(folder):
    (folder / "db.csv").write_text("id,memory\ndb,100GiB\n")
    shown = fairpack(*ASK, "db.csv", code=1).stdout
    assert shown.startswith("3 nodes")
    assert "memory: needs 102400 MiB, and no node type has more than 65536 MiB" in shown


def test_nomads_megahertz_are_not_mixed_with_cores_in_silence(folder):
    task = 'task "t" {\ndriver = "docker"\nresources { cpu = 8000 }\n}'
    (folder / "job.hcl").write_text(f'job "x" {{\ngroup "g" {{\n{task}\n}}\n}}\n')
    (folder / "types.csv").write_text("id,cpu,memory,disk,price\nsmall,4000,1GiB,1GiB,1\n")
    ask = ["size", "job.hcl", "--node-types", "types.csv"]
    assert "--mhz-per-core" in fairpack(*ask, code=1).stderr
    assert not fairpack(*ask, "--mhz-per-core", "2000", code=0).stderr


def test_a_spreadsheets_prices_and_lists(folder):
    sheet = "Offer of May\r\n\r\nID;CPU;Price;meta.rack\r\n007;4000;0,25 €;a | b\r\n"
    (folder / "types.csv").write_text(sheet, encoding="utf-16")
    [kind] = fp.sim.load_node_types("types.csv")
    assert (kind.node.id, kind.price, kind.node.meta) == ("007", 0.25, {"rack": "a | b"})


def test_prices_may_have_one_currency(folder):
    (folder / "types.csv").write_text('id,price\na,$0.125\nb,"$1,200.50"\n')
    assert [kind.price for kind in fp.sim.load_node_types("types.csv")] == [0.125, 1200.5]
    (folder / "types.csv").write_text("id,price\na,$1\nb,£1\n", encoding="utf-8")
    assert "mixes $ and £" in fairpack(*ASK, code=2).stderr


def test_without_prices_it_counts_machines(folder):
    (folder / "types.csv").write_text("id,cpu,memory\nsmall,4000,16GiB\nlarge,16000,64GiB\n")
    assert fairpack(*ASK, code=0).stdout.startswith("3 nodes at a cost of 3;")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("b,1,,r1", "types.csv:3: price: is missing"),
        ("b,1,0,r1", "types.csv:3: price: must be a number"),
        ("b,1,1,r4..r1", "types.csv:3: meta.rack:"),
        ("b,99999999999,1,r1", "types.csv:3"),
    ],
)
def test_errors_name_the_line(folder, row, message):
    (folder / "types.csv").write_text(f"id,cpu,price,meta.rack\na,1,1,r1\n{row}\n")
    assert message in fairpack(*ASK, code=2).stderr
