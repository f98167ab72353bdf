"""Accounts, past use, time limits and the options of gangs, in every format."""

import json

import msgspec
import pytest

import fairpack as fp
from fairpack.formats.files import read_config
from fairpack.formats.source import with_locations
from support.job_files import SYNTAXES, assert_is_refused, written

RACK, BLOCK = "${meta.rack}", "${meta.block}"
GANG = {"id": "train", "type": "batch", "gang": True, "count": 4}
TREE = fp.Config(
    fair_share=fp.FairShare(usage_half_life="7d", hold_out_of_turn_after="6h"),
    preemption=fp.Preemption(max_lost_work=None),
    users=[fp.User("nlp", parent="research", max_running=100), fp.User("ana", parent="")],
)
TREE_FILES = {
    "config.toml": """
fair_share = { usage_half_life = "7d", hold_out_of_turn_after = "6h" }
preemption.max_lost_work = "never"
users.nlp = { parent = "research", max_running = 100 }
users.ana.parent = ""
""",
    "config.yaml": """
fair_share: {usage_half_life: 7d, hold_out_of_turn_after: 6h}
preemption: {max_lost_work: null}
users: [{name: nlp, parent: research, max_running: 100}, {name: ana, parent: ""}]
""",
    "config.json": msgspec.json.encode(TREE),
}


@pytest.mark.parametrize("syntax", SYNTAXES)
@pytest.mark.parametrize("topology", [f"{RACK}|{BLOCK}", "meta.rack; meta.block"])
def test_the_options_of_a_gang_are_read(load, syntax, topology):
    text = written(syntax, GANG | {"min_count": 2, "max_runtime": "12h", "topology": topology})
    group = fp.Group("main", 4, min_count=2)
    assert load(f"jobs.{syntax}", text) == [
        fp.Job("train", [group], "batch", gang=True, max_runtime="12h", topology=[RACK, BLOCK])
    ]


def test_a_level_may_be_any_property_without_its_braces(load):
    [job] = load("jobs.yaml", "id: a\ntopology: [node, attributes.switch, datacenter]")
    assert job.topology == ["${node.unique.id}", "${attr.switch}", "${node.datacenter}"]


def test_empty_cells_are_the_defaults(load):
    jobs = load("jobs.csv", "id,Min Count,Max Runtime,Topology\na,,,")
    assert jobs == [fp.Job("a", [fp.Group("main")], "batch")]


@pytest.mark.parametrize("syntax", SYNTAXES)
@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("min_count", 5, "more than the count of 4"),
        ("min_count", 1.5, "whole number"),
        ("max_runtime", "soon", "duration"),
        ("max_runtime", 0, "more than zero"),
        ("topology", "rack", RACK),
        ("topology", "meta.rack meta.block", "commas"),
        ("topology", "meta.rack|meta.rack", "twice"),
    ],
)
def test_a_refusal_names_file_line_and_field(syntax, field, value, cause):
    assert_is_refused(syntax, GANG | {field: value}, field, cause)


@pytest.mark.parametrize("name", TREE_FILES)
def test_the_settings_are_read(load, name):
    assert load(name, TREE_FILES[name]) == TREE


def test_what_a_cluster_holds_can_be_written_and_read_again(load):
    cluster = fp.Cluster(TREE)
    group = fp.Group("main", 4, min_count=2)
    cluster.submit(fp.Job("a", [group], "batch", gang=True, max_runtime=90, topology=[RACK]))
    assert load("config.json", msgspec.json.encode(cluster.config)) == cluster.config
    assert load("jobs.json", msgspec.json.encode(cluster.jobs())) == cluster.jobs()


@pytest.mark.parametrize("name", ["off", "none", "007", "1.10"])
def test_an_accounts_name_is_text(load, name):
    assert load("config.yaml", f"users: {{ana: {{parent: {name}}}}}").users[0].parent == name


def test_an_item_may_have_the_name_of_a_field(load):
    assert load("config.toml", "[users.parent]\nweight = 2").users == [fp.User("parent", weight=2)]
    assert load("jobs.json", json.dumps({"topology": {"count": 2}}))[0].id == "topology"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            '[users.a]\nparent = "b"\n[users.b]\nparent = "a"',
            r'c.toml:2: users.a.parent: .*cycle: "a" is under "b" is under "a"',
        ),
        ("[users.a]\nweight = 1\nmax_running = -2", r"c.toml:3: users.a.max_running: must be 0"),
        ('[users.a]\nparent = ["b", "c"]', r"c.toml:2: users.a.parent: must be text, not a list"),
        ("[preemption]\nmax_lost_work = -1", r"c.toml:2: preemption.max_lost_work: must"),
        ("[fair_share]\nusage_half_life = 0", r"c.toml:2: fair_share.usage_half_life: must"),
    ],
)
def test_a_bad_setting_has_its_line(text, message):
    with pytest.raises(fp.FileError, match=message):
        loaded = read_config("c.toml", text)
        with with_locations(loaded):
            fp.Cluster(loaded.items[0])
