"""Paths and URLs, and that a URL's password is shown nowhere."""

import sys
import traceback
from pathlib import Path

import pytest

import fairpack as fp
from support import commands
from support.builders import node

PASSWORD = "s3cret"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "location",
    [
        f"mysql://ana:{PASSWORD}@127.0.0.1/db",
        f"postgresql+psycopg://ana:{PASSWORD}@127.0.0.1/db",
        f"jdbc:postgresql://127.0.0.1/db?password={PASSWORD}",
        f'"postgresql://ana:{PASSWORD}@127.0.0.1/db"',
        f"postgresql:ana:{PASSWORD}@127.0.0.1/db",
        f"postgresql//ana:{PASSWORD}@127.0.0.1/db",
        f"postgresql:db?password={PASSWORD}",
        f"//ana:{PASSWORD}@127.0.0.1/db",
        f"ana:{PASSWORD}@127.0.0.1",
        f"ana:{PASSWORD}/2@127.0.0.1:5432/east.db",
        f"127.0.0.1/db?cluster=east&password={PASSWORD}",
        f"host=127.0.0.1 password={PASSWORD}",
        f"postgresql://ana:{PASSWORD}@127.0.0.1/db\0",
        f"postgresql://ana:{PASSWORD}@127.0.0.1/db".encode(),
        Path(f"mysql://ana:{PASSWORD}@127.0.0.1/db"),
        Path("/srv", f"postgresql://ana:{PASSWORD}@127.0.0.1/db"),
    ],
)
def test_what_is_neither_a_path_nor_a_url_is_refused_without_its_password(location):
    for call in (fp.Cluster.open, fp.Cluster.load, fp.Cluster.follow, fp.Cluster().save):
        with pytest.raises(fp.InputError, match="postgresql://") as caught:
            call(location)
        assert PASSWORD not in "".join(traceback.format_exception(caught.value))
    assert not list(Path().iterdir())


@pytest.mark.skipif(sys.platform == "win32", reason="a name cannot have a colon")
@pytest.mark.parametrize("name", ["12:30@east.db", "postgres:1.db", "a:b@c/state"])
def test_a_file_may_be_named_a_little_like_a_url(name):
    Path("a:b@c").mkdir()
    fp.Cluster().save(name)
    assert fp.Cluster.load(Path(name).rename("ana:1@east")).nodes() == []


def test_every_spelling_of_a_url_leads_to_the_same_cluster(postgres_url):
    with fp.Cluster.open(postgres_url) as cluster:
        cluster.add_nodes(node("n"))
    rest = postgres_url.removeprefix("postgresql")
    for spelling in (
        f"postgres{rest}",
        f"PostgreSQL{rest}",
        f" {postgres_url}\n",
        Path(postgres_url),
    ):
        assert fp.Cluster.load(spelling).snapshot() == cluster.snapshot()
    assert not list(Path().iterdir())


def test_no_command_shows_a_password(postgres_url):
    url = postgres_url.replace("@", f":{PASSWORD}@")  # The server does not ask for it.
    Path("nodes.csv").write_text("id,cpu\nn1,4000\nn2,4000\n")
    for code, *arguments in [
        (2, "status", url),
        (0, "what-if", "--nodes", "nodes.csv", "--save", url),
        (2, "what-if", "--nodes", "nodes.csv", "--save", url),
        (1, "what-if", "--state", url, "--state", url, "--lose", "n1", "--report", "a.html"),
        (1, "rebalance", f"--state={url}", "--json", "--report", "b.html"),
        (0, "status", url),
        (0, "gc", url),
        (0, "rescue", url, "rescued.db"),
        (0, "rescue", "rescued.db", url.replace("cluster=", "cluster=x"), "--json"),
        (2, "status", url, url),
        (2, "plan", "--nodes", url, url),
        (2, "validate", url),
        (2, "validate", url, "--json"),
        (2, "replay", url),
        (2, "plan", "--nodes", "nodes.csv", "--config", url, url, "--report", url),
        (2, url),
        (2, "status", url.removeprefix("postgresql://")),
        (2, "gc", url.replace("//", "")),
        (2, "what-if", "--state", url.replace("//", "")),
        (2, "what-if", "--nodes", "nodes.csv", "--save", url.replace("//", "")),
        (2, "validate", url.replace("//", "")),
    ]:
        output = commands.fairpack(*arguments, code=code).output
        assert PASSWORD not in output
    assert "a database" in Path("a.html").read_text()
    assert not any(PASSWORD.encode() in file.read_bytes() for file in Path().iterdir())
