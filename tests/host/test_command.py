import msgspec
import pytest
from click.testing import CliRunner

import fairpack as fp
from fairpack.cli import main
from fairpack.host import nvidia, plugins


def run(*arguments):
    return CliRunner().invoke(main, ["fingerprint", *arguments])


def nodes(result):
    assert result.exit_code == 0, result.stderr
    return msgspec.json.decode(result.stdout, type=dict[str, list[fp.Node]])["nodes"]


def test_options_reach_the_node():
    options = "--id n1 --resource memory=4GiB --resource slots=3 --reserve cpu=500 --meta a=b=c"
    [node] = nodes(run(*options.split(), "--pool", "gpu", "--attribute", "os.name=mine"))
    assert (node.id, node.pool, node.meta, node.reserved) == (
        "n1",
        "gpu",
        {"a": "b=c"},
        {"cpu": 500},
    )
    assert (node.resources["memory"], node.resources["slots"]) == (4096, 3)
    assert node.resources["cpu"] == fp.host.fingerprint().resources["cpu"]
    assert node.attributes["os.name"] == "mine"


def test_a_noisy_failing_plugin_spoils_nothing(monkeypatch):
    def noisy(_):
        print("probing")
        raise OSError("no such bus")

    monkeypatch.setattr(plugins, "installed", lambda: [("noisy", noisy)])
    result = run()
    assert len(nodes(result)) == 1
    assert "warning: fingerprinter 'noisy' failed: OSError: no such bus" in result.stderr
    assert "noisy" not in run("--no-plugins").stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--resource", "memory"], "NAME=VALUE"),
        (["--resource", "memory=lots"], "memory: must be"),
        (["--disk-path", "/no/such/folder"], "cannot measure the disk"),
        (["--id", ""], "id"),
        (["--meta", "a=\udcff"], "meta"),
        (["--resource", "cpu=1000", "--reserve", "cpu=1001"], "reserved"),
    ],
)
def test_bad_input_writes_no_file(arguments, cause):
    result = run(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr


def test_the_output_is_a_nodes_file(tmp_path, monkeypatch):
    card = fp.Device("gpu", 2, "Tesla T4", "nvidia", {"memory": "15360 MiB"}, unhealthy=[1])
    monkeypatch.setattr(nvidia, "gpus", lambda: [card])
    result = run("--id", "007", "--meta", "room=Zürich \x1b[1m", "--reserve", "memory=1MB")
    (tmp_path / "nodes.json").write_bytes(result.stdout_bytes)
    [node] = fp.formats.load_nodes(tmp_path / "nodes.json")
    assert [node] == nodes(result)
    assert (node.id, node.devices, node.meta) == ("007", [card], {"room": "Zürich \x1b[1m"})
    assert not nodes(run("--no-devices"))[0].devices
