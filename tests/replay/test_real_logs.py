"""A part of each public trace. benches/replay.py makes the same checks on the whole of each."""

import pytest
from msgspec.structs import replace

import fairpack as fp
from support import replay_checks as checks

pytestmark = pytest.mark.filterwarnings("ignore:.*left out rows")


@pytest.fixture
def part(data, tmp_path):
    def part(name, rows):
        lines = fp.formats.text.read_text(data / checks.LOGS[name]).splitlines(keepends=True)
        head = [line for line in lines[:1000] if line.startswith((";", "instance_sn"))]
        chosen = lines[len(head) :][rows]
        (tmp_path / name).write_text("".join(head + chosen))
        trace = fp.formats.load_trace(tmp_path / name)
        assert len(trace.jobs) + sum(each.count for each in trace.skipped) == len(chosen)
        return trace, chosen

    return part


@pytest.mark.parametrize(
    ("name", "rows", "nodes"),
    [
        ("KTH", slice(2000), checks.uniform(25, cpu=4000)),
        ("NASA", slice(2000), checks.uniform(16, cpu=8000)),
        ("LCG", slice(3000), checks.uniform(10, cpu=8000)),
        ("MetaCentrum", slice(2000), checks.metacentrum_nodes()),
        ("DLRM", slice(None, None, 8), checks.dlrm_nodes(300)),
    ],
    ids=checks.LOGS,
)
def test_no_capacity_is_exceeded_and_no_job_lost(part, name, rows, nodes):
    trace, _ = part(name, rows)
    result = fp.sim.replay(trace, nodes, start_delay=3)
    assert checks.faults(result, trace, nodes, start_delay=3) == []


@pytest.mark.parametrize(("name", "nodes", "processors"), [("LCG", "10x8", 80), ("KTH", None, 100)])
def test_first_come_first_served_matches_a_plain_loop(part, name, nodes, processors):
    trace, rows = part(name, slice(2000 if name == "LCG" else 400))
    result = fp.sim.replay(trace, nodes, policy="fcfs")
    assert result.summary.all.wait.p90 > 1000
    assert checks.starts_of(result) == checks.first_come_first_served(rows, processors)


def test_gpu_pods_replay_on_their_own_nodes(data):
    trace = fp.formats.load_trace(data / "alibaba-gpu-2023/openb_pod_list_gpuspec33.csv.gz")
    trace = replace(trace, jobs=trace.jobs[:1000])
    nodes = fp.formats.load_nodes(data / "alibaba-gpu-2023/openb_node_list_gpu_node.csv")
    assert checks.faults(fp.sim.replay(trace, nodes), trace, nodes) == []
