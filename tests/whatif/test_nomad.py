import json

import pytest

from support import commands
from support.nomad_peer import node_id

NODES = [{"id": f"n{at}", "meta": {"rack": f"r{at % 3}"}} for at in range(6)]
APART = 'constraint { distinct_property = "${meta.rack}" }'


def hcl(name, job="", count=1):
    task = 'task "t" {\ndriver = "exec"\n}'
    return f'job "{name}" {{\n{job}\ngroup "g" {{\ncount = {count}\n{task}\n}}\n}}\n'


def fairpack(*arguments, code):
    return commands.fairpack(*arguments, code=code).stdout


@pytest.fixture(scope="module")
def live(nomad):
    nomad.add_nodes(NODES)
    texts = hcl("web", count=6), hcl("quorum", APART, 3), hcl("agent", 'type = "system"')
    nomad.run(map(nomad.parse, texts))
    nomad.set_allocation_status(nomad.allocations(), "running")
    return nomad


def test_a_rack_of_a_running_nomad_is_lost_in_one_command_and_again_offline(live, tmp_path):
    state, before = str(tmp_path / "state.db"), sorted(a.id for a in live.allocations())
    question = "--lose", "rack=r1", "--json"
    shown = fairpack("what-if", "--nomad", live.address, "--save", state, *question, code=1)
    answer = json.loads(shown)
    assert [(each["job"], each["count"]) for each in answer["stranded"]] == [("quorum", 1)]
    assert {move["source"] for move in answer["stopped"]} == {node_id("n1"), node_id("n4")}
    in_rack = [a for a in live.allocations() if a.job == "web" and a.node in ("n1", "n4")]
    assert len(answer["moved"]) == len(in_rack)
    assert fairpack("what-if", "--state", state, *question, code=1) == shown
    assert sorted(a.id for a in live.allocations()) == before


def test_nodes_go_by_their_names(live):
    assert " n1 " in fairpack("what-if", "--nomad", live.address, "--drain", "n1", code=0)


def test_what_to_buy_for_a_running_nomad(live, tmp_path):
    types, fleet = tmp_path / "types.csv", str(tmp_path / "fleet.json")
    types.write_text("id,cpu,memory,disk,meta.rack\nnew,2000,4GiB,9GiB,r0..r3\n")
    cluster = "--nomad", live.address, "--mhz-per-core", "2500"
    wish = "--node-types", str(types), "--survive", "rack", "--output", fleet
    [bought] = json.loads(fairpack("size", *cluster, *wish, "--json", code=0))["nodes"]
    assert (bought["meta"], bought["resources"]["cpu"]) == ({"rack": "r3"}, 2000)
    fairpack("what-if", *cluster, "--add", fleet, "--lose-any", "rack", code=0)
